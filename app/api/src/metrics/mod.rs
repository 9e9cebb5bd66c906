//! What `/metrics` says of the pipeline.

mod families;
mod names;
mod statistics;

use hopscope_model::ledger::{Amount, Entry, Ledger};

pub use families::Families;
use families::Labels;
pub use names::add_names;
pub use statistics::StatisticsMetrics;

fn add_entries(families: &mut Families, stage: &str, labels: &Labels, entries: &[Entry<'_>]) {
    for Entry { name, help, amount, .. } in entries {
        let name = &format!("{stage}_{name}");
        match amount {
            Amount::Counter(value) => families.counter(name, help, labels, *value),
            Amount::Gauge(value) => families.gauge(name, help, labels, value),
            Amount::Tally(label, counts) => counts.iter().for_each(|(text, count)| {
                families.counter(name, help, &[labels, &[(*label, text.clone())]].concat(), *count);
            }),
        }
    }
}

pub fn of_ledger(ledger: &Ledger) -> Families {
    let mut families = Families::default();
    let is_balanced = u8::from(ledger.is_balanced());
    families.gauge(
        "ledger_balanced",
        "Whether each stage accounts for all that it took in",
        &[],
        is_balanced,
    );
    families.gauge(
        "ledger_dta_unaccounted",
        "DTA reports sent that no translator has counted",
        &[],
        ledger.dta_unaccounted(),
    );
    ledger.stages().iter().for_each(|(stage, entries)| add_entries(&mut families, stage, &[], entries));
    for (name, sink) in &ledger.sinks {
        let labels = &[("sink", name.clone())];
        families.gauge(
            "sink_up",
            "Whether the last delivery to the sink worked",
            labels,
            u8::from(sink.error.is_none()),
        );
        add_entries(&mut families, "sink", labels, &sink.counts.entries());
    }
    for sender in &ledger.senders {
        let labels =
            &[("sender", sender.address.map_or_else(|| "others".to_owned(), |address| address.to_string()))];
        let entries = [
            ("reports_received", "Reports that arrived", Amount::Counter(sender.reports_received)),
            (
                "reports_lost_upstream",
                "Reports missing from the sequence",
                Amount::Counter(sender.reports_lost_upstream),
            ),
            ("rejected", "Reports that were refused", Amount::Tally("reason", &sender.rejected)),
        ];
        add_entries(
            &mut families,
            "sender",
            labels,
            &entries.map(|(name, help, amount)| Entry { name, help, amount, loss: None }),
        );
    }
    families
}

#[cfg(test)]
mod tests {
    use hopscope_model::ledger::{ReporterLedger, tally};

    use super::*;

    #[test]
    fn a_reason_stays_text() {
        let reporter = ReporterLedger { rejected: tally([("a\"}\nb\\", 2)]), ..ReporterLedger::default() };
        let text = of_ledger(&Ledger { reporter: Some(reporter), ..Ledger::default() }).into_text();
        assert!(
            text.lines().any(|line| line == r#"hopscope_reporter_rejected_total{reason="a\"}\nb\\"} 2"#),
            "{text}"
        );
        assert!(text.lines().any(|line| line == "hopscope_ledger_balanced 0"));
    }
}
