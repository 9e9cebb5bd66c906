//! InfluxDB's line protocol. A point is `begin`, its tags, its fields, then `end`.
//!
//! Escaping is done here, since libraries pass on control characters that some versions of InfluxDB refuse.

use std::fmt::{self, Display, Write};
use std::sync::Arc;

use hopscope_journal::{TIME_WINDOW, offset_in_window};

use super::series::Series;

/// A longer tag value is cut, which keeps a series' key within InfluxDB's limit.
const MAX_TAG_CHARS: usize = 200;

const OVERFLOW_LANES: u64 = 32;

/// A time within a millisecond that keeps a point apart from those with other numbers.
pub fn spread(time: u64, number: u64) -> u64 {
    time.saturating_add(offset_in_window(time, number))
}

/// Measurements and keys are this crate's own words and are written as they are. Values are escaped.
#[derive(Clone, Default)]
pub struct Lines {
    text: String,
    /// The tags that every point has, escaped once.
    collector_tag: String,
    has_field: bool,
    /// Where the last point begins, and where its tags end.
    start: usize,
    tags_end: usize,
    series: Option<Arc<Series>>,
}

impl Lines {
    pub fn new(collector: &str) -> Self {
        let mut lines = Self::default();
        lines.text_tag("collector", collector);
        Self { collector_tag: lines.text, ..Self::default() }
    }

    pub fn bounded(collector: &str, series: Arc<Series>) -> Self {
        let mut lines = Self::default();
        lines.text_tag("collector", collector).text_tag("collector_id", &series.collector_id);
        Self { collector_tag: lines.text, series: Some(series), ..Self::default() }
    }

    /// The text to send, once its new series are on record.
    pub fn finish(&self) -> &str {
        self.series.iter().for_each(|series| series.save());
        &self.text
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.text.len()
    }

    pub fn clear(&mut self) {
        self.text.clear();
    }

    pub fn begin(&mut self, measurement: &str) -> &mut Self {
        self.start = self.text.len();
        self.text.push_str(measurement);
        self.text.push_str(&self.collector_tag);
        self.has_field = false;
        self
    }

    /// Left out when unknown.
    pub fn tag(&mut self, key: &str, value: Option<impl itoa::Integer>) -> &mut Self {
        if let Some(value) = value {
            self.key(',', key).push_str(itoa::Buffer::new().format(value));
        }
        self
    }

    /// Left out when empty. Backslashes and control characters, which no escape carries safely through
    /// every version of InfluxDB, are written as in URLs.
    pub fn text_tag(&mut self, key: &str, value: &str) -> &mut Self {
        if !value.is_empty() {
            let text = self.key(',', key);
            for c in value.chars().take(MAX_TAG_CHARS) {
                match c {
                    ',' | '=' | ' ' => text.extend(['\\', c]),
                    _ if c == '\\' || c.is_control() => text.push_str(&format!("%{:02X}", u32::from(c))),
                    _ => text.push(c),
                }
            }
        }
        self
    }

    /// Signed, since InfluxDB 1.x has no other integers. A larger value becomes the largest.
    pub fn integer(&mut self, key: &str, value: impl Into<u64>) -> &mut Self {
        let text = self.field(key);
        text.push_str(itoa::Buffer::new().format(value.into().min(i64::MAX as u64)));
        text.push('i');
        self
    }

    pub fn integer_if_known(&mut self, key: &str, value: Option<impl Into<u64>>) -> &mut Self {
        match value {
            Some(value) => self.integer(key, value),
            None => self,
        }
    }

    /// Left out unless it is finite.
    pub fn float(&mut self, key: &str, value: f64) -> &mut Self {
        if value.is_finite() {
            let _ = write!(self.field(key), "{value}");
        }
        self
    }

    pub fn signed_if_known(&mut self, key: &str, value: Option<i64>) -> &mut Self {
        if let Some(value) = value {
            self.field(key).extend([itoa::Buffer::new().format(value), "i"]);
        }
        self
    }

    pub fn string(&mut self, key: &str, value: impl Display) -> &mut Self {
        let text = self.field(key);
        text.push('"');
        // Writing to a `String` cannot fail.
        let _ = write!(Quoted(text), "{value}");
        text.push('"');
        self
    }

    pub fn end(&mut self, time: u64) {
        self.text.push(' ');
        self.text.push_str(itoa::Buffer::new().format(time));
        self.text.push('\n');
    }

    /// Ends a point whose tags come from the network. Past the limit of series it goes to an overflow series, with
    /// those tags as fields. There `number` keeps it apart from the measurement's other points of about that time.
    pub fn end_bounded(&mut self, time: u64, number: u64) {
        if self.series.as_ref().is_none_or(|series| series.admit(&self.text[self.start..self.tags_end])) {
            return self.end(time);
        }
        let fields = self.text.split_off(self.tags_end);
        let measurement_len = self.text[self.start..].find(',').unwrap_or(0);
        let tags = self.text.split_off(self.start + measurement_len + self.collector_tag.len());
        // A backslash in a tag is always an escape, and no control character is left in one.
        let tags = tags.replace("\\,", "\0").replace('\\', "");
        let tags = tags.split(',').filter_map(|tag| tag.split_once('=')).filter(|(key, _)| *key != "late");
        let (kept, moved): (Vec<_>, Vec<_>) = tags.partition(|(key, _)| *key == "reason");
        self.tag("overflow", Some(number / TIME_WINDOW % OVERFLOW_LANES));
        for (key, value) in kept {
            self.text_tag(key, value);
        }
        self.text.push_str(&fields);
        for (key, value) in moved {
            // InfluxDB 3 lets no name be both a tag and a field.
            self.string(&format!("tag_{key}"), value.replace('\0', ","));
        }
        self.end(spread(time, number));
    }

    /// For a point of statistics that has its tags. If there is no series for it, it is taken back.
    pub fn admit_statistics(&mut self) -> bool {
        let has_room =
            self.series.as_ref().is_none_or(|series| series.admit_statistics(&self.text[self.start..]));
        if !has_room {
            self.text.truncate(self.start);
        }
        has_room
    }

    fn field(&mut self, key: &str) -> &mut String {
        if std::mem::replace(&mut self.has_field, true) {
            return self.key(',', key);
        }
        self.tags_end = self.text.len();
        self.key(' ', key)
    }

    fn key(&mut self, separator: char, key: &str) -> &mut String {
        self.text.push(separator);
        self.text.push_str(key);
        self.text.push('=');
        &mut self.text
    }
}

/// The inside of a string field. Control characters become spaces, so that a point stays one line.
struct Quoted<'a>(&'a mut String);

impl Write for Quoted<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for c in text.chars() {
            match c {
                '"' | '\\' => self.0.extend(['\\', c]),
                _ if c.is_control() => self.0.push(' '),
                _ => self.0.push(c),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_is_cut_by_characters_before_it_is_escaped() {
        let mut lines = Lines::new(&"é,".repeat(101));
        assert_eq!(lines.begin("m").finish(), format!("m,collector={}", "é\\,".repeat(100)));
    }
}
