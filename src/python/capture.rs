//! A model that runs in Python, as a capture sees it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use cotlake::Keys;
use cotlake_capture::live::{Capture, Chunk, Description, LiveModel, Values};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::job::{self, Flags, Job};

/// A contiguous float32 array.
struct Array(PyBuffer<f32>);

impl AsRef<[f32]> for Array {
    fn as_ref(&self) -> &[f32] {
        // SAFETY: the buffer keeps the array alive, and the package's Python code never changes one that it has passed.
        self.0.as_slice_ptr().map_or(&[], |values| unsafe { values.as_ref() })
    }
}

fn values(array: PyBuffer<f32>) -> PyResult<Values> {
    if array.is_c_contiguous() {
        Ok(Box::new(Array(array)))
    } else {
        Err(PyValueError::new_err("an array is not contiguous"))
    }
}

struct PythonModel<'a> {
    job: &'a Job,
    /// A function from a trace's tokens and the length of its prompt to an iterator of its chunks.
    read: Arc<Py<PyAny>>,
    chunks: Option<Arc<Py<PyAny>>>,
}

impl LiveModel for PythonModel<'_> {
    fn begin(&mut self, tokens: &[u32], prompt: usize) -> Result<()> {
        let (read, tokens) = (self.read.clone(), tokens.to_vec());
        self.chunks = Some(Arc::new(self.job.in_python(move |py| read.call1(py, (tokens, prompt)))?));
        Ok(())
    }

    fn next(&mut self) -> Result<Chunk> {
        let chunks = self.chunks.clone().context("no trace has been begun")?;
        self.job.in_python(move |py| {
            let (states, logits) = chunks.call_method0(py, "__next__")?.extract(py)?;
            Ok(Chunk { states: values(states)?, logits: values(logits)? })
        })
    }
}

/// The attributes of the Python object that describes the model. See [`Description`].
#[derive(FromPyObject)]
pub struct Described {
    name: String,
    revision: String,
    tokenizer: PathBuf,
    layers: usize,
    width: usize,
    vocabulary: usize,
    context: usize,
}

/// Fills a store with what `read` yields.
#[pyfunction]
pub fn capture(reporter: &Bound<PyAny>, model: Described, read: Py<PyAny>, flags: Flags) -> PyResult<()> {
    let Described { name, revision, tokenizer, layers, width, vocabulary, context } = model;
    let description = Description { name, revision, tokenizer, layers, width, vocabulary, context };
    job::run(reporter, move |job| {
        let settings: Capture = Keys::new("capture", flags).parse()?;
        settings.run(&description, &mut PythonModel { job, read: Arc::new(read), chunks: None }, &job.events)
    })
}
