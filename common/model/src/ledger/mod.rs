//! What each stage took in, passed on and dropped. The help texts are also those of `/metrics`.

mod archive;
mod baseline;
mod export;
mod gaps;
mod intake;
mod losses;
mod stage;
mod transport;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use archive::*;
pub use baseline::*;
pub use export::*;
pub use gaps::*;
pub use intake::*;
pub use losses::*;
use stage::add_tally;
pub use stage::{Amount, Entry, Tally, tally, total};
pub use transport::*;

/// The stages that this process runs, and those that hand it their counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub senders: Vec<SenderLedger>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reporter: Option<ReporterLedger>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<DeliveryLedger>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub translator: Option<TranslatorLedger>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub responder: Option<ResponderLedger>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collector: Option<CollectorLedger>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<BaselineLedger>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub journal: Option<JournalLedger>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<ArchiveLedger>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sinks: BTreeMap<String, SinkLedger>,
}

/// The ledger as it is published, with its headline figures on top.
#[derive(Debug, Serialize)]
#[serde(tag = "type", rename = "ledger")]
pub struct Statement<'a> {
    pub reports_received: u64,
    pub reports_decoded: u64,
    pub reports_rejected: u64,
    pub events: u64,
    pub balanced: bool,
    /// DTA reports that were sent but that no translator has counted: under way, or sent while none listened.
    pub dta_unaccounted: u64,
    #[serde(flatten)]
    pub stages: &'a Ledger,
}

