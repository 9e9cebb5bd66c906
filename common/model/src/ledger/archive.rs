//! The account of the files beside the journal.

use super::stage::stage;

stage!(ArchiveLedger {
    counters {
        packets_received: "Packets of watched flows that reached the collector",
        packets_written: "Packets written to Parquet files",
        #[loss("watched packets skipped")]
        packets_untracked: "Packets not stored because watch.max_flows flows were being stored already",
        #[loss("watched packets not written")]
        packets_failed: "Packets lost because their file could not be written",
        incidents_frozen: "Times that the reporters were told to freeze their recorders",
        incidents_skipped: "Causes for a freeze that came within recorder.interval of the last of their kind",
        recordings_written: "Recordings of a reporter that went into an incident file",
        #[loss("recordings not written")]
        recordings_failed: "Recordings that could not be written",
        files_retired: "Packet and incident files removed for their age or for room",
    }
    gauges {
        packets_held: "Packets in memory, waiting for their file",
        packet_bytes: "The size of the packet files",
        incident_bytes: "The size of the incident files",
        files_unreadable: "Packet, incident and watch files that are damaged, or of another format, in whole or in part",
    }
    tallies {
        packets_exported by sink: "Packets that InfluxDB or Kafka confirmed",
        #[loss("watched packets not exported")]
        packets_not_exported by sink: "Packets that InfluxDB or Kafka refused or was too slow for; they are still in Parquet",
    }
    balances {
        [packets_received] = [packets_written, packets_held, packets_untracked, packets_failed],
    }
});

stage!(StatsStoreLedger {
    counters {
        batches_received: "Batches of statistics that reached the store",
        batches_written: "Batches committed to disk",
        #[loss("statistics not written")]
        batches_failed: "Batches given up because too many were waiting for the disk",
        #[loss("stored statistics damaged")]
        slices_damaged: "Stored intervals that could not be read; another resolution may still hold their counts",
        slices_retired: "Stored intervals removed for their age or for room",
        repairs: "Times that a damaged file was copied to a new one",
    }
    gauges {
        batches_waiting: "Batches in memory, waiting for the disk",
        bytes: "The size of the stored statistics",
    }
    tallies {}
    balances {
        [batches_received] = [batches_written, batches_waiting, batches_failed],
    }
});
