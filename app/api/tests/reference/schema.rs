//! Reads the JSON schemas of the OpenAPI document, and puts them into words.

use hopscope_api::OPENAPI;
use serde_json::Value;

use crate::table;

pub fn component(name: &str) -> &'static Value {
    OPENAPI["components"]["schemas"].get(name).unwrap_or_else(|| panic!("no schema is named {name}"))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

/// Of a list of texts, or of one text.
pub fn texts(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}

pub fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// The name of the component that it refers to.
pub fn target(schema: &Value) -> Option<&str> {
    schema["$ref"].as_str()?.rsplit('/').next()
}

/// Adds the components that `schema` needs, each after those that it needs itself.
pub fn add_dependencies<'a>(schema: &'a Value, names: &mut Vec<&'a str>) {
    match (target(schema), schema) {
        (Some(name), _) => add_component(name, names),
        (_, Value::Object(fields)) => fields.values().for_each(|it| add_dependencies(it, names)),
        (_, Value::Array(items)) => items.iter().for_each(|it| add_dependencies(it, names)),
        _ => {}
    }
}

pub fn add_component<'a>(name: &'a str, names: &mut Vec<&'a str>) {
    if !names.contains(&name) {
        add_dependencies(component(name), names);
        names.push(name);
    }
}

/// The schemas of which a value meets one, if it has no type of its own.
pub fn alternatives(schema: &Value) -> Option<&Vec<Value>> {
    schema["anyOf"].as_array().filter(|_| schema["type"].is_null())
}

pub fn is_required(object: &Value, field: &str) -> bool {
    texts(&object["required"]).any(|name| name == field)
}

/// Such as "list of integer or null". `link` gives the address of a component's description.
pub fn type_in_words(schema: &Value, link: fn(&str) -> String) -> String {
    if let Some(name) = target(schema) {
        return format!("[{name}]({})", link(name));
    }
    if let Some(alternatives) = alternatives(schema) {
        return Vec::from_iter(alternatives.iter().map(|it| type_in_words(it, link))).join(" or ");
    }
    if schema["enum"][0].is_string() {
        return crate::quoted(texts(&schema["enum"]), " or ");
    }
    let words = |kind| match kind {
        "array" => match type_in_words(&schema["items"], link) {
            items if items.contains(" or ") => format!("list of ({items})"),
            items => format!("list of {items}"),
        },
        "object" if schema["additionalProperties"].is_object() => {
            format!("{} by name", type_in_words(&schema["additionalProperties"], link))
        }
        "string" if schema["format"] == "date-time" => "time".to_owned(),
        "string" => "text".to_owned(),
        kind => kind.to_owned(),
    };
    let kinds = Vec::from_iter(texts(&schema["type"]).map(words));
    if kinds.is_empty() { "any".to_owned() } else { kinds.join(" or ") }
}

/// Each name of an enum with its meaning.
pub fn variants(schema: &Value) -> impl Iterator<Item = (&str, &str)> {
    texts(&schema["enum"]).enumerate().map(|(at, name)| (name, text(&schema["x-enum-descriptions"][at])))
}

/// A table of an object's fields, or of an enum's names.
pub fn contents(schema: &Value, link: fn(&str) -> String) -> String {
    let fields = entries(&schema["properties"]).map(|(name, field)| {
        let optional = if is_required(schema, name) { "" } else { ", optional" };
        [format!("`{name}`"), type_in_words(field, link) + optional, text(&field["description"]).to_owned()]
    });
    let names = variants(schema).map(|(name, meaning)| [format!("`{name}`"), meaning.to_owned()]);
    table(["Field", "Type", "Meaning"], fields) + &table(["Value", "Meaning"], names)
}

pub fn section(level: &str, name: &str, link: fn(&str) -> String) -> [String; 3] {
    let schema = component(name);
    [format!("{level} {name}"), text(&schema["description"]).to_owned(), contents(schema, link)]
}

pub fn anchor(name: &str) -> String {
    format!("#{}", name.to_lowercase())
}
