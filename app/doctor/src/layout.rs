//! Tries other ways of reading the stacks that a sender's settings do not make sense of.

use hopscope_reporter::capture::CapturedReport;
use hopscope_wire::int::{Dialect, Format, Report, ReportError};

use hopscope_runtime::clocks::latency_fits_timestamps;

const CANDIDATES: [Dialect; 4] = [Dialect::Spec, Dialect::Onos, Dialect::IntCollector, Dialect::Geant];
const MAX_TRIALS: u32 = 1000;
/// Every known layout that has a node ID begins with it.
pub const NODE_IDS_ONLY: &str = "node_id:32, ...";

/// Of the datagrams that the settings read wrongly, or of those that they read rightly.
#[derive(Default)]
struct Outcomes {
    seen: u64,
    tried: u32,
    /// For each candidate, those that it read without contradiction.
    fitted: [u32; CANDIDATES.len()],
}

#[derive(Default)]
pub struct Trials {
    wrong: Outcomes,
    right: Outcomes,
    /// Of the wrong ones that were tried, those whose stack is not read now, and is with [`NODE_IDS_ONLY`].
    gained_by_node_ids: u32,
    /// The words of the first wrong stack's hops, source first, if it begins them with the node ID.
    pub sample: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reading {
    Right,
    /// For a cause that no layout would cure.
    Refused,
    Contradicted,
    Unread,
}

/// That of its worst report.
fn reading(captured: &CapturedReport<'_>, format: &Format) -> Reading {
    let mut worst = Reading::Right;
    captured.parse(format, |report| {
        let fits = |report: Report<'_>| {
            report.hops().iter().all(|hop| latency_fits_timestamps(hop, format.clock_width()))
        };
        worst = worst.max(match report.map_or_else(Some, |report| report.stack_fault) {
            Some(ReportError::UnknownLayout | ReportError::BadStackLength) => Reading::Unread,
            Some(_) => Reading::Refused,
            None if report.is_ok_and(fits) => Reading::Right,
            None => Reading::Contradicted,
        });
    });
    worst
}

/// Of a stack without instruction bit 6, over whose length the dialects differ.
fn hop_count(captured: &CapturedReport<'_>, format: &Format) -> Option<usize> {
    let mut count = None;
    captured.parse(format, |report| {
        let is_plain =
            |report: &Report<'_>| report.inband.is_some_and(|inband| inband.instructions & 0x0200 == 0);
        count = count.or(report.ok().filter(is_plain).map(|report| report.raw_hops().count()));
    });
    count
}

impl Trials {
    pub fn try_other_layouts(&mut self, captured: &CapturedReport<'_>, format: &Format) {
        let now = reading(captured, format);
        let outcomes = match now {
            Reading::Right => &mut self.right,
            Reading::Refused => return,
            _ => &mut self.wrong,
        };
        outcomes.seen += 1;
        if outcomes.tried == MAX_TRIALS {
            return;
        }
        outcomes.tried += 1;
        let node_ids = Format { hop_layout: NODE_IDS_ONLY.parse().ok(), ..format.clone() };
        let stated = hop_count(captured, &node_ids);
        for (dialect, fitted) in CANDIDATES.into_iter().zip(&mut outcomes.fitted) {
            let format = Format { dialect, hop_layout: None, ..format.clone() };
            // A dialect that is set cuts any stack into hops of its own length.
            let keeps_hops = stated.is_none() || hop_count(captured, &format) == stated;
            *fitted += u32::from(keeps_hops && reading(captured, &format) == Reading::Right);
        }
        if now == Reading::Right {
            return;
        }
        self.gained_by_node_ids +=
            u32::from(now == Reading::Unread && reading(captured, &node_ids) == Reading::Right);
        if self.sample.is_empty() {
            captured.parse(&node_ids, |report| {
                let has_node_ids = |inband: hopscope_wire::int::Inband| inband.instructions & 0x8000 != 0;
                if let Some(report) = report.ok().filter(|report| report.inband.is_some_and(has_node_ids)) {
                    self.sample = report.raw_hops().map(words).collect();
                    self.sample.reverse();
                }
            });
        }
    }

    /// The dialects that read nearly all that was tried, of what is wrong now and of what is right.
    pub fn fitting(&self) -> Vec<Dialect> {
        let fits = |at: usize| [&self.wrong, &self.right].iter().all(|it| 10 * it.fitted[at] >= 9 * it.tried);
        let is_gain = |at: usize| {
            self.wrong.share(self.wrong.fitted[at]) + self.right.share(self.right.fitted[at])
                > self.right.seen
        };
        (0..CANDIDATES.len()).filter(|at| fits(*at) && is_gain(*at)).map(|at| CANDIDATES[at]).collect()
    }

    /// Whether [`NODE_IDS_ONLY`] gives paths to more reports than it takes latencies and queues from.
    pub fn favour_node_ids(&self) -> bool {
        self.wrong.share(self.gained_by_node_ids) > self.right.seen
    }
}

impl Outcomes {
    /// What `count` of those that were tried comes to among all.
    fn share(&self, count: u32) -> u64 {
        self.seen * u64::from(count) / u64::from(self.tried.max(1))
    }
}

fn words(hop: &[u8]) -> String {
    let words: Vec<_> =
        hop.as_chunks().0.iter().map(|word| format!("{:08x}", u32::from_be_bytes(*word))).collect();
    words.join(" ")
}
