//! The account of the XDP collector, which does the work of every stage before the journal.

use super::stage::stage;

stage!(BaselineLedger {
    counters {
        frames_passed: "Frames that were not addressed to the report port, and went on untouched",
        reports_received: "Reports that arrived",
        reports_decoded: "Reports that were understood",
        reports_without_path: "Decoded reports that describe no whole path, such as postcards and drop reports",
        #[loss("latencies out of range")]
        latencies_out_of_range: "Hop latencies left out for being over 4.29 s, a sign of a wrong time unit",
        latencies_withheld: "Hop latencies left out while their sender's time unit was being learned",
        #[loss("joined by the kernel")]
        reports_unread: "Reports after the first of a train that the kernel had joined, on an interface other than loopback",
        #[loss("flows skipped")]
        flows_untracked: "Reports whose flow was skipped because the flow table was full",
        #[loss("queue and link values skipped")]
        ports_untracked: "Queue and link values skipped because their table was full",
        #[loss("values skipped in contention")]
        updates_contended: "Values skipped because another processor held their entry for too long",
        #[loss("events lost in the ring")]
        events_lost: "Events that found the ring out of the kernel full",
    }
    gauges {
        flows: "Live flows",
        time_units_assumed: "Senders whose clock does not show its unit, and whose latencies are taken for nanoseconds",
    }
    tallies {
        #[loss("rejected")]
        rejected by reason: "Reports that were refused",
        events by type: "Events detected",
    }
});
