//! The settings that an incident file carries, so that it reads elsewhere as it did where it was made.

use std::path::Path;

use hopscope_archive::Description;
use hopscope_detect::{Depth, DetectConfig};
use hopscope_inventory::{Entry, Inventory, NamesConfig, Rows, Subject, write_csv};
use hopscope_model::{Body, Event, Names};
use hopscope_reporter::{Formats, Taps, TimeUnits};
use serde_json::{Map, Value, json};

use crate::Config;
use crate::schema::SCHEMA;

/// The settings must fit a pcapng comment. The units of further senders are learned again from the file.
const MAX_LEARNED_UNITS: usize = 256;
/// Of overrides, and of the names of prefixes and of other nodes' ports.
const MAX_CARRIED: usize = 1000;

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

    /// The reporter's part of them.
    pub fn format_settings(&self) -> Value {
        only(is_format_key, json!(self.reporter)).into()
    }
}

/// The collector's part of them, given a file's cause. The inventory stays here, so a file has the names of
/// switches and of that node's ports, and overrides by number: all of them if they are such, and else that node's.
pub fn incident_settings(detect: &DetectConfig, inventory: &Inventory, cause: &Event) -> Value {
    let node = cause.body.node_id();
    let (mut names, mut carried) = (NamesConfig::default(), detect.clone());
    let ports =
        inventory.ports().enumerate().filter(|(at, (own, ..))| *at < MAX_CARRIED || Some(*own) == node);
    for (_, (node, port, entry)) in ports.filter(|(_, (.., entry))| !entry.name.is_empty()) {
        names.insert(Subject::Port(node, port), &entry.name);
    }
    for node in inventory.node_ids().take(10 * MAX_CARRIED).chain(node) {
        inventory.node(node).inspect(|name| names.insert(Subject::Node(node), name));
    }
    let stands_alone = |detect: &DetectConfig| {
        detect.placed(&Inventory::default()).is_ok_and(|it| it.placement == detect.placement)
    };
    if detect.overrides.len() > MAX_CARRIED || !stands_alone(detect) {
        carried.overrides =
            node.zip(detect.rules().ok()).map(|(node, it)| it.overrides_of(node)).unwrap_or_default();
        carried.overrides.truncate(10 * MAX_CARRIED);
        for depth in [&mut carried.queue_occupancy, &mut carried.congestion_high, &mut carried.congestion_low]
        {
            depth.take_if(|depth| matches!(depth, Depth::Time(_)));
        }
        if carried.check().is_err() {
            carried.congestion_low = None;
        }
    }
    json!({"detect": carried, "names": names, "inventory": {"text": prefixes_for(cause, inventory)}})
}

/// The first of a large inventory, and those that bear on who is to blame.
fn prefixes_for(cause: &Event, inventory: &Inventory) -> Option<String> {
    let (mut flows, mut wanted) = (Vec::from_iter(cause.body.flow()), Vec::new());
    if let Body::Congestion { flows: seen, blame, .. } = &cause.body {
        let evidence = blame.evidence.as_deref();
        flows.extend(seen.iter().chain(evidence.iter().flat_map(|it| &it.flows).map(|count| &count.flow)));
        wanted.extend(evidence.iter().flat_map(|it| &it.groups).map(|count| count.group.prefix));
    }
    wanted.extend(flows.iter().flat_map(|flow| [flow.src_ip(), flow.dst_ip()]).map(ipnet::IpNet::from));
    let carried = inventory.prefixes().enumerate().filter(|(at, (prefix, _))| {
        *at < MAX_CARRIED || wanted.iter().any(|it| it.contains(prefix) || prefix.contains(it))
    });
    let rows = carried.take(10 * MAX_CARRIED).map(|(_, (prefix, entry))| {
        // Other labels, such as comments, stay here.
        let labels = ["rack", "tenant"].map(|key| Some((key, entry.get(key)?.to_owned())));
        (Subject::Prefix(prefix), Entry::new(&entry.name, &Vec::from_iter(labels.into_iter().flatten())))
    });
    let (rows, mut text) = (Some(Rows::from_iter(rows)).filter(|rows| !rows.is_empty())?, Vec::new());
    write_csv(&rows, &[], &mut text).ok().and_then(|()| String::from_utf8(text).ok())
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
    let mut settings =
        only(|key| ["detect", "inventory", "names", "reporter"].contains(&key), description.settings);
    if let Some(reporter) = settings.get_mut("reporter") {
        *reporter = only(is_format_key, reporter.take()).into();
    }
    if let Some(inventory) = settings.get_mut("inventory") {
        *inventory = only(|key| key == "text", inventory.take()).into();
    }
    Ok(settings)
}
