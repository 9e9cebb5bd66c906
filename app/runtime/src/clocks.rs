//! Compares the switches' timestamps with the times of arrival, with their latencies and with each other.

use std::collections::BTreeMap;

use hopscope_model::{Span, Timestamp};
use hopscope_reporter::TimeUnits;
use hopscope_wire::int::ioam::TimeFormat;
use hopscope_wire::int::{Format, Hop, TimeUnit};

/// Of the nodes, and of the links, that are followed.
const MAX_KEYS: usize = 1024;
/// Over less than this, the delay of a report hides the pace of a clock.
const SHORTEST_STRETCH: Span = Span::from_millis(50);
/// No link takes longer, save a satellite's.
const LONGEST_LINK: i64 = 250_000_000;
/// PTP's clocks count the leap seconds.
const TAI_OFFSET: i64 = 37_000_000_000;

#[derive(Default)]
pub struct Clocks {
    nodes: BTreeMap<u32, Node>,
    /// Stretches of time over which a clock was read twice.
    stretches: u64,
    /// Those in which it kept pace, for each of [`TimeUnit::ALL`].
    in_pace: [u64; 3],
    /// The least time from leaving one node to reaching the next, in their clocks' units.
    links: BTreeMap<(u32, u32), i64>,
    /// Hops that have a latency and both timestamps, and those of them in which these disagree.
    pub compared: u64,
    pub contradicted: u64,
    /// Hops that have a latency.
    pub latencies: u64,
    pub latencies_out_of_range: u64,
}

#[derive(Default)]
struct Node {
    last: Option<(Timestamp, u64)>,
    /// For each unit: over the stretches in pace, the nanoseconds that passed and those that the clock gained.
    gain: [(i128, i128); 3],
    /// The most by which a clock that tells the date was ahead of a packet's arrival, in nanoseconds.
    ahead: Option<i64>,
    time_format: TimeFormat,
}

/// `later` less `earlier` on a clock that wraps, as the difference nearest to `expected`; and the clock's range.
fn difference(earlier: u64, later: u64, expected: i128, clock_bits: Option<u8>) -> (i128, i128) {
    let narrowest = [32, 48].into_iter().find(|bits| (earlier | later) >> bits == 0);
    let range = 1_i128 << clock_bits.or(narrowest).unwrap_or(64);
    let error =
        (i128::from(later) - i128::from(earlier) - expected + range / 2).rem_euclid(range) - range / 2;
    (expected + error, range)
}

impl Clocks {
    pub fn see(&mut self, time: Timestamp, hops: &[Hop], format: &Format) {
        let clock_bits = format.clock_width();
        for hop in hops {
            if hop.hop_latency.is_some() && hop.ingress_time().is_some() && hop.egress_time().is_some() {
                self.compared += 1;
                self.contradicted += u64::from(!latency_fits_timestamps(hop, clock_bits));
            }
            let latency = format.latency(hop, None, format.time_unit.or(self.unit()).unwrap_or_default());
            self.latencies += u64::from(latency.is_some());
            self.latencies_out_of_range += u64::from(latency >= Some(u32::MAX.into()));
            let Some(id) =
                hop.node_id.filter(|id| self.nodes.len() < MAX_KEYS || self.nodes.contains_key(id))
            else {
                continue;
            };
            let node = self.nodes.entry(id).or_default();
            node.time_format = node.time_format.max(hop.time_format);
            let told = Hop { time_format: node.time_format, ..*hop }.ioam_time();
            let ahead = told.map(|told| told.wrapping_sub(time.0) as i64).map(|ahead| {
                let is_atomic = node.time_format == TimeFormat::Ptp && ahead > TAI_OFFSET / 2;
                ahead - TAI_OFFSET * i64::from(is_atomic)
            });
            node.ahead = node.ahead.max(ahead);
            let Some(reading) = hop.egress_time().or(hop.ingress_time()) else {
                continue;
            };
            match node.last {
                Some((then, _)) if time.since(then) < SHORTEST_STRETCH => continue,
                Some((then, earlier)) => {
                    self.stretches += 1;
                    for (at, unit) in TimeUnit::ALL.into_iter().enumerate() {
                        let (passed, tick) = (i128::from(time.since(then).0), i128::from(unit.nanoseconds()));
                        let (ticks, range) = difference(earlier, reading, passed / tick, clock_bits);
                        if (ticks - passed / tick).abs() <= (passed / tick / 4).min(range / 64) {
                            self.in_pace[at] += 1;
                            node.gain[at] =
                                (node.gain[at].0 + passed, node.gain[at].1 + ticks * tick - passed);
                        }
                    }
                }
                None => {}
            }
            node.last = Some((time, reading));
        }
        hops.windows(2).for_each(|pair| self.see_link(&pair[0], &pair[1], clock_bits).unwrap_or(()));
    }

