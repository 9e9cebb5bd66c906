//! When a value counts as changed.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use hopscope_inventory::Inventory;
use hopscope_model::{Reading, Reason, Span, Timestamp};

use crate::{Depth, MAX_OVERRIDES, Override, Overrides};

/// More than any value can be, so a wider threshold would act no differently.
const WIDEST_THRESHOLD: u64 = 1 << 40;
/// The default depths count cells.
const OCCUPANCY_CELLS: u32 = 225;
const CONGESTION_CELLS: u32 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// The value differs from the last exported one by more than the threshold.
    #[default]
    Threshold,
    /// The value entered another bucket, each as wide as the threshold.
    Interval,
}

/// When a value counts as changed, and when a queue counts as congested. The collector and the XDP collector read this
/// section, and reporters get it from their collector. [Events](events.md) gives the rules.
#[derive(Clone, Debug, SmartDefault, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DetectConfig {
    /// With `threshold`, a value changes when it differs from the last exported one by more than its threshold. With
    /// `interval`, it changes when it enters another bucket as wide as the threshold.
    pub mode: Mode,
    /// The threshold for a flow's latency at one hop.
    #[default(Span::from_micros(50))]
    pub hop_latency: Span,
    /// The threshold for the sum of a flow's hop latencies.
    #[default(Span::from_micros(100))]
    pub flow_latency: Span,
    /// The threshold for a queue's depth, in the unit in which the depth is exported. If it is not set, it is 225
    /// cells: 225 times `reporter.cell_size` where that is set, and 18,000 bytes for IOAM or a `cell_size` of 1.
    /// This and the other two depths [can be given](../guides/thresholds.md#depths) as `"150KB"` or `"20us"` too.
    pub queue_occupancy: Option<Depth>,
    /// The threshold for a queue's congestion status, in the device's units. Only INT 0.5 has this field.
    pub queue_congestion: u32,
    /// The threshold for a link's utilization, in the device's units.
    #[default = 10]
    pub link_utilization: u32,
    /// Congestion starts at this depth or above, in the unit in which the depth is exported. If it is not set, it is
    /// 1,000 cells: 1,000 times `reporter.cell_size` where that is set, and 80,000 bytes for IOAM or a `cell_size` of
    /// 1.
    pub congestion_high: Option<Depth>,
    /// Congestion ends at this depth or below. It must be below `congestion_high`, and is half of that if it is not
    /// set.
    pub congestion_low: Option<Depth>,
    /// Congestion also ends when no report has named the queue for this long. It must not be zero.
    #[default(Span::from_secs(1))]
    pub congestion_silence: Span,
    /// How often a value that has not changed is exported again. It must not be zero.
    #[default(Span::from_secs(10))]
    pub refresh: Span,
    /// A flow expires when it has had no report for this long. It must not be zero, and is three refresh periods if it
    /// is not set.
    pub expiry: Option<Span>,
    /// [Thresholds for some switches, ports or queues](../guides/thresholds.md). An entry applies where all of its
    /// `node`, `egress_port`, `queue_id` and `label` hold. For each threshold, the most specific entry that sets it wins.
    #[schemars(length(max = MAX_OVERRIDES))]
    pub overrides: Vec<Override>,
    /// What [`Self::placed`] has worked out.
    #[serde(skip)]
    pub placement: Option<Arc<Overrides>>,
}

/// A [`DetectConfig`] that has been checked and had its gaps filled. The thresholds are those of a place without
/// overrides: see [`Rules::at`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    pub hop_latency: Threshold,
    pub flow_latency: Threshold,
    pub queue_occupancy: Threshold,
    pub queue_congestion: Threshold,
    pub link_utilization: Threshold,
    pub congestion_high: u32,
    pub congestion_low: u32,
    pub congestion_silence: Span,
    pub refresh: Span,
    pub expiry: Span,
    /// How many units of exported depth make a cell.
    pub cell_size: u32,
    /// The settings `queue_occupancy`, `congestion_high` and `congestion_low`.
    pub(crate) stated_depths: [Option<Depth>; 3],
    /// Of the port whose rules these are, in bits a second.
    pub(crate) speed: Option<u64>,
    /// What does not cross these is news nowhere.
    pub least_hop_latency: Threshold,
    pub least_flow_latency: Threshold,
    pub overrides: Option<Arc<Overrides>>,
}

