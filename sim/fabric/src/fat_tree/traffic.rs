//! What hosts send when nothing is wrong: steady connections, mice, elephants and small fan-ins.
//!
//! This traffic cannot congest a queue, whatever the seed. All of it together is slower than one link, so
//! the whole network never holds more than what can be sent at one instant plus what is on its way. The
//! assertions below keep that under the default congestion threshold.

use std::ops::RangeInclusive;

use fastrand::Rng;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::frame::{TCP, UDP};

use super::connection::{Connection, Service, another_host, any_host};
use super::topology::{HOSTS, Host, MAX_ROUTE_LEN};
use crate::link::{CELL_BYTES, FULL_FRAME, time_on_wire};
use crate::random::{log_uniform, millis, pick, wait};

/// Holds the headers and five hops of INT.
const SMALLEST_FRAME: u32 = 256;

/// A host sends at most one frame of its steady connections and mice in this time.
pub const HOST_PACE: Span = Span::from_micros(320);
const STEADY_PER_HOST: u8 = 10;
const MICE_PER_SECOND: f64 = 10.0;
pub const ELEPHANTS: u64 = 2;
/// 150 to 90 Mb/s.
const ELEPHANT_GAP: RangeInclusive<u64> = 80_000..=133_000;
const FAN_IN_SENDERS: usize = 4;
const FAN_IN_FRAMES: u32 = 7;

const _: () = {
    let frame_time = time_on_wire(FULL_FRAME).0;
    let load_percent =
        100 * frame_time * HOSTS as u64 / HOST_PACE.0 + 100 * frame_time * ELEPHANTS / *ELEPHANT_GAP.start();
    assert!(load_percent <= 90);
    let at_one_instant = HOSTS as u32 + ELEPHANTS as u32 + FAN_IN_SENDERS as u32 * FAN_IN_FRAMES;
    let on_their_way = MAX_ROUTE_LEN as u32 + 1;
    assert!((at_one_instant + on_their_way) * FULL_FRAME.div_ceil(CELL_BYTES) < 1000);
};

const STEADY_SERVICES: [Service; 8] =
    [(TCP, 443), (TCP, 2379), (TCP, 3306), (TCP, 5432), (TCP, 6379), (TCP, 9092), (TCP, 50051), (UDP, 8125)];
const MOUSE_SERVICES: [Service; 6] = [(TCP, 80), (TCP, 443), (TCP, 443), (TCP, 8080), (UDP, 53), (UDP, 443)];
const ELEPHANT_SERVICES: [Service; 4] = [(TCP, 22), (TCP, 873), (TCP, 2049), (TCP, 9000)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Frames of mixed sizes, which wait for the host's pace.
    Paced,
    /// Full frames.
    Bulk,
    /// Full frames that are sent to cause an incident.
    Culprit,
    /// The smallest frames, with no regard for the host's pace.
    Smallest,
}

/// Sends on a connection until it runs out of frames or of time.
#[derive(Clone, Debug)]
pub struct Sender {
    pub connection: Connection,
    pub style: Style,
    /// Nanoseconds between frames.
    pub gap: RangeInclusive<u64>,
    pub frames_left: u64,
    pub until: Timestamp,
}

impl Sender {
    /// Silent for 120 ms at the longest, so every fault that outlasts that is felt.
    pub fn steady(rng: &mut Rng, connection: Connection, until: Timestamp) -> Self {
        let mean_gap = log_uniform(rng, 12e6, 80e6);
        let gap = mean_gap / 2..=mean_gap * 3 / 2;
        Self { connection, style: Style::Paced, gap, frames_left: u64::MAX, until }
    }

    pub fn frame_len(&self, rng: &mut Rng) -> u32 {
        match self.style {
            Style::Paced if rng.u8(..3) > 0 => rng.u32(SMALLEST_FRAME..700),
            Style::Smallest => SMALLEST_FRAME,
            _ => FULL_FRAME,
        }
    }
}

/// A kind of traffic that starts again and again.
#[derive(Clone, Copy, Debug)]
pub enum Arrival {
    Mouse,
    Elephant,
    FanIn,
}

pub struct Traffic {
    /// These never close, which gives incidents flows with a history to hit.
    pub steady: Vec<Connection>,
}

impl Traffic {
    pub fn new(rng: &mut Rng) -> Self {
        let connect = |count: u8| {
            let src = Host(count % HOSTS);
            let (dst, service) = (another_host(rng, src), pick(rng, &STEADY_SERVICES));
            Connection::new(rng, src, dst, service)
        };
        Self { steady: (0..HOSTS * STEADY_PER_HOST).map(connect).collect() }
    }

    /// The senders that start now, and when the next of their kind is due.
    pub fn arrive(&self, rng: &mut Rng, now: Timestamp, arrival: Arrival) -> (Vec<Sender>, Timestamp) {
        match arrival {
            Arrival::Mouse => {
                let next = now + wait(rng, MICE_PER_SECOND);
                (vec![mouse(rng)], next)
            }
            Arrival::Elephant => {
                let until = now + millis(rng, 2000..=6000);
                (vec![elephant(rng, until)], until + millis(rng, 2000..=8000))
            }
            Arrival::FanIn => (self.fan_in(rng), now + millis(rng, 100..=600)),
        }
    }

    /// A few of a host's peers write to it at once.
    fn fan_in(&self, rng: &mut Rng) -> Vec<Sender> {
        let host = any_host(rng);
        let peers = self.steady.iter().filter(|connection| connection.dst_host == host);
        let write = |connection: &Connection| Sender {
            connection: *connection,
            style: Style::Bulk,
            gap: 0..=0,
            frames_left: FAN_IN_FRAMES.into(),
            until: Timestamp::NEVER,
        };
        rng.choose_multiple(peers, FAN_IN_SENDERS).into_iter().map(write).collect()
    }
}

fn mouse(rng: &mut Rng) -> Sender {
    let service = pick(rng, &MOUSE_SERVICES);
    let is_lookup = service == (UDP, 53);
    Sender {
        connection: Connection::between_any_hosts(rng, service),
        style: Style::Paced,
        gap: 500_000..=10_000_000,
        frames_left: if is_lookup { rng.u64(1..=2) } else { log_uniform(rng, 3.0, 400.0) },
        until: Timestamp::NEVER,
    }
}

fn elephant(rng: &mut Rng, until: Timestamp) -> Sender {
    let (service, gap) = (pick(rng, &ELEPHANT_SERVICES), rng.u64(ELEPHANT_GAP));
    let connection = Connection::between_any_hosts(rng, service);
    Sender { connection, style: Style::Bulk, gap: gap..=gap + 2000, frames_left: u64::MAX, until }
}
