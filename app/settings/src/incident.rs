//! The settings that an incident file carries, so that it reads elsewhere as it did where it was made.

use std::path::Path;

use hopscope_archive::Description;
use hopscope_reporter::{Formats, Taps, TimeUnits};
use serde_json::{Map, Value, json};

use crate::Config;
use crate::schema::SCHEMA;

/// The settings must fit a pcapng comment. The units of further senders are learned again from the file.
const MAX_LEARNED_UNITS: usize = 256;

/// The keys of `[reporter]` that say how reports are read: `senders`, and those that its entries have too.
fn is_format_key(key: &str) -> bool {
    let of_sender = &SCHEMA["properties"]["reporter"]["properties"]["senders"]["items"]["properties"];
    key == "senders" || of_sender.get(key).is_some()
}

fn only(is_kept: impl Fn(&str) -> bool, table: Value) -> Map<String, Value> {
    let Value::Object(mut table) = table else { return Map::new() };
    table.retain(|key, value| is_kept(key) && !value.is_null());
    table
}

impl Config {
    pub fn start_recorder_if_enabled(&self, taps: &mut Taps) {
        if self.recorder.enabled == Some(true) {
            let strip_by = (!self.recorder.keep_payload).then(|| Formats::new(&self.reporter));
            taps.start_recorder(self.recorder.buffer_mib, strip_by);
        }
    }

    /// The collector's part of them.
    pub fn incident_settings(&self) -> Value {
        json!({"detect": self.detect, "names": self.names})
    }

    /// The reporter's part of them.
    pub fn format_settings(&self) -> Value {
        only(is_format_key, json!(self.reporter)).into()
    }
}

/// Adds to [`Config::format_settings`] what the reporter has learned, which a short file may not show.
pub fn with_learned_units(mut settings: Value, units: &TimeUnits) -> Value {
    if let Some(senders) = settings["senders"].as_array_mut() {
        let entry = |(sender, unit)| json!({"address": sender, "learned_time_unit": unit});
        senders.extend(units.learned().into_iter().take(MAX_LEARNED_UNITS).map(entry));
    }
    settings
}

/// Nothing for any other file. It may come from a stranger, so it cannot set where anything is sent or stored.
pub fn settings_of(file: &Path) -> Result<Map<String, Value>, String> {
    let Some(description) = Description::of_file(file)? else { return Ok(Map::new()) };
    let mut settings = only(|key| ["detect", "names", "reporter"].contains(&key), description.settings);
    if let Some(reporter) = settings.get_mut("reporter") {
        *reporter = only(is_format_key, reporter.take()).into();
    }
    Ok(settings)
}
