//! [`QuietPorts::covers`] for a whole stack, with a hop's words in one vector.

use std::arch::x86_64::*;

use hopscope_events::{MAX_HOPS, PathHop, Timestamp};
use hopscope_wire::int::UsualHops;

use super::{QuietPorts, key};

#[inline]
#[target_feature(enable = "avx2")]
fn vector([a, b, c, d]: [u32; 4]) -> __m128i {
    _mm_set_epi32(d as i32, c as i32, b as i32, a as i32)
}

#[target_feature(enable = "avx2,bmi2")]
pub fn copy_if_covered(
    ports: &QuietPorts,
    time: Timestamp,
    hops: &UsualHops<'_>,
    nanoseconds_per_unit: u32,
    path: &mut [PathHop; MAX_HOPS],
) -> Option<u8> {
    // Turns each word round, and blanks the ingress port.
    let to_words = _mm_setr_epi8(3, 2, 1, 0, 7, 6, -1, -1, 11, 10, 9, 8, 15, 14, 13, 12);
    let to_nanoseconds = vector([1, 1, nanoseconds_per_unit, 1]);
    let (mut beyond, mut greatest, mut count) = (_mm_setzero_si128(), _mm_setzero_si128(), 0);
    for hop in hops.unread()? {
        let node_and_ports = u64::from_be_bytes(hop.front.as_chunks().0[0]);
        let key = key((node_and_ports >> 32) as u32, node_and_ports as u16, hop.front[12]);
        let entry = ports.entries.get(ports.index(key)).filter(|entry| time < entry.until)?;

        let front = vector(std::array::from_fn(|at| u32::from_le_bytes(hop.front.as_chunks().0[at])));
        let tested =
            _mm_shuffle_epi8(_mm_insert_epi32::<2>(front, i32::from_le_bytes(hop.utilization)), to_words);
        let (above_least, width) = (_mm_sub_epi32(tested, vector(entry.least)), vector(entry.width));
        beyond = _mm_or_si128(beyond, _mm_xor_si128(_mm_max_epu32(above_least, width), width));

        let words = _mm_shuffle_epi8(front, to_words);
        greatest = _mm_max_epu32(greatest, words);
        let words = _mm_mullo_epi32(words, to_nanoseconds);
        let latency = _mm_extract_epi32::<2>(words) as u32;
        *path.get_mut(count)? =
            PathHop::from_words((node_and_ports >> 32) as u32, node_and_ports as u16, latency);
        count += 1;
    }
    let longest_latency =
        u64::from(_mm_extract_epi32::<2>(greatest) as u32) * u64::from(nanoseconds_per_unit);
    (count > 0 && _mm_testz_si128(beyond, beyond) == 1 && longest_latency < u32::MAX.into())
        .then_some(count as u8)
}

#[cfg(test)]
mod tests {
    use hopscope_events::Span;
    use hopscope_wire::int::UsualReport;
    use hopscope_wire::int::encode::{Report, StackHop};

    use super::super::{Quiet, WordRange};
    use super::*;

    /// Few enough values that hops often meet an entry, and often its edges.
    fn random_stack(random: &mut fastrand::Rng) -> Vec<u8> {
        let hop = |_| StackHop {
            node_id: random.choice([1, 2, 0x100_0000, 0x100_0000, u32::MAX]).unwrap(),
            ingress_port: random.u16(..),
            egress_port: random.choice([1, 0x100]).unwrap(),
            latency: random.choice([0, 7, 4_294_967, 4_294_968, u32::MAX]).unwrap(),
            queue_id: random.u8(..2),
            queue_occupancy: random.u32(9..22),
            ingress_ts: 0,
            tx_utilization: random.u32(255..268),
        };
        let hops: Vec<_> = (0..3).map(hop).collect();
        let (end, mut datagram) = ("192.0.2.1:1".parse().unwrap(), Vec::new());
        let hops = &hops[random.usize(..3)..];
        Report {
            node_id: 1,
            sequence: 0,
            ingress_ts: 0,
            src: end,
            dst: end,
            protocol: 17,
            hops,
            dropped: None,
        }
        .append_to(&mut datagram);
        datagram
    }

    #[test]
    fn a_stack_is_copied_exactly_when_each_of_its_hops_is_covered() {
        let (mut random, mut ports, mut copied) = (fastrand::Rng::with_seed(1), QuietPorts::default(), 0);
        if !ports.has_vectors {
            return eprintln!("NOT TESTED: this processor has no AVX2");
        }
        for _ in 0..50_000 {
            let (datagram, time) = (random_stack(&mut random), Timestamp(random.u64(..11)));
            let (hops, unit) =
                (UsualReport::parse(&datagram).unwrap().hops, random.choice([1, 1000]).unwrap());
            let stated = hops.unread().unwrap().map(|hop| u32::from_be_bytes(hop.front.as_chunks().0[2]));
            let expected = hops.clone().zip(stated).map(|(hop, latency)| {
                let latency =
                    latency.checked_mul(unit).filter(|it| *it != u32::MAX && ports.covers(time, &hop))?;
                Some(PathHop::new(hop.node_id, hop.egress_port(), Some(latency)))
            });
            let (expected, mut path) = (expected.collect::<Option<Vec<_>>>(), Default::default());
            let count = ports.copy_if_covered(time, &hops, unit, &mut path);
            assert_eq!(count.map(|count| path[..count.into()].to_vec()), expected);
            copied += u32::from(count.is_some());

            for hop in hops {
                let (queue, utilization) = (hop.queue_id().unwrap(), WordRange::plain(256..=266));
                let mut quiet = Quiet {
                    queue: WordRange::of_queue(queue, 10..=20).unwrap(),
                    utilization,
                    ..Quiet::default()
                };
                quiet.limit_to(Timestamp(0), Span(10));
                ports.remember(&hop, Some(quiet));
            }
        }
        assert!((2_000..25_000).contains(&copied), "{copied}");
    }
}
