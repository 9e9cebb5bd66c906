//! Traffic for the sweep, in which one thing at a time can be varied.

use std::net::{Ipv4Addr, SocketAddrV4};

use fastrand::Rng;
use hopscope_model::{MAX_HOPS, Span, Timestamp};
use hopscope_wire::frame::TCP;
use hopscope_wire::int::encode::{Report, StackHop};

const SWITCHES: u32 = 20;
/// Over the default threshold of a hop, and under that of a flow.
const LATENCY_STEP_NS: u32 = 70_000;
/// The words that the first so many of INT 1.0's eight fields take.
const WORDS_OF_FIELDS: [usize; 9] = [0, 1, 2, 3, 4, 5, 6, 8, 9];
const WHOLE_HOP_LEN: usize = 4 * WORDS_OF_FIELDS[8];
const INT_HEADERS_LEN: usize = 12;

#[derive(Clone, Copy)]
pub struct Shape {
    pub hops: usize,
    pub flows: u32,
    /// The first so many of INT's eight.
    pub fields: usize,
    /// One report in this many moves a hop's latency past its threshold.
    pub reports_per_event: u32,
}

pub struct Synthetic {
    shape: Shape,
    start: Timestamp,
    random: Rng,
    reports: u64,
    is_delayed: Vec<bool>,
}

impl Synthetic {
    pub fn new(shape: Shape, seed: u64, start: Timestamp) -> Self {
        Self {
            shape,
            start,
            random: Rng::with_seed(seed),
            reports: 0,
            is_delayed: vec![false; shape.flows as usize],
        }
    }

    /// Each flow in turn, and from then on any.
    pub fn next_report(&mut self, payload: &mut Vec<u8>) -> (Timestamp, Ipv4Addr) {
        let Shape { hops: hop_count, flows, reports_per_event, .. } = self.shape;
        let time = self.start + Span::from_micros(self.reports);
        let flow = if self.reports < flows.into() { self.reports as u32 } else { self.random.u32(..flows) };
        let is_delayed = &mut self.is_delayed[flow as usize];
        *is_delayed ^= self.random.u32(..reports_per_event) == 0;

        // An odd multiplier keeps the flows distinct.
        let identity = flow.wrapping_mul(0x9e37_79b1);
        let mut hops = [StackHop::default(); MAX_HOPS];
        for (at, hop) in (0..).zip(&mut hops[..hop_count]) {
            let noise = self.random.u32(..);
            *hop = StackHop {
                node_id: 1 + (flow + at) % SWITCHES,
                ingress_port: 1,
                egress_port: 1 + (identity >> (2 * at) & 3) as u16,
                latency: 800 + (noise & 0x7ff) + LATENCY_STEP_NS * u32::from(*is_delayed && at == 0),
                queue_id: 0,
                queue_occupancy: noise >> 11 & 0x7f,
                ingress_ts: time.0 as u32,
                tx_utilization: 30 + (noise >> 18 & 7),
            };
        }
        let node_id = hops[hop_count - 1].node_id;
        Report {
            node_id,
            sequence: 0,
            ingress_ts: time.0 as u32,
            src: SocketAddrV4::new((10 << 24 | identity >> 16).into(), identity as u16),
            dst: SocketAddrV4::new(Ipv4Addr::new(10, 200, 0, 1), 443),
            protocol: TCP,
            hops: &hops[..hop_count],
            dropped: None,
        }
        .append_to(payload);
        self.keep_fields(payload);
        self.reports += 1;
        (time, Ipv4Addr::new(192, 0, 2, node_id as u8))
    }

    /// The encoder writes all eight, and ends the report with the stack.
    fn keep_fields(&self, payload: &mut Vec<u8>) {
        let Shape { hops, fields, .. } = self.shape;
        let (words, stack) = (WORDS_OF_FIELDS[fields], payload.len() - hops * WHOLE_HOP_LEN);
        for hop in 0..hops {
            let whole = stack + hop * WHOLE_HOP_LEN;
            payload.copy_within(whole..whole + 4 * words, stack + hop * 4 * words);
        }
        payload.truncate(stack + hops * 4 * words);
        let [_, _, shim_words, _, _, _, hop_words, _, bitmap, ..] = &mut payload[stack - INT_HEADERS_LEN..]
        else {
            return;
        };
        (*shim_words, *hop_words, *bitmap) =
            ((3 + hops * words) as u8, words as u8, (0xff00_u16 >> fields) as u8);
    }
}
