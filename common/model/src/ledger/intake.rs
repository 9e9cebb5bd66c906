//! The accounts of the reporter and its senders.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::stage::{Tally, stage};
use crate::Timestamp;

stage!(ReporterLedger {
    counters {
        frames_skipped: "Frames of a capture or an interface that held no telemetry",
        copies_skipped: "Reports and data packets that a capture of several interfaces saw again, and sFlow samples that came again",
        reports_cut_off: "Reports that a capture's snap length cut off datagrams that the kernel had joined",
        reports_cut_or_lost: "Reports missing from a capture whose snap length leaves too little to tell whether it cut them off or they were lost",
        #[loss("dropped at the report socket")]
        datagrams_dropped: "Datagrams that the kernel dropped because the report socket, or that of the interface, was full",
        #[loss("from senders not allowed")]
        datagrams_refused: "Datagrams from an address outside reporter.allowed_senders",
        #[loss("missing from a switch's sequence")]
        reports_lost_upstream: "Reports missing from their sender's sequence, those dropped at the socket included",
        #[loss("samples lost by sFlow agents")]
        samples_lost_by_agents: "Samples that sFlow agents say they took and could not send",
        discards_unreported: "Dropped packets of which sFlow agents or P4 reporters say they sent no notice, mostly to keep to their rate limit",
        reports_late: "Reports counted as missing that then arrived out of order",
        reports_reordered: "Reports that arrived out of order, but too soon to have been counted as missing",
        sequences_unchecked: "Times that sequence numbers were not checked for loss, because there were too many senders, streams or counters",
        reports_received: "Reports that arrived, sFlow's samples among them, and data packets that carry INT, IOAM or IFA",
        reports_decoded: "Reports that were understood",
        reports_filtered: "Decoded reports that changed nothing and went no further",
        reports_forwarded: "Decoded reports that caused at least one DTA report",
        reports_without_path: "Decoded reports that describe no whole path, such as queue and drop reports",
        drops_without_flow: "Drops of packets that are not IP, which are in the statistics and make no event",
        #[loss("latencies out of range")]
        latencies_out_of_range: "Hop latencies left out for being over 4.29 s, a sign of a wrong time unit",
        rates_out_of_range: "Samples of sFlow whose sampling rate was 0 or over 16,777,216, and was taken to be the nearest in range",
        latencies_withheld: "Hop latencies left out while their sender's time unit was being learned",
        flows_untracked: "Reports sent on unfiltered because the flow table was full",
        #[loss("queue and link values skipped")]
        ports_untracked: "Queue and link values skipped because their table was full",
        paths_unlisted: "Reports of spread flows on paths for which their set had no room",
        links_unjudged: "Times that a link of a set of paths was not judged, and so could not be found dead, because the table of links was full",
        moves_untracked: "Changes of path that were judged for spreading without their flow's or their node's past, because a table was full",
        context_forgotten: "Times that a full table could not keep what later reports are judged by, such as an IOAM node's format of time or a RoCEv2 packet's postcards",
        stand_ins_shared: "Ports and nodes in events that stand for two or more of the network's wide numbers, and so mix their figures",
        refreshes_deferred: "Reports whose refresh was put off by the refresh budget",
        packets_watched: "Packets of watched flows, each of which was Appended",
        key_writes: "Key-Writes produced, postcards among them",
        postcards: "Postcards sent on for the translator to join",
        appends: "Appends produced",
        statistics_appends: "Those of them that carry statistics",
        #[loss("statistics discarded")]
        statistics_discarded: "Rows of statistics that were discarded because their collector stayed too far behind",
        #[loss("reports left out of statistics")]
        reports_undecided: "Stacks with the flags Q and F that were left out of statistics and traffic, because nothing showed whether they were the sink's",
        aggregations: "Key-Increments and reports of sketches produced",
        #[loss("hops left out of traffic")]
        hops_uncounted: "Hops left out of the counts of traffic because a table of queues or of postcard flows was full",
        #[loss("RoCEv2 packets left out of counts")]
        roce_uncounted: "Reports of RoCEv2 packets and pauses left out of their counts because a table was full",
        #[loss("DTA not sent")]
        dta_send_failed: "DTA reports that the socket refused",
    }
    gauges {
        flows: "Flows being tracked",
        time_units_assumed: "Senders whose clock does not show its unit, and whose latencies are taken for nanoseconds",
    }
    tallies {
        #[loss("rejected")]
        rejected by reason: "Reports that were refused",
        formats by format: "Decoded reports, as int, ioam, ifa, sflow or mirror_on_drop",
        other_protocols by protocol: "Datagrams to the report port that are NetFlow, syslog or another protocol that is not read",
        stacks_unread by reason: "Drop and queue reports that were used without the malformed INT stack of their packet",
    }
    balances {
        [reports_received] = [reports_decoded, rejected],
        [reports_decoded] = [reports_filtered, reports_forwarded],
    }
});

/// The counts of one switch or other sender of reports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SenderLedger {
    /// The senders past the limit of the sender table are counted together, without an address.
    pub address: Option<IpAddr>,
    /// The node that its first report came from, if the header names one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_id: Option<u32>,
    /// Reports that arrived.
    pub reports_received: u64,
    /// Reports missing from its sequence.
    pub reports_lost_upstream: u64,
    /// Reports that were refused, by reason.
    pub rejected: Tally,
    /// When it was last heard.
    pub last_seen: Timestamp,
}
