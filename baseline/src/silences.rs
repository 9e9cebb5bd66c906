//! When to ask the kernel whether a flow or a congested queue has fallen silent.
//!
//! Silence brings no packet to run the program, the kernel's timers are for GPL programs only, and walking a
//! million flows would stall a processor. So each key is asked about at the first moment that it could be due.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use bytemuck::Zeroable;

use crate::shared::{FlowKey, Place, Question, Settings};

/// `MAX_QUESTIONS` of the program.
const QUESTIONS_AT_ONCE: usize = 56;

/// Holds one question for each flow and congested queue in the kernel's tables, and so is bounded as they are.
pub struct Silences {
    expiry: u64,
    congestion_silence: u64,
    waiting: BinaryHeap<Reverse<Question>>,
    queues: HashSet<Place>,
    flow_count: u64,
}

impl Silences {
    pub fn new(settings: &Settings) -> Self {
        let (waiting, queues, flow_count) = Default::default();
        Self {
            expiry: settings.expiry,
            congestion_silence: settings.congestion_silence,
            waiting,
            queues,
            flow_count,
        }
    }

    pub fn flow_count(&self) -> u64 {
        self.flow_count
    }

    pub fn watch_flow(&mut self, flow: FlowKey, seen: u64) {
        self.flow_count += 1;
        self.waiting.push(Reverse(Question {
            time: seen.saturating_add(self.expiry),
            flow,
            ..Question::zeroed()
        }));
    }

    pub fn watch_queue(&mut self, place: Place, seen: u64) {
        if self.queues.insert(place) {
            let time = seen.saturating_add(self.congestion_silence);
            self.waiting.push(Reverse(Question { time, place, ..Question::zeroed() }));
        }
    }

    /// Each must come back through [`Self::answered`].
    pub fn take_due(&mut self, now: u64) -> Vec<Question> {
        let mut due = Vec::new();
        while due.len() < QUESTIONS_AT_ONCE && self.waiting.peek().is_some_and(|next| next.0.time <= now) {
            due.extend(self.waiting.pop().map(|next| Question { time: now, ..next.0 }));
        }
        due
    }

    pub fn answered(&mut self, answer: Question, now: u64) {
        if answer.time != 0 {
            // What the kernel could not settle just now waits for the next poll.
            self.waiting.push(Reverse(Question { time: answer.time.max(now.saturating_add(1)), ..answer }));
        } else if answer.place.kind == 0 {
            self.flow_count -= 1;
        } else {
            self.queues.remove(&answer.place);
        }
    }
}