    fn see_link(&mut self, from: &Hop, to: &Hop, clock_bits: Option<u8>) -> Option<()> {
        let (left, reached) = (from.egress_time().or(from.ingress_time())?, to.ingress_time()?);
        let key = Some((from.node_id?, to.node_id?))
            .filter(|key| self.links.len() < MAX_KEYS || self.links.contains_key(key))?;
        let ticks = difference(left, reached, 0, clock_bits).0 as i64;
        self.links.entry(key).and_modify(|least| *least = ticks.min(*least)).or_insert(ticks);
        Some(())
    }

    /// Whether nothing shows that the nodes' clocks are apart.
    pub fn could_be_shared(&self) -> bool {
        self.worst_offset(self.unit().unwrap_or_default()).is_none() && self.worst_date().is_none()
    }

    /// Whether so many hops contradict themselves that they are probably being misread.
    pub fn is_contradicted(&self) -> bool {
        4 * self.contradicted > self.compared
    }

    /// The unit in which the clocks keep pace with the arrivals, if one does so in most stretches.
    pub fn unit(&self) -> Option<TimeUnit> {
        TimeUnit::ALL
            .into_iter()
            .zip(self.in_pace)
            .find(|(_, count)| 2 * count > self.stretches)
            .map(|(unit, _)| unit)
    }

    /// Whether the clocks were watched for long enough and kept pace in no unit.
    pub fn has_unknown_pace(&self) -> bool {
        self.stretches >= 10 && self.in_pace.iter().all(|count| 10 * count < self.stretches)
    }

    /// The node whose clock gains or loses most, in parts per million, if that is more than delays explain.
    pub fn worst_drift(&self) -> Option<(u32, i64)> {
        let at = self.unit()? as usize;
        let drifts = self.nodes.iter().filter_map(|(id, node)| {
            let (passed, gained) = node.gain[at];
            let is_beyond_delays = gained.abs() > i128::from(SHORTEST_STRETCH.0);
            is_beyond_delays.then(|| (*id, (gained * 1_000_000 / passed) as i64))
        });
        drifts.filter(|(_, ppm)| ppm.abs() >= 100).max_by_key(|(_, ppm)| ppm.abs())
    }

    /// The two neighbours whose clocks are furthest apart, and the nanoseconds by which the second is ahead,
    /// if no link could take that long.
    pub fn worst_offset(&self, unit: TimeUnit) -> Option<((u32, u32), i64)> {
        let offsets =
            self.links.iter().map(|(link, ticks)| (*link, ticks.saturating_mul(unit.nanoseconds().into())));
        offsets
            .filter(|(_, offset)| !(0..LONGEST_LINK).contains(offset))
            .max_by_key(|(_, offset)| offset.unsigned_abs())
    }

    /// The node whose date is furthest from the receiver's, and the nanoseconds by which it is ahead.
    pub fn worst_date(&self) -> Option<(u32, i64)> {
        let dates = self.nodes.iter().filter_map(|(id, node)| Some((*id, node.ahead?)));
        dates
            .filter(|(_, ahead)| !(-4 * LONGEST_LINK..1_000_000).contains(ahead))
            .max_by_key(|(_, ahead)| ahead.unsigned_abs())
    }
}

/// Switches take the two from different points of their pipeline, so they need only be near each other.
pub fn latency_fits_timestamps(hop: &Hop, clock_bits: Option<u8>) -> bool {
    if hop.ingress_time().is_none() || hop.egress_time().is_none() || hop.has_latency_in_thousands() {
        return true;
    }
    let is_near = |residence: u32, latency: u32| residence.abs_diff(latency) <= 2000.max(residence / 2);
    hop.residence(clock_bits)
        .is_some_and(|residence| hop.hop_latency.is_none_or(|latency| is_near(residence, latency)))
}

/// Says which senders were found to count something other than nanoseconds, and whose unit is only assumed.
pub fn log_time_units(units: &mut TimeUnits) {
    for (sender, settled) in units.take_findings() {
        let sender = sender.map_or("the INT in data packets".to_owned(), |sender| sender.to_string());
        match settled.is_assumed() {
            true => tracing::warn!("{sender}: {settled}"),
            false => tracing::info!("{sender}: {settled}"),
        }
    }
}
