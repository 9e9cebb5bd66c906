//! The manual's page of the ledger, and the losses that Grafana charts.

use hopscope_api::glossary;
use hopscope_model::ledger::{Amount, Ledger, StageDescription};

use crate::schema::{component, contents, entries, is_required, text};
use crate::{assert_current, assert_current_json, page, quoted, table};

const INTRODUCTION: &str = r#"
Each stage counts what came in, what went on and what it dropped. `hopscope status` prints the counts that are not
zero. `hopscope status --json` and `/api/v1/ledger` give them all, and `/metrics` has each as `hopscope_STAGE_COUNT`.
Counts begin when their process does. Reporters send theirs to the collector four times a second, and translators
twenty times.

A counter only rises, a gauge is a present value, and a tally is a counter for each reason, type or sink. When a count
that means loss rises, hopscope records a gap, `/healthz` says `degraded` for 30 seconds, and the console and Grafana
show it. [Monitoring](monitoring.md#what-to-do-about-a-loss) says what to do about each.

## Totals

The top level of the JSON has `"type": "ledger"`, these totals, and an object for each stage that is present.
"#;

/// The XDP program names its causes as the reporter does, and has this one besides.
const TOO_LONG: (&str, &str) =
    ("too_long", "the datagram is over 16 KiB, or holds more reports than the program reads");

fn causes_of_rejection(stage: &str) -> Vec<[String; 2]> {
    let rejected = serde_json::Value::from(glossary().rejected);
    let row = |name: &str, meaning: &str| [format!("`{name}`"), meaning.to_owned()];
    let of_baseline = |name| match name == TOO_LONG.0 {
        true => row(name, TOO_LONG.1),
        false => row(name, rejected["reporter"][name].as_str().expect("a meaning for each of XDP's causes")),
    };
    match stage {
        "baseline" => hopscope_baseline::REFUSALS.map(of_baseline).into(),
        _ => entries(&rejected[stage]).map(|(name, meaning)| row(name, text(meaning))).collect(),
    }
}

fn describe(stage: &StageDescription) -> [String; 5] {
    let counts = stage.entries.iter().map(|entry| {
        let kind = match entry.amount {
            Amount::Counter(_) => "counter".to_owned(),
            Amount::Gauge(_) => "gauge".to_owned(),
            Amount::Tally(label, _) => format!("tally by {label}"),
        };
        [
            format!("`{}`", entry.name),
            kind,
            entry.loss.map_or("", |_| "yes").to_owned(),
            entry.help.to_owned(),
        ]
    });
    let sum = |names: &[&str]| quoted(names.iter().copied(), " + ");
    let balances = stage.balances.iter().map(|(whole, parts)| [sum(whole), sum(parts)]);
    let causes = causes_of_rejection(stage.name);
    let rejects = stage.entries.iter().any(|entry| entry.name == "rejected");
    assert_eq!(rejects, !causes.is_empty(), "the glossary must list the causes of {}", stage.name);
    [
        format!("## {}", stage.name),
        stage.help.to_owned(),
        table(["Count", "Kind", "Loss", "Meaning"], counts),
        table(["For `balanced`, what came in", "must equal"], balances),
        table(["Reason in `rejected`", "Meaning"], causes),
    ]
}

#[test]
fn reference_ledger() {
    let mut totals = component("Ledger").clone();
    totals["properties"].as_object_mut().unwrap().retain(|name, _| is_required(component("Ledger"), name));
    let senders = component("SenderLedger");
    let mut blocks = vec![INTRODUCTION.to_owned(), contents(&totals, str::to_owned)];
    blocks.extend([
        "## senders".to_owned(),
        text(&senders["description"]).to_owned(),
        contents(senders, str::to_owned),
    ]);
    blocks.extend(Ledger::describe().iter().flat_map(describe));
    assert_current("docs/reference/ledger.md", &page("The ledger", "common/model/src/ledger/", blocks));
}

#[test]
fn reference_losses_for_grafana() {
    assert_current_json("dashboards/generator/losses.json", &glossary().losses);
}
