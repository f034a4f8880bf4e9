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
pub struct SharedOutput<'a, T> {
    start: *mut T,
    length: usize,
    width: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: values are reached only through `cells`, whose callers keep threads apart.
unsafe impl<T: Send> Sync for SharedOutput<'_, T> {}

impl<'a, T: Copy> SharedOutput<'a, T> {
    pub fn new(values: &'a mut [T], width: usize) -> Self {
        Self { start: values.as_mut_ptr(), length: values.len(), width, borrow: PhantomData }
    }

    /// `count` cells of a row, from `column` on.
    ///
    /// # Safety
    /// Nothing else may use these cells while the slice lives.
    pub unsafe fn cells(&self, row: usize, column: usize, count: usize) -> &'a mut [T] {
        assert!(column + count <= self.width && (row + 1) * self.width <= self.length);
        // SAFETY: the cells lie within the matrix, which is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(row * self.width + column), count) }
    }

    /// Writes `values` into a row from `column` on.
    ///
    /// # Safety
    /// No other thread may write the same cells.
    pub unsafe fn write(&self, row: usize, column: usize, values: &[T]) {
        unsafe { self.cells(row, column, values.len()) }.copy_from_slice(values);
    }
}
