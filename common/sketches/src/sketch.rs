//! All that a reporter keeps of one epoch's traffic.

use std::cmp::Reverse;

use hopscope_model::{FlowKey, Span, Timestamp};
use hopscope_wire::dta::{COLUMN_LEN, Merge};

use crate::image::{ImageReader, ImageWriter, Sections, column_merges};
use crate::packet::{BATCH, Hashable, Packet};
use crate::sampler::shift_for;
use crate::spreaders::Spreaders;
use crate::{
    Basis, CountMin, Epoch, FlowHash, HeavyChange, HeavyHitter, Rank, Summary, TrafficReport, UnivMon,
    Volume, hyper_log_log,
};

/// Long enough that a burst of a quiet link is still counted exactly.
const ADAPT_EVERY: Span = Span::from_millis(100);
/// An answer lists this many flows by packets, as many by bytes, and as many changes and spreaders.
const MAX_LISTED: usize = 500;
/// A change is heavy from one in this many of the larger epoch's packets.
const HEAVY_CHANGE: u64 = 1000;
const USUAL_MTU: u64 = 1500;

#[derive(Clone, Copy, Default)]
struct Waiting {
    flow: FlowKey,
    hash: u64,
    bytes: u32,
    pair_rank: u8,
}

impl Hashable for Waiting {
    #[inline(always)]
    fn hash(&self) -> u64 {
        self.hash
    }
}

impl Packet for Waiting {
    #[inline(always)]
    fn flow(&self) -> FlowKey {
        self.flow
    }

    #[inline(always)]
    fn bytes(&self) -> u32 {
        self.bytes
    }
}

/// It is filled, taken as an image, and asked only after being read back from one.
pub struct Sketch {
    batch: Box<[Waiting; BATCH]>,
    waiting: usize,
    packets: u64,
    bytes: u64,
    /// How many of the packets are reports from switches that may sample or filter, or are among `sampled`.
    reports: u64,
    /// The packets that were estimated from samples of a known rate, and the variance that this gives their number.
    sampled: [u64; 2],
    volumes: CountMin,
    sizes: UnivMon,
    flows: Box<[u8; 1 << 14]>,
    spreaders: Spreaders,
    /// When the load was last measured, and `packets` then.
    measured: (Timestamp, u64),
}

impl Sketch {
    /// `seed` decides which updates are sampled, and should differ between reporters.
    pub fn new(seed: u64) -> Self {
        Self {
            batch: Box::new([Waiting::default(); _]),
            waiting: 0,
            packets: 0,
            bytes: 0,
            reports: 0,
            sampled: [0; _],
            volumes: CountMin::new(seed),
            sizes: UnivMon::new(seed),
            flows: Box::new([0; _]),
            spreaders: Spreaders::new(),
            measured: (Timestamp(0), 0),
        }
    }

    #[inline(always)]
    pub fn add(&mut self, flow: &FlowKey, bytes: u32) {
        let FlowHash { flow: hash, pair, .. } = FlowHash::of(flow);
        hyper_log_log::add_seldom_new(&mut self.flows, hash);
        self.packets += 1;
        self.bytes += u64::from(bytes);
        self.batch[self.waiting % BATCH] =
            Waiting { flow: *flow, hash, bytes, pair_rank: hyper_log_log::rank(pair) };
        self.waiting += 1;
        if self.waiting == BATCH {
            self.flush();
        }
    }

    /// For a packet that will be part of a [volume](Self::add_volume).
    #[inline]
    pub fn note_length(&mut self, bytes: u32) {
        self.volumes.note_length(bytes);
    }

    /// Adds packets of one flow that were summed elsewhere. They cost what one packet does, so they are not sampled.
    pub fn add_volume(&mut self, flow: &FlowKey, volume: Volume) {
        let FlowHash { flow: hash, pair, .. } = FlowHash::of(flow);
        hyper_log_log::add_seldom_new(&mut self.flows, hash);
        self.packets += volume.packets;
        self.bytes += volume.bytes;
        self.measured.1 = self.measured.1.wrapping_add(volume.packets);
        let packet = Waiting { flow: *flow, hash, bytes: 0, pair_rank: hyper_log_log::rank(pair) };
        self.spreaders.add(&[packet], |packet| packet.pair_rank);
        self.volumes.add_volume(&packet, volume);
        self.sizes.add_many(hash, volume.packets);
    }

    #[inline(never)]
    fn flush(&mut self) {
        let batch = &self.batch[..std::mem::take(&mut self.waiting)];
        self.spreaders.add(batch, |packet| packet.pair_rank);
        self.volumes.add(batch);
        self.sizes.add(batch);
    }

    /// Says that a packet of this epoch is known only from a report that may be one of a sample.
    #[inline]
    pub fn note_report(&mut self) {
        self.reports += 1;
    }

    /// Says that these packets of this epoch are estimated from one that was sampled at this `rate`.
    #[inline]
    pub fn note_sampled(&mut self, packets: u64, rate: u32) {
        let [sampled, variance] = self.sampled;
        self.reports += packets;
        self.sampled = [sampled + packets, variance.saturating_add(packets * u64::from(rate - 1))];
    }

    /// How far sampling may have put an amount off, with 99% confidence, if a packet adds `step` to it at most.
    fn sampling_error(&self, amount: u64, step: u64) -> u64 {
        const Z: f64 = 2.58;
        let spread = self.sampled[1] as f64 / self.sampled[0].max(1) as f64 * step as f64;
        // The second term is for amounts that rest on few samples.
        (Z * (amount as f64 * spread).sqrt() + Z * Z / 2.0 * spread) as u64
    }

    /// Updates one counter in 2 to the power of `shift`.
    pub fn sample(&mut self, shift: u32) {
        self.flush();
        self.volumes.sample(shift);
        self.sizes.sample(shift);
        self.spreaders.sample(shift);
    }

