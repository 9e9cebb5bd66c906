//! A flow between two hosts: what its application sends, and how a leaf picks a spine for it.

use std::net::SocketAddrV4;
use std::ops::RangeInclusive;

use fastrand::Rng;
use hopscope_model::{FlowKey, Span, Timestamp};
use hopscope_wire::frame::UDP;
use hopscope_wire::roce::ROCE_PORT;

use super::queue_pair::{Content, QueuePair};
use super::topology::{Host, spine_id};
use crate::link::time_on_wire;
use crate::random::mix;
use crate::truth::FlowRecord;

/// RoCEv2's headers and the INT of three hops.
pub const ROCE_OVERHEAD: u32 = 182;
/// A flow may take another path after a pause this long.
const FLOWLET_GAP: Span = Span::from_micros(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Balancing {
    Hash,
    Flowlet,
    Spray,
}

/// An application that writes again and again.
pub struct Writes {
    pub frames: RangeInclusive<u64>,
    /// Nanoseconds between writes.
    pub gap: RangeInclusive<u64>,
    pub until: Timestamp,
}

pub struct Flow {
    pub src_host: Host,
    pub dst_host: Host,
    pub src: SocketAddrV4,
    pub dst: SocketAddrV4,
    pub protocol: u8,
    pub frame_len: u32,
    pub balancing: Balancing,
    /// The share of the link at which a flow without a queue pair sends.
    pub pace: f64,
    pub queue_pair: Option<QueuePair>,
    pub writes: Option<Writes>,
    /// The rank of the training job that receives it.
    pub rank: Option<usize>,
    /// The scene that it was sent to cause.
    pub scene: Option<usize>,
    /// Frames that the application has written, the next to send, and the first that was never sent.
    pub written: u64,
    pub next: u64,
    pub fresh: u64,
    pub ready_at: Timestamp,
    pub is_scheduled: bool,
    pub is_finished: bool,
    /// When the leaf last saw it, and the spine that it then took.
    pub flowlet: (Timestamp, u16),
    pub spines_crossed: u64,
    pub record: FlowRecord,
}

impl Flow {
    /// TCP or UDP, which sends at its pace whatever happens.
    pub fn new(
        rng: &mut Rng,
        (src_host, dst_host): (Host, Host),
        (protocol, port): (u8, u16),
        frame_len: u32,
    ) -> Self {
        Self {
            src_host,
            dst_host,
            src: SocketAddrV4::new(src_host.address(1), rng.u16(49152..)),
            dst: SocketAddrV4::new(dst_host.address(1), port),
            protocol,
            frame_len,
            balancing: Balancing::Hash,
            pace: 0.25,
            queue_pair: None,
            writes: None,
            rank: None,
            scene: None,
            written: 0,
            next: 0,
            fresh: 0,
            ready_at: Timestamp(0),
            is_scheduled: false,
            is_finished: false,
            flowlet: Default::default(),
            spines_crossed: 0,
            record: FlowRecord::default(),
        }
    }

    pub fn roce(rng: &mut Rng, hosts: (Host, Host), mtu: u32, balancing: Balancing) -> Self {
        Self {
            balancing,
            queue_pair: Some(QueuePair::new(rng, balancing == Balancing::Spray)),
            ..Self::new(rng, hosts, (UDP, ROCE_PORT), mtu + ROCE_OVERHEAD)
        }
    }

    /// The receiver answers from the same UDP port, to RoCEv2's.
    pub fn ends(&self, content: Content) -> (SocketAddrV4, SocketAddrV4) {
        match content {
            Content::Data(_) => (self.src, self.dst),
            _ => (
                SocketAddrV4::new(*self.dst.ip(), self.src.port()),
                SocketAddrV4::new(*self.src.ip(), self.dst.port()),
            ),
        }
    }

    pub fn key(&self, content: Content) -> FlowKey {
        let (src, dst) = self.ends(content);
        FlowKey::v4(*src.ip(), *dst.ip(), self.protocol, src.port(), dst.port())
            .with_qp(self.queue_pair.as_ref().map_or(0, |it| it.destination(content)))
    }

    pub fn hashed_spine(&self, content: Content, spines: u16) -> u16 {
        let end = |end: SocketAddrV4| u64::from(end.ip().to_bits()) << 16 | u64::from(end.port());
        let (src, dst) = self.ends(content);
        (mix(mix(end(src)) ^ end(dst)) % u64::from(spines)) as u16
    }

    pub fn may_cross(&self, spine: u16, content: Content, spines: u16) -> bool {
        self.balancing != Balancing::Hash || self.hashed_spine(content, spines) == spine
    }

    /// Only the frames that would cross the spine to `avoid` go elsewhere, as under resilient hashing.
    pub fn spine(
        &mut self,
        rng: &mut Rng,
        now: Timestamp,
        content: Content,
        spines: u16,
        avoid: Option<u16>,
    ) -> u16 {
        let usual = match self.balancing {
            Balancing::Hash => self.hashed_spine(content, spines),
            Balancing::Flowlet if now.since(self.flowlet.0) < FLOWLET_GAP => self.flowlet.1,
            Balancing::Flowlet | Balancing::Spray => rng.u16(..spines),
        };
        let spine = match self.balancing {
            _ if avoid != Some(usual) => usual,
            Balancing::Hash => (usual + 1 + self.hashed_spine(content, spines - 1)) % spines,
            Balancing::Flowlet | Balancing::Spray => (usual + rng.u16(1..spines)) % spines,
        };
        self.flowlet = (now, spine);
        spine
    }

    pub fn can_send(&self) -> bool {
        self.next < self.written
            && self.queue_pair.as_ref().is_none_or(|it| it.sender.has_room_for(self.next))
    }

    /// Takes the next frame's number.
    pub fn send(&mut self, now: Timestamp) -> u64 {
        let frame = self.next;
        let rate = self.queue_pair.as_mut().map_or(self.pace, |it| it.sender.rate(now));
        self.ready_at = now + Span((time_on_wire(self.frame_len).0 as f64 / rate) as u64);
        self.record.frames += 1;
        self.record.retransmitted += u64::from(frame < self.fresh);
        self.next += 1;
        self.fresh = self.fresh.max(self.next);
        frame
    }

    /// Whether nothing more will be written, and nothing is left to send or to acknowledge.
    pub fn is_done(&self) -> bool {
        let done = self.queue_pair.as_ref().map_or(self.next, |it| it.sender.acked);
        self.writes.is_none() && self.rank.is_none() && done == self.written
    }

    pub fn record(&self) -> FlowRecord {
        let spines = (0..64).filter(|spine| self.spines_crossed >> spine & 1 != 0).map(spine_id).collect();
        FlowRecord { flow: self.key(Content::Data(0)), spines, ..self.record.clone() }
    }
}
