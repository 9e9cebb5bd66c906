//! The ledger in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use hopscope_events::ledger::{Amount, Entry, Ledger, Tally};

/// The samples of one metric must stand together, whichever sink or sender they come from.
#[derive(Default)]
struct Families(BTreeMap<String, String>);

impl Families {
    fn add(&mut self, stage: &str, entry: &Entry<'_>, labels: &[(&str, &str)]) {
        let (suffix, kind) =
            if matches!(entry.amount, Amount::Gauge(_)) { ("", "gauge") } else { ("_total", "counter") };
        let name = format!("hopscope_{stage}_{}{suffix}", entry.name);
        let text = self
            .0
            .entry(name.clone())
            .or_insert_with(|| format!("# HELP {name} {}.\n# TYPE {name} {kind}\n", entry.help));
        let mut sample = |extra: Option<(&str, &str)>, value: u64| {
            let pairs: Vec<_> = labels
                .iter()
                .copied()
                .chain(extra)
                .map(|(label, text)| format!("{label}=\"{}\"", escape(text)))
                .collect();
            let labels = if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
            let _ = writeln!(text, "{name}{labels} {value}");
        };
        match entry.amount {
            Amount::Counter(value) | Amount::Gauge(value) => sample(None, value),
            Amount::Tally(label, counts) => {
                counts.iter().for_each(|(text, count)| sample(Some((label, text)), *count))
            }
        }
    }
}

/// Reasons come from other processes too.
fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

pub fn render(ledger: &Ledger) -> String {
    let mut families = Families::default();
    let entry = |name, help, amount| Entry { name, help, amount };
    let is_balanced = Amount::Gauge(ledger.is_balanced().into());
    families.add(
        "ledger",
        &entry("balanced", "Whether each stage accounts for all that it took in", is_balanced),
        &[],
    );
    let unaccounted = Amount::Gauge(ledger.dta_unaccounted());
    families.add(
        "ledger",
        &entry("dta_unaccounted", "DTA reports sent that no translator has counted", unaccounted),
        &[],
    );
    for (stage, entries) in ledger.stages() {
        entries.iter().for_each(|entry| families.add(stage, entry, &[]));
    }
    for (name, sink) in &ledger.sinks {
        let is_up = entry(
            "up",
            "Whether the last delivery to the sink worked",
            Amount::Gauge(sink.error.is_none().into()),
        );
        sink.counts
            .entries()
            .iter()
            .chain([&is_up])
            .for_each(|entry| families.add("sink", entry, &[("sink", name)]));
    }
    for sender in &ledger.senders {
        let address = sender.address.map_or_else(|| "others".to_owned(), |address| address.to_string());
        let rejected: &Tally = &sender.rejected;
        for entry in [
            Entry {
                name: "reports_received",
                help: "Reports that arrived",
                amount: Amount::Counter(sender.reports_received),
            },
            Entry {
                name: "reports_lost_upstream",
                help: "Reports missing from the sequence",
                amount: Amount::Counter(sender.reports_lost_upstream),
            },
            Entry {
                name: "rejected",
                help: "Reports that were refused",
                amount: Amount::Tally("reason", rejected),
            },
        ] {
            families.add("sender", &entry, &[("sender", &address)]);
        }
    }
    families.0.into_values().collect()
}

#[cfg(test)]
mod tests {
    use hopscope_events::ledger::{ReporterLedger, tally};

    use super::*;

    #[test]
    fn a_reason_stays_text() {
        let reporter = ReporterLedger { rejected: tally([("a\"}\nb\\", 2)]), ..ReporterLedger::default() };
        let text = render(&Ledger { reporter: Some(reporter), ..Ledger::default() });
        assert!(
            text.lines().any(|line| line == r#"hopscope_reporter_rejected_total{reason="a\"}\nb\\"} 2"#),
            "{text}"
        );
        assert!(text.lines().any(|line| line == "hopscope_ledger_balanced 0"));
    }
}
