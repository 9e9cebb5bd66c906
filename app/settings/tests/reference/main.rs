//! Writes `docs/reference/settings.md` from the schema of the settings.

use expect_test::expect_file;
use hopscope_settings::schema::{SCHEMA, fields, range_in_words};
use serde_json::Value;

#[test]
fn reference_of_settings_is_up_to_date() {
    let mut page = format!("{}\n## Keys outside a section\n\n", include_str!("head.md"));
    write_section(&mut page, "", &SCHEMA, &Value::Null);
    expect_file!["../../../../docs/reference/settings.md"].assert_eq(&page);
}

/// The table of a section's keys, then the sections and lists within it. `prefix` ends in a dot, or is empty.
fn write_section(page: &mut String, prefix: &str, section: &Value, parent: &Value) {
    let (tables, settings): (Vec<_>, Vec<_>) =
        fields(section).partition(|(_, field)| entry_of(field).get("properties").is_some());
    *page += "| Key | Default | Meaning |\n|---|---|---|\n";
    for (name, field) in settings {
        let key = format!("{prefix}{name}");
        let is_required = section["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name));
        let default = match &field["default"] {
            _ if is_required => "required".to_owned(),
            Value::Null => "not set".to_owned(),
            value => format!("`{value}`"),
        };
        let mut meaning = meaning(&key, field);
        if field["description"] == parent["properties"][name]["description"] {
            meaning = format!("As `{}.{name}`, for this entry.", prefix.split('.').next().unwrap());
        }
        *page += &format!("| `{key}` | {default} | {meaning} |\n");
        if field["writeOnly"] == true {
            *page += &format!("| `{key}_file` | not set | A file that holds `{key}`. |\n");
        }
    }
    for (name, table) in tables {
        let key = format!("{prefix}{name}");
        let (heading, prefix) = match table["type"] == "array" {
            true => (format!("[[{key}]]"), format!("{key}[].")),
            false => (format!("[{key}]"), format!("{key}.")),
        };
        *page += &format!("\n## `{heading}`\n\n{}\n\n", meaning(&key, table));
        write_section(page, &prefix, entry_of(table), section);
    }
}

/// The schema of a list's entries, or else the field's own.
fn entry_of(field: &Value) -> &Value {
    field.get("items").unwrap_or(field)
}

/// The doc comment, then the limits.
fn meaning(key: &str, field: &Value) -> String {
    let description = field["description"].as_str().unwrap_or_else(|| panic!("{key} needs a doc comment"));
    let choices = choices(field);
    let sentences = [
        Some(description.replace('\n', " ")),
        range_in_words(field).map(|range| format!("It must be {range}.")),
        choices.split_last().map(|(last, others)| format!("It is {} or {last}.", others.join(", "))),
        field.get("maxItems").map(|most| format!("There can be {most} entries.")),
        field.get("minLength").map(|_| "It must not be empty.".to_owned()),
    ];
    Vec::from_iter(sentences.into_iter().flatten()).join(" ")
}

/// An enum's schema has several shapes, which depend on its doc comments and on whether it is optional.
fn choices(schema: &Value) -> Vec<String> {
    match schema {
        Value::String(choice) => vec![format!("`{choice}`")],
        Value::Array(items) => items.iter().flat_map(choices).collect(),
        Value::Object(_) => {
            ["const", "enum", "oneOf", "anyOf"].iter().flat_map(|it| choices(&schema[it])).collect()
        }
        _ => Vec::new(),
    }
}
