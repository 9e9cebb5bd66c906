//! Silences: for a time, the alerts that they choose do not fire.

use hopscope_inventory::{IdOrName, Inventory, LabelQuery, Selector};
use hopscope_model::{Span, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::alert::{Subject, check_kinds};
use super::config::words;

pub const MAX_SILENCES: usize = 1000;
const LONGEST: Span = Span::from_secs(365 * 86_400);
const MAX_TEXT_CHARS: usize = 200;

/// The alerts that meet all of its conditions do not fire until it ends. With none, it silences every alert.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Silence {
    /// It replaces any silence of the same name.
    pub name: String,
    /// Its end, within a year.
    pub until: Timestamp,
    /// The [kinds](alerts.md#kinds) that it silences.
    #[serde(default, deserialize_with = "words", skip_serializing_if = "Vec::is_empty")]
    pub kind: Vec<String>,
    /// A node, by ID or name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<IdOrName>,
    /// A port, by number or name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress_port: Option<IdOrName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_id: Option<u8>,
    /// Labels of the inventory that must all hold, such as `role=spine, site=ams`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<LabelQuery>,
    /// Why, for those who come after you.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
}

impl Silence {
    fn selector(&self) -> Selector<'_> {
        let Self { node, egress_port, queue_id, label, .. } = self;
        Selector {
            node: node.as_ref(),
            egress_port: egress_port.as_ref(),
            queue_id: queue_id.as_ref(),
            label: label.as_ref(),
        }
    }

    pub(super) fn covers(&self, subject: &Subject, inventory: &Inventory) -> bool {
        subject.meets(&self.kind, &self.selector(), inventory)
    }

    pub(super) fn check(&self, now: Timestamp, inventory: &Inventory) -> Result<(), String> {
        let is_text =
            |text: &String| text.chars().count() <= MAX_TEXT_CHARS && !text.contains(char::is_control);
        if self.name.is_empty() || !is_text(&self.name) || !self.comment.iter().all(is_text) {
            return Err(format!(
                "a silence's name and comment are 1 to {MAX_TEXT_CHARS} printable characters"
            ));
        }
        if self.until <= now || self.until > now + LONGEST {
            return Err(format!("until: a silence must end after now, which is {now}, and within a year"));
        }
        check_kinds(&self.kind)?;
        self.selector().check(inventory)
    }
}
