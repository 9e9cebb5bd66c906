//! Lets one thread call off the query that another works on.
//!
//! The flag belongs to the working thread, so that any loop, and SQLite, can ask without being handed anything.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

thread_local!(static CURRENT: RefCell<Option<Cancellation>> = const { RefCell::new(None) });

#[derive(Clone, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Within `work`, [`is_cancelled`] tells of this one.
    pub fn govern<T>(self, work: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(Some(self));
        let outcome = work();
        CURRENT.set(outer);
        outcome
    }
}

/// Whether nobody waits for this thread's answer any more. It may then return anything.
pub fn is_cancelled() -> bool {
    CURRENT.with_borrow(|current| current.as_ref().is_some_and(|it| it.0.load(Ordering::Relaxed)))
}
