//! The ledger for people: stages in pipeline order, without the counts that are zero.

use std::fmt::Write;

use hopscope_wire::Refusal;
use hopscope_wire::int::ReportError;
use indicatif::HumanCount;
use serde_json::Value;

use super::text;

const STAGES: [&str; 11] = [
    "reporter",
    "delivery",
    "translator",
    "responder",
    "collector",
    "baseline",
    "journal",
    "stats_store",
    "index",
    "archive",
    "alerts",
];
const MAX_SENDER_LINES: usize = 20;

fn count(value: &Value) -> String {
    HumanCount(value.as_u64().unwrap_or(0)).to_string()
}

fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// A line for each count of a stage that is not zero.
fn stage_lines(stage: &Value) -> Vec<String> {
    let line = |label: String, value: &Value| format!("{:<36}{:>15}", text(&label.into()), count(value));
    let mut lines = Vec::new();
    for (name, value) in fields(stage).filter(|(_, value)| **value != 0) {
        match value {
            Value::Object(tally) => {
                lines.extend(tally.iter().map(|(key, value)| line(format!("{name}: {key}"), value)))
            }
            Value::Number(_) => lines.push(line(name.replace('_', " "), value)),
            _ => lines.push(format!("{name}: {}", text(value))),
        }
    }
    if lines.is_empty() { vec!["nothing yet".to_owned()] } else { lines }
}

fn sender_line(sender: &Value) -> String {
    let address = sender["address"].as_str().map_or("all others".to_owned(), |_| text(&sender["address"]));
    let mut line = format!("{address:<36}{:>15} reports", count(&sender["reports_received"]));
    if sender["reports_lost_upstream"] != 0 {
        let _ = write!(line, ", {} missing", count(&sender["reports_lost_upstream"]));
    }
    for (reason, rejected) in fields(&sender["rejected"]) {
        let _ = write!(line, ", {} {}", count(rejected), text(&reason.as_str().into()));
    }
    line
}

pub fn render(statement: &Value) -> String {
    let mut out = String::new();
    let mut section = |name: &str, lines: Vec<String>| {
        for (at, line) in lines.iter().enumerate() {
            let _ = writeln!(out, "{:<12}{line}", if at == 0 { name } else { "" });
        }
    };
    let mut senders: Vec<_> = statement["senders"].as_array().into_iter().flatten().collect();
    senders.sort_by_key(|sender| fields(&sender["rejected"]).next().is_none());
    let unlisted = senders
        .len()
        .checked_sub(MAX_SENDER_LINES + 1)
        .map(|more| format!("and {} more: see --json", more + 1));
    section("senders", senders.into_iter().take(MAX_SENDER_LINES).map(sender_line).chain(unlisted).collect());
    STAGES
        .into_iter()
        .filter(|name| !statement[name].is_null())
        .for_each(|name| section(name, stage_lines(&statement[name])));
    fields(&statement["sinks"])
        .for_each(|(name, sink)| section(&text(&name.as_str().into()), stage_lines(sink)));

    out.push('\n');
    for cause in
        ReportError::ALL.iter().filter(|cause| !statement["reporter"]["rejected"][cause.name()].is_null())
    {
        let _ = writeln!(out, "{}: {cause}.", cause.name());
    }
    if statement["dta_unaccounted"].as_u64() > Some(0) {
        let unaccounted = count(&statement["dta_unaccounted"]);
        let _ = writeln!(
            out,
            "No translator has counted {unaccounted} DTA reports: they are under way, or were sent while none listened."
        );
    }
    let verdict =
        if statement["balanced"] == true { "The books balance." } else { "THE BOOKS DO NOT BALANCE." };
    let [received, rejected, events] =
        ["reports_received", "reports_rejected", "events"].map(|key| count(&statement[key]));
    let _ = writeln!(out, "Reports: {received} received, {rejected} rejected. Events: {events}. {verdict}");
    out
}
