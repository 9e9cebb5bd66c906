//! The measurements that the ledger and gaps become. Their names, tags and fields are public: add, never change.

use std::collections::BTreeMap;

use hopscope_model::Timestamp;
use hopscope_model::ledger::{Amount, Entry, Gap, Ledger, SenderLedger, total};

use super::line::Lines;

pub fn write(lines: &mut Lines, time: Timestamp, ledger: &Ledger) {
    lines.begin("ledger").text_tag("stage", "pipeline").integer("balanced", ledger.is_balanced()).end(time.0);
    let mut tally_points = 0;
    for (stage, entries) in ledger.stages() {
        write_stage(lines, stage, &entries).end(time.0);
        write_tallies(lines, time, stage, &entries, &mut tally_points);
    }
    for (name, sink) in &ledger.sinks {
        write_stage(lines, name, &sink.counts.entries())
            .integer("failing", sink.error.is_some())
            .string("error", sink.error.as_deref().unwrap_or(""))
            .end(time.0);
    }
    write_senders(lines, time, &ledger.senders);
}

/// The point is at the gap's start, so a gap that has grown replaces its own point.
pub fn write_gap(lines: &mut Lines, gap: &Gap) {
    lines.begin("gap").text_tag("cause", &gap.cause).text_tag("stage", &gap.stage);
    // Grafana takes the end of an annotation in milliseconds.
    lines.integer("end_ms", gap.end.0 / 1_000_000).integer_if_known("lost", gap.count);
    lines.string("summary", gap).end(gap.start.0);
}

fn write_stage<'a>(lines: &'a mut Lines, stage: &str, entries: &[Entry<'_>]) -> &'a mut Lines {
    lines.begin("ledger").text_tag("stage", stage);
    entries.iter().fold(lines, |lines, entry| match entry.amount {
        Amount::Counter(amount) | Amount::Gauge(amount) => lines.integer(entry.name, amount),
        Amount::Tally(_, tally) => lines.integer(entry.name, total(tally)),
    })
}

fn write_tallies(lines: &mut Lines, time: Timestamp, stage: &str, entries: &[Entry<'_>], written: &mut u64) {
    for entry in entries {
        let Amount::Tally(_, tally) = entry.amount else { continue };
        for (label, count) in tally {
            lines.begin("ledger_tally").text_tag("label", label).text_tag("stage", stage);
            lines.text_tag("tally", entry.name).integer("value", *count).end_bounded(time.0, *written);
            *written += 1;
        }
    }
}

/// A sender that several reporters hear is listed once for each, and those points would overwrite each other.
fn write_senders(lines: &mut Lines, time: Timestamp, senders: &[SenderLedger]) {
    let mut by_address = BTreeMap::<_, Vec<_>>::new();
    for sender in senders {
        by_address.entry(sender.address).or_default().push(sender);
    }
    for (number, (address, accounts)) in (0..).zip(by_address) {
        let sum = |count: fn(&SenderLedger) -> u64| {
            accounts.iter().copied().map(count).fold(0, u64::saturating_add)
        };
        let last_seen = accounts.iter().map(|sender| sender.last_seen).max().unwrap_or_default();
        lines
            .begin("ledger_sender")
            .text_tag("sender", &address.map_or("others".into(), |address| address.to_string()))
            .integer("reports_received", sum(|sender| sender.reports_received))
            .integer("reports_lost_upstream", sum(|sender| sender.reports_lost_upstream))
            .integer("rejected", sum(|sender| total(&sender.rejected)))
            .integer("silent_ns", time.since(last_seen).0)
            .end_bounded(time.0, number);
    }
}
