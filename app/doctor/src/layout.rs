//! Tries other ways of reading the stacks that a sender's settings do not make sense of.

use hopscope_reporter::capture::CapturedReport;
use hopscope_wire::int::{Dialect, Format};

use hopscope_runtime::clocks::latency_fits_timestamps;

const CANDIDATES: [Dialect; 4] = [Dialect::Spec, Dialect::Onos, Dialect::IntCollector, Dialect::Geant];
const MAX_TRIALS: u32 = 1000;
/// Every known layout that has a node ID begins with it.
pub const NODE_IDS_ONLY: &str = "node_id:32, ...";

#[derive(Default)]
pub struct Trials {
    tried: u32,
    /// For each candidate, the stacks that it read without contradiction.
    fitted: [u32; CANDIDATES.len()],
    /// The words of the first stack's hops, source first, if it begins them with the node ID.
    pub sample: Vec<String>,
}

impl Trials {
    pub fn is_empty(&self) -> bool {
        self.tried == 0
    }

    pub fn try_other_layouts(&mut self, captured: &CapturedReport<'_>, format: &Format) {
        if self.tried == MAX_TRIALS {
            return;
        }
        self.tried += 1;
        for (dialect, fitted) in CANDIDATES.into_iter().zip(&mut self.fitted) {
            let mut fits = true;
            captured.parse(&Format { dialect, hop_layout: None, ..format.clone() }, |report| {
                fits &= report.is_ok_and(|report| {
                    let is_consistent = |hop| latency_fits_timestamps(hop, format.clock_bits);
                    report.stack_fault.is_none() && report.hops().iter().all(is_consistent)
                });
            });
            *fitted += u32::from(fits);
        }
        if self.sample.is_empty() {
            captured.parse(&Format { hop_layout: NODE_IDS_ONLY.parse().ok(), ..format.clone() }, |report| {
                let has_node_ids = |inband: hopscope_wire::int::Inband| inband.instructions & 0x8000 != 0;
                if let Some(report) = report.ok().filter(|report| report.inband.is_some_and(has_node_ids)) {
                    self.sample = report.raw_hops().map(words).collect();
                    self.sample.reverse();
                }
            });
        }
    }

    /// The dialects that read nearly all of the stacks that were tried.
    pub fn fitting(&self) -> Vec<Dialect> {
        let fits = |fitted: &u32| self.tried > 0 && 10 * fitted >= 9 * self.tried;
        CANDIDATES
            .into_iter()
            .zip(&self.fitted)
            .filter(|(_, fitted)| fits(fitted))
            .map(|(dialect, _)| dialect)
            .collect()
    }
}

fn words(hop: &[u8]) -> String {
    let words: Vec<_> =
        hop.as_chunks().0.iter().map(|word| format!("{:08x}", u32::from_be_bytes(*word))).collect();
    words.join(" ")
}
