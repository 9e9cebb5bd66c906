//! The OpenAPI document, made from the routes and the schemars schemas of their types.
//!
//! utoipa would derive a second schema for every type, and aide finds parameters only in `Query<T>`, whose errors
//! do not name the parameter as ours do.

use hopscope_model::{FILTERS, Filter, FilterKind};
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::access::Role;
use crate::error::ErrorBody;
use crate::route::Route;

const DESCRIPTION: &str = "Durations are nanoseconds. What a switch did not report is absent. Fields may be added. \
    Where no token is set, a Host that is not an address, localhost or one of http.allowed_hosts gets 403.";

const TOKEN: &str = "Needed if http.token is set. Where x-role is `reader`, http.read_token will do too.";

pub fn document(routes: &[Route]) -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let (mut responses, mut requests) =
        (settings.clone().for_serialize().into_generator(), settings.into_generator());
    let mut paths = json!({});
    for route in routes {
        paths[route.path][route.method.as_str().to_lowercase()] =
            operation(route, &mut requests, &mut responses);
    }
    let error = json!({"application/json": {"schema": responses.subschema_for::<ErrorBody>()}});
    // A type that goes both ways is described as it is read, which allows all that is written.
    let mut schemas = responses.take_definitions(false);
    schemas.extend(requests.take_definitions(false));
    schemas.sort_keys();
    json!({
        "openapi": "3.1.0",
        "info": {"title": "hopscope", "version": "1", "description": DESCRIPTION},
        "security": [{}, {"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer", "description": TOKEN},
            },
            "responses": {"Error": {"description": "Refused or failed.", "content": error}},
            "parameters": Value::from_iter(FILTERS.iter().map(|it| (it.name, filter_parameter(it)))),
            "schemas": Value::from_iter(schemas.into_iter().map(|(name, schema)| (name, published(schema)))),
        },
    })
}

fn operation(route: &Route, requests: &mut SchemaGenerator, responses: &mut SchemaGenerator) -> Value {
    let doc = Vec::from_iter(route.doc.iter().map(|line| line.trim())).join("\n");
    let (summary, description) = doc.split_once("\n\n").unwrap_or((&doc, ""));

    let in_path = route.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let in_path = in_path
        .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
    let filters = route.listing.into_iter().flat_map(|listing| listing.filters());
    let filters = filters.map(|filter| json!({"$ref": format!("#/components/parameters/{}", filter.name)}));
    let own = route.parameters.iter().map(|it| {
        let schema = published((it.schema)(requests));
        json!({"name": it.name, "in": "query", "required": it.is_required, "schema": schema, "description": it.help})
    });
    let parameters = Vec::from_iter(in_path.chain(filters).chain(own));

    let mut done = json!({"description": "Done.", "content": {}});
    let schema = published((route.response)(responses));
    if schema["type"] != "null" {
        done["content"]["application/json"] = json!({"schema": schema});
    }
    if let Some(media_type) = route.file_type {
        let is_text = media_type.starts_with("text/");
        done["content"][media_type] = if is_text { json!({"schema": {"type": "string"}}) } else { json!({}) };
        // A file has no field for its cursor.
        if route.parameters.iter().any(|it| it.name == "cursor") {
            done["headers"][NEXT_HEADER] =
                json!({"description": "With a file, the next cursor.", "schema": {"type": "string"}});
        }
    }

    let mut operation = json!({
        "operationId": route.operation_id,
        "summary": summary,
        "description": description,
        "x-role": route.role,
        "parameters": parameters,
        "responses": {"200": done, "default": {"$ref": "#/components/responses/Error"}},
    });
    if let Some(schema) = route.request {
        operation["requestBody"] =
            json!({"required": true, "content": {"application/json": {"schema": schema(requests)}}});
    }
    if route.role == Role::Anyone {
        operation["security"] = json!([]);
    }
    operation
}

pub const NEXT_HEADER: &str = "hopscope-next";

fn filter_parameter(filter: &Filter) -> Value {
    let schema = match filter.kind {
        FilterKind::Number(_) if filter.takes_name() => json!({"type": ["integer", "string"]}),
        FilterKind::Number(most) => json!({"type": "integer", "minimum": 0, "maximum": most}),
        _ => json!({"type": "string"}),
    };
    json!({"name": filter.name, "in": "query", "schema": schema, "description": filter.help})
}

/// Turns what schemars derives into what clients can rely on, at every depth.
fn published(schema: impl Into<Value>) -> Value {
    let mut value = schema.into();
    if let Ok(schema) = <&mut Schema>::try_from(&mut value) {
        RecursiveTransform(|schema: &mut Schema| {
            if let Some(schema) = schema.as_object_mut() {
                omit_rather_than_null(schema);
                spell_out_format(schema);
                join_variants(schema);
                // Fields may be added.
                schema.retain(|keyword, value| keyword != "additionalProperties" || *value != false);
            }
        })
        .transform(schema);
    }
    value
}

/// An `Option` that may be left out is never null, and a field that is always written has no use for a default.
fn omit_rather_than_null(object: &mut Map<String, Value>) {
    let required = object.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let Some(Value::Object(properties)) = object.get_mut("properties") else { return };
    for (name, field) in properties.iter_mut().filter_map(|(name, it)| Some((name, it.as_object_mut()?))) {
        if required.iter().any(|it| it == name) {
            field.shift_remove("default");
            continue;
        }
        if let Some(Value::Array(types)) = field.get_mut("type") {
            types.retain(|it| it != "null");
            if let [only] = &types[..] {
                field["type"] = only.clone();
            }
        }
        if let Some([Value::Object(only), null]) =
            field.get("anyOf").and_then(Value::as_array).map(Vec::as_slice)
            && null["type"] == "null"
        {
            field.extend(only.clone());
            field.shift_remove("anyOf");
        }
    }
}

/// Validators do not know schemars's own formats.
fn spell_out_format(schema: &mut Map<String, Value>) {
    match schema.get("format").and_then(Value::as_str) {
        Some("ip") => drop(schema.insert("anyOf".into(), json!([{"format": "ipv4"}, {"format": "ipv6"}]))),
        Some("uint32") => drop(schema.entry("maximum").or_insert(u32::MAX.into())),
        Some("uint8" | "uint16" | "uint64" | "uint") => {}
        _ => return,
    }
    schema.shift_remove("format");
}

/// schemars splits an enum whose variants have doc comments into a `oneOf`, which makes for poor generated clients.
fn join_variants(schema: &mut Map<String, Value>) {
    let Some(Value::Array(variants)) = schema.get("oneOf") else { return };
    let (mut names, mut descriptions) = (Vec::new(), Vec::new());
    for variant in variants {
        match (&variant["const"], &variant["enum"]) {
            (Value::Null, Value::Array(undocumented)) => names.extend(undocumented.clone()),
            (name @ Value::String(_), _) => names.push(name.clone()),
            _ => return,
        }
        descriptions.resize(names.len(), variant["description"].as_str().unwrap_or("").to_owned());
    }
    schema.shift_remove("oneOf");
    let joined =
        [("type", json!("string")), ("enum", json!(names)), ("x-enum-descriptions", json!(descriptions))];
    schema.extend(joined.map(|(keyword, value)| (keyword.to_owned(), value)));
}
