//! Reading hidden states into a numpy matrix.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use cotlake::{Keys, Returned};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;

use crate::job::{self, Flags};
use crate::table::Table;

#[pyclass(frozen, module = "cotlake._native")]
pub struct States(Arc<cotlake_query::States>);

#[pymethods]
impl States {
    #[new]
    fn new(reporter: &Bound<PyAny>, store: PathBuf, flags: Flags) -> PyResult<Self> {
        job::run(reporter, move |job| {
            Ok(Self(Arc::new(cotlake::states(&store, &Keys::new("states", flags), &job.events)?)))
        })
    }

    /// The numbers of rows, of layers, and of values in a state.
    fn shape(&self) -> (usize, usize, usize) {
        (self.0.rows.num_rows(), self.0.layers.len(), self.0.width)
    }

    /// Fills a new float32 array with the states of the rows from `first` on, and returns those rows.
    fn read(&self, reporter: &Bound<PyAny>, first: usize, matrix: PyBuffer<f32>) -> PyResult<Table> {
        let states = self.0.clone();
        job::run(reporter, move |job| {
            let values = matrix.as_slice_ptr().filter(|_| !matrix.readonly());
            // SAFETY: the buffer keeps the array alive, and its caller shows it to no other code until this returns.
            let values = unsafe { values.context("the matrix must be contiguous and writable")?.as_mut() };
            states.read(first, values, &job.events)?;
            Table::new(Returned::Rows(vec![
                states.rows.slice(first, values.len() / (states.layers.len() * states.width)),
            ]))
        })
    }
}