    /// Sets the sampling so that the updates cost what `exact_rate` packets a second would. Call it often.
    pub fn adapt(&mut self, now: Timestamp, exact_rate: u64) {
        let (then, packets_then) = self.measured;
        let elapsed = now.distance_to(then).0;
        if elapsed >= ADAPT_EVERY.0 {
            let budget = (exact_rate as f64 * elapsed as f64 / 1e9) as u64;
            self.sample(shift_for(self.packets.wrapping_sub(packets_then), budget));
            self.sizes.relieve_exact_levels(budget);
            self.measured = (now, self.packets);
        }
    }

    pub(crate) fn sections(&mut self, sections: &mut impl Sections) {
        let mut totals = [self.packets, self.bytes, self.reports, self.sampled[0], self.sampled[1]];
        sections.words(Merge::Sum, &mut totals);
        [self.packets, self.bytes, self.reports, self.sampled[0], self.sampled[1]] = totals;
        self.volumes.sections(sections);
        self.sizes.sections(sections);
        sections.bytes(Merge::Max(1), &mut self.flows[..]);
        self.spreaders.sections(sections);
    }

    /// Empties it. The sampling stays as it is.
    pub fn take_image(&mut self) -> Vec<u8> {
        self.flush();
        self.measured.1 = self.measured.1.wrapping_sub(self.packets);
        let mut writer = ImageWriter::default();
        writer.image.reserve(column_merges().len() * COLUMN_LEN);
        self.sections(&mut writer);
        writer.image
    }

    /// `None` if its length is wrong.
    pub fn from_image(image: &[u8]) -> Option<Self> {
        (image.len() == column_merges().len() * COLUMN_LEN).then(|| {
            let mut sketch = Self::new(0);
            sketch.sections(&mut ImageReader(image));
            sketch
        })
    }

    /// All but the changes and the ports.
    pub fn answer(&self, epoch: Epoch, spreader_threshold: u64) -> TrafficReport {
        let (sample, flows) = (self.sizes.flow_sample(), hyper_log_log::count(&self.flows[..]));
        let entropy = sample.entropy(self.packets);
        let mut superspreaders = self.spreaders.above(spreader_threshold);
        superspreaders.truncate(MAX_LISTED);
        let basis = match (self.reports, self.sampled[0]) {
            (0, _) => Basis::Packets,
            (_, sampled @ 1..) if sampled >= self.packets => Basis::Samples,
            (reports, 0) if reports >= self.packets => Basis::Reports,
            _ => Basis::Mixed,
        };
        TrafficReport {
            summary: Summary {
                epoch,
                basis,
                sampled_one_in: 1 << self.volumes.sampler.coarsest,
                packets: self.packets,
                bytes: self.bytes,
                flows: flows.value.round() as u64,
                flows_error: flows.error.ceil() as u64,
                entropy: entropy.value,
                entropy_error: entropy.error,
            },
            heavy_hitters: self.heavy_hitters(flows.value),
            heavy_changes: Vec::new(),
            superspreaders,
            flow_sizes: sample.sizes(),
            ports: Vec::new(),
        }
    }

    /// The largest by packets first.
    fn heavy_hitters(&self, distinct: f64) -> Vec<HeavyHitter> {
        let mut flows = self.volumes.flows(distinct);
        for it in &mut flows {
            it.packets_error = it.packets_error.saturating_add(self.sampling_error(it.packets, 1));
            let size = (it.bytes / it.packets.max(1)).max(USUAL_MTU);
            it.bytes_error = it.bytes_error.saturating_add(self.sampling_error(it.bytes, size));
        }
        Rank::Packets.sort(&mut flows);
        let mut rest = flows.split_off(MAX_LISTED.min(flows.len()));
        let mut sizes: Vec<_> = flows.iter().chain(&rest).map(|hitter| hitter.bytes).collect();
        sizes.sort_unstable_by_key(|bytes| Reverse(*bytes));
        rest.retain(|hitter| sizes.get(MAX_LISTED).is_none_or(|too_few| hitter.bytes > *too_few));
        flows.append(&mut rest);
        flows
    }

    /// The flows whose packets changed by more than the error, largest change first.
    pub fn changes_since(&self, earlier: &Self) -> Vec<HeavyChange> {
        let (change_of, least) =
            (self.sizes.change_since(&earlier.sizes), self.packets.max(earlier.packets) / HEAVY_CHANGE);
        // Each kind of sketch has its own collisions, so a change that both show is none of those.
        let volumes = |sketch: &Self, hash| sketch.volumes.packets_at_most(hash);
        let estimate = |flow: &FlowKey| {
            let hash = FlowHash::of(flow).flow;
            let change = change_of(hash);
            let size = change.value.unsigned_abs();
            let is_possible = volumes(self, hash).max(volumes(earlier, hash)) >= size / 2;
            let of_sampling = |sketch: &Self| sketch.sampling_error(volumes(sketch, hash), 1) as f64;
            let change_error = change
                .error
                .unsigned_abs()
                .saturating_add(of_sampling(self).hypot(of_sampling(earlier)) as u64);
            (is_possible && size >= least && size > change_error).then(|| HeavyChange {
                flow: *flow,
                names: Default::default(),
                change: change.value,
                change_error,
                packets: self.sizes.packets(hash),
                previous_packets: earlier.sizes.packets(hash),
            })
        };
        let mut changes: Vec<_> =
            self.volumes.candidates().union(&earlier.volumes.candidates()).filter_map(estimate).collect();
        changes.sort_by_key(|it| (Reverse(it.change.unsigned_abs()), FlowHash::of(&it.flow).flow));
        changes.truncate(MAX_LISTED);
        changes
    }
}
