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
    /// Whether each miss and each wrong incident is described.
    pub explain: bool,
}

/// Gives a Markdown table, line by line.
pub fn run(options: &Options, config: &Config, print: &mut dyn FnMut(Finding) -> Result<()>) -> Result<()> {
    let row =
        |scenario, postcards| FabricConfig { scenario, postcards, sampling: 1, ..config.fabric.clone() };
    let mut rows = Vec::from_iter(options.scenarios.iter().map(|it| row(*it, config.fabric.postcards)));
    if rows.is_empty() {
        rows.extend(Scenario::ALL.map(|it| row(it, config.fabric.postcards)));
        rows.extend(
            [Scenario::Spray, Scenario::DeadLink]
                .map(|it| row(it, true))
                .into_iter()
                .filter(|_| !config.fabric.postcards),
        );
    }
    let mut text = format!(
        "| Scenario | Staged | Found | Misdated | Repeats | Match none | 1 in {SAMPLING}: found | Misdated | Repeats | Match none |\n{}|\n",
        "|---".repeat(10)
    );
    let mut remarks = Vec::new();
    for fabric in rows {
        let name = format!("`{}`{}", fabric.scenario, if fabric.postcards { ", postcards" } else { "" });
        let mut scores = <[Score; 2]>::default();
        for seed in options.seeds.clone() {
            let seeds_scores = score(&FabricConfig { seed, ..fabric.clone() }, options.healthy, config)?;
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
        for Score { staged, found, misdated, repeats, unmatched, .. } in &scores {
            let share =
                (100 * found).checked_div(*staged).map_or("-".to_owned(), |share| format!("{share}%"));
            write!(text, " {share} | {misdated} | {repeats} | {unmatched} |")?;
        }
        let figures = json!({
            "bench": "detection", "scenario": fabric.scenario, "postcards": fabric.postcards, "full": scores[0],
            "sampled": scores[1],
        });
        print(Finding { figures, text: std::mem::take(&mut text) })?;
    }
    if let Some(first) = remarks.first_mut() {
        first.text.insert(0, '\n');
    }
    remarks.into_iter().try_for_each(print)
}

/// With every report, and with a sample of the same traffic.
fn score(config: &FabricConfig, healthy: Span, settings: &Config) -> Result<[Score; 2]> {
    let (mut fabric, mut sampler) = (Fabric::new(config, START), Sampler::new(SAMPLING, config.seed));
    let [mut full, mut sampled] = [Detector::new(settings)?, Detector::new(settings)?];
    let round = if config.incidents { fabric.incidents_per_round() } else { 0 };
    let (mut now, mut staged, mut copy) = (START, Vec::new(), Vec::new());
    let mut end = (round == 0).then_some(START + healthy);
    // The fat-tree stages its next incident within the tail, and that is played out too.
    while end.is_none_or(|end| now < end) || !fabric.unfinished_incidents().is_empty() {
        now = now + STEP;
        fabric.advance(now, |time, sender, report| {
            full.receive(time, sender, report);
            if sampler.picks() {
                report.clone_into(&mut copy);
                sampler.number(&mut copy);
                sampled.receive(time, sender, &copy);
            }
        });
        staged.extend(fabric.take_incidents());
        end = end.or((staged.len() >= round).then_some(now + TAIL));
    }
    let judge = |detector: Detector| detector.finish(now).map(|seen| judge::score(&staged, round, &seen));
    Ok([judge(full)?, judge(sampled)?])
}
