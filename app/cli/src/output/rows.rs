//! The tables of reports, flows and events. Widths are fixed so that rows can stream, which rules out
//! the table libraries: they measure every row before they print the first.

use hopscope_model::{FlowKey, Span};
use serde::Deserialize;
use serde_json::{Value, json};

use super::text;

#[derive(Clone, Copy)]
pub enum Table {
    Reports,
    Flows,
    Events,
}

impl Table {
    pub(super) fn heading(self) -> String {
        self.layout(match self {
            Self::Reports => {
                ["FRAME", "TIME", "VER", "FLOW", "HOPS as node:port (latency, queue), in the device's units"]
            }
            Self::Flows => ["FLOW", "LATENCY", "FIRST SEEN", "UPDATED", "PATH as node:port"],
            Self::Events => ["TIME", "TYPE", "REASON", "OF", "VALUE"],
        })
    }

    pub(super) fn row(self, item: &Value) -> String {
        let time = |key: &str| text(&item[key]);
        let second =
            |key: &str| time(key).split('.').next().map_or_else(String::new, |whole| format!("{whole}Z"));
        self.layout(match self {
            Self::Reports => {
                [text(&item["frame"]), time("time"), text(&item["version"]), flow(item), hops(item)]
            }
            Self::Flows => [
                flow(&item["flow"]),
                latency(&item["latency"]),
                second("first_seen"),
                second("updated"),
                path(item, "") + &ends(item),
            ],
            Self::Events => [
                time("time"),
                text(&item["type"]),
                text(&item["reason"]),
                subject(item),
                detail(item) + &ends(item),
            ],
        })
    }

    fn layout(self, cells: [impl AsRef<str>; 5]) -> String {
        let widths = match self {
            Self::Reports => [7, 30, 3, 44, 0],
            Self::Flows => [44, 8, 20, 20, 0],
            Self::Events => [30, 16, 7, 44, 0],
        };
        cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{:width$}", cell.as_ref()))
            .collect::<Vec<_>>()
            .join("  ")
    }
}

pub(super) fn flow(fields: &Value) -> String {
    FlowKey::deserialize(fields).map_or_else(|_| "-".to_owned(), |key| key.to_string())
}

/// The names of a flow's ends come last in a row, where they keep the columns straight.
pub fn ends(item: &Value) -> String {
    let named = [("from", &item["src_name"]), ("to", &item["dst_name"])]
        .into_iter()
        .filter(|(_, name)| !name.is_null());
    let words = Vec::from_iter(named.map(|(word, name)| format!("{word} {}", text(name))));
    if words.is_empty() { String::new() } else { format!("  ({})", words.join(" ")) }
}

fn latency(nanoseconds: &Value) -> String {
    nanoseconds.as_u64().map_or_else(|| "-".to_owned(), |nanoseconds| Span(nanoseconds).rounded())
}

fn step(node: &Value, port: &Value) -> String {
    if port.is_null() { text(node) } else { format!("{}:{}", text(node), text(port)) }
}

fn list(items: &Value) -> &[Value] {
    items.as_array().map_or(&[], Vec::as_slice)
}

/// `?` stands for the switches that are missing.
fn chain(mut steps: Vec<String>, hole_at: &Value) -> String {
    if let Some(at) = hole_at.as_u64() {
        steps.insert(steps.len().min(at as usize), "?".to_owned());
    }
    steps.join(" > ")
}

fn percent(share: &Value) -> String {
    format!("{:.1}%", 100.0 * share.as_f64().unwrap_or(0.0))
}

/// A line for each path of a set.
pub(super) fn members(item: &Value) -> impl Iterator<Item = String> {
    let line = |member: &Value| {
        format!("{:>6}  {:>8}  {}", percent(&member["share"]), latency(&member["latency"]), path(member, ""))
    };
    let unlisted =
        item["unlisted_reports"].as_u64().map(|reports| format!("and {reports} reports on further paths"));
    list(&item["members"]).iter().map(line).chain(unlisted)
}