impl DetectConfig {
    /// With the depths that hold for a queue of this [`Rules::cell_size`] in place of those that are not set.
    pub fn with_depths_for(&self, cell_size: u32) -> Self {
        let [occupancy, high, _] =
            depths([None; 3], cell_size, None).map(|depth| Some(Depth::Exported(depth)));
        Self {
            queue_occupancy: self.queue_occupancy.or(occupancy),
            congestion_high: self.congestion_high.or(high),
            ..self.clone()
        }
    }

    pub fn stated_depths(&self) -> [Option<Depth>; 3] {
        [self.queue_occupancy, self.congestion_high, self.congestion_low]
    }

    /// `queue_occupancy`, `congestion_high` and `congestion_low`, for a sender without a `cell_size`.
    pub fn depths_in_cells(&self) -> [u32; 3] {
        depths(self.stated_depths(), 1, None)
    }

    fn needs_speeds(&self) -> bool {
        self.stated_depths().iter().any(|depth| matches!(depth, Some(Depth::Time(_))))
    }

    pub fn differs_by_place(&self) -> bool {
        !self.overrides.is_empty() || self.needs_speeds()
    }

    /// With its names, labels and speeds looked up. The error names the key at fault.
    pub fn placed(&self, inventory: &Inventory) -> Result<Self, String> {
        self.check()?;
        let place = || Overrides::place(&self.overrides, self.needs_speeds(), inventory);
        let placement = self.differs_by_place().then(place).transpose()?;
        if self.needs_speeds() && !placement.as_ref().is_some_and(Overrides::has_speeds) {
            return Err("detect: a depth is given as a time, but nothing in the inventory has a speed".into());
        }
        Ok(Self { placement: placement.map(Arc::new), ..self.clone() })
    }

    /// All that can be said without the inventory. The error names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        let high = self.congestion_high.unwrap_or(Depth::Exported(CONGESTION_CELLS));
        let low = self.congestion_low.unwrap_or(Depth::Exported(0));
        if low.is_below(high) == Some(false) {
            return Err(format!(
                "detect.congestion_low ({low}) must be below detect.congestion_high ({high})"
            ));
        }
        let periods = [
            ("refresh", self.refresh),
            ("expiry", self.expiry()),
            ("congestion_silence", self.congestion_silence),
        ];
        if let Some((key, _)) = periods.into_iter().find(|(_, period)| period.0 == 0) {
            return Err(format!("detect.{key} must be longer than zero"));
        }
        let mut entries = self.overrides.iter().enumerate();
        entries.try_for_each(|(at, entry)| {
            entry.check().map_err(|cause| format!("detect.overrides[{at}]: {cause}"))
        })
    }

    pub fn expiry(&self) -> Span {
        self.expiry.unwrap_or(self.refresh.times(3))
    }

    /// Unless it has been [`Self::placed`], there is taken to be no inventory.
    pub fn rules(&self) -> Result<Rules, String> {
        match &self.placement {
            Some(placement) => self.check().map(|()| self.rules_with(Some(placement.clone()))),
            None => Ok(self.rules_with(self.placed(&Inventory::default())?.placement)),
        }
    }

    /// For a reporter, until its collector's come.
    pub fn rules_without_overrides(&self) -> Rules {
        self.rules_with(None)
    }

    fn rules_with(&self, overrides: Option<Arc<Overrides>>) -> Rules {
        let threshold = |width: u64| Threshold { width: 0, mode: self.mode }.with_width(width);
        let least = |base: Span, get: fn(&Override) -> Option<Span>| {
            match (overrides.iter().flat_map(|it| it.entries()).filter_map(get).min(), self.mode) {
                // A wide bucket's edge can lie inside a narrow one.
                (Some(_), Mode::Interval) => threshold(0),
                (least, _) => threshold(least.unwrap_or(base).min(base).0),
            }
        };
        let [occupancy, congestion_high, congestion_low] = self.depths_in_cells();
        Rules {
            hop_latency: threshold(self.hop_latency.0),
            flow_latency: threshold(self.flow_latency.0),
            queue_occupancy: threshold(occupancy.into()),
            queue_congestion: threshold(self.queue_congestion.into()),
            link_utilization: threshold(self.link_utilization.into()),
            congestion_high,
            congestion_low,
            congestion_silence: self.congestion_silence,
            refresh: self.refresh,
            expiry: self.expiry(),
            cell_size: 1,
            stated_depths: self.stated_depths(),
            speed: None,
            least_hop_latency: least(self.hop_latency, |it| it.hop_latency),
            least_flow_latency: least(self.flow_latency, |it| it.flow_latency),
            overrides,
        }
    }
}

