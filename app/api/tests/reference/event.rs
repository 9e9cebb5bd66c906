//! The event's JSON Schema, and its page of the manual.

use serde_json::{Value, json};

use crate::schema::{add_dependencies, anchor, component, contents, entries, section, text, texts, variants};
use crate::{assert_current, assert_current_json, page, quoted, table};

/// The components that an event is made of.
pub fn parts() -> Vec<&'static str> {
    let mut names = Vec::new();
    add_dependencies(component("Event"), &mut names);
    names
}

#[test]
fn reference_event_schema() {
    let mut schema =
        json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "hopscope event"});
    entries(component("Event")).for_each(|(keyword, value)| schema[keyword] = value.clone());
    schema["$defs"] = parts().into_iter().map(|name| (name, component(name).clone())).collect();
    let schema: Value = schema.to_string().replace("#/components/schemas/", "#/$defs/").parse().unwrap();
    assert_current_json("docs/event.schema.json", &schema);
}

#[test]
fn reference_event_fields() {
    let event = component("Event");
    let types = variants(component("EventType")).map(|(name, meaning)| {
        let mut rules = event["allOf"].as_array().unwrap().iter();
        let rule = &rules.find(|rule| rule["if"]["properties"]["type"]["enum"][0] == name).unwrap()["then"];
        let reasons = quoted(texts(&rule["properties"]["reason"]["enum"]), ", ");
        [format!("`{name}`"), meaning.to_owned(), quoted(texts(&rule["required"]), ", "), reasons]
    });
    let mut blocks = vec![
        text(&event["description"]).to_owned(),
        "[event.schema.json](../event.schema.json) states the same as a JSON Schema. [Events](events.md) says when \
         each is exported. A time is RFC 3339 text in UTC, with nine decimals."
            .to_owned(),
        contents(event, anchor),
        "## EventType".to_owned(),
        table(["Value", "Meaning", "Always has", "Reasons"], types),
    ];
    blocks.extend(
        parts().into_iter().filter(|name| *name != "EventType").flat_map(|name| section("##", name, anchor)),
    );
    assert_current(
        "docs/reference/event-fields.md",
        &page("Event fields", "common/model/src/event/json.rs", blocks),
    );
}
