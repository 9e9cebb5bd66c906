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
        let name = format!("hopscope_{name}");
        sample(self.family(&name, "gauge", help), &name, labels, value);
    }

    pub fn counter(&mut self, name: &str, help: &str, labels: &Labels, value: u64) {
        let name = format!("hopscope_{name}_total");
        sample(self.family(&name, "counter", help), &name, labels, value);
    }

    /// `counts` has one for each bound and one for what is above all, and is not yet cumulative.
    pub fn histogram(
        &mut self,
        name: &str,
        help: &str,
        labels: &Labels,
        bounds: impl Iterator<Item = f64>,
        counts: &[u64],
        sum: f64,
    ) {
        let name = format!("hopscope_{name}");
        let (text, mut total) = (self.family(&name, "histogram", help), 0_u64);
        for (bound, count) in bounds.map(|bound| bound.to_string()).chain(["+Inf".into()]).zip(counts) {
            total = total.saturating_add(*count);
            sample(text, &format!("{name}_bucket"), &[labels, &[("le", bound)]].concat(), total);
        }
        sample(text, &format!("{name}_sum"), labels, sum);
        sample(text, &format!("{name}_count"), labels, total);
    }

    fn family(&mut self, name: &str, kind: &str, help: &str) -> &mut String {
        self.0
            .entry(name.to_owned())
            .or_insert_with(|| format!("# HELP {name} {help}.\n# TYPE {name} {kind}\n"))
    }

    pub fn into_text(self) -> String {
        self.0.into_values().collect()
    }
}

fn sample(text: &mut String, name: &str, labels: &Labels, value: impl Display) {
    let pairs: Vec<_> = labels.iter().map(|(label, text)| format!("{label}=\"{}\"", escape(text))).collect();
    let labels = if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
    let _ = writeln!(text, "{name}{labels} {value}");
}

/// Names come from users, and reasons from other processes.
fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}
