//! An input as a data set: checked in full, graded, and split into segments and steps, all without a model.

pub mod chains;
pub mod load;
pub mod options;
pub mod preview;
pub mod replay;
pub mod rows;
pub mod segmentation;
pub mod survey;
