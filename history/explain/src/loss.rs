//! How many of an incident's drops fall in a question's period.
//!
//! An incident keeps only each flow's count, and the times of its first and last drop.

use hopscope_model::Timestamp;

use crate::flows::Drops;
use crate::{History, Question};

#[derive(Clone, Copy, Default)]
pub struct Loss {
    pub packets: u64,
    /// Some flow lost packets on both sides of an edge of the period.
    pub is_estimate: bool,
}

fn share(count: u64, part: u64, whole: u64) -> u64 {
    (u128::from(count) * u128::from(part)).div_ceil(u128::from(whole.max(1))) as u64
}

impl Loss {
    pub fn within<H: History>(
        history: &mut H,
        question: &Question,
        drops: impl Iterator<Item = Drops>,
    ) -> Result<Self, H::Error> {
        let (mut packets, mut if_even, mut across) = (0_u64, 0_u64, None::<Drops>);
        for it in drops {
            let (since, until) = question.clip(it.first, it.last);
            if (since, until) == (it.first, it.last) {
                packets = packets.saturating_add(it.count);
            } else if since <= until {
                let even = share(it.count, until.since(since).0, it.last.since(it.first).0);
                if_even = if_even.saturating_add(even.max(1));
                let all = across.get_or_insert(Drops { count: 0, ..it });
                all.count = all.count.saturating_add(it.count);
                (all.first, all.last) = (all.first.min(it.first), all.last.max(it.last));
            }
        }
        let Some(all) = across else { return Ok(Self { packets, is_estimate: false }) };
        // Drops seldom come evenly, and the statistics know when the port had them.
        let mut counted = |period: (Timestamp, Timestamp)| history.drops_at(all.place, period);
        let (part, whole) = (counted(question.clip(all.first, all.last))?, counted((all.first, all.last))?);
        let estimate = match part.zip(whole) {
            Some((part, whole)) if part < whole => share(all.count, part, whole),
            _ => if_even,
        };
        Ok(Self { packets: packets.saturating_add(estimate), is_estimate: true })
    }
}
