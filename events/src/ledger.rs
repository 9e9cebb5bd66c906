//! What each stage took in, passed on and dropped. The help texts are also those of `/metrics`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// Counts by the name of a cause or kind.
pub type Tally = BTreeMap<String, u64>;

/// Leaves out the names that were never counted.
pub fn tally(counts: impl IntoIterator<Item = (&'static str, u64)>) -> Tally {
    counts.into_iter().filter(|(_, count)| *count > 0).map(|(name, count)| (name.to_owned(), count)).collect()
}

pub fn total(tally: &Tally) -> u64 {
    tally.values().fold(0, |sum, count| sum.saturating_add(*count))
}

fn add_tally(sums: &mut Tally, counts: &Tally) {
    for (name, count) in counts {
        let sum = sums.entry(name.clone()).or_default();
        *sum = sum.saturating_add(*count);
    }
}

/// One line of a stage's account.
pub struct Entry<'a> {
    pub name: &'static str,
    pub help: &'static str,
    pub amount: Amount<'a>,
}

pub enum Amount<'a> {
    Counter(u64),
    Gauge(u64),
    /// A counter for each value of the named label.
    Tally(&'static str, &'a Tally),
}

macro_rules! stage {
    ($stage:ident {
        counters { $($counter:ident: $counter_help:literal,)* }
        gauges { $($gauge:ident: $gauge_help:literal,)* }
        tallies { $($tally:ident by $label:ident: $tally_help:literal,)* }
    }) => {
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $stage {
            $(#[doc = $counter_help] pub $counter: u64,)*
            $(#[doc = $gauge_help] pub $gauge: u64,)*
            $(#[doc = $tally_help] pub $tally: Tally,)*
        }

        impl $stage {
            pub fn entries(&self) -> Vec<Entry<'_>> {
                let entry = |name, help, amount| Entry { name, help, amount };
                vec![
                    $(entry(stringify!($counter), $counter_help, Amount::Counter(self.$counter)),)*
                    $(entry(stringify!($gauge), $gauge_help, Amount::Gauge(self.$gauge)),)*
                    $(entry(stringify!($tally), $tally_help, Amount::Tally(stringify!($label), &self.$tally)),)*
                ]
            }

            /// Adds the account of another process in the same role.
            pub fn absorb(&mut self, other: &Self) {
                $(self.$counter = self.$counter.saturating_add(other.$counter);)*
                $(self.$gauge = self.$gauge.saturating_add(other.$gauge);)*
                $(add_tally(&mut self.$tally, &other.$tally);)*
            }


        }
    };
}

stage!(ReporterLedger {
    counters {
        frames_skipped: "Frames of a capture that were not addressed to a report port",
        datagrams_dropped: "Datagrams that the kernel dropped because the report socket was full",
        reports_lost_upstream: "Reports missing from their sender's sequence, those dropped at the socket included",
        reports_late: "Reports counted as missing that then arrived out of order",
        reports_received: "Reports that arrived",
        reports_decoded: "Reports that were understood",
        reports_filtered: "Decoded reports that changed nothing and went no further",
        reports_forwarded: "Decoded reports that caused at least one DTA report",
        reports_without_path: "Decoded reports that describe no whole path, such as postcards and drop reports",
        latencies_out_of_range: "Hop latencies left out for being over 4.29 s, a sign of a wrong time unit",
        flows_untracked: "Reports sent on unfiltered because the flow table was full",
        ports_untracked: "Queue and link values skipped because their table was full",
        refreshes_deferred: "Reports whose refresh was put off by the refresh budget",
        key_writes: "Key-Writes produced",
        appends: "Appends produced",
        dta_send_failed: "DTA reports that the socket refused",
    }
    gauges {
        flows: "Flows being tracked",
    }
    tallies {
        rejected by reason: "Reports that were refused",
    }
});

stage!(TranslatorLedger {
    counters {
        dta_lost: "DTA reports missing from their reporter's sequence",
        dta_received: "DTA reports that arrived",
        key_writes: "Key-Writes accepted",
        appends: "Appends accepted",
        appends_written: "Appends that the collector confirmed",
        appends_lost: "Appends that the collector never confirmed",
        rdma_sent: "RDMA WRITEs produced",
        rdma_lost: "RDMA WRITEs that the collector never confirmed",
        resynchronisations: "Times that sending resumed from the collector's sequence number",
    }
    gauges {
        appends_pending: "Appends waiting for their batch to fill or to be confirmed",
    }
    tallies {
        rejected by reason: "DTA reports that were refused",
    }
});

stage!(ResponderLedger {
    counters {
        packets_received: "RoCEv2 packets that arrived",
        writes: "RDMA WRITEs carried out",
        duplicates: "Requests that had been carried out before",
    }
    gauges {}
    tallies {
        rejected by reason: "RoCEv2 packets that were refused",
    }
});

stage!(CollectorLedger {
    counters {
        entries_drained: "List entries read",
        entries_overwritten: "List entries overwritten before they were read",
        slots_drained: "Changed key slots read",
        slots_torn: "Slots or entries caught half written and left for the next drain",
        records_applied: "Entries and slots that went through detection",
        records_superseded: "Entries and slots no newer than what was known, such as second copies",
        flows_abandoned: "Flows expired by the collector because their reporter never did",
    }
    gauges {
        flows: "Live flows",
    }
    tallies {
        rejected by reason: "Entries and slots that were refused",
        events by type: "Events detected",
    }
});

stage!(JournalLedger {
    counters {
        events_written: "Events written to the journal",
        events_failed: "Events that could not be written to the journal",
        events_retired: "Events removed from the journal by its retention limits",
    }
    gauges {
        events_queued: "Events on their way to the journal",
        bytes: "Size of the journal",
    }
    tallies {}
});

stage!(SinkCounts {
    counters {
        events_delivered: "Events that the sink confirmed",
        events_refused: "Events that the sink refused for good",
        events_missed: "Events retired from the journal, or unreadable in it, before they reached the sink",
        retries: "Deliveries that failed and were tried again",
    }
    gauges {
        events_pending: "Events in the journal that the sink has yet to confirm",
    }
    tallies {}
});

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SinkLedger {
    #[serde(flatten)]
    pub counts: SinkCounts,
    /// Why the sink is failing now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SenderLedger {
    /// `None` gathers the senders past the limit of the sender table.
    pub address: Option<IpAddr>,
    pub reports_received: u64,
    pub reports_lost_upstream: u64,
    pub rejected: Tally,
    pub last_seen: Timestamp,
}

/// The stages that this process runs, and those that hand it their counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub senders: Vec<SenderLedger>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reporter: Option<ReporterLedger>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub translator: Option<TranslatorLedger>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub responder: Option<ResponderLedger>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collector: Option<CollectorLedger>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub journal: Option<JournalLedger>,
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
        Statement {
            reports_received: reporter.reports_received,
            reports_decoded: reporter.reports_decoded,
            reports_rejected: total(&reporter.rejected),
            events: self.collector.as_ref().map_or(0, |collector| total(&collector.events)),
            balanced: self.is_balanced(),
            dta_unaccounted: self.dta_unaccounted(),
            stages: self,
        }
    }

    /// Zero in a reporter's own ledger, which knows nothing of translators.
    pub fn dta_unaccounted(&self) -> u64 {
        let Some(reporter) = self.reporter.as_ref().filter(|_| self.collector.is_some()) else { return 0 };
        let counted = self.translator.as_ref().map_or([0, 0], |stage| [stage.dta_received, stage.dta_lost]);
        let sent =
            reporter.key_writes.saturating_add(reporter.appends).saturating_sub(reporter.dta_send_failed);
        counted.into_iter().fold(sent, u64::saturating_sub)
    }

    /// The stages that are present, in pipeline order.
    pub fn stages(&self) -> Vec<(&'static str, Vec<Entry<'_>>)> {
        [
            ("reporter", self.reporter.as_ref().map(ReporterLedger::entries)),
            ("translator", self.translator.as_ref().map(TranslatorLedger::entries)),
            ("responder", self.responder.as_ref().map(ResponderLedger::entries)),
            ("collector", self.collector.as_ref().map(CollectorLedger::entries)),
            ("journal", self.journal.as_ref().map(JournalLedger::entries)),
        ]
        .into_iter()
        .filter_map(|(stage, entries)| Some((stage, entries?)))
        .collect()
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
            adds_up(&[stage.dta_received], &[stage.key_writes, stage.appends, total(&stage.rejected)])
                && adds_up(
                    &[stage.appends],
                    &[stage.appends_written, stage.appends_lost, stage.appends_pending],
                )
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
        if let Some(translator) = &mut self.translator {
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
