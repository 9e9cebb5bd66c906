//! Both ends of a reliable RoCEv2 connection: RDMA writes, go-back-N, and DCQCN.
//!
//! The timers of DCQCN are those for 40 Gb/s, stretched to suit links of a gigabit.

use fastrand::Rng;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::roce::syndrome;

/// Every write is this many frames, and its last asks for an ACK.
pub const MESSAGE_FRAMES: u64 = 8;
/// The most frames that wait for an ACK.
const WINDOW: u64 = 32;
/// InfiniBand's timeout 14.
pub const ACK_TIMEOUT: Span = Span::from_millis(67);
/// How long a receiver of sprayed frames waits for a gap to fill.
const REORDER_WAIT: Span = Span::from_millis(2);

const CNP_INTERVAL: Span = Span::from_millis(1);
const RECOVERY_PERIOD: Span = Span::from_millis(2);
const FAST_RECOVERY_PERIODS: u32 = 5;
const ALPHA_GAIN: f64 = 1.0 / 16.0;
// Rates are shares of the link.
const ADDITIVE_INCREASE: f64 = 0.01;
const LOWEST_RATE: f64 = 0.002;

/// What a frame carries. Frames are numbered from 0, and their PSNs from a random start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Data(u64),
    /// Each with the number of frames that have arrived in order.
    Ack(u64),
    Nak(u64),
    Cnp,
}

pub struct QueuePair {
    /// The receiver's, which data is addressed to, and the sender's.
    numbers: [u32; 2],
    first_psn: u32,
    pub sender: Requester,
    pub receiver: Responder,
}

#[derive(Default)]
pub struct Requester {
    pub acked: u64,
    /// When the oldest frame that waits for an ACK began to wait.
    pub waiting_since: Timestamp,
    pub has_timer: bool,
    /// Absent while it sends at the rate of the link.
    slowed: Option<Dcqcn>,
}

struct Dcqcn {
    rate: f64,
    target: f64,
    alpha: f64,
    periods: u32,
    updated: Timestamp,
}

#[derive(Default)]
pub struct Responder {
    pub expected: u64,
    reorder_wait: Span,
    /// The frames that came before their turn. Bit 0 is the expected one.
    early: u64,
    gap_since: Option<Timestamp>,
    /// It discards frames until the sender has gone back.
    has_sent_nak: bool,
    last_cnp: Timestamp,
}

impl QueuePair {
    pub fn new(rng: &mut Rng, is_sprayed: bool) -> Self {
        Self {
            numbers: [(); 2].map(|()| rng.u32(0x100..0x1_0000)),
            first_psn: rng.u32(..1 << 24),
            sender: Requester::default(),
            receiver: Responder {
                reorder_wait: if is_sprayed { REORDER_WAIT } else { Span(0) },
                ..Responder::default()
            },
        }
    }

    pub fn destination(&self, content: Content) -> u32 {
        self.numbers[usize::from(!matches!(content, Content::Data(_)))]
    }

    /// The base transport header, and the AETH of an ACK or NAK.
    pub fn headers<'a>(&self, content: Content, out: &'a mut [u8; 16]) -> &'a [u8] {
        const BECN: u32 = 1 << 30;
        let psn = |frame: u64| self.first_psn.wrapping_add(frame as u32) & 0xff_ffff;
        let aeth =
            |syndrome: u8, frames| u32::from(syndrome) << 24 | (frames / MESSAGE_FRAMES) as u32 & 0xff_ffff;
        let (opcode, psn, aeth) = match content {
            Content::Data(frame) => match frame % MESSAGE_FRAMES {
                0 => (0x06, psn(frame), None),
                last if last == MESSAGE_FRAMES - 1 => (0x08, 1 << 31 | psn(frame), None),
                _ => (0x07, psn(frame), None),
            },
            Content::Ack(frames) => (0x11, psn(frames - 1), Some(aeth(syndrome::ACK, frames))),
            Content::Nak(frames) => (0x11, psn(frames), Some(aeth(syndrome::SEQUENCE_ERROR, frames))),
            Content::Cnp => (0x81, 0, None),
        };
        let flags = if content == Content::Cnp { BECN } else { 0 };
        let words = [opcode << 24 | 0xffff, flags | self.destination(content), psn, aeth.unwrap_or(0)];
        out.copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
        &out[..if aeth.is_some() { 16 } else { 12 }]
    }
}

impl Requester {
    pub fn has_room_for(&self, frame: u64) -> bool {
        frame < self.acked + WINDOW
    }

    /// The share of the link that it may use.
    pub fn rate(&mut self, now: Timestamp) -> f64 {
        while let Some(state) = self.slowed.as_mut().filter(|it| now.since(it.updated) >= RECOVERY_PERIOD) {
            state.updated = state.updated + RECOVERY_PERIOD;
            state.alpha *= 1.0 - ALPHA_GAIN;
            state.periods += 1;
            if state.periods > FAST_RECOVERY_PERIODS {
                state.target = (state.target + ADDITIVE_INCREASE).min(1.0);
            }
            state.rate = state.rate.midpoint(state.target);
            if state.rate > 0.999 {
                self.slowed = None;
            }
        }
        self.slowed.as_ref().map_or(1.0, |state| state.rate)
    }

    /// On a congestion notification.
    pub fn slow_down(&mut self, now: Timestamp) {
        let (target, alpha) = (self.rate(now), self.slowed.as_ref().map_or(1.0, |state| state.alpha));
        self.slowed = Some(Dcqcn {
            rate: (target * (1.0 - alpha / 2.0)).max(LOWEST_RATE),
            target,
            alpha: (1.0 - ALPHA_GAIN) * alpha + ALPHA_GAIN,
            periods: 0,
            updated: now,
        });
    }
}

impl Responder {
    /// Returns the ACK or NAK that the frame calls for.
    pub fn receive(&mut self, now: Timestamp, frame: u64) -> Option<Content> {
        let before = self.expected;
        let Some(ahead) = frame.checked_sub(before) else {
            return (frame + 1).is_multiple_of(MESSAGE_FRAMES).then_some(Content::Ack(before));
        };
        if ahead == 0 {
            let run = (self.early | 1).trailing_ones();
            (self.expected, self.early, self.has_sent_nak) =
                (before + u64::from(run), self.early >> run, false);
            self.gap_since = (self.early != 0).then_some(now);
            let has_finished_message = self.expected / MESSAGE_FRAMES > before / MESSAGE_FRAMES;
            return has_finished_message.then_some(Content::Ack(self.expected));
        }
        if self.has_sent_nak {
            return None;
        }
        if now.since(*self.gap_since.get_or_insert(now)) < self.reorder_wait {
            self.early |= 1 << ahead;
            return None;
        }
        (self.early, self.gap_since, self.has_sent_nak) = (0, None, true);
        Some(Content::Nak(before))
    }

    /// Whether a marked frame is answered with a congestion notification.
    pub fn notifies(&mut self, now: Timestamp) -> bool {
        let is_due = now.since(self.last_cnp) >= CNP_INTERVAL;
        if is_due {
            self.last_cnp = now;
        }
        is_due
    }
}
