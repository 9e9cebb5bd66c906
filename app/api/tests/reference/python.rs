//! The Python client's types.

use hopscope_model::{FilterKind, Listing};
use serde_json::Value;

use crate::assert_current;
use crate::schema::{add_component, alternatives, component, entries, is_required, target, texts};

const HEAD: &str = r#""""What the API takes and gives. Times are RFC 3339 text, and durations nanoseconds.

`make reference` writes this file from the table of filters and the OpenAPI description.
"""

from datetime import datetime, timedelta
from typing import NotRequired, TypedDict

# A time, or a duration before now such as "5m".
When = str | datetime | timedelta
"#;

const FILTER_SETS: [(&str, Listing); 8] = [
    ("Conditions", Listing::Watch),
    ("FlowFilters", Listing::Flows),
    ("EventFilters", Listing::Events),
    ("QueueFilters", Listing::Why),
    ("PeriodFilters", Listing::Incidents),
    ("PathFilters", Listing::Paths),
    ("PacketFilters", Listing::Packets),
    ("StatsFilters", Listing::Stats),
];
/// The client's methods take these as arguments of their own.
const POSITIONAL: [&str; 2] = ["event", "at"];
const RETURNED: [&str; 8] =
    ["Event", "LiveFlow", "Answer", "Incident", "IncidentFile", "Watch", "Packet", "Stats"];

fn filter_set(name: &str, listing: Listing) -> String {
    let fields = listing.filters().filter(|filter| !POSITIONAL.contains(&filter.name)).map(|filter| {
        let annotation = match filter.kind {
            FilterKind::Prefix | FilterKind::EventId | FilterKind::Zone => "str",
            FilterKind::Protocol => "int | str",
            FilterKind::Number(_) if filter.takes_name() => "int | str",
            FilterKind::Number(_) => "int",
            FilterKind::Time => "When",
            FilterKind::Names => "str | list[str]",
        };
        format!("    {}: {annotation}\n", filter.name)
    });
    format!("\n\nclass {name}(TypedDict, total=False):\n{}", String::from_iter(fields))
}

fn is_class(name: &str) -> bool {
    component(name)["properties"].is_object()
}

/// An enum is plain text, since a later appliance may add names.
fn annotation(schema: &Value) -> String {
    if let Some(name) = target(schema) {
        return if is_class(name) { name.to_owned() } else { annotation(component(name)) };
    }
    if let Some(alternatives) = alternatives(schema) {
        return Vec::from_iter(alternatives.iter().map(annotation)).join(" | ");
    }
    let of_kind = |kind| match kind {
        "string" => "str".to_owned(),
        "integer" => "int".to_owned(),
        "number" => "float".to_owned(),
        "boolean" => "bool".to_owned(),
        "null" => "None".to_owned(),
        "array" => format!("list[{}]", annotation(&schema["items"])),
        _ => "dict[str, object]".to_owned(),
    };
    Vec::from_iter(texts(&schema["type"]).map(of_kind)).join(" | ")
}

fn class(name: &str) -> String {
    let schema = component(name);
    // A request may leave out a field that has a default, but an answer has it.
    let fields = entries(&schema["properties"]).map(|(name, field)| match annotation(field) {
        annotation if is_required(schema, name) || !field["default"].is_null() => {
            format!("    {name}: {annotation}\n")
        }
        annotation => format!("    {name}: NotRequired[{annotation}]\n"),
    });
    format!("\n\nclass {name}(TypedDict):\n{}", String::from_iter(fields))
}

#[test]
fn reference_python_types() {
    let mut names = Vec::new();
    RETURNED.iter().for_each(|name| add_component(name, &mut names));
    let mut text = HEAD.to_owned();
    text.extend(FILTER_SETS.map(|(name, listing)| filter_set(name, listing)));
    text.extend(names.into_iter().filter(|name| is_class(name)).map(class));
    assert_current("python/hopscope/types.py", &text);
}
