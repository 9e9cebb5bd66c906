//! The accounts from the translator to the drain.

use serde::{Deserialize, Serialize};

use super::stage::{Amount, Entry, Tally, add_tally, stage};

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
