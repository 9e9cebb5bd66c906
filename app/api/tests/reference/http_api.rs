//! The manual's page of routes.

use hopscope_api::OPENAPI;
use serde_json::Value;

use crate::schema::{self, add_dependencies, anchor, contents, entries, target, text, type_in_words};
use crate::{assert_current, event, page, quoted, table};

const INTRODUCTION: &str = r#"
A collector serves the API on `127.0.0.1:7470`, or on `http.listen`. `/api/v1/openapi.json` describes it for
programs, and there is a [Python client](../guides/python.md).

```sh
curl 'http://127.0.0.1:7470/api/v1/events?type=flow_path&reason=change&dst_ip=10.3.0.0/16&limit=10'
```

- With `http.token` set, a request needs the header `Authorization: Bearer TOKEN`. Without a token, hopscope
  [checks `Host` and `Origin`](../guides/security.md).
- `http.read_token` does as well, except for the routes that need an `operator`. Those answer it with 403.
- An error is `{"error": "…"}`. A route that takes parameters refuses an unknown or unreadable one by name.
- A list is `{"items": [...], "next": cursor}`. Pass `next` as `cursor` until it is `null`.
- Times are RFC 3339 text, and durations are nanoseconds. What a switch did not report is absent. Fields may be added.
- A route sees only its own collector's share. If that has [a list of collectors](../guides/production.md#add-collectors),
  `collector=NAME` has another one answer, with the same token, and `scope=all` joins their incidents or answers to
  `why`. A collector that gives no answer is a 502, or is named in a joined answer's `unanswered`.
"#;

/// Events and the ledger have pages of their own.
fn link(name: &str) -> String {
    match name {
        "Event" => "event-fields.md".to_owned(),
        _ if event::parts().contains(&name) => format!("event-fields.md{}", anchor(name)),
        _ if name.ends_with("Ledger") => "ledger.md".to_owned(),
        _ => anchor(name),
    }
}

fn operations() -> impl Iterator<Item = (String, &'static Value)> {
    entries(&OPENAPI["paths"]).flat_map(|(path, methods)| {
        entries(methods)
            .map(move |(method, operation)| (format!("{} {path}", method.to_uppercase()), operation))
    })
}

fn describe(title: &str, operation: &Value) -> Vec<String> {
    let parameters = operation["parameters"].as_array().unwrap();
    let filters = quoted(parameters.iter().filter_map(target), ", ");
    let own = parameters.iter().filter(|it| it["in"] == "query").map(|it| {
        let required = if it["required"] == true { ", required" } else { "" };
        let kind = type_in_words(&it["schema"], link) + required;
        [format!("`{}`", text(&it["name"])), kind, text(&it["description"]).to_owned()]
    });
    let mut blocks = vec![
        format!("### {title}"),
        format!("{}.", text(&operation["summary"])),
        text(&operation["description"]).to_owned(),
        if filters.is_empty() { filters } else { format!("It takes the [filters](filters.md) {filters}.") },
        table(["Parameter", "Type", "Meaning"], own),
    ];
    for (_, body) in entries(&operation["requestBody"]["content"]) {
        blocks.push(format!("Request: {}.", type_in_words(&body["schema"], link)));
    }
    for (media_type, body) in entries(&operation["responses"]["200"]["content"]) {
        let (schema, fields) = (&body["schema"], &body["schema"]["properties"]);
        let is_page = entries(fields).map(|(name, _)| name).eq(["items", "next"]);
        blocks.push(match media_type.as_str() {
            "application/json" if is_page => format!("Answer: a {}.", type_in_words(&fields["items"], link)),
            "application/json" if fields.is_object() => format!("Answer:\n\n{}", contents(schema, link)),
            "application/json" => format!("Answer: {}.", type_in_words(schema, link)),
            _ => format!("Answer: `{media_type}`."),
        });
    }
    blocks
}

#[test]
fn reference_http_api() {
    let index = operations().map(|(title, operation)| {
        let anchor = anchor(&title.replace(['/', '{', '}', '.'], "").replace(' ', "-"));
        [
            format!("[`{title}`]({anchor})"),
            text(&operation["summary"]).to_owned(),
            text(&operation["x-role"]).to_owned(),
        ]
    });
    let mut blocks =
        vec![INTRODUCTION.to_owned(), "## Routes".to_owned(), table(["Route", "Purpose", "Who may"], index)];
    blocks.extend(operations().flat_map(|(title, operation)| describe(&title, operation)));

    let mut types = Vec::new();
    operations().for_each(|(_, operation)| add_dependencies(&operation["responses"]["200"], &mut types));
    types.retain(|name| link(name).starts_with('#'));
    types.sort();
    blocks.push("## Types".to_owned());
    blocks.extend(types.into_iter().flat_map(|name| schema::section("###", name, link)));
    assert_current("docs/reference/http-api.md", &page("HTTP API", "app/api/src/routes/", blocks));
}
