//! Sharing a kernel's work among threads that belong to its caller.

use std::marker::PhantomData;
use std::sync::{Mutex, PoisonError};

/// Calls a function once on each of several threads, and waits for all calls.
type Broadcast<'a> = &'a dyn Fn(&(dyn Fn() + Sync));

/// A pool of threads, such as that of an ONNX Runtime session.
#[derive(Clone, Copy)]
pub struct Threads<'a> {
    pub count: usize,
    pub broadcast: Broadcast<'a>,
}

impl Threads<'_> {
    /// Calls `work` on every thread, with an iterator that yields each task to only one of them.
    pub fn share<T>(
        &self,
        tasks: impl Iterator<Item = T> + Send,
        work: impl Fn(&mut dyn Iterator<Item = T>) + Sync,
    ) {
        let tasks = Mutex::new(tasks.fuse());
        (self.broadcast)(&|| {
            work(&mut std::iter::from_fn(|| tasks.lock().unwrap_or_else(PoisonError::into_inner).next()))
        });
    }
}

/// A row-major matrix of which several threads write different columns.
pub struct SharedOutput<'a> {
    start: *mut f32,
    length: usize,
    width: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: values are reached only through `write`, whose callers keep threads apart.
unsafe impl Sync for SharedOutput<'_> {}

impl<'a> SharedOutput<'a> {
    pub fn new(values: &'a mut [f32], width: usize) -> Self {
        Self { start: values.as_mut_ptr(), length: values.len(), width, borrow: PhantomData }
    }

    /// Writes `values` into a row from `column` on, as far as the row goes.
    ///
    /// # Safety
    /// No other thread may write the same cells.
    pub unsafe fn write(&self, row: usize, column: usize, values: &[f32]) {
        assert!(column <= self.width && (row + 1) * self.width <= self.length);
        let count = values.len().min(self.width - column);
        // SAFETY: the cells lie within the matrix, which is borrowed exclusively.
        unsafe { self.start.add(row * self.width + column).copy_from_nonoverlapping(values.as_ptr(), count) };
    }
}
