//! The accounts from the reporter's socket to the drain.

use super::stage::stage;

stage!(DeliveryLedger {
    counters {
        essential_resent: "Essential reports that a reporter sent again on request",
        #[loss("essential reports forgotten")]
        essential_forgotten: "Essential reports that left a reporter's full buffer before they were confirmed",
        receipts_refused: "Packets at a reporter's DTA socket that did not come from its translator",
    }
    gauges {
        essential_kept: "Essential reports that reporters keep until they are confirmed",
    }
    tallies {}
});

stage!(TranslatorLedger {
    counters {
        #[loss("DTA lost")]
        dta_lost: "DTA reports missing from their reporter's sequence that never came",
        #[loss("dropped at the DTA socket")]
        dta_dropped: "Datagrams that the kernel dropped because the DTA socket was full",
        streams_forgotten: "Plain streams that were forgotten to make room, so that a loss before their next report goes uncounted",
        dta_duplicates: "Essential reports that had arrived before",
        dta_received: "DTA reports that arrived; essential ones count once, in their turn",
        key_writes: "Key-Writes accepted, postcards among them",
        postcards: "Postcards accepted",
        postcard_appends: "Appends made of the paths that postcards were joined into",
        #[loss("joined paths not written")]
        postcard_paths_lost: "Paths joined from postcards that no collector was there to take",
        moves_untracked: "Changes of path that were judged for spreading without their flow's or their node's past, because a table was full",
        context_forgotten: "Packets of spread flows that were taken as incomplete because too many of their flow waited for postcards",
        appends: "Appends accepted",
        aggregations: "Key-Increments and reports of sketches accepted",
        fetch_adds: "FETCH_ADDs produced, which are also counted as RDMA WRITEs",
        epochs_merged: "Epochs whose merged sketch was written",
        #[loss("sketches discarded")]
        epochs_lost: "Epochs whose sketch was discarded because no collector was connected",
        appends_written: "Appends that the collector confirmed",
        #[loss("Appends lost")]
        appends_lost: "Appends that the collector never confirmed",
        rdma_sent: "RDMA WRITEs produced",
        #[loss("RDMA writes lost")]
        rdma_lost: "RDMA WRITEs that the collector never confirmed",
        rdma_resent: "RDMA WRITEs sent again",
        rdma_probes: "Times that the collector was asked after unconfirmed writes",
        resynchronisations: "Times that sending resumed from the collector's sequence number",
        essential_deferred: "Essential reports left to be sent again, for want of room",
        essential_rewritten: "Essential reports written again over a new connection",
        essential_abandoned: "Essential reports given up on, which are also among the lost",
    }
    gauges {
        counters_cached: "Keys whose increments wait in the cache",
        appends_pending: "Appends waiting for their batch to fill or to be confirmed",
        postcard_flows: "Flows whose postcards are being joined",
        essential_kept: "Essential reports kept until the collector has them safe",
    }
    tallies {
        #[loss("rejected")]
        rejected by reason: "DTA reports that were refused",
    }
    balances {
        [dta_received] = [key_writes, appends, aggregations, rejected],
        [appends, postcard_appends] = [appends_written, appends_lost, appends_pending],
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
    balances {
        [packets_received] = [writes, duplicates, rejected],
    }
});

stage!(CollectorLedger {
    counters {
        entries_drained: "List entries read",
        #[loss("entries overwritten")]
        entries_overwritten: "List entries overwritten before they were read",
        slots_scanned: "Key slots looked at behind a NIC to see whether they had changed",
        slots_drained: "Changed key slots read",
        slots_torn: "Slots or entries caught half written and left for the next drain",
        records_applied: "Entries and slots that went through detection",
        records_superseded: "Entries and slots no newer than what was known, such as second copies",
        flows_abandoned: "Flows expired by the collector because their reporter never did",
        paths_unlisted: "Samples of spread flows, from postcards or a P4 reporter, on paths for which their set had no room",
        links_unjudged: "Times that a link of a set of paths was not judged, and so could not be found dead, because the table of links was full",
        moves_untracked: "Changes of path that were judged for spreading without their flow's or their node's past, because a table was full",
        bookmarks_forgotten: "Streams of reporters' runs that left a full bookmark, so that a report which one of them sends again would count twice",
        wakeups: "Writes with immediate data, each of which had the lists drained at once",
        epochs_read: "Merged sketches that were turned into answers",
        epochs_partial: "Those of them that lacked some reporter's part",
        queues_miscounted: "Queues whose rate in an epoch may be too high, or is missing, because other queues share all their counters",
        #[loss("sketches missed")]
        epochs_missed: "Merged sketches that were overwritten before they were read, or of another version",
        #[loss("traffic answers not exported")]
        epochs_unexported: "Answers about traffic that InfluxDB or Kafka refused, or did not take in time",
        control_refused: "Control connections that were not admitted, or were closed for a message past the limits",
        queue_pair_resets: "Queue pairs found in their error state and replaced",
    }
    gauges {
        flows: "Live flows",
        path_sets: "Live sets of paths",
    }
    tallies {
        #[loss("rejected")]
        rejected by reason: "Entries and slots that were refused",
        events by type: "Events detected",
    }
    balances {
        [entries_drained, slots_drained] = [records_applied, records_superseded, rejected],
    }
});
