//! The first half of an event's ID. `docs/reference/wire-formats.md` specifies it, and it must never change.
//!
//! It gives what foldhash 0.2 gives on x86-64, where the first IDs were made. That crate and `std::hash` both
//! leave their output open, so neither is used.

use crate::{Body, FlowKey, PathHop, Reading, Reason, Timestamp};

// Hexadecimal digits of pi.
const START: u64 = 0x082e_fa98_ec4e_6c89;
const BLOCK_KEY: u64 = 0xc0ac_29b7_c97c_50dd;
const TEXT_KEY: u64 = 0x3f84_d5b5_b547_0917;
const FINISH: u64 = 0x243f_6a88_85a3_08d3;

#[inline(always)]
fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    (product >> 64) as u64 ^ product as u64
}

/// Of up to eight bytes.
fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte))
}

struct Digest {
    state: u64,
    /// Numbers that wait for their block to fill, the first in the low bits.
    pending: u128,
    pending_bits: u32,
}

impl Digest {
    #[inline(always)]
    fn block(&mut self, low: u64, high: u64) {
        self.state = fold(self.state ^ low, high ^ BLOCK_KEY);
    }

    #[inline(always)]
    fn flush(&mut self) {
        self.block(self.pending as u64, (self.pending >> 64) as u64);
        (self.pending, self.pending_bits) = (0, 0);
    }

    #[inline(always)]
    fn number(&mut self, bits: u32, value: impl Into<u64>) {
        if self.pending_bits + bits > 128 {
            self.flush();
        }
        self.pending |= u128::from(value.into()) << self.pending_bits;
        self.pending_bits += bits;
    }

    #[inline(always)]
    fn word(&mut self, value: u64) {
        self.number(64, value);
    }

    #[inline(always)]
    fn flow(&mut self, flow: &FlowKey) {
        let ([first, second, third, fourth], transport, overlay) = flow.words();
        self.block(transport, first);
        if flow.is_ipv6() || overlay != 0 {
            self.block(third, second);
            self.block(overlay, fourth);
        }
    }

    #[inline(always)]
    fn reading(&mut self, &Reading { value, previous }: &Reading) {
        self.word(value);
        self.word(previous.is_some().into());
        if let Some(previous) = previous {
            self.word(previous);
        }
    }

    fn path(&mut self, path: &[PathHop]) {
        self.word(path.len() as u64);
        for hop in path {
            let port =
                u32::from(hop.is_before_hole()) << 16 | u32::from(hop.egress_port().unwrap_or(u16::MAX));
            self.number(32, hop.node_id);
            self.number(32, port);
            self.number(32, hop.latency().unwrap_or(u32::MAX));
        }
    }

    fn text(&mut self, text: &[u8]) {
        let (len, state) = (text.len(), self.state.rotate_right(text.len() as u32));
        let read = |at: usize, width: usize| little_endian(&text[at..at + width]);
        self.state = match len {
            0 => fold(state, TEXT_KEY),
            1..4 => fold(state ^ read(0, 1), TEXT_KEY ^ (read(len - 1, 1) << 8 | read(len / 2, 1))),
            4..8 => fold(state ^ read(0, 4), TEXT_KEY ^ read(len - 4, 4)),
            8..=16 => fold(state ^ read(0, 8), TEXT_KEY ^ read(len - 8, 8)),
            _ => {
                let lane = |start: u64, offset: usize| {
                    (0..=len / 32).fold(start, |lane, round| {
                        let (front, back) = (16 * round + offset, len - 16 * (round + 1) + offset);
                        fold(lane ^ read(front, 8), BLOCK_KEY ^ read(back, 8))
                    })
                };
                lane(state, 0) ^ lane(state.wrapping_add(TEXT_KEY), 8)
            }
        };
        self.number(8, u8::MAX);
    }
}

#[inline]
pub fn digest(time: Timestamp, reason: Reason, body: &Body) -> u64 {
    let mut digest = Digest { state: START, pending: 0, pending_bits: 0 };
    digest.word(time.0);
    // Spelled out, so that no change to the order of an enum changes an ID.
    digest.word(match reason {
        Reason::New => 0,
        Reason::Change => 1,
        Reason::Refresh => 2,
        Reason::Expired => 3,
        Reason::Start => 4,
        Reason::End => 5,
        Reason::Dropped => 6,
    });
    // No `..` here: a new field must be named, as `field: _`, since digesting it would change released IDs.
    match body {
        Body::FlowPath { flow, path, previous, sets: _ } => {
            digest.word(0);
            digest.flow(flow);
            digest.path(path);
            digest.word(previous.is_some().into());
            if let Some(previous) = previous {
                digest.path(previous);
            }
        }
        Body::FlowLatency { flow, reading } => {
            digest.word(1);
            digest.flow(flow);
            digest.reading(reading);
        }
        Body::HopLatency { flow, node_id, hop, egress_port: _, reading } => {
            digest.word(2);
            digest.flow(flow);
            digest.number(32, *node_id);
            digest.number(8, *hop);
            digest.reading(reading);
        }
        Body::QueueOccupancy { queue, reading, congestion: _ } => {
            digest.word(3);
            digest.word(queue.word());
            digest.reading(reading);
        }
        Body::QueueCongestion { queue, reading } => {
            digest.word(4);
            digest.word(queue.word());
            digest.reading(reading);
        }
        Body::LinkUtilization { link, reading } => {
            digest.word(5);
            digest.word(link.queue(0).word());
            digest.reading(reading);
        }
        // Without the culprits, an episode has one ID whether or not its collector knows them.
        Body::Congestion { queue, peak, duration, flows, blame: _ } => {
            digest.word(6);
            digest.word(queue.word());
            digest.number(32, *peak);
            digest.word(duration.0);
            digest.word(flows.len() as u64);
            flows.iter().for_each(|flow| digest.flow(flow));
        }
        Body::Drop { flow, link, queue_id, code, name } => {
            digest.word(7);
            digest.flow(flow);
            digest.word(link.queue(0).word());
            digest.number(8, *queue_id);
            // The name tells wider codes apart.
            digest.number(8, *code as u8);
            digest.text(name.as_bytes());
        }
        Body::Counts(counts) => {
            digest.word(16);
            counts.flow().into_iter().for_each(|flow| digest.flow(flow));
            counts.numbers().into_iter().for_each(|number| digest.word(number));
        }
        Body::PathSet(set) => {
            digest.word(8);
            digest.word(set.id.0.get());
            digest.word(set.reports());
        }
        Body::DeadLink(dead) => {
            digest.word(9);
            digest.word(dead.edge.from.queue(0).word());
            digest.word(dead.last_seen.0);
        }
    }
    digest.flush();
    fold(digest.state, FINISH)
}

#[cfg(test)]
mod tests {
    use crate::{Event, Reason};

    #[test]
    fn the_published_vectors_keep_their_ids() {
        let lines = include_str!("../../../../docs/event-ids.jsonl").lines();
        let vectors: Vec<Event> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(Reason::ALL.iter().all(|reason| vectors.iter().any(|event| event.reason == *reason)));
        for event in vectors {
            assert_eq!(Event::new(event.id.serial, event.time, event.reason, event.body.clone()), event);
        }
    }
}
