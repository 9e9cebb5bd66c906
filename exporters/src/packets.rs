//! Sends the packets of watched flows to InfluxDB and Kafka, beside the journal. Parquet is their store, so what a
//! sink refuses or is too slow for is counted and not kept.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use hopscope_archive::PacketSink;
use hopscope_model::Packet;
use hopscope_model::ledger::{ArchiveLedger, tally};

use crate::sink::spawn;
use crate::{ExportError, InfluxConfig, KafkaConfig, influx, kafka};

/// Of up to 1,024 packets each.
const QUEUED_BATCHES: usize = 512;
/// InfluxDB 3 answers once a second, so this is also the most that it gets in a second.
const REQUEST_PACKETS: usize = 50_000;
const LINGER: Duration = Duration::from_millis(100);
/// How long a flush waits for a sink that confirms nothing.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns how many were confirmed, with the reason if not all.
pub(crate) type Deliver = Box<dyn FnMut(&[Packet]) -> Result<(), (u64, String)> + Send>;

#[derive(Default)]
struct Counts {
    offered: AtomicU64,
    exported: AtomicU64,
    not_exported: AtomicU64,
}

struct Sender {
    name: &'static str,
    queue: SyncSender<Vec<Packet>>,
    counts: Arc<Counts>,
}

#[derive(Default)]
pub struct PacketExport {
    senders: Vec<Sender>,
    waits: AtomicBool,
}

impl PacketExport {
    pub fn start(
        collector: &str,
        influx: Option<&InfluxConfig>,
        kafka: Option<&KafkaConfig>,
    ) -> Result<Self, ExportError> {
        let influx = influx
            .and_then(|it| Some(("influx", influx::packets::deliverer(it.url.as_ref()?, it, collector))));
        let kafka = kafka.and_then(|it| Some(("kafka", kafka::packets::deliverer(it.brokers.as_ref()?, it))));
        let mut export = Self::default();
        for (name, deliver) in influx.into_iter().chain(kafka) {
            let ((queue, batches), counts) = (sync_channel(QUEUED_BATCHES), Arc::<Counts>::default());
            export.senders.push(Sender { name, queue, counts: counts.clone() });
            spawn(&format!("{name}-packets"), move || run(name, &batches, deliver, &counts))?;
        }
        Ok(export)
    }

    /// From now on a slow sink holds up the sender, as a replay can afford.
    pub fn wait_for_slow_sinks(&self) {
        self.waits.store(true, SeqCst);
    }
}

fn run(name: &str, batches: &Receiver<Vec<Packet>>, mut deliver: Deliver, counts: &Counts) {
    let mut was_failing = false;
    for mut packets in batches {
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
}

impl PacketSink for PacketExport {
    fn send(&self, packets: &[Packet]) {
        for Sender { queue, counts, .. } in self.senders.iter().filter(|_| !packets.is_empty()) {
            counts.offered.fetch_add(packets.len() as u64, SeqCst);
            let (batch, waits) = (packets.to_vec(), self.waits.load(SeqCst));
            let is_dropped = if waits { queue.send(batch).is_err() } else { queue.try_send(batch).is_err() };
            if is_dropped {
                counts.not_exported.fetch_add(packets.len() as u64, SeqCst);
            }
        }
    }

    fn flush(&self) {
        for Sender { counts, .. } in &self.senders {
            let (mut exported, mut progressed) = (0, Instant::now());
            while counts.exported.load(SeqCst) + counts.not_exported.load(SeqCst)
                < counts.offered.load(SeqCst)
                && progressed.elapsed() < FLUSH_TIMEOUT
            {
                std::thread::sleep(Duration::from_millis(5));
                if std::mem::replace(&mut exported, counts.exported.load(SeqCst)) != exported {
                    progressed = Instant::now();
                }
            }
        }
    }

    fn ledger(&self) -> ArchiveLedger {
        let by_sink = |count: fn(&Counts) -> &AtomicU64| {
            tally(self.senders.iter().map(|sender| (sender.name, count(&sender.counts).load(SeqCst))))
        };
        ArchiveLedger {
            packets_exported: by_sink(|counts| &counts.exported),
            packets_not_exported: by_sink(|counts| &counts.not_exported),
            ..ArchiveLedger::default()
        }
    }
}
