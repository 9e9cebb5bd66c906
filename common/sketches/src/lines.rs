//! An answer as JSON lines that each stand alone, for `hopscope top` and Kafka.

use serde_json::{Map, Value};

/// Each list of an answer, and the `type` of its lines.
const LISTS: [(&str, &str); 5] = [
    ("heavy_hitters", "heavy_hitter"),
    ("heavy_changes", "heavy_change"),
    ("superspreaders", "superspreader"),
    ("flow_sizes", "flow_size"),
    ("ports", "port_rate"),
];
/// What no figure should be read without.
const CONTEXT: [&str; 4] = ["start", "end", "basis", "partial"];

/// Of an [`TrafficReport`](crate::Answer) in JSON: a line of type `traffic`, then one for each item.
pub fn lines_of(answer: &Value) -> Vec<Value> {
    let line = |kind: &str, item: &Value| {
        let own = item.as_object().into_iter().flatten().filter(|(_, value)| !value.is_array());
        let mut line = Map::from_iter([("type".to_owned(), kind.into())]);
        line.extend(own.map(|(name, value)| (name.clone(), value.clone())));
        line.extend(CONTEXT.map(|name| (name.to_owned(), answer[name].clone())));
        Value::Object(line)
    };
    let items = LISTS.into_iter().flat_map(|(list, kind)| {
        answer[list].as_array().into_iter().flatten().map(move |item| line(kind, item))
    });
    [line("traffic", answer)].into_iter().chain(items).collect()
}
