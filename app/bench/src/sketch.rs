//! Keys in memory into each sketch, with every update and with the sampling of a 40G link.

use std::hint::black_box;
use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use hopscope_model::FlowKey;
use hopscope_sketches::{BATCH, CountMin, CountSketch, Epoch, FlowHash, Hashable, Packet, Sketch, UnivMon};
use nix::sys::resource::UsageWho;
use serde_json::json;

use super::{Finding, measure, median};

const PACKETS: usize = 10_000_000;
const FLOWS: f64 = 1e6;
/// What the default `traffic.exact_rate` gives at 64 million packets a second.
const SHIFT: u32 = 6;
const SMALLEST_PACKET: u32 = 46;

/// As compact as a packet's header has it.
#[derive(Clone, Copy, PartialEq)]
struct Key(Ipv4Addr, Ipv4Addr, u16, u16, u8);

impl Key {
    fn of_rank(rank: u32) -> Self {
        Self((0x0a00_0000 + rank / 16).into(), (0xac10_0000 + rank % 4096).into(), rank as u16, 443, 6)
    }
}

impl Hashable for Key {
    #[inline(always)]
    fn hash(&self) -> u64 {
        FlowHash::of(&self.flow()).flow
    }
}

impl Packet for Key {
    #[inline(always)]
    fn flow(&self) -> FlowKey {
        FlowKey::v4(self.0, self.1, self.4, self.2, self.3)
    }

    #[inline(always)]
    fn bytes(&self) -> u32 {
        SMALLEST_PACKET
    }
}

/// `packets_of_largest` shows that the work was done.
fn compare<S>(
    (name, keys, rounds): (&str, &[Key], u16),
    new: impl Fn(u64) -> S,
    sample: impl Fn(&mut S, u32),
    add: impl Fn(&mut S, &[Key]),
    packets_of_largest: impl Fn(&mut S, u64) -> u64,
) -> Result<Finding> {
    let largest = Key::of_rank(1);
    let truth = keys.iter().filter(|key| **key == largest).count() as u64;
    let mut costs = [Vec::new(), Vec::new()];
    for round in 0..rounds {
        for (shift, costs) in [0, SHIFT].into_iter().zip(&mut costs) {
            let mut sketch = new(round.into());
            sample(&mut sketch, shift);
            let cost = measure(UsageWho::RUSAGE_SELF, || {
                black_box(keys).chunks(BATCH).for_each(|batch| add(&mut sketch, batch));
                Ok(())
            })?;
            let counted = packets_of_largest(&mut sketch, largest.hash());
            ensure!(
                counted.abs_diff(truth) < truth / 10,
                "{name} counted {counted} of a flow's {truth} packets"
            );
            costs.push(1e9 * cost.cpu / keys.len() as f64);
        }
    }
    let [unsampled, sampled] = costs.map(median);
    Ok(Finding {
        figures: json!({
            "bench": "sketch", "sketch": name, "sampled_one_in": 1 << SHIFT, "packets_per_second": (1e9 / sampled).round(),
            "cpu_ns_per_packet": sampled, "unsampled_cpu_ns_per_packet": unsampled, "speed_up": unsampled / sampled,
        }),
        text: format!(
            "{name}: {:.0} million packets a second, {:.1} times as fast as unsampled ({sampled:.1} against {unsampled:.1} ns of CPU)",
            1e3 / sampled,
            unsampled / sampled
        ),
    })
}

pub fn sketches(rounds: u16) -> Result<Vec<Finding>> {
    let mut random = fastrand::Rng::with_seed(1);
    let keys: Vec<_> = (0..PACKETS).map(|_| Key::of_rank(FLOWS.powf(random.f64()) as u32)).collect();
    let trial = |name| (name, &keys[..], rounds);
    let add_each = |sketch: &mut Sketch, batch: &[Key]| {
        batch.iter().for_each(|key| sketch.add(&key.flow(), key.bytes()))
    };
    let largest_answered = |sketch: &mut Sketch, _| {
        let answer = Sketch::from_image(&sketch.take_image()).map(|it| it.answer(Epoch::default(), u64::MAX));
        answer.and_then(|answer| Some(answer.heavy_hitters.first()?.packets)).unwrap_or(0)
    };
    Ok(vec![
        compare(trial("count-min"), CountMin::new, CountMin::sample, CountMin::add, |it, hash| {
            it.packets_at_most(hash)
        })?,
        compare(
            trial("count-sketch"),
            CountSketch::new,
            CountSketch::sample,
            CountSketch::add,
            |it, hash| it.packets(hash),
        )?,
        compare(trial("univmon"), UnivMon::new, UnivMon::sample, UnivMon::add, |it, hash| it.packets(hash))?,
        compare(trial("all"), Sketch::new, Sketch::sample, add_each, largest_answered)?,
    ])
}
