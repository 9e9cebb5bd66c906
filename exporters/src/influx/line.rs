//! InfluxDB's line protocol. A point is `begin`, its tags, its fields, then `end`.

use std::fmt::{self, Display, Write};

/// A longer tag value is cut, which keeps a series' key within InfluxDB's limit.
const MAX_TAG_CHARS: usize = 200;

/// Measurements and keys are this crate's own words and are written as they are. Values are escaped.
pub struct Lines {
    text: String,
    /// The tag that every point has, escaped once.
    collector_tag: String,
    has_field: bool,
}

impl Lines {
    pub fn new(collector: &str) -> Self {
        let mut lines = Self { text: String::new(), collector_tag: String::new(), has_field: false };
        lines.text_tag("collector", collector);
        Self { text: String::new(), collector_tag: lines.text, has_field: false }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn clear(&mut self) {
        self.text.clear();
    }

    pub fn begin(&mut self, measurement: &str) -> &mut Self {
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

    fn field(&mut self, key: &str) -> &mut String {
        let separator = if std::mem::replace(&mut self.has_field, true) { ',' } else { ' ' };
        self.key(separator, key)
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
        assert_eq!(lines.begin("m").text(), format!("m,collector={}", "é\\,".repeat(100)));
    }
}
