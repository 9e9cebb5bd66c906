//! The settings that an incident file carries, so that it reads elsewhere as it did where it was made.

use std::path::Path;

use hopscope_archive::Description;
use hopscope_reporter::{Formats, Taps, TimeUnits};
use serde_json::{Map, Value, json};

use crate::Config;

/// The settings must fit a pcapng comment. The units of further senders are learned again from the file.
const MAX_LEARNED_UNITS: usize = 256;

/// The keys of `[reporter]` that say how reports are read.
const READING: [&str; 11] = [
    "dialect",
    "time_unit",
    "clock_bits",
    "shared_clock",
    "cell_size",
    "hop_layout",
    "source_only_words",
    "int_dscp",
    "int_port",
    "probe_marker",
    "senders",
];

fn only(keys: &[&str], table: Value) -> Map<String, Value> {
    let Value::Object(mut table) = table else { return Map::new() };
    table.retain(|key, value| keys.contains(&key.as_str()) && !value.is_null());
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
    pub fn reading(&self) -> Value {
        only(&READING, json!(self.reporter)).into()
    }
}

/// Adds to [`Config::reading`] what the reporter has learned, which a short file may not show.
pub fn with_learned_units(mut reading: Value, units: &TimeUnits) -> Value {
    if let Some(senders) = reading["senders"].as_array_mut() {
        let entry = |(sender, unit)| json!({"address": sender, "learned_time_unit": unit});
        senders.extend(units.learned().into_iter().take(MAX_LEARNED_UNITS).map(entry));
    }
    reading
}

/// Nothing for any other file. It may come from a stranger, so it cannot set where anything is sent or stored.
pub fn settings_of(file: &Path) -> Result<Map<String, Value>, String> {
    let Some(description) = Description::of_file(file)? else { return Ok(Map::new()) };
    let mut settings = only(&["detect", "names", "reporter"], description.settings);
    if let Some(reporter) = settings.get_mut("reporter") {
        *reporter = only(&READING, reporter.take()).into();
    }
    Ok(settings)
}
