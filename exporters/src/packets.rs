//! Sends the packets of watched flows to InfluxDB and Kafka, beside the journal. Parquet is their store, so what a
//! sink refuses or is too slow for is counted and not kept.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use hopscope_model::Packet;
use hopscope_model::ledger::{ArchiveLedger, tally};

use crate::{ExportError, InfluxConfig, KafkaConfig, influx, kafka};

/// Of up to 1,024 packets each.
const QUEUED_BATCHES: usize = 512;
/// InfluxDB 3 answers once a second, so this is also the most that it gets in a second.
const REQUEST_PACKETS: usize = 50_000;
const LINGER: Duration = Duration::from_millis(100);
/// How long a flush waits for a sink that settles nothing.
const FLUSH_PATIENCE: Duration = Duration::from_secs(10);

/// Returns how many were confirmed, with the reason if not all.
pub(crate) type Deliver = Box<dyn FnMut(&[Packet]) -> Result<(), (u64, String)> + Send>;

#[derive(Default)]
struct Counts {
    offered: AtomicU64,
    exported: AtomicU64,
    not_exported: AtomicU64,
}

struct Sink {
    name: &'static str,
    queue: SyncSender<Vec<Packet>>,
    counts: Arc<Counts>,
}

#[derive(Default)]
pub struct PacketExport {
    sinks: Vec<Sink>,
    waits: AtomicBool,
}

impl PacketExport {
    pub fn start(
        collector: &str,
        influx: Option<&InfluxConfig>,
        kafka: Option<&KafkaConfig>,
    ) -> Result<Self, ExportError> {
        let mut export = Self::default();
        if let Some((config, url)) = influx.and_then(|config| Some((config, config.url.as_ref()?))) {
            export.add("influx", influx::packets::deliverer(url, config, collector))?;
        }
        if let Some((config, brokers)) = kafka.and_then(|config| Some((config, config.brokers.as_ref()?))) {
            export.add("kafka", kafka::packets::deliverer(brokers, config))?;
        }
        Ok(export)
    }

    fn add(&mut self, name: &'static str, mut deliver: Deliver) -> Result<(), ExportError> {
        let ((queue, batches), counts) = (sync_channel(QUEUED_BATCHES), Arc::<Counts>::default());
        self.sinks.push(Sink { name, queue, counts: counts.clone() });
        let mut was_failing = false;
        let work = move || {
            while let Ok(mut packets) = batches.recv() {
                let deadline = Instant::now() + LINGER;
                while packets.len() < REQUEST_PACKETS
                    && let Ok(more) = batches.recv_timeout(deadline.saturating_duration_since(Instant::now()))
                {
                    packets.extend(more);
                }
                let (all, failure) = (packets.len() as u64, deliver(&packets).err());
                if let Some((_, reason)) = failure.as_ref().filter(|_| !was_failing) {
                    tracing::warn!("{name} is missing packets of watched flows: {reason}");
                }
                was_failing = failure.is_some();
                let confirmed = failure.map_or(all, |(confirmed, _)| confirmed.min(all));
                counts.exported.fetch_add(confirmed, SeqCst);
                counts.not_exported.fetch_add(all - confirmed, SeqCst);
            }
        };
        thread::Builder::new()
            .name(format!("{name}-packets"))
            .spawn(work)
            .map(drop)
            .map_err(ExportError::Thread)
    }

    /// From now on a slow sink holds up the sender, as a replay can afford.
    pub fn wait_for_slow_sinks(&self) {
        self.waits.store(true, SeqCst);
    }

    pub fn send(&self, packets: &[Packet]) {
        for Sink { queue, counts, .. } in self.sinks.iter().filter(|_| !packets.is_empty()) {
            counts.offered.fetch_add(packets.len() as u64, SeqCst);
            let batch = packets.to_vec();
            if !(if self.waits.load(SeqCst) {
                queue.send(batch).is_ok()
            } else {
                queue.try_send(batch).is_ok()
            }) {
                counts.not_exported.fetch_add(packets.len() as u64, SeqCst);
            }
        }
    }

    pub fn flush(&self) {
        for Sink { counts, .. } in &self.sinks {
            let (mut exported, mut progressed) = (0, Instant::now());
            while counts.exported.load(SeqCst) + counts.not_exported.load(SeqCst)
                < counts.offered.load(SeqCst)
                && progressed.elapsed() < FLUSH_PATIENCE
            {
                thread::sleep(Duration::from_millis(5));
                if std::mem::replace(&mut exported, counts.exported.load(SeqCst)) != exported {
                    progressed = Instant::now();
                }
            }
        }
    }

    pub fn ledger(&self) -> ArchiveLedger {
        let by_sink = |count: fn(&Counts) -> &AtomicU64| {
            tally(self.sinks.iter().map(|sink| (sink.name, count(&sink.counts).load(SeqCst))))
        };
        ArchiveLedger {
            packets_exported: by_sink(|counts| &counts.exported),
            packets_not_exported: by_sink(|counts| &counts.not_exported),
            ..ArchiveLedger::default()
        }
    }
}
