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

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use archive::*;
pub use baseline::*;
pub use export::*;
pub use gaps::*;
pub use intake::*;
pub use losses::*;
pub use stage::{Amount, Balance, Entry, StageDescription, Tally, tally, total};
use stage::{add_tally, sum};
pub use transport::*;

macro_rules! ledger {
    ($($name:ident: $stage:ident, $help:literal,)*) => {
        /// The stages that this process runs, and those that hand it their counts.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[serde(default)]
        pub struct Ledger {
            #[serde(skip_serializing_if = "Vec::is_empty")]
            pub senders: Vec<SenderLedger>,
            $(#[doc = $help] #[serde(skip_serializing_if = "Option::is_none")] pub $name: Option<$stage>,)*
            /// By the name of the sink.
            #[serde(skip_serializing_if = "BTreeMap::is_empty")]
            pub sinks: BTreeMap<String, SinkLedger>,
        }

        impl Ledger {
            /// The stages that are present, in pipeline order.
            pub fn stages(&self) -> Vec<(&'static str, Vec<Entry<'_>>)> {
                let stages = [$(self.$name.as_ref().map(|stage| (stringify!($name), stage.entries()))),*];
                stages.into_iter().flatten().collect()
            }

            /// Every stage that there can be. The counts of any sink come as `sinks`.
            pub fn describe() -> Vec<StageDescription> {
                let sinks = SinkCounts::describe("sinks", "Each sink, such as InfluxDB or Kafka, has these counts.");
                vec![$($stage::describe(stringify!($name), $help),)* sinks]
            }

            /// Whether each stage accounts for all that it took in. Between stages, packets may be in flight.
            pub fn is_balanced(&self) -> bool {
                $(self.$name.as_ref().is_none_or($stage::is_balanced))&&*
            }
        }
    };
}

ledger! {
    reporter: ReporterLedger, "The reporter decodes reports and passes on what changed, as DTA.",
    delivery: DeliveryLedger, "Reporters keep essential reports until the translator confirms them.",
    translator: TranslatorLedger, "The translator turns DTA into RDMA writes.",
    responder: ResponderLedger, "The built-in responder carries out RDMA writes where there is no RDMA NIC.",
    collector: CollectorLedger, "The collector reads its memory and detects events.",
    baseline: BaselineLedger, "The XDP collector does the work of every stage before the journal.",
    journal: JournalLedger, "The journal stores events for the sinks and for queries.",
    stats_store: StatsStoreLedger, "The store of statistics keeps them on disk, at three resolutions.",
    index: IndexLedger, "The index keeps incidents, paths and latencies for longer than the journal keeps their events.",
    archive: ArchiveLedger, "The archive stores watched packets and incident files. It appears once it has something to count.",
    alerts: AlertsLedger, "Alerts tell people of incidents. The stage appears if a receiver is set.",
}

/// The ledger as it is published, with its headline figures on top.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(tag = "type", rename = "ledger")]
#[schemars(rename = "Ledger")]
pub struct Statement {
    /// Reports that arrived.
    pub reports_received: u64,
    /// Reports that were understood.
    pub reports_decoded: u64,
    /// Reports that were refused.
    pub reports_rejected: u64,
    /// Events detected.
    pub events: u64,
    /// Whether each stage accounts for all that it took in.
    pub balanced: bool,
    /// DTA reports that were sent but that no translator has counted: under way, or sent while none listened.
    pub dta_unaccounted: u64,
    #[serde(flatten)]
    pub stages: Ledger,
}

impl Ledger {
    pub fn statement(&self) -> Statement {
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
            stages: self.clone(),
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
