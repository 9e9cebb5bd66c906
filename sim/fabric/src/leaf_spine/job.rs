//! A training job, which computes and then runs a collective. A rank sends only once it has what it needs, so
//! one slow rank holds up all.

use hopscope_model::{Span, Timestamp};

use crate::truth::TrafficRecord;

/// The messages that a rank passes on in each step of the ring.
const RING_CHUNK: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective {
    AllReduce,
    AllToAll,
}

pub struct Job {
    /// In turn, and then again.
    program: &'static [Collective],
    done: usize,
    /// The flows from each rank, first to the next rank and so on round the ring.
    pub flows: Vec<Vec<usize>>,
    /// The messages that each rank has received in this collective.
    received: Vec<u64>,
    start: Timestamp,
}

impl Job {
    pub fn new(program: &'static [Collective], flows: Vec<Vec<usize>>) -> Self {
        Self { program, done: 0, received: vec![0; flows.len()], flows, start: Timestamp(0) }
    }

    fn collective(&self) -> Collective {
        self.program[self.done % self.program.len()]
    }

    /// Before the next collective.
    pub fn compute_time(&self) -> Span {
        Span::from_millis(match self.collective() {
            Collective::AllReduce => 200,
            Collective::AllToAll => 25,
        })
    }

    fn messages_per_rank(&self) -> u64 {
        let peers = self.flows.len() as u64 - 1;
        match self.collective() {
            // Once round to reduce, and once more to gather.
            Collective::AllReduce => 2 * peers * RING_CHUNK,
            Collective::AllToAll => peers,
        }
    }

    /// The flows to write to, each with its number of messages.
    pub fn begin(&mut self, now: Timestamp) -> Vec<(usize, u64)> {
        self.start = now;
        self.received.fill(0);
        match self.collective() {
            Collective::AllReduce => self.flows.iter().map(|flows| (flows[0], RING_CHUNK)).collect(),
            Collective::AllToAll => self.flows.iter().flatten().map(|flow| (*flow, 1)).collect(),
        }
    }

    /// Takes a message, and returns what the rank can now write.
    pub fn receive(&mut self, rank: usize) -> Option<(usize, u64)> {
        self.received[rank] += 1;
        let has_next_step = self.collective() == Collective::AllReduce
            && self.received[rank].is_multiple_of(RING_CHUNK)
            && self.received[rank] < self.messages_per_rank();
        has_next_step.then(|| (self.flows[rank][0], RING_CHUNK))
    }

    /// Moves on to the next collective, if every rank has all of this one.
    pub fn finish(&mut self, end: Timestamp) -> Option<TrafficRecord> {
        if self.received.iter().any(|messages| *messages < self.messages_per_rank()) {
            return None;
        }
        let record = match self.collective() {
            Collective::AllReduce => TrafficRecord::AllReduce { start: self.start, end },
            Collective::AllToAll => TrafficRecord::AllToAll { start: self.start, end },
        };
        self.done += 1;
        Some(record)
    }
}
