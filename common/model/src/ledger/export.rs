//! The accounts of the journal, the index, the sinks and the alerts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::stage::stage;

stage!(JournalLedger {
    counters {
        events_written: "Events written to the journal",
        #[loss("events not journalled")]
        events_failed: "Events that could not be written to the journal",
        events_retired: "Events removed from the journal by its retention limits",
        retries: "Writes that failed and were tried again",
        repairs: "Times that a damaged file was replaced by what could be read of it",
    }
    gauges {
        events_queued: "Events on their way to the journal",
        bytes: "Size of the journal",
    }
    tallies {}
});

stage!(IndexLedger {
    counters {
        events_indexed: "Events that the index has read from the journal",
        #[loss("events missed")]
        events_missed: "Events retired from the journal, or unreadable in it, before they were indexed",
        #[loss("statistics not searched")]
        statistics_unjudged: "Batches of statistics that were stored, but not searched for imbalances and stragglers because the index was behind or failing",
        places_unjudged: "Times that a switch, port or queue was left out of a search for slow hops, imbalances, stragglers or congestion that backed up, because a table was full",
        incidents_closed_early: "Incidents that were closed to make room, so that what followed of their cause is another incident",
        rebuilds: "Times that a damaged or removed index was built again",
    }
    gauges {
        events_pending: "Events in the journal that have yet to be indexed",
        bytes: "Size of the history in the index",
    }
    tallies {}
});

stage!(AlertsLedger {
    counters {
        fired: "Alerts that fired",
        silenced: "Alerts that a silence kept from firing",
        held_back: "Times that the limit on rate put an alert into a summary, counted for each kind of receiver",
        messages_delivered: "Messages that a receiver took, without the repetitions for Alertmanager",
        messages_refused: "Messages that a receiver refused for good",
        messages_missed: "Messages that were given up because too many waited for their receiver",
        retries: "Deliveries that failed and were tried again",
    }
    gauges {
        open: "Alerts that have not been resolved",
        messages_pending: "Messages that wait for a receiver",
        senders_unwatched: "Senders that are not watched for silence, because too many are",
        receivers_failing: "Receivers whose last delivery failed",
    }
    tallies {}
});

stage!(SinkCounts {
    counters {
        events_delivered: "Events that the sink confirmed",
        #[loss("events refused")]
        events_refused: "Events that the sink refused for good",
        #[loss("events missed")]
        events_missed: "Events retired from the journal, or unreadable in it, before they reached the sink",
        batches_set_aside: "Batches of refused events, or of traffic, that were kept in the folder `refused`",
        batches_discarded: "Files that were removed from the folder `refused` to make room, and so never sent again",
        points_overflowed: "Points that went to an overflow series, because InfluxDB had its limit of series",
        #[loss("statistics refused")]
        statistics_refused: "Points of statistics that InfluxDB refused",
        #[loss("statistics missed")]
        statistics_missed: "Times that intervals of statistics were retired before they reached InfluxDB",
        statistics_omitted: "Points of statistics that were not written, because they had used their share of influx.max_series",
        retries: "Deliveries that failed and were tried again",
    }
    gauges {
        events_pending: "Events in the journal that the sink has yet to confirm",
        series: "Series in InfluxDB that count towards influx.max_series",
    }
    tallies {}
});

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SinkLedger {
    #[serde(flatten)]
    pub counts: SinkCounts,
    /// Why the sink is failing now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The earliest of the events that it refused lately, which dates their gap.
    #[serde(skip)]
    pub refused_since: Option<crate::Timestamp>,
}
