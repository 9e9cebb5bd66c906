//! The pass over a report's hops that nearly all reports end with: it finds that no queue or link has news, and writes
//! down what the flow and the statistics need.

#[cfg(target_arch = "x86_64")]
mod avx2;

use std::iter::once;

use hopscope_model::{MAX_HOPS, PathHop, Timestamp};
use hopscope_wire::int::{HopWords, UsualHops};

#[cfg(target_arch = "x86_64")]
pub use self::avx2::Vectors;
use crate::ports::DEEPEST_IN_WORD;
use crate::quiet_ports::{QuietPorts, key_of};
use crate::senders::SenderFormat;
use crate::statistics::Pass;

#[cfg(not(target_arch = "x86_64"))]
#[derive(Clone, Copy)]
pub enum Vectors {}

#[cfg(not(target_arch = "x86_64"))]
impl Vectors {
    pub fn detect() -> Option<Self> {
        None
    }

    fn walk(self, _: &UsualHops<'_>, _: Walk<'_>) -> Option<usize> {
        match self {}
    }
}

pub struct Walk<'a> {
    pub vectors: Option<Vectors>,
    pub time: Timestamp,
    pub format: &'a SenderFormat,
    pub quiet: &'a QuietPorts,
    pub path: &'a mut [PathHop; MAX_HOPS],
    pub passes: &'a mut [Pass; MAX_HOPS],
}

/// The hops of a report, source first, in the device's units.
pub trait StackWords {
    fn words(&self) -> impl Iterator<Item = HopWords>;

    /// Counts the hops. `None` unless all name their node, and are certainly no news of their queue and link.
    #[inline(always)]
    fn copy_if_quiet(&self, walk: Walk<'_>) -> Option<usize> {
        walk.over(self.words())
    }
}

impl StackWords for UsualHops<'_> {
    fn words(&self) -> impl Iterator<Item = HopWords> {
        self.clone()
    }

    #[inline(always)]
    fn copy_if_quiet(&self, walk: Walk<'_>) -> Option<usize> {
        match walk.vectors {
            Some(vectors) => vectors.walk(self, walk),
            None => walk.over(self.words()),
        }
    }
}

/// A stack, and the hop of the sink that reports it.
impl StackWords for (UsualHops<'_>, HopWords) {
    fn words(&self) -> impl Iterator<Item = HopWords> {
        self.0.clone().chain(once(self.1))
    }

    #[inline(always)]
    fn copy_if_quiet(&self, mut walk: Walk<'_>) -> Option<usize> {
        let count = self.0.copy_if_quiet(Walk { path: walk.path, passes: walk.passes, ..walk })?;
        walk.step(count, self.1).map(|()| count + 1)
    }
}

/// The hop with its depth in the unit that is exported, and that depth, which may be too great for the word.
#[inline(always)]
pub fn with_cell_size(hop: HopWords, cell_size: u32) -> (HopWords, Option<u32>) {
    let depth = hop.queue_occupancy().map(|cells| cells.saturating_mul(cell_size).min(u32::MAX - 1));
    let queue = depth.map_or(u32::MAX, |depth| hop.queue & 0xff00_0000 | depth.min(DEEPEST_IN_WORD));
    (HopWords { queue, ..hop }, depth)
}

/// The words of a latency and a queue in the units that are exported. `None` if they no longer fit.
#[inline(always)]
fn scaled([latency, queue]: [u32; 2], format: &SenderFormat) -> Option<[u32; 2]> {
    let times = |value: u32, factor: u32, most: u32| {
        Some(u64::from(value) * u64::from(factor)).filter(|it| *it <= most.into()).map(|it| it as u32)
    };
    Some([
        if latency == u32::MAX {
            latency
        } else {
            times(latency, format.nanoseconds_per_unit, u32::MAX - 1)?
        },
        if queue == u32::MAX {
            queue
        } else {
            queue & 0xff00_0000 | times(queue & 0xff_ffff, format.cell_size, DEEPEST_IN_WORD)?
        },
    ])
}

impl Walk<'_> {
    #[inline(always)]
    fn over(self, hops: impl Iterator<Item = HopWords>) -> Option<usize> {
        /// It gets the parts singly, so that no [`Walk`] is built in memory where vectors are used.
        #[inline(never)]
        fn each(
            hops: impl Iterator<Item = HopWords>,
            time: Timestamp,
            format: &SenderFormat,
            quiet: &QuietPorts,
            path: &mut [PathHop; MAX_HOPS],
            passes: &mut [Pass; MAX_HOPS],
        ) -> Option<usize> {
            let (mut walk, mut count) = (Walk { vectors: None, time, format, quiet, path, passes }, 0);
            for hop in hops {
                walk.step(count, hop)?;
                count += 1;
            }
            Some(count)
        }
        each(hops, self.time, self.format, self.quiet, self.path, self.passes)
    }

    #[inline(always)]
    pub fn step(&mut self, at: usize, mut hop: HopWords) -> Option<()> {
        [hop.latency, hop.queue] = scaled([hop.latency, hop.queue], self.format)?;
        *self.path.get_mut(at)? = PathHop::from_words(hop.node_id, hop.ports as u16, hop.latency);
        let (key, depth) = (key_of(&hop), hop.queue_occupancy().unwrap_or(u32::MAX));
        let entry = self.quiet.find(key)?;
        self.passes[at] = Pass { key, latency: hop.latency, depth, row: entry.row.get() };
        entry.covers(self.time, &hop).then_some(())
    }
}