fn depths(stated: [Option<Depth>; 3], cell_size: u32, speed: Option<u64>) -> [u32; 3] {
    let [occupancy, high, low] = stated.map(|depth| depth?.exported(cell_size, speed));
    let high = high.unwrap_or(CONGESTION_CELLS.saturating_mul(cell_size)).max(1);
    // Two that are in different units, or from different entries, may meet only here.
    let low = low.filter(|low| *low < high).unwrap_or(high / 2);
    [occupancy.unwrap_or(OCCUPANCY_CELLS.saturating_mul(cell_size)), high, low]
}

impl Rules {
    /// The rules for a queue of this [`Self::cell_size`].
    #[inline]
    pub fn for_cell_size(&self, cell_size: u32) -> Cow<'_, Self> {
        if cell_size == self.cell_size {
            Cow::Borrowed(self)
        } else {
            Cow::Owned(self.with_cell_size(cell_size))
        }
    }

    pub(crate) fn with_cell_size(&self, cell_size: u32) -> Self {
        let [occupancy, congestion_high, congestion_low] = depths(self.stated_depths, cell_size, self.speed);
        let queue_occupancy = self.queue_occupancy.with_width(occupancy.into());
        Self { queue_occupancy, congestion_high, congestion_low, cell_size, ..self.clone() }
    }

    /// A clock that has stepped back by a period also makes a refresh due.
    #[inline]
    pub fn is_refresh_due(&self, refreshed: Timestamp, now: Timestamp) -> bool {
        now.distance_to(refreshed) >= self.refresh
    }

    /// How often each flow is looked at for expiry.
    pub fn sweep_period(&self) -> Span {
        Span(self.expiry.0 / 8).clamp(Span(1), Span::from_secs(2))
    }
}

