//! Counts the decoded reports of each format. INT's are what is left, so they cost nothing to count.

use hopscope_model::ledger::{Tally, tally};
use hopscope_wire::int::Report;
use hopscope_wire::vendor::VendorFormat;

#[derive(Default)]
pub struct FormatsSeen {
    ioam: u64,
    /// By [`VendorFormat`].
    pub vendors: [u64; 3],
}

impl FormatsSeen {
    pub fn count(&mut self, report: &Report<'_>) {
        self.ioam += u64::from(report.is_ioam());
        self.vendors[VendorFormat::Ifa as usize] += u64::from(report.is_ifa());
    }

    pub fn tally(&self, decoded: u64) -> Tally {
        let Self { ioam, vendors: [ifa, sflow, drops] } = *self;
        let int = decoded - ioam - ifa - sflow - drops;
        tally([("int", int), ("ioam", ioam), ("ifa", ifa), ("sflow", sflow), ("mirror_on_drop", drops)])
    }
}
