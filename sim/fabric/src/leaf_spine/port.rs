//! A port's three queues, and the frames that wait in them.

use std::collections::VecDeque;

use hopscope_model::Timestamp;
use hopscope_wire::int::encode::StackHop;

use super::queue_pair::Content;
use super::topology::{Host, Port};
use crate::link::{CELL_BYTES, Meter};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// TCP and UDP, which a full queue drops.
    Lossy,
    /// RoCEv2, which is marked and paused.
    Lossless,
    /// Congestion notifications, which go before all else.
    Urgent,
}

impl Class {
    /// The numbers that RoCEv2 networks customarily use.
    pub fn queue_id(self) -> u8 {
        3 * self as u8
    }
}

pub struct Frame {
    pub flow: usize,
    pub content: Content,
    pub dst: Host,
    pub class: Class,
    pub len: u32,
    pub id: u16,
    pub is_marked: bool,
    /// The port by which it came into the switch that holds it, and when.
    pub ingress: Port,
    pub arrived: Timestamp,
    /// When it came into the first.
    pub entered: Timestamp,
    /// The cells that it found in its queue.
    pub occupancy: u32,
    pub stack: [StackHop; 3],
    pub hops_done: usize,
}

impl Frame {
    pub fn cells(&self) -> u32 {
        self.len.div_ceil(CELL_BYTES)
    }
}

pub struct PortState {
    queues: [VecDeque<Box<Frame>>; 3],
    cells: [u32; 3],
    /// Lossy and lossless frames take turns.
    last_served: Class,
    pub meter: Meter,
    pub busy_until: Timestamp,
    /// PFC holds back the lossless queue.
    pub paused_until: Timestamp,
    /// When it is next due to be looked at.
    pub wakes_at: Timestamp,
    /// The lossless cells that came in by this port and are still in its switch.
    pub held: u32,
    /// When a host will have taken all that its NIC has received.
    pub drained_at: Timestamp,
}

impl PortState {
    pub fn new(start: Timestamp) -> Self {
        Self {
            queues: Default::default(),
            cells: [0; 3],
            last_served: Class::Lossy,
            meter: Meter::new(start),
            busy_until: start,
            paused_until: start,
            wakes_at: Timestamp::NEVER,
            held: 0,
            drained_at: start,
        }
    }

    pub fn cells(&self, class: Class) -> u32 {
        self.cells[class as usize]
    }

    pub fn push(&mut self, frame: Box<Frame>) {
        self.cells[frame.class as usize] += frame.cells();
        self.queues[frame.class as usize].push_back(frame);
    }

    /// The frame to start sending, if the link is free and one may go.
    pub fn pop(&mut self, now: Timestamp) -> Option<Box<Frame>> {
        let order = match self.last_served {
            _ if now < self.busy_until => return None,
            Class::Lossless => [Class::Urgent, Class::Lossy, Class::Lossless],
            _ => [Class::Urgent, Class::Lossless, Class::Lossy],
        };
        let mut allowed =
            order.into_iter().filter(|class| *class != Class::Lossless || self.paused_until <= now);
        let frame = allowed.find_map(|class| self.queues[class as usize].pop_front())?;
        self.cells[frame.class as usize] -= frame.cells();
        self.last_served = frame.class;
        Some(frame)
    }

    /// When the next frame can go, unless more come or the pause changes.
    pub fn next_departure(&self) -> Timestamp {
        match self.cells {
            [0, 0, 0] => Timestamp::NEVER,
            [0, _, 0] => self.busy_until.max(self.paused_until),
            _ => self.busy_until,
        }
    }
}