impl Default for Rules {
    fn default() -> Self {
        DetectConfig::default().rules().expect("the defaults are valid")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threshold {
    width: u64,
    mode: Mode,
}

impl Threshold {
    #[inline]
    pub fn width(self) -> u64 {
        self.width
    }

    #[inline]
    pub(crate) fn with_width(self, width: u64) -> Self {
        Self { width: width.min(WIDEST_THRESHOLD), ..self }
    }

    #[inline]
    pub fn is_crossed(self, exported: u64, value: u64) -> bool {
        match self.mode {
            Mode::Threshold => exported.abs_diff(value) > self.width,
            Mode::Interval => exported / self.width.max(1) != value / self.width.max(1),
        }
    }

    /// The greatest change that does not cross it, where that is the same for every value.
    #[inline]
    pub fn distance(self) -> Option<u64> {
        (self.mode == Mode::Threshold).then_some(self.width)
    }

    /// The values that do not cross it.
    pub fn quiet_range(self, exported: u64) -> RangeInclusive<u64> {
        match self.mode {
            Mode::Threshold => exported.saturating_sub(self.width)..=exported.saturating_add(self.width),
            Mode::Interval => {
                let floor = exported - exported % self.width.max(1);
                floor..=floor.saturating_add(self.width.saturating_sub(1))
            }
        }
    }
}

/// The value last exported for a key. Comparing with the last value seen would miss slow drift.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastExported(u64);

impl Default for LastExported {
    fn default() -> Self {
        Self(u64::MAX)
    }
}

impl From<Option<u32>> for LastExported {
    #[inline]
    fn from(value: Option<u32>) -> Self {
        Self(value.map_or(u64::MAX, u64::from))
    }
}

impl LastExported {
    #[inline]
    pub fn get(self) -> Option<u64> {
        Some(self.0).filter(|value| *value != u64::MAX)
    }

    /// For a value of less than 48 bits, as the sum of a path's latencies is.
    #[inline(always)]
    pub(crate) fn pack(self) -> [u8; 6] {
        let [low @ .., _, _] = self.0.wrapping_add(1).to_le_bytes();
        low
    }

    #[inline(always)]
    pub(crate) fn unpack(low: [u8; 6]) -> Self {
        let mut bytes = [0; 8];
        bytes[..6].copy_from_slice(&low);
        Self(u64::from_le_bytes(bytes).wrapping_sub(1))
    }

    /// Whether `value` would be exported even with no refresh due.
    #[inline]
    pub fn is_news(self, value: u64, threshold: Threshold) -> bool {
        self.get().is_none_or(|exported| threshold.is_crossed(exported, value))
    }

    /// Says why `value` is exported, if it is, and then remembers it.
    #[inline]
    pub fn observe(&mut self, value: u64, threshold: Threshold, refresh: bool) -> Option<(Reason, Reading)> {
        let previous = self.get();
        let reason = match previous {
            None => Reason::New,
            Some(exported) if threshold.is_crossed(exported, value) => Reason::Change,
            Some(_) if refresh => Reason::Refresh,
            Some(_) => return None,
        };
        self.0 = value;
        Some((reason, Reading { value, previous }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exported(mode: Mode, values: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let mut last = LastExported::default();
        values
            .into_iter()
            .filter(|value| last.observe(*value, Threshold { width: 40, mode }, false).is_some())
            .collect()
    }

    #[test]
    fn slow_drift_is_caught_once_it_exceeds_the_threshold() {
        assert_eq!(exported(Mode::Threshold, 100..200), [100, 141, 182]);
    }

    #[test]
    fn interval_mode_fires_at_fixed_boundaries() {
        assert_eq!(exported(Mode::Interval, (100..200).chain([159, 160])), [100, 120, 160, 159, 160]);
    }

    #[test]
    fn the_quiet_range_is_exactly_what_does_not_cross() {
        for threshold in [Mode::Threshold, Mode::Interval]
            .into_iter()
            .flat_map(|mode| [0, 1, 7].map(|width| Threshold { width, mode }))
        {
            for (exported, value) in (0..30).flat_map(|exported| (0..30).map(move |value| (exported, value)))
            {
                assert_ne!(
                    threshold.quiet_range(exported).contains(&value),
                    threshold.is_crossed(exported, value)
                );
            }
        }
    }

    #[test]
    fn contradictory_settings_name_their_keys() {
        let config = DetectConfig { congestion_low: Some(Depth::Exported(1000)), ..DetectConfig::default() };
        assert!(config.rules().unwrap_err().contains("detect.congestion_low"));
        let config = DetectConfig { refresh: Span(0), ..DetectConfig::default() };
        assert!(config.rules().unwrap_err().contains("detect.refresh"));
    }
}
