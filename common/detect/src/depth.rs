//! A queue's depth as people give it: in the exported unit, in bytes, or as the time that the port takes to send it.

use std::fmt;
use std::str::FromStr;

use hopscope_model::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// For a device whose cells are of an unknown size, or that counts bytes, a cell is taken to be this large.
pub const BYTES_PER_CELL: u32 = 80;

const BYTES: [(&str, f64); 9] = [
    ("b", 1.0),
    ("byte", 1.0),
    ("bytes", 1.0),
    ("kb", 1e3),
    ("mb", 1e6),
    ("gb", 1e9),
    ("kib", 1024.0),
    ("mib", 1_048_576.0),
    ("gib", 1_073_741_824.0),
];
const EXPECTED: &str = "a depth such as 2000, \"150KB\" or \"20us\"";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "Written", try_from = "Written")]
#[schemars(with = "String", extend("type" = ["integer", "string"]))]
pub enum Depth {
    /// In the unit in which depths are exported.
    Exported(u32),
    Bytes(u32),
    Time(Span),
}

#[derive(Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "it must be a depth from 0 to 4294967295, or one such as \"150KB\" or \"20us\""
)]
enum Written {
    Number(u32),
    Text(String),
}

fn number_and_unit(text: &str) -> Option<(f64, &str)> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim()))
}

/// In bits a second, from text such as `100G`, `25 Gbps`, `10GbE` or `400 Gbit/s`. A bare number has no known unit.
pub fn parse_speed(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let (number, unit) = number_and_unit(&text)?;
    let prefix = ["bps", "bit/s", "b/s", "bit", "be", "b", "e"].iter().find_map(|end| unit.strip_suffix(end));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix.unwrap_or(unit))?;
    Some((number * 1000_f64.powi(power as i32)).round() as u64).filter(|speed| *speed > 0 && !unit.is_empty())
}

impl Depth {
    /// In the unit of a queue of this [`crate::Rules::cell_size`]. A time needs the port's `speed`.
    pub fn exported(self, cell_size: u32, speed: Option<u64>) -> Option<u32> {
        let bytes = match self {
            Self::Exported(depth) => return Some(depth),
            Self::Bytes(bytes) => bytes,
            Self::Time(time) => (u128::from(time.0) * u128::from(speed?))
                .div_ceil(8_000_000_000)
                .try_into()
                .unwrap_or(u32::MAX),
        };
        Some(if cell_size == 1 { bytes.div_ceil(BYTES_PER_CELL) } else { bytes })
    }

    /// `None` if that depends on the queue.
    pub(crate) fn is_below(self, other: Self) -> Option<bool> {
        match (self, other) {
            (Self::Exported(own), Self::Exported(other)) | (Self::Bytes(own), Self::Bytes(other)) => {
                Some(own < other)
            }
            (Self::Time(own), Self::Time(other)) => Some(own < other),
            (_, Self::Exported(0) | Self::Bytes(0) | Self::Time(Span(0))) => Some(false),
            _ => None,
        }
    }
}

impl FromStr for Depth {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let in_bytes = || {
            let (number, unit) = number_and_unit(&lower)?;
            let bytes = (number * BYTES.iter().find(|(known, _)| *known == unit)?.1).round();
            (bytes <= u32::MAX.into()).then_some(Self::Bytes(bytes as u32))
        };
        // `1m` is far likelier to mean a megabyte than a minute.
        let as_time = || lower.parse().ok().filter(|_| lower.ends_with('s')).map(Self::Time);
        let depth = lower.parse().ok().map(Self::Exported).or_else(in_bytes).or_else(as_time);
        depth.ok_or_else(|| format!("`{text}` is not {EXPECTED}"))
    }
}

impl fmt::Display for Depth {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exported(depth) => depth.fmt(out),
            Self::Bytes(bytes) => write!(out, "{bytes}B"),
            Self::Time(time) => time.fmt(out),
        }
    }
}

impl TryFrom<Written> for Depth {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        match written {
            Written::Number(depth) => Ok(Self::Exported(depth)),
            Written::Text(text) => text.parse(),
        }
    }
}

impl From<Depth> for Written {
    fn from(depth: Depth) -> Self {
        match depth {
            Depth::Exported(depth) => Self::Number(depth),
            // In seconds or less, so that it reads back.
            Depth::Time(time) if time >= Span::from_secs(60) => Self::Text(format!("{}ns", time.0)),
            _ => Self::Text(depth.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depths_come_out_in_the_queues_own_unit() {
        let exported =
            |text: &str, cell_size| text.parse::<Depth>().unwrap().exported(cell_size, parse_speed("100G"));
        assert_eq!([exported("2000", 1), exported("2000", 208)], [Some(2000); 2]);
        assert_eq!([exported("1.5 MB", 208), exported("16KiB", 80)], [Some(1_500_000), Some(16_384)]);
        assert_eq!([exported("20us", 208), exported("20us", 1)], [Some(250_000), Some(3125)]);
        assert_eq!("20us".parse::<Depth>().unwrap().exported(1, None), None);
        for bad in ["1M", "5GB", "-1", "1,5MB", "", "80%"] {
            assert!(bad.parse::<Depth>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_speed_needs_a_unit() {
        for text in ["2.5G", "2.5 Gbps", "2500M", "2.5GbE", "2.5 Gbit/s", "2500000kbps", "2500000000 bps"] {
            assert_eq!(parse_speed(text), Some(2_500_000_000), "{text}");
        }
        assert_eq!(["100", "0G", "fast", "4x25G"].map(parse_speed), [None; 4]);
    }
}
