//! What an alert says, whatever its receiver's format.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use hopscope_explain::{Incident, Place};
use hopscope_inventory::{Inventory, Selector};
use hopscope_model::{IncidentKind, Names, Severity, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub const SILENT_SWITCH: &str = "silent_switch";
pub const TELEMETRY_LOSS: &str = "telemetry_loss";
pub const FAILING_SINK: &str = "failing_sink";
pub const FAILING_STORAGE: &str = "failing_storage";
pub const OBJECTIVE: &str = "objective";
pub const HELD_BACK: &str = "held_back";
const OWN_KINDS: [&str; 6] =
    [SILENT_SWITCH, TELEMETRY_LOSS, FAILING_SINK, FAILING_STORAGE, OBJECTIVE, HELD_BACK];
/// The incident's page has the others.
const FLOWS_LISTED: usize = 10;

pub fn check_kinds(kinds: &[String]) -> Result<(), String> {
    let known = Vec::from_iter(IncidentKind::ALL.iter().map(|kind| kind.name()).chain(OWN_KINDS));
    match kinds.iter().find(|kind| !known.contains(&kind.as_str())) {
        Some(kind) => Err(format!("kind: `{kind}` is not one of {}", known.join(", "))),
        None => Ok(()),
    }
}

/// A kind of receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Channel {
    Webhook,
    Alertmanager,
    Slack,
    Syslog,
}

impl Channel {
    pub const ALL: [Self; 4] = [Self::Webhook, Self::Alertmanager, Self::Slack, Self::Syslog];

    pub fn name(self) -> &'static str {
        ["webhook", "alertmanager", "slack", "syslog"][self as usize]
    }
}

/// What an alert is about. One of an incident also has that incident's other fields, with its first 10 flows.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "AlertSubject")]
pub struct Subject {
    pub id: String,
    /// That of the incident, or [one that only alerts have](alerts.md#kinds).
    pub kind: String,
    pub severity: Severity,
    pub time: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Timestamp>,
    pub summary: String,
    /// Its page in the console.
    pub link: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_id: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_id: Option<u8>,
    /// The other end of a link or a pair.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub far_end: Option<Place>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port_name: Option<String>,
    /// The inventory's labels of its place.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub details: Map<String, Value>,
}

/// Makes subjects, with the names that hold now.
pub struct Author<'a> {
    pub inventory: &'a Inventory,
    pub console_url: &'a str,
    pub now: Timestamp,
}

impl Author<'_> {
    /// One that no other thing gets, now or later.
    pub fn id_of(&self, thing: impl Hash) -> String {
        let mut id = DefaultHasher::new();
        (thing, self.now).hash(&mut id);
        format!("{:016x}", id.finish())
    }

    /// `page` is the console's.
    pub fn subject(&self, kind: &str, severity: Severity, page: &str, summary: String) -> Subject {
        Subject {
            id: self.id_of(&summary),
            kind: kind.into(),
            severity,
            time: self.now,
            end: None,
            summary,
            link: format!("{}/{page}", self.console_url),
            node_id: None,
            egress_port: None,
            queue_id: None,
            far_end: None,
            node_name: None,
            port_name: None,
            labels: BTreeMap::new(),
            details: Map::new(),
        }
    }

    pub fn place(&self, subject: Subject, Place { node_id, egress_port, queue_id }: Place) -> Subject {
        let labels = self.inventory.labels(node_id, egress_port);
        Subject {
            node_id: Some(node_id),
            egress_port,
            queue_id,
            node_name: self.inventory.node(node_id).map(str::to_owned),
            port_name: egress_port.and_then(|port| self.inventory.port(node_id, port)).map(str::to_owned),
            labels: labels.map(|(label, value)| (label.to_owned(), value.to_owned())).collect(),
            ..subject
        }
    }

    pub fn of_incident(&self, incident: &Incident) -> Subject {
        let Incident { id, kind, severity, time, end, far_end, place, .. } = *incident;
        let subject =
            self.subject(kind.name(), severity, &format!("incident?id={id}"), incident.summary.clone());
        let mut subject = self.place(Subject { id: id.to_string(), time, end, far_end, ..subject }, place);
        let flows = incident.flows.iter().take(FLOWS_LISTED).copied().collect();
        if let (Value::Object(mut details), own) =
            (json!(Incident { flows, ..incident.clone() }), json!(subject))
        {
            details.retain(|field, _| own.get(field).is_none());
            subject.details = details;
        }
        subject
    }
}

impl Subject {
    /// One that has no place meets no condition on places.
    pub fn meets(&self, kinds: &[String], selector: &Selector<'_>, inventory: &Inventory) -> bool {
        let Selector { node, egress_port, queue_id, label } = selector;
        let is_anywhere = node.is_none() && egress_port.is_none() && queue_id.is_none() && label.is_none();
        let near = self.node_id.map(|node_id| Place {
            node_id,
            egress_port: self.egress_port,
            queue_id: self.queue_id,
        });
        let mut places = near.into_iter().chain(self.far_end);
        (kinds.is_empty() || kinds.contains(&self.kind))
            && (is_anywhere
                || places.any(|it| selector.matches(inventory, it.node_id, it.egress_port, it.queue_id)))
    }

    /// As Alertmanager takes them. hopscope's own replace any of the inventory that have the same name.
    pub fn alertmanager_labels(&self, alert_id: &str) -> Labels {
        let legal = |name: &String| {
            let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("label_{name}") }
        };
        let own = [
            ("alertname", Some(format!("hopscope_{}", self.kind))),
            ("alert_id", Some(alert_id.to_owned())),
            ("severity", Some(self.severity.name().to_owned())),
            ("node_id", self.node_id.map(|id| id.to_string())),
            ("egress_port", self.egress_port.map(|port| port.to_string())),
            ("queue_id", self.queue_id.map(|id| id.to_string())),
            ("node_name", self.node_name.clone()),
            ("port_name", self.port_name.clone()),
        ];
        let own = own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        self.labels.iter().map(|(name, value)| (legal(name), value.clone())).chain(own).collect()
    }
}

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Firing,
    Resolved,
    /// For Alertmanager alone: the alert goes on under labels with a higher severity.
    Replaced,
}

/// One message to a receiver.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    pub status: Status,
    /// The alert's, which stays the same whatever becomes of its incident.
    pub id: String,
    /// When hopscope decided to send it.
    pub time: Timestamp,
    /// How many incidents the alert has stood for.
    pub incidents: u64,
    pub subject: Subject,
    /// Alertmanager knows an alert by these, so a rename must not change them.
    pub labels: Labels,
}

impl Notice {
    /// For people, such as `FIRING warning drops`.
    pub fn headline(&self) -> String {
        let status = if self.status == Status::Firing { "FIRING" } else { "RESOLVED" };
        format!("{status} {} {}", self.subject.severity.name(), self.subject.kind)
    }

    /// On one line.
    pub fn sentence(&self) -> String {
        let Subject { summary, details, .. } = &self.subject;
        let next_step =
            details.get("next_step").and_then(Value::as_str).filter(|_| self.status == Status::Firing);
        let others =
            (self.incidents > 1).then(|| format!("This was one of {} incidents there.", self.incidents));
        let parts = [Some(summary.as_str()), next_step, others.as_deref()];
        let sentences = parts.into_iter().flatten().map(|part| part.trim_end_matches('.').to_owned() + ".");
        Vec::from_iter(sentences).join(" ").replace(char::is_control, " ")
    }
}
