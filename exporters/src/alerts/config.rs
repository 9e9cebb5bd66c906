//! The `[alerts]` section.

use hopscope_inventory::{IdOrName, Inventory, LabelQuery, Selector};
use hopscope_model::{Severity, Span};
use hopscope_net::Secret;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use smart_default::SmartDefault;

use super::alert::{Channel, Subject, check_kinds};
use super::receiver::{Receiver, web_address};
use crate::CaFile;

/// Where a collector sends [alerts](alerts.md), and which. With no receiver, it sends none. Each receiver's setting may
/// hold up to 8 addresses, with spaces or line ends between them, and every one gets each alert.
#[derive(Clone, Debug, SmartDefault, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AlertsConfig {
    /// The URL that gets each alert as a JSON POST. A user and password in it are sent by HTTP Basic.
    pub webhook: Option<Secret>,
    /// The address of a Prometheus Alertmanager, such as `http://localhost:9093`. List every member of a cluster.
    pub alertmanager: Option<Secret>,
    /// The URL of a Slack incoming webhook.
    pub slack: Option<Secret>,
    /// A syslog server, as `tcp://host:port` or `udp://host:port`. The port is 514 unless given.
    pub syslog: Option<String>,
    /// A PEM file with the certificates of a private authority, which the webhook and Alertmanager are checked against
    /// in place of Mozilla's list.
    #[schemars(with = "Option<String>")]
    pub ca_file: Option<CaFile>,
    /// The console's address as those who get alerts reach it, such as `https://hopscope.example.org`. If it is not
    /// set, links use `http.listen`, with this host's name in place of `0.0.0.0`.
    pub console_url: Option<String>,
    /// An alert is resolved once its cause has been gone for this long. An alert that comes back soon waits ten times
    /// as long.
    #[default(Span::from_secs(30))]
    #[schemars(extend("formatMaximum" = "1d"))]
    pub resolve_after: Span,
    /// How long a switch must be silent, or a sink failing, to be an alert. Loss is measured over this time too.
    #[default(Span::from_secs(60))]
    #[schemars(extend("formatMinimum" = "2s", "formatMaximum" = "1h"))]
    pub patience: Span,
    /// Losing this percentage of the telemetry is an alert.
    #[default = 5]
    #[schemars(range(min = 1, max = 100))]
    pub loss_percent: u8,
    /// The most alerts of each severity that a receiver gets in one `alerts.rate_period`. The others are summed up in
    /// one more.
    #[default = 10]
    #[schemars(range(min = 1, max = 10_000))]
    pub rate_limit: usize,
    /// The period of `alerts.rate_limit`.
    #[default(Span::from_secs(60))]
    #[schemars(extend("formatMinimum" = "1s", "formatMaximum" = "1d"))]
    pub rate_period: Span,
    /// How often Alertmanager is told again what is firing. It must be well below its `resolve_timeout`.
    #[default(Span::from_secs(30))]
    #[schemars(extend("formatMinimum" = "1s"))]
    pub alertmanager_resend: Span,
    /// An alert goes to the receivers of every rule whose conditions it meets. A rule with a limit on `hop_latency`,
    /// `path_latency`, `depth` or `drops` is an objective, and raises alerts of its own. If there are no other rules
    /// than objectives, every receiver gets every alert from `warning` up.
    #[schemars(length(max = 256))]
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, SmartDefault, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// The [kinds](alerts.md#kinds) that it chooses, or all if it is empty.
    #[serde(deserialize_with = "words")]
    pub kind: Vec<String>,
    /// The least severity that it chooses. An objective's alerts have this severity.
    #[default(Severity::Warning)]
    pub severity: Severity,
    /// A node, by ID or name. Either end of a link or a pair will do.
    pub node: Option<IdOrName>,
    /// A port, by number or name.
    pub egress_port: Option<IdOrName>,
    /// A queue.
    pub queue_id: Option<u8>,
    /// Labels of the inventory that must all hold, such as `"role=spine, site=ams"`.
    pub label: Option<LabelQuery>,
    /// Some of `webhook`, `alertmanager`, `slack` and `syslog`, or all that are set if it is empty.
    #[serde(deserialize_with = "words")]
    pub to: Vec<String>,
    /// An objective: the most that the percentile of a port's hop latency may be.
    pub hop_latency: Option<Span>,
    /// The same for the latency between a pair of end nodes.
    pub path_latency: Option<Span>,
    /// The same for the depth of a port's queues, in the unit of `queue_occupancy` events.
    pub depth: Option<u32>,
    /// An objective: the most packets that a port may drop in the period.
    pub drops: Option<u64>,
    /// The percentile that an objective is about: above 0, and 100 at most.
    #[default = 99.0]
    pub percentile: f64,
    /// The period that an objective is measured over.
    #[default(Span::from_secs(300))]
    #[schemars(extend("formatMinimum" = "10s", "formatMaximum" = "1d"))]
    pub over: Span,
}