impl Ledger {
    pub fn statement(&self) -> Statement<'_> {
        let reporter = self.reporter.clone().unwrap_or_default();
        // A process has either this stage or the others.
        let baseline = self.baseline.clone().unwrap_or_default();
        Statement {
            reports_received: reporter.reports_received.max(baseline.reports_received),
            reports_decoded: reporter.reports_decoded.max(baseline.reports_decoded),
            reports_rejected: total(&reporter.rejected).max(total(&baseline.rejected)),
            events: total(self.collector.as_ref().map_or(&baseline.events, |collector| &collector.events)),
            balanced: self.is_balanced(),
            dta_unaccounted: self.dta_unaccounted(),
            stages: self,
        }
    }

    /// Zero in a reporter's own ledger, which knows nothing of translators.
    pub fn dta_unaccounted(&self) -> u64 {
        let Some(reporter) = self.reporter.as_ref().filter(|_| self.collector.is_some()) else { return 0 };
        let counted = self.translator.as_ref().map_or([0, 0], |stage| [stage.dta_received, stage.dta_lost]);
        let sent = reporter
            .key_writes
            .saturating_add(reporter.appends)
            .saturating_add(reporter.aggregations)
            .saturating_sub(reporter.dta_send_failed);
        counted.into_iter().fold(sent, u64::saturating_sub)
    }

    /// The stages that are present, in pipeline order.
    pub fn stages(&self) -> Vec<(&'static str, Vec<Entry<'_>>)> {
        [
            ("reporter", self.reporter.as_ref().map(ReporterLedger::entries)),
            ("delivery", self.delivery.as_ref().map(DeliveryLedger::entries)),
            ("translator", self.translator.as_ref().map(TranslatorLedger::entries)),
            ("responder", self.responder.as_ref().map(ResponderLedger::entries)),
            ("collector", self.collector.as_ref().map(CollectorLedger::entries)),
            ("baseline", self.baseline.as_ref().map(BaselineLedger::entries)),
            ("journal", self.journal.as_ref().map(JournalLedger::entries)),
            ("archive", self.archive.as_ref().map(ArchiveLedger::entries)),
        ]
        .into_iter()
        .filter_map(|(stage, entries)| Some((stage, entries?)))
        .collect()
    }

    /// The counts of every stage that there can be, all at zero. Those of any sink come as `sinks`.
    pub fn describe<T>(describe: impl Fn(Vec<Entry<'_>>) -> T) -> Vec<(&'static str, T)> {
        let every_stage = Self {
            reporter: Some(Default::default()),
            delivery: Some(Default::default()),
            translator: Some(Default::default()),
            responder: Some(Default::default()),
            collector: Some(Default::default()),
            baseline: Some(Default::default()),
            journal: Some(Default::default()),
            archive: Some(Default::default()),
            ..Self::default()
        };
        let sink = SinkCounts::default();
        let stages = every_stage.stages().into_iter().chain([("sinks", sink.entries())]);
        stages.map(|(stage, entries)| (stage, describe(entries))).collect()
    }

    /// Whether each stage accounts for all that it took in. Between stages, packets may be in flight.
    pub fn is_balanced(&self) -> bool {
        let adds_up = |whole: &[u64], parts: &[u64]| {
            let sum = |terms: &[u64]| terms.iter().map(|term| u128::from(*term)).sum::<u128>();
            sum(whole) == sum(parts)
        };
        self.reporter.as_ref().is_none_or(|stage| {
            adds_up(&[stage.reports_received], &[stage.reports_decoded, total(&stage.rejected)])
                && adds_up(&[stage.reports_decoded], &[stage.reports_filtered, stage.reports_forwarded])
        }) && self.translator.as_ref().is_none_or(|stage| {
            adds_up(
                &[stage.dta_received],
                &[stage.key_writes, stage.appends, stage.aggregations, total(&stage.rejected)],
            ) && adds_up(
                &[stage.appends, stage.postcard_appends],
                &[stage.appends_written, stage.appends_lost, stage.appends_pending],
            )
        }) && self.archive.as_ref().is_none_or(|stage| {
            let parts =
                [stage.packets_written, stage.packets_held, stage.packets_untracked, stage.packets_failed];
            adds_up(&[stage.packets_received], &parts)
        }) && self.responder.as_ref().is_none_or(|stage| {
            adds_up(&[stage.packets_received], &[stage.writes, stage.duplicates, total(&stage.rejected)])
        }) && self.collector.as_ref().is_none_or(|stage| {
            adds_up(
                &[stage.entries_drained, stage.slots_drained],
                &[stage.records_applied, stage.records_superseded, total(&stage.rejected)],
            )
        })
    }

    /// Keeps the totals of a reporter or translator that has gone, without what it held.
    pub fn close(&mut self) {
        self.senders.clear();
        if let Some(reporter) = &mut self.reporter {
            reporter.flows = 0;
        }
        if let Some(delivery) = &mut self.delivery {
            delivery.essential_kept = 0;
        }
        if let Some(translator) = &mut self.translator {
            (translator.essential_kept, translator.counters_cached) = (0, 0);
            translator.appends_lost = translator.appends_lost.saturating_add(translator.appends_pending);
            translator.appends_pending = 0;
        }
    }

    /// Adds the reporter's and translator's accounts of another process.
    pub fn absorb(&mut self, other: &Self) {
        if !other.senders.is_empty() {
            // A switch that sends to two reporters is still one sender.
            self.senders.extend_from_slice(&other.senders);
            self.senders.sort_by_key(|sender| sender.address);
            self.senders.dedup_by(|later, kept| {
                let is_same = later.address == kept.address;
                if is_same {
                    kept.reports_received = kept.reports_received.saturating_add(later.reports_received);
                    kept.reports_lost_upstream =
                        kept.reports_lost_upstream.saturating_add(later.reports_lost_upstream);
                    kept.last_seen = kept.last_seen.max(later.last_seen);
                    add_tally(&mut kept.rejected, &later.rejected);
                }
                is_same
            });
        }
        if let Some(reporter) = &other.reporter {
            self.reporter.get_or_insert_default().absorb(reporter);
        }
        if let Some(delivery) = &other.delivery {
            self.delivery.get_or_insert_default().absorb(delivery);
        }
        if let Some(translator) = &other.translator {
            self.translator.get_or_insert_default().absorb(translator);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_that_went_nowhere_unbalances_the_books() {
        let mut reporter = ReporterLedger {
            reports_received: 3,
            reports_decoded: 2,
            reports_filtered: 2,
            rejected: tally([("truncated", 1), ("unseen", 0)]),
            ..ReporterLedger::default()
        };
        let ledger =
            |reporter: &ReporterLedger| Ledger { reporter: Some(reporter.clone()), ..Ledger::default() };
        let published = serde_json::to_value(ledger(&reporter).statement()).unwrap();
        assert_eq!((&published["type"], &published["balanced"]), (&"ledger".into(), &true.into()));
        assert_eq!(published["reporter"]["rejected"], serde_json::json!({"truncated": 1}));
        reporter.reports_received += 1;
        assert!(!ledger(&reporter).is_balanced());
    }
}
