//! The module `cotlake._native`. The package's Python files give it its interface.

mod capture;
mod job;
mod states;
mod table;

use std::ffi::OsString;
use std::process::ExitCode;

use cotlake::Keys;
use pyo3::prelude::*;

use job::Flags;
use table::Table;

/// Runs a command, and returns its tables.
#[pyfunction]
fn call(
    reporter: &Bound<PyAny>,
    leading: Vec<String>,
    flags: Flags,
    trailing: Vec<String>,
) -> PyResult<Vec<Table>> {
    let keys = Keys::new(&leading[0], flags);
    job::run(reporter, move |job| {
        cotlake::call(&leading, &keys, &trailing, &job.events)?.into_iter().map(Table::new).collect()
    })
}

/// Runs a command line, and returns its exit code.
#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>) -> u8 {
    let code = py.detach(|| cotlake::run(arguments));
    (0..=2).find(|&number| ExitCode::from(number) == code).unwrap_or(1)
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("PLAIN_ATTENTION", cotlake_model::PLAIN_ATTENTION)?;
    module.add("CotlakeError", module.py().get_type::<job::CotlakeError>())?;
    module.add_class::<Table>()?;
    module.add_class::<states::States>()?;
    module.add_function(wrap_pyfunction!(call, module)?)?;
    module.add_function(wrap_pyfunction!(capture::capture, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