/// A list, or one text with commas between, in any case.
pub fn words<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let text = match Value::deserialize(input)? {
        Value::String(text) => text,
        list => Vec::<String>::deserialize(list).map_err(serde::de::Error::custom)?.join(","),
    };
    let words = text.split(',').map(|word| word.trim().to_lowercase().replace(['-', ' '], "_"));
    Ok(words.filter(|word| !word.is_empty()).collect())
}

impl Rule {
    pub fn selector(&self) -> Selector<'_> {
        let Self { node, egress_port, queue_id, label, .. } = self;
        Selector {
            node: node.as_ref(),
            egress_port: egress_port.as_ref(),
            queue_id: queue_id.as_ref(),
            label: label.as_ref(),
        }
    }

    fn limits(&self) -> usize {
        let limits = [
            self.hop_latency.is_some(),
            self.path_latency.is_some(),
            self.depth.is_some(),
            self.drops.is_some(),
        ];
        limits.into_iter().filter(|is_set| *is_set).count()
    }

    pub fn is_objective(&self) -> bool {
        self.limits() > 0
    }

    pub fn sends_to(&self, channel: Channel) -> bool {
        self.to.is_empty() || self.to.iter().any(|name| name == channel.name())
    }

    /// The error begins with the key at fault.
    fn check(&self, config: &AlertsConfig) -> Result<(), String> {
        check_kinds(&self.kind)?;
        let known = Vec::from_iter(config.channels().map(Channel::name));
        if let Some(name) = self.to.iter().find(|name| !known.contains(&name.as_str())) {
            let known =
                if known.is_empty() { "none is".into() } else { format!("only {}", known.join(", ")) };
            // A URL is a secret, and is easily put here by mistake.
            let name = if name.contains(['/', ':']) { "an address".into() } else { format!("`{name}`") };
            return Err(format!("to: {name} is not a receiver that is set; {known}"));
        }
        let complaint = match () {
            _ if self.limits() > 1 => "an objective has one limit, so write a rule for each",
            _ if self.is_objective() && !self.kind.is_empty() => "kind: an objective chooses no kind",
            _ if !(self.percentile > 0.0 && self.percentile <= 100.0) => {
                "percentile must be above 0, and 100 at most"
            }
            _ if self.path_latency.is_some() && (self.egress_port.is_some() || self.queue_id.is_some()) => {
                "path_latency: pairs are counted by their end nodes alone, without ports or queues"
            }
            _ => return Ok(()),
        };
        Err(complaint.into())
    }
}

impl AlertsConfig {
    /// The error names the key at fault, and repeats no secret.
    pub fn check(&self) -> Result<(), String> {
        Receiver::all(self)?;
        let is_plain = |url: &String| web_address(url).is_some() && !url.contains(['@', '?', '#', '|']);
        if !self.console_url.as_ref().is_none_or(is_plain) {
            return Err("alerts.console_url must be an address such as https://hopscope.example.org".into());
        }
        self.check_rules(|rule| rule.check(self))
    }

    /// Fails for a name or a label that nothing has.
    pub fn check_places(&self, inventory: &Inventory) -> Result<(), String> {
        self.check_rules(|rule| rule.selector().check(inventory))
    }

    fn check_rules(&self, check: impl Fn(&Rule) -> Result<(), String>) -> Result<(), String> {
        let mut rules = self.rules.iter().enumerate();
        rules.try_for_each(|(at, rule)| check(rule).map_err(|cause| format!("alerts.rules[{at}]: {cause}")))
    }

    pub(super) fn addresses(&self, channel: Channel) -> impl Iterator<Item = &str> {
        let text = match channel {
            Channel::Webhook => self.webhook.as_ref().map(Secret::expose),
            Channel::Alertmanager => self.alertmanager.as_ref().map(Secret::expose),
            Channel::Slack => self.slack.as_ref().map(Secret::expose),
            Channel::Syslog => self.syslog.as_deref(),
        };
        text.unwrap_or_default().split_whitespace()
    }

    /// Those that have an address.
    pub(super) fn channels(&self) -> impl Iterator<Item = Channel> {
        Channel::ALL.into_iter().filter(|channel| self.addresses(*channel).next().is_some())
    }

    /// Where the rules other than objectives send it.
    pub(super) fn route(&self, subject: &Subject, inventory: &Inventory) -> Vec<Channel> {
        let mut rules = Vec::from_iter(self.rules.iter().filter(|rule| !rule.is_objective()));
        let default = Rule::default();
        rules.extend(rules.is_empty().then_some(&default));
        rules.retain(|rule| {
            subject.severity >= rule.severity && subject.meets(&rule.kind, &rule.selector(), inventory)
        });
        self.channels().filter(|channel| rules.iter().any(|rule| rule.sends_to(*channel))).collect()
    }
}
