//! Scores the incidents that hopscope finds in the simulator's scenarios against those that were staged.

mod detector;
mod judge;

use std::fmt::Write;
use std::ops::RangeInclusive;

use anyhow::Result;
use hopscope_fabric::{Fabric, FabricConfig, Sampler, Scenario};
use hopscope_model::Span;
use hopscope_settings::Config;
use serde_json::json;

use crate::{Finding, START};
use detector::Detector;
use judge::Score;

/// The second run has one report in this many.
const SAMPLING: u32 = 100;
const STEP: Span = Span::from_millis(100);
/// After the last incident. It is shorter than the rest before a leaf-spine network's next.
const TAIL: Span = Span::from_secs(3);

pub struct Options {
    /// If there are none, all of them, and those of spraying with postcards too.
    pub scenarios: Vec<Scenario>,
    pub seeds: RangeInclusive<u64>,
    /// How long a scenario with nothing staged runs.
    pub healthy: Span,
    /// How long every scenario runs, in place of one round of its causes.
    pub duration: Option<Span>,
    /// Whether there is a second run, with a sample of the reports.
    pub is_sampled_too: bool,
    /// Whether each miss and each wrong incident is described.
    pub explain: bool,
}

/// Gives a Markdown table, line by line.
pub fn run(options: &Options, config: &Config, print: &mut dyn FnMut(Finding) -> Result<()>) -> Result<()> {
    let row =
        |scenario, postcards| FabricConfig { scenario, postcards, sampling: 1, ..config.fabric.clone() };
    let mut rows = Vec::from_iter(options.scenarios.iter().map(|it| row(*it, config.fabric.postcards)));
    if rows.is_empty() {
        // The large network is there for the console, and has the fat-tree's incidents.
        let scenarios = Scenario::ALL.into_iter().filter(|it| *it != Scenario::Large);
        rows.extend(scenarios.map(|it| row(it, config.fabric.postcards)));
        rows.extend(
            [Scenario::Spray, Scenario::DeadLink]
                .map(|it| row(it, true))
                .into_iter()
                .filter(|_| !config.fabric.postcards),
        );
    }
    let runs = 1 + usize::from(options.is_sampled_too);
    let mut text = format!(
        "| Scenario | Staged | Found | Misdated | Repeats | Match none |{}\n{}|\n",
        format!(" 1 in {SAMPLING}: found | Misdated | Repeats | Match none |").repeat(runs - 1),
        "|---".repeat(2 + 4 * runs)
    );
    let mut remarks = Vec::new();
    for fabric in rows {
        let name = format!("`{}`{}", fabric.scenario, if fabric.postcards { ", postcards" } else { "" });
        let mut scores = <[Score; 2]>::default();
        for seed in options.seeds.clone() {
            let seeds_scores = score(&FabricConfig { seed, ..fabric.clone() }, options, config)?;
            for ((total, score), sampling) in scores.iter_mut().zip(seeds_scores).zip([1, SAMPLING]) {
                total.add(&score);
                remarks.extend(score.remarks.into_iter().filter(|_| options.explain).map(|remark| Finding {
                    text: format!("- {name}, seed {seed}, 1 in {sampling}: {remark}"),
                    figures: json!({
                        "bench": "detection", "scenario": fabric.scenario, "postcards": fabric.postcards, "seed": seed,
                        "sampling": sampling, "remark": remark,
                    }),
                }));
            }
        }
        write!(text, "| {name} | {} |", scores[0].staged)?;
        for Score { staged, found, misdated, repeats, unmatched, .. } in &scores[..runs] {
            // Rounded down, so that 100% is all of them.
            let share =
                (100 * found).checked_div(*staged).map_or("-".to_owned(), |share| format!("{share}%"));
            write!(text, " {share} | {misdated} | {repeats} | {unmatched} |")?;
        }
        let figures = json!({
            "bench": "detection", "scenario": fabric.scenario, "postcards": fabric.postcards, "full": scores[0],
            "sampled": scores[..runs].get(1),
        });
        print(Finding { figures, text: std::mem::take(&mut text) })?;
    }
    if let Some(first) = remarks.first_mut() {
        first.text.insert(0, '\n');
    }
    remarks.into_iter().try_for_each(print)
}

/// With every report, and perhaps with a sample of the same traffic.
fn score(config: &FabricConfig, options: &Options, settings: &Config) -> Result<Vec<Score>> {
    let (mut fabric, mut sampler) = (Fabric::new(config, START), Sampler::new(SAMPLING, config.seed));
    let mut full = Detector::new(settings)?;
    let mut sampled = options.is_sampled_too.then(|| Detector::new(settings)).transpose()?;
    let round = if config.incidents { fabric.incidents_per_round() } else { 0 };
    let (mut now, mut staged, mut copy) = (START, Vec::new(), Vec::new());
    let (mut end, mut counted) = (None, 0);
    // The fat-tree stages its next incident within the tail, and that is played out too.
    while end.is_none_or(|end| now < end) || !fabric.unfinished_incidents().is_empty() {
        now = now + STEP;
        fabric.advance(now, |time, sender, report| {
            full.receive(time, sender, report);
            if let Some(sampled) = sampled.as_mut().filter(|_| sampler.picks()) {
                report.clone_into(&mut copy);
                sampler.number(&mut copy);
                sampled.receive(time, sender, &copy);
            }
        });
        let finished = fabric.take_incidents();
        let has_just_rested = !finished.is_empty();
        staged.extend(finished);
        let is_enough = match options.duration.or((round == 0).then_some(options.healthy)) {
            Some(duration) => now >= START + duration && (round == 0 || has_just_rested),
            None => staged.len() >= round,
        };
        if is_enough && end.is_none() {
            (end, counted) = (Some(if round == 0 { now } else { now + TAIL }), staged.len());
        }
    }
    let judge = |detector: Detector| detector.finish(now).map(|seen| judge::score(&staged, counted, &seen));
    [full].into_iter().chain(sampled).map(judge).collect()
}
