//! Points and spans of time, in nanoseconds.
//!
//! Durations are parsed here, because humantime and jiff refuse `40US` and `4 Weeks`, and humantime takes `1M` for a month.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub u64);

/// A length of time in nanoseconds, written as `40ns` or `1.5s`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub u64);

impl Timestamp {
    /// The wall clock. Protocol cores are given the time instead.
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub const NEVER: Self = Self(u64::MAX);

    /// Zero when `earlier` is the later of the two.
    #[inline]
    pub fn since(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }

    /// Unlike [`Self::since`], this is large when the clock has stepped back.
    #[inline]
    pub fn distance_to(self, other: Self) -> Span {
        Span(self.0.abs_diff(other.0))
    }

    /// RFC 3339 with all nine decimals, so that the texts sort as the times do.
    fn rfc3339(self) -> [u8; 30] {
        let utc = jiff::Timestamp::from_second((self.0 / 1_000_000_000) as i64)
            .map(|second| jiff::tz::Offset::UTC.to_datetime(second))
            .unwrap_or_default();
        let mut text = *b"0000-00-00T00:00:00.000000000Z";
        for (digits, mut value) in [
            (0..4, utc.year() as u32),
            (5..7, utc.month() as u32),
            (8..10, utc.day() as u32),
            (11..13, utc.hour() as u32),
            (14..16, utc.minute() as u32),
            (17..19, utc.second() as u32),
            (20..29, (self.0 % 1_000_000_000) as u32),
        ] {
            for digit in text[digits].iter_mut().rev() {
                *digit = b'0' + (value % 10) as u8;
                value /= 10;
            }
        }
        text
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_nanos() as u64))
    }
}

impl Add<Span> for Timestamp {
    type Output = Self;
    #[inline]
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Timestamp {
    type Output = Self;
    #[inline]
    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(str::from_utf8(&self.rfc3339()).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for Timestamp {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<jiff::Timestamp>()
            .ok()
            .and_then(|time| u64::try_from(time.as_nanosecond()).ok())
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a time such as 2026-01-05T10:00:00Z"))
    }
}

const UNITS: [(&str, u64); 7] = [
    ("d", 86_400_000_000_000),
    ("h", 3_600_000_000_000),
    ("m", 60_000_000_000),
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
];

impl Span {
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros * 1_000)
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis * 1_000_000)
    }

    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds * 1_000_000_000)
    }

    #[inline]
    pub const fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }

    /// Three significant digits, for people: `1.25 ms`.
    pub fn rounded(self) -> String {
        let (unit, scale) = UNITS.into_iter().find(|(_, scale)| self.0 >= *scale).unwrap_or(("ns", 1));
        let value = self.0 as f64 / scale as f64;
        let decimals = if scale == 1 || value >= 100.0 { 0 } else { 1 + usize::from(value < 10.0) };
        format!("{value:.decimals$} {unit}")
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_nanos(span.0)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = UNITS.into_iter().find(|(_, scale)| self.0 >= *scale && self.0.is_multiple_of(*scale));
        let (unit, scale) = exact.unwrap_or(("ns", 1));
        write!(f, "{}{unit}", self.0 / scale)
    }
}

/// The nanoseconds of a unit in lower case.
fn scale_of(unit: &str) -> Option<u64> {
    const DAY: u64 = UNITS[0].1;
    let short = match unit {
        "y" | "year" | "years" => return Some(365 * DAY),
        "w" | "week" | "weeks" => return Some(7 * DAY),
        "day" | "days" => "d",
        "hour" | "hours" => "h",
        "min" | "mins" | "minute" | "minutes" => "m",
        "sec" | "secs" | "second" | "seconds" => "s",
        short => short,
    };
    UNITS.into_iter().find(|(name, _)| *name == short).map(|(_, scale)| scale)
}

impl Span {
    /// Refuses a number of months, and `M`, which is months to some programs and minutes to others.
    pub fn refuse_months(text: &str) -> Result<(), String> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(0));
        let (number, unit) = (number.trim(), unit.trim());
        if number.parse::<f64>().is_err() {
            Ok(())
        } else if unit == "M" {
            Err(format!(
                "`{text}` is ambiguous: the unit M could be minutes or months; write {number}m for minutes, or days such as 30d"
            ))
        } else if ["mo", "mon", "month", "months"].contains(&&*unit.to_lowercase()) {
            Err(format!("`{text}` is ambiguous: months differ in length; write days, such as 30d"))
        } else {
            Ok(())
        }
    }
}

impl FromStr for Span {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        Self::refuse_months(text)?;
        let refusal =
            || format!("`{text}` is not a duration such as 40ns, 50us, 100ms, 10s, 5m, 2h, 7d, 4w or 1y");
        let lower = text.trim().to_lowercase().replace(['µ', 'μ'], "u");
        if lower == "0" {
            return Ok(Self(0));
        }
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).ok_or_else(refusal)?);
        let scale = scale_of(unit).ok_or_else(refusal)?;
        let nanos = number.trim().parse::<f64>().map_err(|_| refusal())? * scale as f64;
        if !(0.0..u64::MAX as f64).contains(&nanos) {
            return Err(refusal());
        }
        Ok(Self(nanos.round() as u64))
    }
}

macro_rules! serde_as_text {
    ($type:ty, $expected:literal, $schema:tt) => {
        impl JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }
            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Text;
                impl de::Visitor<'_> for Text {
                    type Value = $type;
                    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                        f.write_str($expected)
                    }
                    fn visit_str<E: de::Error>(self, text: &str) -> Result<$type, E> {
                        text.parse().map_err(E::custom)
                    }
                    // Refused unless zero, but with the message that asks for a unit.
                    fn visit_u64<E: de::Error>(self, number: u64) -> Result<$type, E> {
                        self.visit_str(&number.to_string())
                    }
                }
                deserializer.deserialize_any(Text)
            }
        }
    };
}

serde_as_text!(Timestamp, "a time such as \"2026-01-05T10:00:00Z\"", { "type": "string", "format": "date-time" });
serde_as_text!(Span, "a duration such as \"40ns\" or \"10s\"", { "type": "string" });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_keep_all_nine_decimals() {
        let text = "2026-01-05T10:00:00.000001250Z";
        assert_eq!(Timestamp(1_767_607_200_000_001_250).to_string(), text);
        assert_eq!(text.parse(), Ok(Timestamp(1_767_607_200_000_001_250)));
        assert_eq!(Timestamp(0).to_string(), "1970-01-01T00:00:00.000000000Z");
    }

    #[test]
    fn spans_read_as_people_write_them() {
        for (text, nanos) in
            [("40ns", 40), ("1.5 MS", 1_500_000), ("50µs", 50_000), ("2min", 120e9 as u64), ("0", 0)]
        {
            assert_eq!(text.parse(), Ok(Span(nanos)), "{text}");
        }
        for text in ["40", "", "-1s", "10 parsecs", "s", "999999999999d"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
        assert_eq!(Span(1_500_000).to_string(), "1500us");
        assert_eq!(Span(1_254_000).rounded(), "1.25 ms");
    }

    #[test]
    fn weeks_and_years_are_days_and_months_are_refused_by_name() {
        for (text, shown) in
            [("2w", "14d"), ("1Y", "365d"), ("3 Weeks", "21d"), ("1m", "1m"), ("1 MIN", "1m")]
        {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), shown);
        }
        for text in ["1M", " 1.5 M ", "6mo", "1 Month"] {
            assert!(text.parse::<Span>().unwrap_err().contains("months"), "{text}");
        }
    }
}
