//! A set of seconds or minutes, as runs.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Ascending runs, each from its first number up to, but not including, its second.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Vec<[u64; 2]>")]
#[schemars(inline)]
pub struct Ranges(Vec<[u64; 2]>);

impl From<Vec<[u64; 2]>> for Ranges {
    fn from(runs: Vec<[u64; 2]>) -> Self {
        let mut ranges = Self::default();
        runs.into_iter().for_each(|[start, end]| ranges.insert(start..end));
        ranges
    }
}

impl Ranges {
    pub fn insert(&mut self, Range { start, end }: Range<u64>) {
        if start < end {
            let first = self.0.partition_point(|run| run[1] < start);
            let touched = first..self.0.partition_point(|run| run[0] <= end);
            let join = |[start, end]: [u64; 2], run: &[u64; 2]| [start.min(run[0]), end.max(run[1])];
            let joined = self.0[touched.clone()].iter().fold([start, end], join);
            self.0.splice(touched, [joined]);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.runs().for_each(|run| self.insert(run));
    }

    pub fn runs(&self) -> impl ExactSizeIterator<Item = Range<u64>> {
        self.0.iter().map(|[start, end]| *start..*end)
    }

    pub fn count(&self) -> u64 {
        self.runs().map(|run| run.end - run.start).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// From the first to the last.
    pub fn extent(&self) -> Option<Range<u64>> {
        Some(self.0.first()?[0]..self.0.last()?[1])
    }

    /// The parts of `whole` that it lacks.
    pub fn holes(&self, whole: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let starts = [whole.start].into_iter().chain(self.runs().map(|run| run.end));
        let ends = self.runs().map(|run| run.start).chain([whole.end]);
        let holes = starts.zip(ends).map(move |(start, end)| start.max(whole.start)..end.min(whole.end));
        holes.filter(|hole| !hole.is_empty())
    }
}
