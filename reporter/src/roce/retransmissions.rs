//! Counts the requests that a queue pair sends again.
//!
//! A number that comes late proves nothing, since sprayed packets overtake each other. One that comes twice does, and
//! so do the late ones that lead up to it: the sender went back to the first that was lost.

use hopscope_model::Timestamp;
use hopscope_wire::roce::{MAX_STEP_BACK, Psn, SAME_PACKET_WITHIN};

const WINDOW: usize = 1024;

#[derive(Default)]
pub struct Retransmissions {
    highest: Option<Psn>,
    /// A ring of bits, for the numbers up to the highest.
    seen: [u64; WINDOW / 64],
    last: (Psn, Timestamp),
    /// Some generators never count.
    has_advanced: bool,
    /// Late numbers that have come one after the other.
    late_run: u32,
    is_resending: bool,
}

impl Retransmissions {
    pub fn highest(&self) -> Option<Psn> {
        self.highest
    }

    /// Returns what the bit was.
    #[inline]
    fn set(&mut self, psn: Psn, is_seen: bool) -> bool {
        let (word, bit) = (&mut self.seen[psn.number() as usize % WINDOW / 64], 1 << (psn.number() % 64));
        std::mem::replace(word, if is_seen { *word | bit } else { *word & !bit }) & bit != 0
    }

    /// How many retransmissions this request reveals, itself included.
    #[inline]
    pub fn observe(&mut self, time: Timestamp, psn: Psn) -> u32 {
        let (last, last_time) = std::mem::replace(&mut self.last, (psn, time));
        let ahead =
            self.highest.map(|highest| psn.distance_from(highest)).filter(|ahead| *ahead >= -MAX_STEP_BACK);
        if let Some(behind @ ..=0) = ahead {
            if psn == last && (!self.has_advanced || time.distance_to(last_time) < SAME_PACKET_WITHIN) {
                return 0;
            }
            if psn != last.next() {
                (self.late_run, self.is_resending) = (0, false);
            }
            let room = WINDOW.saturating_sub(behind.unsigned_abs() as usize);
            let is_repeat = room > 0 && self.set(psn, true);
            (self.is_resending, self.late_run) =
                (self.is_resending || is_repeat, self.late_run.saturating_add(1));
            if !self.is_resending {
                return 0;
            }
            // The packets first sent with the late numbers may still come, and are then no repeats.
            for back in usize::from(is_repeat)..room.min(self.late_run as usize) {
                self.set(psn.plus(back.wrapping_neg()), false);
            }
            return std::mem::take(&mut self.late_run);
        }
        match self.highest.zip(ahead).filter(|(_, ahead)| *ahead < WINDOW as i32) {
            Some((highest, ahead)) => {
                (1..ahead as usize).for_each(|step| _ = self.set(highest.plus(step), false))
            }
            None => self.seen = Default::default(),
        }
        self.set(psn, true);
        (self.highest, self.has_advanced, self.late_run, self.is_resending) =
            (Some(psn), ahead.is_some(), 0, false);
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(numbers: impl IntoIterator<Item = u32>) -> u32 {
        let mut requests = Retransmissions::default();
        let observe =
            |(at, number): (u64, u32)| requests.observe(Timestamp(1000 * at), Psn::new(0xff_fff0 + number));
        (0..).zip(numbers).map(observe).sum()
    }

    #[test]
    fn going_back_counts_what_is_sent_again_whether_or_not_it_had_arrived() {
        assert_eq!(count((0..40).chain(10..60)), 30);
        assert_eq!(count((0..10).chain(13..40).chain(10..60)), 30);
        assert_eq!(count((0..10).chain(11..40).chain(10..60).chain([10])), 30);
        assert_eq!(count((0..10).chain(11..40).chain(10..40).chain(10..60)), 60);
        assert_eq!(count((0..30).chain(31..40).chain([10, 30]).chain(11..20)), 10);
        assert_eq!(count((0..5000).chain(1000..6000)), 4000);
    }

    #[test]
    fn overtaking_samples_copies_and_a_new_start_are_no_retransmissions() {
        let mut random = fastrand::Rng::with_seed(1);
        for reach in [3, 100, 3000] {
            let mut sprayed: Vec<u32> = (0..20_000).collect();
            sprayed.sort_by_cached_key(|number| number + random.u32(..reach));
            assert_eq!(count(sprayed.iter().copied()), 0);
            assert_eq!(count(sprayed.into_iter().filter(|_| random.u32(..100) == 0)), 0);
        }
        assert_eq!(count((0..100).flat_map(|number| [number, number])), 0);
        assert_eq!(count((500_000..500_100).chain(0..100)), 0);
    }
}
