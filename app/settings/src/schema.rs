//! The JSON Schema of the settings, and the limits that it states.
//!
//! | In `#[schemars(…)]` | Means |
//! |---|---|
//! | `range(min = 1, max = 4)` | a number's limits |
//! | `extend("powerOfTwo" = true)` | that it is a power of two as well |
//! | `extend("formatMinimum" = "1s", "formatMaximum" = "1h")` | a duration's limits |
//! | `length(max = 64)` | a list's most entries |
//! | `length(min = 1)` | that a text is not empty |
//! | `extend("writeOnly" = true)` | a secret, which is never shown and has a twin that ends in `_file` |

use std::sync::LazyLock;

use hopscope_model::Span;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::Config;

pub static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let generator = SchemaSettings::default().with(|it| it.inline_subschemas = true).into_generator();
    generator.into_root_schema_for::<Config>().into()
});

pub(crate) fn join(section: &str, name: &str) -> String {
    if section.is_empty() { name.to_owned() } else { format!("{section}.{name}") }
}

/// The keys of a section or of a list's entry, each with its schema.
pub fn fields(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

/// What a number or a duration must be, such as `from 1 to 4`.
pub fn range_in_words(schema: &Value) -> Option<String> {
    let range = match bounds(schema).map(|bound| bound.map(unquoted)) {
        [Some(least), Some(most)] => format!("from {least} to {most}"),
        [Some(least), None] if least != "0" => format!("at least {least}"),
        [None, Some(most)] => format!("{most} or less"),
        _ => return None,
    };
    Some(if schema["powerOfTwo"] == true { format!("a power of two {range}") } else { range })
}

fn bounds(schema: &Value) -> [Option<&Value>; 2] {
    [("minimum", "formatMinimum"), ("maximum", "formatMaximum")]
        .map(|(of_number, of_duration)| schema.get(of_number).or(schema.get(of_duration)))
}

fn unquoted(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A number, or a duration's nanoseconds.
fn magnitude(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| Some(value.as_str()?.parse::<Span>().ok()?.0))
}

fn is_in_range(schema: &Value, value: &Value) -> bool {
    let [least, most] = bounds(schema).map(|bound| bound.and_then(magnitude));
    magnitude(value).is_none_or(|value| {
        (least.unwrap_or(0)..=most.unwrap_or(u64::MAX)).contains(&value)
            && (schema["powerOfTwo"] != true || value.is_power_of_two())
    })
}

/// The error names the key at fault.
pub(crate) fn check_limits(config: &Config) -> Result<(), String> {
    check("", &SCHEMA, &json!(config))
}

fn check(key: &str, schema: &Value, value: &Value) -> Result<(), String> {
    match value {
        Value::Object(_) => {
            fields(schema).try_for_each(|(name, field)| check(&join(key, name), field, &value[name]))
        }
        Value::Array(entries) => match schema["maxItems"].as_u64() {
            Some(most) if entries.len() as u64 > most => {
                Err(format!("{key} may have {most} entries at most"))
            }
            _ => (0..)
                .zip(entries)
                .try_for_each(|(at, entry)| check(&format!("{key}[{at}]"), &schema["items"], entry)),
        },
        _ if value == "" && schema["minLength"] == 1 => Err(format!("{key} must not be empty")),
        _ if is_in_range(schema, value) => Ok(()),
        _ => Err(format!(
            "{key} must be {}, not {}",
            range_in_words(schema).unwrap_or_default(),
            unquoted(value)
        )),
    }
}
