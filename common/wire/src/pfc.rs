//! The pause frames of priority flow control (IEEE 802.1Qbb).

use hopscope_model::{Mac, PausePort};

use crate::bytes::{array, be16};
use crate::frame::{ETHERNET_LEN, Link, VLAN_TAGS};

const MAC_CONTROL: u16 = 0x8808;
const PRIORITY_PAUSE: u16 = 0x0101;
/// With Ethernet's header and a tag.
pub(crate) const MAX_LEN: usize = ETHERNET_LEN + 4 + 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    pub port: PausePort,
    /// For each priority, how long it must wait, in the time of 512 bits. Zero leaves it alone or lets it go on.
    pub quanta: [u16; 8],
}

impl Pause {
    /// The frame itself tells only its sender's address.
    pub fn parse(link: Link, frame: &[u8]) -> Option<Self> {
        let (source_at, type_at, at) = match link {
            Link::Ethernet => (6, 12, ETHERNET_LEN),
            Link::LinuxCooked => (6, 14, 16),
            Link::LinuxCookedV2 => (12, 0, 20),
            Link::Ip | Link::Loopback => return None,
        };
        let (type_at, at) =
            if VLAN_TAGS.contains(&be16(frame, type_at)?) { (at + 2, at + 4) } else { (type_at, at) };
        if (be16(frame, type_at)?, be16(frame, at)?) != (MAC_CONTROL, PRIORITY_PAUSE) {
            return None;
        }
        let (enabled, times) = (be16(frame, at + 2)?, array::<16>(frame, at + 4)?);
        let time = |priority: usize| be16(&times, 2 * priority).filter(|_| enabled >> priority & 1 != 0);
        let quanta = std::array::from_fn(|priority| time(priority).unwrap_or(0));
        Some(Self { port: PausePort::SentBy(Mac(array(frame, source_at)?)), quanta })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_enabled_priorities_pause_and_no_damage_panics() {
        let header = [1, 0x80, 0xc2, 0, 0, 1, 2, 0, 0, 0, 0, 9, 0x88, 8, 1, 1, 0, 0b1001];
        let frame = [&header[..], &[0, 0, 0, 5, 0, 0, 1, 0], &[0; 8]].concat();
        let pause =
            Pause { port: PausePort::SentBy(Mac([2, 0, 0, 0, 0, 9])), quanta: [0, 0, 0, 256, 0, 0, 0, 0] };
        assert_eq!(Pause::parse(Link::Ethernet, &frame), Some(pause));
        let cooked = [&[0; 6], &frame[6..12], &[0; 2], &frame[12..]].concat();
        let cooked_v2 = [&frame[12..14], &[0; 10], &frame[6..12], &[0; 2], &frame[14..]].concat();
        assert_eq!(
            [Pause::parse(Link::LinuxCooked, &cooked), Pause::parse(Link::LinuxCookedV2, &cooked_v2)],
            [Some(pause); 2]
        );
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (mut damaged, at) = (frame[..random.usize(1..=frame.len())].to_vec(), random.usize(..));
            let at = at % damaged.len();
            damaged[at] ^= random.u8(1..);
            let is_pause = damaged.len() == frame.len() && !(12..16).contains(&at);
            assert_eq!(Pause::parse(Link::Ethernet, &damaged).is_some(), is_pause);
        }
    }
}
