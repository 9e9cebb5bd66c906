//! What Key-Increment and Sketch-Merge leave in memory, and the answers that it gives. It is read without
//! the collector, whose drain therefore never waits for an answer to be worked out.

mod counters;
mod epochs;

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hopscope_model::ledger::CollectorLedger;
use hopscope_sketches::TrafficReport;
use hopscope_wire::memory::{BANK_LEN, BANKS, BankLabel, CounterStore, LABEL_LEN};

pub use counters::Counters;
pub use epochs::EpochReader;

use crate::{CollectorConfig, Region};

const KEPT_ANSWERS: usize = 120;
const PORT_SLOTS: usize = 1 << 17;

#[derive(Default)]
struct Findings {
    /// Newest first.
    answers: VecDeque<Arc<TrafficReport>>,
    counts: CollectorLedger,
}

pub struct Traffic {
    counters: [Counters; 3],
    banks: Arc<Region>,
    findings: Mutex<Findings>,
}

impl Traffic {
    pub(crate) fn new(config: &CollectorConfig) -> io::Result<Self> {
        let [open, flows, ports] = CounterStore::ALL.map(|store| {
            let slots = if store == CounterStore::Ports { PORT_SLOTS } else { config.counter_slots };
            Counters::new(store, slots)
        });
        let banks = Arc::new(Region::new(BANKS * BANK_LEN)?);
        Ok(Self { counters: [open?, flows?, ports?], banks, findings: Mutex::default() })
    }

    /// The stores and then the banks, each with the length of its cells.
    pub(crate) fn regions(&self) -> impl Iterator<Item = (&Arc<Region>, usize)> {
        self.counters.iter().map(Counters::region).chain([(&self.banks, BANK_LEN)])
    }

    pub fn counters(&self, store: CounterStore) -> &Counters {
        &self.counters[store as usize]
    }

    pub fn label(&self, bank: usize) -> Option<BankLabel> {
        let mut cell = [0; LABEL_LEN];
        self.banks.read(bank * BANK_LEN, &mut cell);
        BankLabel::open(&cell)
    }

    /// `None` if a later epoch has begun to overwrite it.
    pub fn image(&self, bank: usize, label: &BankLabel) -> Option<Vec<u8>> {
        let mut image = vec![0; label.shape.columns as usize * hopscope_wire::dta::COLUMN_LEN];
        self.banks.read(bank * BANK_LEN + LABEL_LEN, &mut image);
        (BankLabel::check_of(&image) == label.check).then_some(image)
    }

    fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep(&self, answer: Arc<TrafficReport>) {
        let mut findings = self.findings();
        findings.counts.epochs_read += 1;
        findings.counts.epochs_partial += u64::from(answer.summary.epoch.partial);
        findings.answers.truncate(KEPT_ANSWERS - 1);
        findings.answers.push_front(answer);
    }

    /// Newest first.
    pub fn answers(&self) -> Vec<Arc<TrafficReport>> {
        self.findings().answers.iter().cloned().collect()
    }

    pub fn count_unexported(&self, answers: u64) {
        self.findings().counts.epochs_unexported += answers;
    }

    pub(crate) fn add_counts_to(&self, ledger: &mut CollectorLedger) {
        ledger.absorb(&self.findings().counts);
    }
}
