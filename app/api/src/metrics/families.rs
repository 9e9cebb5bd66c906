//! Prometheus's text format. Written here because prometheus-client writes only OpenMetrics, which names counters
//! differently, and filling the prometheus crate's structures takes more code than this.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

/// The samples of one metric must stand together, in whatever order they are added.
#[derive(Default)]
pub struct Families(BTreeMap<String, String>);

pub type Labels = [(&'static str, String)];

impl Families {
    pub fn gauge(&mut self, name: &str, help: &str, labels: &Labels, value: impl Display) {
        self.add(format!("hopscope_{name}"), "gauge", help, labels, value);
    }

    pub fn counter(&mut self, name: &str, help: &str, labels: &Labels, value: u64) {
        self.add(format!("hopscope_{name}_total"), "counter", help, labels, value);
    }

    fn add(&mut self, name: String, kind: &str, help: &str, labels: &Labels, value: impl Display) {
        let text = self
            .0
            .entry(name.clone())
            .or_insert_with(|| format!("# HELP {name} {help}.\n# TYPE {name} {kind}\n"));
        let pairs: Vec<_> =
            labels.iter().map(|(label, text)| format!("{label}=\"{}\"", escape(text))).collect();
        let labels = if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
        let _ = writeln!(text, "{name}{labels} {value}");
    }

    pub fn into_text(self) -> String {
        self.0.into_values().collect()
    }
}

/// Names come from users, and reasons from other processes.
fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}
