//! `hopscope alerts`: what is open, silences, and a test of the receivers.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use hopscope_exporters::alerts::Setup;
use hopscope_model::{Severity, Span, Timestamp};
use hopscope_query::Cluster;
use hopscope_settings::{Config, invalid_input};
use serde_json::{Value, json};

use crate::flags::settings;
use crate::output::{Printer, Style, text};

const CONDITIONS: [&str; 5] = ["kind", "node", "egress_port", "queue_id", "label"];

/// List the open alerts, silence some, or test the receivers
///
/// Without a subcommand, it lists the open alerts, the silences and the receivers.
#[derive(Args)]
#[command(arg = settings::url().global(true))]
pub struct Alerts {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// List the open alerts, the silences and the receivers
    List,
    /// Send a test alert, and then its end, to every receiver in the settings; it needs no running hopscope
    Test {
        /// The alert's severity: info, warning or critical
        #[arg(long, default_value = "warning")]
        severity: Severity,
    },
    /// Keep the alerts that meet all the conditions from firing, for a time
    Silence(Silence),
    /// End a silence early
    Unsilence {
        /// The silence's name, as `hopscope alerts` prints it
        name: String,
    },
}

#[derive(Args)]
struct Silence {
    /// How long it lasts, such as 2h
    #[arg(long = "for", value_name = "DURATION")]
    length: Span,
    /// Only these kinds of alert, with commas between
    #[arg(long, value_name = "KINDS")]
    kind: Option<String>,
    /// Only alerts at this node, by ID or name
    #[arg(long)]
    node: Option<String>,
    /// Only alerts at this port, by number or name
    #[arg(long, value_name = "PORT")]
    egress_port: Option<String>,
    /// Only alerts at this queue
    #[arg(long, value_name = "N")]
    queue_id: Option<u8>,
    /// Only alerts at places with these labels, such as role=spine,site=ams
    #[arg(long, value_name = "LABELS")]
    label: Option<String>,
    /// Why, for those who come after you
    #[arg(long, value_name = "TEXT")]
    comment: Option<String>,
    /// The name to end it by [default: one that is made up]
    #[arg(long)]
    name: Option<String>,
}

impl Silence {
    fn request(self) -> Value {
        let (Self { length, kind, node, egress_port, queue_id, label, comment, name }, now) =
            (self, Timestamp::now());
        json!({
            "name": name.unwrap_or_else(|| format!("{:08x}", now.0 as u32)), "until": now + length,
            "kind": kind.unwrap_or_default(), "node": node, "egress_port": egress_port, "queue_id": queue_id,
            "label": label, "comment": comment,
        })
    }
}

impl Alerts {
    pub fn sends(&self) -> bool {
        matches!(self.action, Some(Action::Test { .. }))
    }

    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let (mut cluster, mut printer) = (Cluster::new(config)?, Printer::new(style));
        let mut print = |kind: &str, mut item: Value, line: String| {
            item["type"] = kind.into();
            printer.line(&item, &line)
        };
        let (verb, silences) = match self.action.unwrap_or(Action::List) {
            Action::Test { severity } => return test(config, severity, style),
            Action::Silence(silence) => ("silence", cluster.add_silence(&silence.request())?),
            Action::Unsilence { name } => ("ended", cluster.remove_silence(&name)?),
            Action::List => {
                let answers = cluster.alerts()?;
                for (url, answer) in &answers {
                    let [alerts, receivers] = ["items", "receivers"]
                        .map(|list| answer[list].as_array().cloned().unwrap_or_default());
                    let at = if answers.len() > 1 { format!(" at {url}") } else { String::new() };
                    match (alerts.is_empty(), receivers.is_empty()) {
                        (_, true) => tracing::info!("no receiver is set{at}; see [alerts] in the settings"),
                        (true, _) => tracing::info!("no alert is open{at}"),
                        _ => {}
                    }
                    for alert in alerts {
                        let [severity, time, summary] =
                            ["severity", "time", "summary"].map(|it| text(&alert["incident"][it]));
                        let line =
                            format!("{:<10}{severity:<10}{time:.19}Z  {summary}", text(&alert["state"]));
                        print("alert", alert, line)?;
                    }
                    for receiver in receivers {
                        let [name, delivered, pending, lost] =
                            ["name", "delivered", "pending", "lost"].map(|it| text(&receiver[it]));
                        let error = receiver
                            .get("error")
                            .map(|it| format!("; failing: {}", text(it)))
                            .unwrap_or_default();
                        let line = format!(
                            "receiver  {name}{at}: {delivered} delivered, {pending} waiting, {lost} lost{error}"
                        );
                        print("receiver", receiver, line)?;
                    }
                }
                ("silence", cluster.silences()?)
            }
        };
        for silence in silences {
            let line = format!("{verb:<10}{}", describe(&silence));
            print("silence", silence, line)?;
        }
        cluster.finish()
    }
}

fn describe(silence: &Value) -> String {
    let words = |value: &Value| {
        value.as_array().map_or(text(value), |all| Vec::from_iter(all.iter().map(text)).join(","))
    };
    let conditions = CONDITIONS.iter().filter_map(|key| Some(format!("{key} {}", words(silence.get(key)?))));
    let conditions = conditions.reduce(|all, one| format!("{all}, {one}")).unwrap_or("every alert".into());
    let comment = silence.get("comment").map(|it| format!(" ({})", text(it))).unwrap_or_default();
    format!("{} until {:.19}Z: {conditions}{comment}", text(&silence["name"]), text(&silence["until"]))
}

fn test(config: &Config, severity: Severity, style: Style) -> Result<()> {
    let setup = Setup {
        config: config.alerts.clone(),
        collector: config.collector.name.clone(),
        console: config.http.address(),
        inventory: config.inventory()?.clone(),
    };
    let (outcomes, mut printer) = (setup.test(severity).map_err(invalid_input)?, Printer::new(style));
    if outcomes.is_empty() {
        return Err(invalid_input(
            "no receiver is set: give --config, or set alerts.webhook, alerts.alertmanager, alerts.slack or alerts.syslog",
        ));
    }
    for (name, error) in &outcomes {
        let item = json!({"type": "alert_test", "receiver": name, "sent": error.is_none(), "error": error});
        printer.line(&item, &format!("{name}: {}", error.as_deref().unwrap_or("sent")))?;
    }
    let failed = outcomes.iter().filter(|(_, error)| error.is_some()).count();
    ensure!(failed == 0, "{failed} of {} receivers did not take the test", outcomes.len());
    Ok(())
}
