//! When a value counts as changed.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use hopscope_model::{Reading, Reason, Span, Timestamp};

/// More than any value can be, so a wider threshold would act no differently.
const WIDEST_THRESHOLD: u64 = 1 << 40;
/// The default depths count cells. For a device that counts bytes, a cell is taken to be this large.
pub const BYTES_PER_CELL: u32 = 80;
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
    pub queue_occupancy: Option<u32>,
    /// The threshold for a queue's congestion status, in the device's units. Only INT 0.5 has this field.
    pub queue_congestion: u32,
    /// The threshold for a link's utilization, in the device's units.
    #[default = 10]
    pub link_utilization: u32,
    /// Congestion starts at this depth or above, in the unit in which the depth is exported. If it is not set, it is
    /// 1,000 cells: 1,000 times `reporter.cell_size` where that is set, and 80,000 bytes for IOAM or a `cell_size` of
    /// 1.
    pub congestion_high: Option<u32>,
    /// Congestion ends at this depth or below. It must be below `congestion_high`, and is half of that if it is not
    /// set.
    pub congestion_low: Option<u32>,
    /// Congestion also ends when no report has named the queue for this long. It must not be zero.
    #[default(Span::from_secs(1))]
    pub congestion_silence: Span,
    /// How often a value that has not changed is exported again. It must not be zero.
    #[default(Span::from_secs(10))]
    pub refresh: Span,
    /// A flow expires when it has had no report for this long. It must not be zero, and is three refresh periods if it
    /// is not set.
    pub expiry: Option<Span>,
}

/// A [`DetectConfig`] that has been checked and had its gaps filled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    stated_depths: [Option<u32>; 3],
}

impl DetectConfig {
    /// With the depths that hold for a queue of this [`Rules::cell_size`] in place of those that are not set.
    pub fn with_depths_for(&self, cell_size: u32) -> Self {
        let (occupancy, high) = depths(self.queue_occupancy, self.congestion_high, cell_size);
        Self { queue_occupancy: Some(occupancy), congestion_high: Some(high), ..self.clone() }
    }

    /// The error names the key at fault.
    pub fn rules(&self) -> Result<Rules, String> {
        let threshold = |width: u64| Threshold { width: width.min(WIDEST_THRESHOLD), mode: self.mode };
        let (occupancy, high) = depths(self.queue_occupancy, self.congestion_high, 1);
        let rules = Rules {
            hop_latency: threshold(self.hop_latency.0),
            flow_latency: threshold(self.flow_latency.0),
            queue_occupancy: threshold(occupancy.into()),
            queue_congestion: threshold(self.queue_congestion.into()),
            link_utilization: threshold(self.link_utilization.into()),
            congestion_high: high,
            congestion_low: self.congestion_low.unwrap_or(high / 2),
            congestion_silence: self.congestion_silence,
            refresh: self.refresh,
            expiry: self.expiry.unwrap_or(self.refresh.times(3)),
            cell_size: 1,
            stated_depths: [self.queue_occupancy, self.congestion_high, self.congestion_low],
        };
        if rules.congestion_low >= rules.congestion_high {
            let (low, high) = (rules.congestion_low, rules.congestion_high);
            return Err(format!(
                "detect.congestion_low ({low}) must be below detect.congestion_high ({high})"
            ));
        }
        let periods = [
            ("refresh", rules.refresh),
            ("expiry", rules.expiry),
            ("congestion_silence", rules.congestion_silence),
        ];
        match periods.into_iter().find(|(_, period)| period.0 == 0) {
            Some((key, _)) => Err(format!("detect.{key} must be longer than zero")),
            None => Ok(rules),
        }
    }
}

fn depths(occupancy: Option<u32>, high: Option<u32>, cell_size: u32) -> (u32, u32) {
    let or_cells = |stated: Option<u32>, cells: u32| stated.unwrap_or(cells.saturating_mul(cell_size));
    (or_cells(occupancy, OCCUPANCY_CELLS), or_cells(high, CONGESTION_CELLS))
}

impl Rules {
    /// The rules for a queue of this [`Self::cell_size`].
    #[inline]
    pub fn for_cell_size(&self, cell_size: u32) -> Cow<'_, Self> {
        if cell_size == self.cell_size {
            return Cow::Borrowed(self);
        }
        let [occupancy, high, low] = self.stated_depths;
        let (occupancy, high) = depths(occupancy, high, cell_size);
        Cow::Owned(Self {
            queue_occupancy: Threshold { width: occupancy.into(), ..self.queue_occupancy },
            congestion_high: high,
            congestion_low: low.unwrap_or(high / 2),
            cell_size,
            ..*self
        })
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
        let config = DetectConfig { congestion_low: Some(1000), ..DetectConfig::default() };
        assert!(config.rules().unwrap_err().contains("detect.congestion_low"));
        let config = DetectConfig { refresh: Span(0), ..DetectConfig::default() };
        assert!(config.rules().unwrap_err().contains("detect.refresh"));
    }
}
