//! How far back each kind of history goes, and how long the disk will last.

use std::path::Path;

use hopscope_model::{Span, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How far back one kind of history goes, and the room that it takes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reach {
    /// Such as `events`, `incidents` or `paths`.
    pub kind: String,
    /// The time of the oldest that is kept. Absent if there is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oldest: Option<Timestamp>,
    pub bytes: u64,
    pub max_bytes: u64,
    /// Such as `7d`.
    #[schemars(with = "String")]
    pub max_age: Span,
}

/// What a data directory holds.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename = "storage")]
#[schemars(rename = "Storage")]
pub struct Holdings {
    /// Now, on the collector's clock.
    pub time: Timestamp,
    pub kinds: Vec<Reach>,
    /// On the disk, for this user.
    pub free_bytes: u64,
    /// In nanoseconds, until the disk is full if each kind grows as it has so far. Absent if the limits come first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub full_in: Option<u64>,
}

/// Growth is taken to have gone on for at least this long, since the first reports of a run are all news.
const LEAST_AGE: Span = Span::from_secs(600);

impl Reach {
    /// The bytes that it will have added after `time`.
    fn growth(&self, now: Timestamp, time: Span) -> f64 {
        let Some(age) = self.oldest.map(|oldest| now.since(oldest).max(LEAST_AGE)) else { return 0.0 };
        let time = time.0.min(self.max_age.0.saturating_sub(age.0));
        (self.bytes as f64 / age.0 as f64 * time as f64).min(self.max_bytes.saturating_sub(self.bytes) as f64)
    }
}

impl Holdings {
    pub fn of(folder: &Path, time: Timestamp, kinds: Vec<Reach>) -> std::io::Result<Self> {
        let disk = rustix::fs::statvfs(folder)?;
        Ok(Self::new(time, kinds, disk.f_bavail.saturating_mul(disk.f_frsize)))
    }

    fn new(time: Timestamp, kinds: Vec<Reach>, free_bytes: u64) -> Self {
        let fits =
            |after| kinds.iter().map(|it| it.growth(time, Span(after))).sum::<f64>() <= free_bytes as f64;
        let longest = (0..u64::BITS)
            .rev()
            .fold(0, |known, bit| Some(known | 1 << bit).filter(|it| fits(*it)).unwrap_or(known));
        Self { time, kinds, free_bytes, full_in: Some(longest).filter(|longest| *longest < u64::MAX) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_grows_at_its_own_rate_until_its_first_limit() {
        let (day, oldest) = (Span::from_secs(86_400), Some(Timestamp(0)));
        let kind = |bytes, max_bytes, days| Reach {
            kind: String::new(),
            oldest,
            bytes,
            max_bytes,
            max_age: day.times(days),
        };
        // These can add 50, 60 and 990 bytes.
        let kinds = vec![kind(100, 150, 100), kind(20, 1000, 4), kind(10, 1000, 400)];
        let days = |free| {
            Holdings::new(Timestamp(0) + day, kinds.clone(), free).full_in.map(|it| (it + day.0 / 2) / day.0)
        };
        assert_eq!([0, 110, 310, 1101].map(days), [Some(0), Some(2), Some(20), None]);
    }
}
