//! Names in points. They are fields and never tags, so that a new name starts no new series.

use std::fmt::Display;

use hopscope_model::{CulpritLabel, EndNames, EventNames, FlowNames, Names, PlaceNames};

use super::line::Lines;
use super::points::joined;

impl Lines {
    pub fn string_if_known(&mut self, key: &str, value: Option<impl Display>) -> &mut Self {
        value.into_iter().fold(self, |lines, value| lines.string(key, value))
    }

    pub fn place_names(&mut self, PlaceNames { node_name, port_name }: PlaceNames) -> &mut Self {
        self.string_if_known("node_name", node_name).string_if_known("port_name", port_name)
    }

    pub fn end_names(&mut self, EndNames { src_name, dst_name }: &EndNames) -> &mut Self {
        self.string_if_known("src_name", src_name.as_ref()).string_if_known("dst_name", dst_name.as_ref())
    }

    /// `node_label` is what a picker shows for the node, whether or not it has a name.
    pub fn node_label(&mut self, node_id: u32, names: &dyn Names) -> &mut Self {
        match names.node(node_id) {
            Some(name) => {
                self.string("node_name", name).string("node_label", format_args!("{name} ({node_id})"))
            }
            None => self.string("node_label", format_args!("node {node_id}")),
        }
    }

    pub fn event_names(&mut self, names: EventNames) {
        let EventNames {
            place,
            flow,
            previous_path_names,
            next_node_name,
            culprit_labels,
            previous_switch_names: _,
        } = names;
        let FlowNames { ends, path_names, switch_names } = flow;
        self.place_names(place).string_if_known("next_node_name", next_node_name);
        self.end_names(&ends);
        for (key, path) in [("path_names", &path_names), ("previous_path_names", &previous_path_names)] {
            let shown = path
                .as_ref()
                .map(|it| joined(it, " > ", |name, f| f.write_str(name.as_deref().unwrap_or("-"))));
            self.string_if_known(key, shown);
        }
        let switch_names =
            switch_names.map(|all| Vec::from_iter(all.into_iter().map(|it| it.unwrap_or("-".into()))));
        self.string_if_known("switch_names", switch_names.map(|all| all.join(", ")));
        if !culprit_labels.is_empty() {
            let show = |it: &CulpritLabel, f: &mut std::fmt::Formatter<'_>| write!(f, "{} {it}", it.share);
            self.string("culprit_labels", joined(&culprit_labels, ", ", show));
        }
    }
}
