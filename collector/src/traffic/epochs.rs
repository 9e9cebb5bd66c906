//! Turns each merged sketch into an answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use hopscope_model::{QueueKey, Span};
use hopscope_sketches::{Epoch, LAYOUT, PortRate, Sketch, TrafficConfig, TrafficReport, Volume};
use hopscope_wire::memory::{BANKS, BankLabel, CounterStore};

use super::Traffic;

pub struct EpochReader {
    traffic: Arc<Traffic>,
    spreader_threshold: u64,
    seen: [Option<BankLabel>; BANKS],
    previous: Option<(Epoch, Sketch)>,
    /// The counters as they stood after the previous epoch.
    queues: BTreeMap<QueueKey, Volume>,
}

impl EpochReader {
    pub fn new(traffic: Arc<Traffic>, config: &TrafficConfig) -> Self {
        let (seen, previous, queues) = Default::default();
        Self { traffic, spreader_threshold: config.spreader_threshold, seen, previous, queues }
    }

    /// The answers for the epochs that have landed since the last call. Call it several times an epoch.
    pub fn read(&mut self) -> Vec<Arc<TrafficReport>> {
        let labels = (0..BANKS).filter_map(|bank| Some((bank, self.traffic.label(bank)?)));
        let mut new: Vec<_> = labels.filter(|(bank, label)| self.seen[*bank] != Some(*label)).collect();
        new.sort_by_key(|(_, label)| label.start);
        new.into_iter().filter_map(|(bank, label)| self.read_bank(bank, label)).collect()
    }

    fn read_bank(&mut self, bank: usize, label: BankLabel) -> Option<Arc<TrafficReport>> {
        self.seen[bank] = Some(label);
        let image = self.traffic.image(bank, &label).filter(|_| label.shape.layout == LAYOUT);
        let Some(sketch) = image.and_then(|image| Sketch::from_image(&image)) else {
            self.traffic.findings().counts.epochs_missed += 1;
            // Its ports' counts must not be taken for the next epoch's.
            self.port_rates(label.shape.length);
            return None;
        };
        let BankLabel { start, shape, reporters, reporters_expected, is_interrupted: interrupted, .. } =
            label;
        let partial = reporters < reporters_expected;
        let epoch =
            Epoch { start, end: start + shape.length, reporters, reporters_expected, partial, interrupted };
        let ports = self.port_rates(shape.length);

        let mut answer = TrafficReport { ports, ..sketch.answer(epoch, self.spreader_threshold) };
        // A missing reporter would look like a fall in all its flows.
        if let Some((previous, earlier)) = &self.previous
            && previous.end == start
            && !(previous.partial || partial || previous.interrupted || interrupted)
        {
            answer.heavy_changes = sketch.changes_since(earlier);
        }
        self.previous = Some((epoch, sketch));
        let answer = Arc::new(answer);
        self.traffic.keep(answer.clone());
        Some(answer)
    }

    fn port_rates(&mut self, period: Span) -> Vec<PortRate> {
        let counters = self.traffic.counters(CounterStore::Ports);
        let before = std::mem::replace(&mut self.queues, counters.queues());
        let miscounted = counters.miscounted(&self.queues);
        self.traffic.findings().counts.queues_miscounted += miscounted;
        let gains = self.queues.iter().map(|(queue, now)| {
            let then = before.get(queue).copied().unwrap_or_default();
            let (packets, bytes) =
                (now.packets.saturating_sub(then.packets), now.bytes.saturating_sub(then.bytes));
            (*queue, Volume { packets, bytes })
        });
        PortRate::list(gains.collect(), period)
    }
}
