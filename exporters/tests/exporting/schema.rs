//! The published JSON Schema keeps step with the events.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::events::{of_sets, samples};

fn schema() -> Value {
    serde_json::from_str(include_str!("../../../docs/event.schema.json")).unwrap()
}

fn assert_declared(value: &Value, rule: &Value, schema: &Value) {
    let rule = rule["$ref"].as_str().map_or(rule, |target| schema.pointer(&target[1..]).unwrap());
    let found = match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| assert_declared(field, &rule["properties"][name], schema));
            "object"
        }
        Value::Array(items) => {
            items.iter().for_each(|item| assert_declared(item, &rule["items"], schema));
            "array"
        }
        Value::String(_) => "string",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        _ => "null",
    };
    assert!(rule["type"].to_string().contains(&format!("\"{found}\"")), "{value} against {rule}");
    assert!(rule["enum"].as_array().is_none_or(|allowed| allowed.contains(value)), "{value} against {rule}");
}

#[test]
fn every_field_is_declared() {
    let schema = schema();
    samples()
        .iter()
        .chain(&of_sets())
        .for_each(|event| assert_declared(&serde_json::to_value(event).unwrap(), &schema, &schema));
    for event in of_sets() {
        assert_eq!(serde_json::from_value(serde_json::to_value(&event).unwrap()).ok(), Some(event));
    }
}

#[test]
fn each_type_requires_just_what_its_barest_event_has() {
    let schema = schema();
    for mut event in samples().split_off(8) {
        match &mut event.body {
            hopscope_model::Body::Drop { queue_id, code, .. } => {
                (*queue_id, *code) = (u8::MAX, hopscope_model::drop_reasons::NO_CODE)
            }
            hopscope_model::Body::HopLatency { hop, .. } => *hop = hopscope_model::UNKNOWN_HOP,
            _ => {}
        }
        let event = serde_json::to_value(event).unwrap();
        let applies = |case: &&Value| {
            case["if"]["properties"]["type"]["enum"].as_array().unwrap().contains(&event["type"])
        };
        let case = schema["allOf"].as_array().unwrap().iter().find(applies).unwrap();
        let required =
            [&schema, &case["then"]].into_iter().flat_map(|rule| rule["required"].as_array().unwrap());
        let required: BTreeSet<_> = required.map(|name| name.as_str().unwrap()).collect();
        assert_eq!(required, event.as_object().unwrap().keys().map(String::as_str).collect());
    }
}