/// Of the fields whose names begin with `prefix`.
fn path(item: &Value, prefix: &str) -> String {
    if let set @ Value::String(_) = &item[format!("{prefix}path_set")] {
        let members = list(&item[format!("{prefix}members")]);
        let nodes = list(members.first().map_or(&item[format!("{prefix}path")], |member| &member["path"]));
        let names = list(&item[format!("{prefix}path_names")]);
        let [first, last] = [(names.first(), nodes.first()), (names.last(), nodes.last())]
            .map(|(name, node)| text(name.filter(|it| !it.is_null()).or(node).unwrap_or(&Value::Null)));
        let count = match members.len() {
            0 => "several paths".to_owned(),
            1 => "1 path".to_owned(),
            count => format!("{count} paths"),
        };
        return format!("{first} > {count} > {last}, set {}", text(set));
    }
    if let Value::Array(switches) = &item[format!("{prefix}switches")] {
        let names = &item[format!("{prefix}switch_names")];
        let named = |(at, it): (usize, &Value)| {
            step(if names[at].is_null() { &it["node_id"] } else { &names[at] }, &it["egress_port"])
        };
        let steps = Vec::from_iter(switches.iter().enumerate().map(named));
        return format!(
            "sampled at {}{}",
            steps.join(", "),
            if steps.len() > 1 { " (order unknown)" } else { "" }
        );
    }
    let [nodes, names, ports, hole_at] =
        ["path", "path_names", "egress_ports", "hole_at"].map(|key| &item[format!("{prefix}{key}")]);
    let named = |(at, node)| step(if names[at].is_null() { node } else { &names[at] }, &ports[at]);
    chain(list(nodes).iter().enumerate().map(named).collect(), hole_at)
}

fn hops(report: &Value) -> String {
    let hop = |hop: &Value| {
        let (latency, queue) = (&hop["hop_latency"], &hop["queue_occupancy"]);
        let values = if latency.is_null() && queue.is_null() {
            String::new()
        } else {
            format!(" ({}, {})", text(latency), text(queue))
        };
        step(&hop["node_id"], &hop["egress_port"]) + &values
    };
    let ending = match (report["dropped"] == true, report["drop_reason"].as_str()) {
        (true, reason) => format!(" DROPPED {}", reason.unwrap_or_default()),
        _ => String::new(),
    };
    chain(list(&report["hops"]).iter().map(hop).collect(), &report["hole_at"]) + &ending
}

pub(super) fn place(event: &Value) -> String {
    let parts = [("node", "node_id"), ("port", "egress_port"), ("queue", "queue_id")];
    let known = parts.into_iter().filter(|(_, key)| !event[key].is_null());
    let part = |(word, key)| match &event[format!("{word}_name")] {
        Value::Null => format!("{word} {}", text(&event[key])),
        name => format!("{word} {} ({})", text(&event[key]), text(name)),
    };
    known.map(part).collect::<Vec<_>>().join(" ")
}

fn subject(event: &Value) -> String {
    match (&event["flow"], &event["mac"]) {
        (Value::Null, Value::Null) => place(event),
        (Value::Null, mac) => text(mac),
        (fields, _) => flow(fields),
    }
}

fn detail(event: &Value) -> String {
    let was = |previous: &Value, shown: String| {
        if previous.is_null() { String::new() } else { format!(" (was {shown})") }
    };
    let reading = |show: fn(&Value) -> String| {
        show(&event["value"]) + &was(&event["previous"], show(&event["previous"]))
    };
    match event["type"].as_str().unwrap_or_default() {
        "flow_path" => path(event, "") + &was(&event["previous_path"], path(event, "previous_")),
        "path_set" => path(event, ""),
        "dead_link" => {
            let next = json!({"node_id": event["next_node_id"], "node_name": event["next_node_name"]});
            let next = if next["node_id"].is_null() { "node -".to_owned() } else { place(&next) };
            format!("to {next}, last seen {}", text(&event["last_seen"]))
        }
        "flow_latency" => reading(latency),
        "hop_latency" => format!("{} at {}", reading(latency), place(event)),
        "congestion" if event["reason"] == "start" => format!("depth {}", text(&event["peak"])),
        "congestion" => {
            format!(
                "peak {} over {}, flows seen: {}",
                text(&event["peak"]),
                latency(&event["duration"]),
                list(&event["flows"]).len()
            )
        }
        "drop" => format!("{} at {}", text(&event["drop_reason"]), place(event)),
        "roce" | "ecn_marks" | "pfc_pause" => counts(event),
        _ => reading(text),
    }
}

fn counts(event: &Value) -> String {
    let words = [
        ("packets", "packets"),
        ("ecn_marked", "marked"),
        ("retransmissions", "sent again"),
        ("naks", "NAKs"),
        ("cnps", "CNPs"),
        ("unmatched_naks", "NAKs for the other direction"),
        ("unmatched_cnps", "CNPs for the other direction"),
    ];
    let known = words.into_iter().filter(|(key, _)| !event[key].is_null());
    let mut parts = Vec::from_iter(known.map(|(key, word)| format!("{word} {}", text(&event[key]))));
    parts.extend(
        list(&event["marks"]).iter().map(|it| format!("{} marked by {}", text(&it["ecn_marked"]), place(it))),
    );
    let [pauses, direction, priority] = ["pauses", "direction", "priority"].map(|key| text(&event[key]));
    let priority =
        if event["priority"].is_null() { String::new() } else { format!(", for priority {priority}") };
    parts.extend(event["pauses"].is_number().then(|| format!("pauses {direction} {pauses}{priority}")));
    format!("in {}: {}", latency(&event["duration"]), parts.join(", "))
}
