//! Running work on a thread of its own. The thread that called from Python waits without the GIL. It shows the work's
//! events, does what the work asks of Python, and turns Ctrl-C into cancellation.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow};
use cotlake_core::{Event, Events, Observer, POLL, escape_controls, one_line};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

pyo3::create_exception!(
    cotlake,
    CotlakeError,
    PyException,
    "An error of cotlake's, with the message that the command prints."
);

/// Keyword arguments, each with its values as a command line would give them.
pub type Flags = Vec<(String, Vec<String>)>;

/// Something to do on the calling thread, which gets the Python object that shows events.
type Request = Box<dyn FnOnce(&Bound<PyAny>) -> PyResult<()> + Send>;

enum Message {
    Request(Request),
    Ended,
}

/// The work's way back to the calling thread.
struct Link {
    sender: Sender<Message>,
    is_cancelled: AtomicBool,
}

impl Link {
    fn send(&self, request: impl FnOnce(&Bound<PyAny>) -> PyResult<()> + Send + 'static) {
        // The receiver is gone only once the caller has stopped waiting.
        let _ = self.sender.send(Message::Request(Box::new(request)));
    }
}

impl Observer for Link {
    fn event(&self, event: Event) {
        let (method, text, done) = match event {
            Event::Note(text) => ("note", text, 0.0),
            Event::Warning(text) => ("warn", text, 0.0),
            Event::Progress { label, done } => ("progress", label, done),
            Event::ProgressEnded => ("end", "", 0.0),
            Event::UnsavedWork(_) => return,
        };
        let text = escape_controls(text);
        self.send(move |reporter| reporter.call1((method, text, done)).map(drop));
    }

    fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }
}

/// What the work is given.
pub struct Job {
    pub events: Events,
    link: Arc<Link>,
}

impl Job {
    /// Runs Python code on the calling thread, and waits for it. If it raises, the work must end, and the caller gets
    /// that exception.
    pub fn in_python<T: Send + 'static>(
        &self,
        code: impl FnOnce(Python) -> PyResult<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = channel();
        self.link.send(move |reporter| code(reporter.py()).map(|value| drop(sender.send(value))));
        receiver.recv().map_err(|_| anyhow!("cancelled"))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.link.sender.send(Message::Ended);
    }
}

pub fn raised(error: anyhow::Error) -> PyErr {
    CotlakeError::new_err(escape_controls(&one_line(&error)))
}

/// Runs `work`, whose events go to `reporter`.
///
/// After Ctrl-C or another exception it waits until the work has saved what it can. A second one ends the wait, and
/// the work then stops by itself.
pub fn run<T: Send + 'static>(
    reporter: &Bound<PyAny>,
    work: impl FnOnce(&Job) -> Result<T> + Send + 'static,
) -> PyResult<T> {
    let (py, (sender, receiver)) = (reporter.py(), channel());
    let link = Arc::new(Link { sender, is_cancelled: AtomicBool::new(false) });
    let job = Job { events: Events::new(link.clone()), link: link.clone() };
    let thread = std::thread::Builder::new().stack_size(cotlake::STACK_BYTES).spawn(move || work(&job))?;
    let (receiver, mut first_error) = (Mutex::new(receiver), None);
    loop {
        let handled =
            match py.detach(|| receiver.lock().unwrap_or_else(PoisonError::into_inner).recv_timeout(POLL)) {
                Ok(Message::Ended) | Err(RecvTimeoutError::Disconnected) => break,
                Ok(Message::Request(request)) if first_error.is_none() => request(reporter),
                _ => Ok(()),
            };
        if let Err(error) = handled.and_then(|()| py.check_signals()) {
            if first_error.is_some() {
                return Err(error);
            }
            link.is_cancelled.store(true, Ordering::Relaxed);
            first_error = Some(error);
        }
    }
    let outcome = py
        .detach(|| thread.join())
        .unwrap_or_else(|_| Err(anyhow!("cotlake has panicked; please report this fault")));
    first_error.map_or_else(|| outcome.map_err(raised), Err)
}
