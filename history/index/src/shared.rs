//! What the index's thread, its handle and its readers share.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use hopscope_explain::Builder;
use hopscope_journal::readers::{Opener, Readers};
use hopscope_model::ledger::{Gap, IndexLedger};
use hopscope_model::{Span, is_cancelled};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::HistoryConfig;

/// How often one who waits looks whether the query is still wanted.
const GLANCE: Duration = Duration::from_millis(50);

/// `detect.refresh` and `detect.expiry`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Periods {
    pub refresh: Span,
    pub expiry: Span,
}

impl Periods {
    /// A live flow has an event at least this often. It is a little more than a collector waits for a dead reporter.
    pub(crate) fn lifetime(self) -> Span {
        Span(self.refresh.0.saturating_add(self.expiry.times(3).0).saturating_add(Span::from_secs(5).0))
    }
}

pub struct Shared {
    pub readers: Readers,
    pub config: HistoryConfig,
    state: Mutex<State>,
    /// Wakes the index's thread.
    pub asked: Condvar,
    /// Wakes those who wait for it.
    pub answered: Condvar,
}

pub type Amendment = Box<dyn FnOnce(&mut Builder) + Send>;

#[derive(Default)]
pub struct State {
    pub periods: Periods,
    /// Those that the process has on record, which may be newer than the stored ones.
    pub gaps: Vec<Gap>,
    pub amendments: Vec<Amendment>,
    pub amendment_bytes: usize,
    /// Each who wants the index to catch up takes the next ticket.
    pub tickets: u64,
    pub served: u64,
    /// Tickets that wait, each with the position at which the journal ended when it was taken up.
    waiting: VecDeque<(u64, u64)>,
    pub position: u64,
    /// The events that were left to read at the last commit.
    pub backlog: u64,
    pub ledger: IndexLedger,
    /// Nothing is written now, so nobody should wait.
    pub is_failing: bool,
    pub error: Option<String>,
    /// What calls for a rebuild.
    pub damage: Option<String>,
    /// What called for the last one.
    pub rebuilt: Option<String>,
    pub has_input_ended: bool,
    pub stop_by: Option<Instant>,
    /// No thread follows the journal, since nothing is added to it.
    pub is_at_rest: bool,
}

impl State {
    pub fn take_amendments(&mut self) -> Vec<Amendment> {
        self.amendment_bytes = 0;
        std::mem::take(&mut self.amendments)
    }

    /// A ticket is served once the index has reached `end`, however far the journal has got by then.
    pub fn serve(&mut self, ticket: u64, end: u64) {
        if self.waiting.back().map_or(self.served, |(last, _)| *last) < ticket {
            self.waiting.push_back((ticket, end));
        }
        while let Some((ticket, _)) = self.waiting.pop_front_if(|(_, end)| *end <= self.position) {
            self.served = ticket;
        }
    }
}

impl Shared {
    pub fn new(path: PathBuf, opener: Opener, config: &HistoryConfig, periods: Periods) -> Self {
        Self {
            readers: Readers::new(path, opener),
            config: config.clone(),
            state: Mutex::new(State { periods, ..State::default() }),
            asked: Condvar::new(),
            answered: Condvar::new(),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Waits for the index to hold every event that was handed to the journal before now. Returns whether it does.
    pub fn await_current(&self, patience: Duration) -> bool {
        let (began, mut state) = (Instant::now(), self.lock());
        state.tickets += 1;
        let ticket = state.tickets;
        self.asked.notify_one();
        while state.served < ticket && !state.is_at_rest {
            if state.is_failing || began.elapsed() >= patience || is_cancelled() {
                return false;
            }
            self.answered.wait_for(&mut state, GLANCE);
        }
        true
    }
}
