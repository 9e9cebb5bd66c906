//! One receiver's queue, and the loop that works it off. Each has a thread, so that an outage holds back no other.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hopscope_model::ledger::AlertsLedger;
use hopscope_model::{Span, Timestamp};
use parking_lot::{Condvar, Mutex};
use schemars::JsonSchema;
use serde::Serialize;

use super::alert::{Channel, Notice, Status};
use super::config::AlertsConfig;
use super::receiver::{Failure, Receiver};
use super::store::Waiting;

/// Past this, the oldest make room.
const MAX_WAITING: usize = 10_000;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// A notice that is refused this often is passed over, or it would block all that follow.
const MAX_REFUSALS: u32 = 5;
/// Slack takes one message a second.
const SLACK_PAUSE: Duration = Duration::from_secs(1);
const RESENT_AT_ONCE: usize = 256;

/// How delivery to one receiver stands.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "AlertReceiver")]
pub struct Standing {
    /// Such as `webhook`, and `webhook-2` for a second address.
    pub name: String,
    /// The messages that it has taken since the start.
    pub delivered: u64,
    /// Those that wait for it.
    pub pending: u64,
    /// Those that it refused for good, or that had to make room.
    pub lost: u64,
    /// Why it is failing now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<(i64, Arc<Notice>)>,
    /// Later ones are still being saved.
    released: i64,
    counts: AlertsLedger,
    error: Option<String>,
    is_stopping: bool,
}

pub struct Outbox {
    pub receiver: Receiver,
    state: Mutex<State>,
    changed: Condvar,
}

/// Alertmanager tells nobody of an alert that ends within its `group_wait`, which is 30 s by default. So there, an
/// alert lasts at least this long from when it arrived, however late that was.
pub fn least_life(config: &AlertsConfig) -> Span {
    config.resolve_after.times(2)
}

impl Outbox {
    pub fn new(receiver: Receiver, waiting: Waiting) -> Self {
        let state = State {
            released: waiting.last().map_or(0, |it| it.0),
            waiting: waiting.into(),
            ..State::default()
        };
        Self { receiver, state: state.into(), changed: Condvar::new() }
    }

    pub fn push(&self, position: i64, notice: Arc<Notice>) {
        let mut state = self.state.lock();
        state.waiting.push_back((position, notice));
        if state.waiting.len() > MAX_WAITING {
            state.waiting.pop_front();
            state.counts.messages_missed += 1;
        }
    }

    pub fn release(&self, position: i64) {
        self.state.lock().released = position;
        self.changed.notify_all();
    }

    pub fn stop(&self) {
        self.state.lock().is_stopping = true;
        self.changed.notify_all();
    }

    pub fn waiting(&self) -> Waiting {
        self.state.lock().waiting.iter().cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().waiting.is_empty()
    }

    pub fn counts(&self) -> AlertsLedger {
        let state = self.state.lock();
        let (messages_pending, receivers_failing) =
            (state.waiting.len() as u64, state.error.is_some().into());
        AlertsLedger { messages_pending, receivers_failing, ..state.counts.clone() }
    }

    pub fn standing(&self) -> Standing {
        let counts = self.counts();
        Standing {
            name: self.receiver.name.clone(),
            delivered: counts.messages_delivered,
            pending: counts.messages_pending,
            lost: counts.messages_refused + counts.messages_missed,
            error: self.state.lock().error.clone(),
        }
    }

    /// Runs until it is stopped. `firing` gives what is firing for it, unless notices wait.
    pub fn deliver(
        &self,
        config: &AlertsConfig,
        collector: &str,
        acknowledge: impl Fn(i64),
        firing: impl Fn() -> Option<Vec<Notice>>,
    ) {
        let (channel, name) = (self.receiver.channel, &self.receiver.name);
        let (mut resend_at, mut pause) = (Instant::now(), Duration::ZERO);
        let (mut backoff, mut refusals) = (FIRST_BACKOFF, 0);
        let mut earliest_ends = HashMap::<String, Timestamp>::new();
        loop {
            let mut state = self.state.lock();
            self.changed.wait_while_for(&mut state, |it| !it.is_stopping, std::mem::take(&mut pause));
            let next =
                |it: &State| it.waiting.front().filter(|(position, _)| *position <= it.released).cloned();
            self.changed.wait_while_until(&mut state, |it| !it.is_stopping && next(it).is_none(), resend_at);
            let (next, now) = (next(&state), Timestamp::now());
            if state.is_stopping {
                return;
            }
            drop(state);

            earliest_ends.retain(|_, end| *end > now);
            let outcome = if let Some((_, notice)) = &next {
                let end = earliest_ends.get(&notice.id).filter(|_| notice.status == Status::Resolved);
                self.receiver.send(std::slice::from_ref(notice), collector, *end.unwrap_or(&now))
            } else {
                resend_at = Instant::now() + config.alertmanager_resend.into();
                // It resolves what it is not told again, and forgets everything at a restart.
                let firing = (channel == Channel::Alertmanager).then(&firing).flatten().unwrap_or_default();
                if firing.is_empty()
                    && (channel != Channel::Alertmanager || self.state.lock().error.is_none())
                {
                    continue;
                }
                let mut batches = firing.chunks(RESENT_AT_ONCE).chain(firing.is_empty().then_some(&[][..]));
                batches.try_for_each(|batch| self.receiver.send(batch, collector, now))
            };

            let mut state = self.state.lock();
            refusals =
                if matches!(outcome, Err(Failure { is_refusal: true, .. })) { refusals + 1 } else { 0 };
            let (is_delivered, is_done) = (outcome.is_ok(), outcome.is_ok() || refusals >= MAX_REFUSALS);
            match outcome {
                Ok(()) => {
                    state.error.take().inspect(|_| tracing::info!("{name} takes alerts again"));
                    (backoff, pause) =
                        (FIRST_BACKOFF, if channel == Channel::Slack { SLACK_PAUSE } else { pause });
                }
                Err(Failure { cause, retry_after, .. }) => {
                    if state.error.replace(cause.clone()).is_none() {
                        tracing::warn!("cannot send alerts to {name}: {cause}; they wait");
                    }
                    state.counts.retries += 1;
                    (pause, backoff, resend_at) =
                        (backoff.max(retry_after), LONGEST_BACKOFF.min(2 * backoff), Instant::now());
                }
            }
            if let Some((position, notice)) = next.filter(|_| is_done) {
                state.waiting.pop_front_if(|(first, _)| *first == position);
                state.counts.messages_delivered += u64::from(is_delivered);
                state.counts.messages_refused += u64::from(!is_delivered);
                drop(state);
                if !is_delivered {
                    tracing::error!(
                        "{name} refuses this for good: {}: {}",
                        notice.headline(),
                        notice.sentence()
                    );
                    (backoff, refusals) = (FIRST_BACKOFF, 0);
                } else if notice.status == Status::Firing {
                    earliest_ends.insert(notice.id.clone(), now + least_life(config));
                }
                acknowledge(position);
            }
        }
    }
}
