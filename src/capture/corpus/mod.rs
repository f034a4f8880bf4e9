//! An input as a data set: checked whole, graded, and cut into segments and steps. None of it needs a model.

pub mod chains;
pub mod load;
pub mod options;
pub mod preview;
pub mod replay;
pub mod rows;
pub mod segmentation;
pub mod survey;
