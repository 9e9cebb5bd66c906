//! What a comparison found, for scripts and for people.

use std::fmt;

use hopscope_model::ledger::Tally;
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use super::delay::Delay;

/// Costs and values are of the measured reports. Events, rejections and memory include the warm-up.
#[derive(Serialize)]
#[serde(tag = "type", rename = "comparison")]
pub struct Figures {
    pub traffic: String,
    pub reports: u64,
    pub warm_up_reports: u64,
    pub live_flows: u64,
    pub xdp_ns_per_report: f64,
    pub xdp_kernel_ns_per_report: f64,
    pub xdp_user_ns_per_report: f64,
    pub xdp_harness_ns_per_report: f64,
    pub pipeline_ns_per_report: f64,
    pub collector_ns_per_report: f64,
    pub journal_ns_per_report: f64,
    pub responder_ns_per_report: f64,
    pub pipeline_harness_ns_per_report: f64,
    pub pipeline_stopwatch_ns_per_report: f64,
    /// The collector found the written slots as it does behind a NIC and the software translator.
    pub full_scan: bool,
    /// The pipeline's flight recorder was on. The XDP collector has none.
    pub recorder: bool,
    pub md5sum_ns_per_report: f64,
    pub xdp_against_md5sum: f64,
    pub pipeline_against_md5sum: f64,
    pub collector_against_md5sum: f64,
    pub xdp_memory_bytes: u64,
    pub xdp_kernel_memory_bytes: u64,
    pub pipeline_memory_bytes: u64,
    pub xdp_delay_ms: Option<Delay>,
    pub pipeline_delay_ms: Option<Delay>,
    pub values_reported: u64,
    pub values_stored: u64,
    pub xdp_rejected: Tally,
    pub pipeline_rejected: Tally,
    pub xdp_events_lost: u64,
    pub xdp_flows_untracked: u64,
    pub xdp_events: u64,
    pub pipeline_events: u64,
    pub events_only_xdp: Tally,
    pub events_only_pipeline: Tally,
    pub events_differing: u64,
}

fn listed(tally: &Tally) -> String {
    let counts: Vec<_> = tally.iter().map(|(name, count)| format!("{} {name}", HumanCount(*count))).collect();
    if counts.is_empty() { "none".to_owned() } else { counts.join(", ") }
}

fn delay(delay: Option<Delay>) -> String {
    delay.map_or("no events to time".to_owned(), |delay| format!("{} ms, {} ms", delay.median, delay.p99))
}

impl Figures {
    fn write_costs(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let before_collector =
            (self.pipeline_ns_per_report - self.collector_ns_per_report - self.responder_ns_per_report)
                .max(0.0);
        writeln!(
            f,
            "{:<50}{:>9}{:>12}",
            "CPU for each report, from memory to the journal", "ns", "of md5sum"
        )?;
        for (part, nanoseconds) in [
            ("XDP collector", self.xdp_ns_per_report),
            ("  in the kernel", self.xdp_kernel_ns_per_report),
            ("  in user space, with the journal", self.xdp_user_ns_per_report),
            ("DTA pipeline, all in software", self.pipeline_ns_per_report),
            ("  reporter and translator", before_collector),
            ("  responder, which a NIC replaces", self.responder_ns_per_report),
            ("  collector host: drain, detection, journal", self.collector_ns_per_report),
            ("md5sum over the same bytes", self.md5sum_ns_per_report),
            ("Harness of the XDP collector, subtracted", self.xdp_harness_ns_per_report),
            ("Harness of the pipeline, subtracted", self.pipeline_harness_ns_per_report),
            ("Timing the pipeline's parts, subtracted", self.pipeline_stopwatch_ns_per_report),
        ] {
            let share = Some(nanoseconds / self.md5sum_ns_per_report).filter(|share| share.is_finite());
            let share = share.map_or("-".to_owned(), |share| format!("{share:.3}"));
            writeln!(f, "{part:<50}{nanoseconds:>9.1}{share:>12}")?;
        }
        if !self.full_scan {
            writeln!(
                f,
                "Behind a NIC the collector also scans its stores: add --set collector.full_scan=true."
            )?;
        }
        Ok(())
    }

    fn write_sides(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (what, [xdp, pipeline]) in [
            ("", ["XDP collector", "DTA pipeline"].map(str::to_owned)),
            (
                "Memory",
                [self.xdp_memory_bytes, self.pipeline_memory_bytes]
                    .map(|bytes| HumanBytes(bytes).to_string()),
            ),
            ("Delay: median, 99th percentile", [self.xdp_delay_ms, self.pipeline_delay_ms].map(delay)),
            ("Reports rejected", [&self.xdp_rejected, &self.pipeline_rejected].map(listed)),
            ("Events", [self.xdp_events, self.pipeline_events].map(|count| HumanCount(count).to_string())),
            ("Events that the other lacks", [&self.events_only_xdp, &self.events_only_pipeline].map(listed)),
        ] {
            writeln!(f, "{what:<32}{xdp:<22}  {pipeline}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [reports, warm_up, flows, stored, reported, differing, lost, untracked] = [
            self.reports,
            self.warm_up_reports,
            self.live_flows,
            self.values_stored,
            self.values_reported,
            self.events_differing,
            self.xdp_events_lost,
            self.xdp_flows_untracked,
        ]
        .map(HumanCount);
        let traffic = self.traffic.replace(char::is_control, "");
        writeln!(
            f,
            "{traffic}: {reports} reports, after {warm_up} to warm up; {flows} live flows at the end\n"
        )?;
        self.write_costs(f)?;
        writeln!(f)?;
        self.write_sides(f)?;
        writeln!(f)?;
        if self.xdp_events_lost > 0 {
            writeln!(f, "The XDP collector lost {lost} events: raise baseline.ring_mib.")?;
        }
        if self.xdp_flows_untracked > 0 {
            writeln!(
                f,
                "The XDP collector had no room for the flows of {untracked} reports: raise baseline.max_flows."
            )?;
        }
        write!(f, "Values stored: {stored} of the {reported} reported")?;
        if let Some(ratio) = self.values_reported.checked_div(self.values_stored).filter(|ratio| *ratio > 1) {
            write!(f, ", one in {}", HumanCount(ratio))?;
        }
        write!(f, ". Events differing: {differing}.")
    }
}
