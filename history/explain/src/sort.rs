//! The orders in which incidents are listed, and a place in such a list.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Record;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SortKey {
    #[default]
    Time,
    Severity,
    Kind,
    Place,
    Duration,
    Drops,
    Flows,
}

/// Written as `drops`, or as `drops:asc` for the least first. Ties go by time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sort {
    pub key: SortKey,
    pub is_ascending: bool,
}

impl Sort {
    pub const KEYS: [(&str, SortKey); 7] = [
        ("time", SortKey::Time),
        ("severity", SortKey::Severity),
        ("kind", SortKey::Kind),
        ("place", SortKey::Place),
        ("duration", SortKey::Duration),
        ("drops", SortKey::Drops),
        ("flows", SortKey::Flows),
    ];

    /// It fits a signed integer, so that a database can work out the same.
    pub(crate) fn value(self, record: &Record) -> u64 {
        let (Record { place, facts, .. }, signed) = (record, |value: u64| value.min(i64::MAX as u64));
        match self.key {
            SortKey::Time => 0,
            SortKey::Severity => facts.severity as u64,
            SortKey::Kind => facts.kind as u64,
            SortKey::Place => u64::from(place.node_id) << 16 | u64::from(place.egress_port.unwrap_or(0)),
            SortKey::Duration => signed(record.end.0).saturating_sub(record.start.0),
            SortKey::Drops => signed(facts.drops),
            SortKey::Flows => signed(facts.flows),
        }
    }

    /// Turns a value, a start and an ID into a rank, and a rank back into those.
    pub fn orient(self, words: [u64; 3]) -> [u64; 3] {
        words.map(|word| if self.is_ascending { !word } else { word })
    }
}

impl FromStr for Sort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, direction) = text.trim().split_once(':').unwrap_or((text.trim(), "desc"));
        let key = Self::KEYS.iter().find(|(known, _)| *known == name && matches!(direction, "asc" | "desc"));
        key.map(|&(_, key)| Self { key, is_ascending: direction == "asc" }).ok_or_else(|| {
            let names = Self::KEYS.map(|(name, _)| name).join(", ");
            format!("`{text}` is not one of {names}, alone or with :asc or :desc")
        })
    }
}

/// The greatest comes first. As text it is a cursor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank(pub [u64; 3]);

impl fmt::Display for Rank {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.map(|word| format!("{word:x}")).join("-"))
    }
}

impl FromStr for Rank {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words: Option<Vec<_>> = text.split('-').map(|word| u64::from_str_radix(word, 16).ok()).collect();
        let words = words.and_then(|words| words.try_into().ok());
        words.map(Self).ok_or_else(|| format!("`{text}` is not the `next` of a page of incidents"))
    }
}
