//! Named causes for refusing input, and their counts.

use std::marker::PhantomData;

use hopscope_model::ledger::{Tally, tally};

/// An enum of causes, declared with [`refusals!`](crate::refusals).
pub trait Refusal: Copy + 'static {
    const ALL: &[Self];
    /// The name under which the ledger counts it.
    fn name(self) -> &'static str;
    fn index(self) -> usize;
}

/// Declares an error enum in which each variant has a ledger name and an explanation.
#[macro_export]
macro_rules! refusals {
    ($(#[$doc:meta])* $type:ident { $($variant:ident = $name:literal: $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
        // A whole word: as a byte, it would split the fields that share a `Result` with it, and copying
        // those stalls the processor.
        #[repr(usize)]
        pub enum $type { $(#[error($text)] $variant,)* }

        impl $crate::Refusal for $type {
            const ALL: &[Self] = &[$(Self::$variant,)*];
            fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
            fn index(self) -> usize {
                self as usize
            }
        }
    };
}

#[derive(Clone, Debug)]
pub struct RefusalCounts<R>(Box<[u64]>, PhantomData<R>);

impl<R: Refusal> Default for RefusalCounts<R> {
    fn default() -> Self {
        Self(vec![0; R::ALL.len()].into(), PhantomData)
    }
}

impl<R: Refusal> RefusalCounts<R> {
    #[cold]
    pub fn count(&mut self, cause: R) {
        self.0[cause.index()] += 1;
    }

    /// The causes that have occurred.
    pub fn counts(&self) -> impl Iterator<Item = (R, u64)> {
        R::ALL.iter().map(|cause| (*cause, self.0[cause.index()])).filter(|(_, count)| *count > 0)
    }

    pub fn tally(&self) -> Tally {
        tally(self.counts().map(|(cause, count)| (cause.name(), count)))
    }
}
