//! Every figure for which there is a target, in one table.

use anyhow::Result;
use hopscope_fabric::WorkloadKind::{self, *};
use hopscope_runtime::StopSignal;
use hopscope_settings::Config;
use serde_json::{Value, json};

use crate::compare::{self, Output};
use crate::{Finding, Settings, Size, in_memory, live, whole_process};

/// What `md5sum` takes for a fat-tree report on the machine for which the targets in ns are set.
const USUAL_MD5SUM_NS: f64 = 570.0;
/// The XDP collector does not join postcards, which `mixed` has too.
const READ_BY_BOTH: [WorkloadKind; 10] =
    [FatTree, LeafSpine, Report2, AmLight, TwoFields, Ipv6, Spray, Mice, Storm, Churn];

#[derive(Clone, Copy)]
enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

struct Table<'a> {
    output: Output<'a>,
    stop: StopSignal,
    /// For a fat-tree report, in this run.
    md5sum_ns: f64,
}

impl Table<'_> {
    fn row(&mut self, what: &str, (value, unit): (f64, &str), target: Target, details: &Value) -> Result<()> {
        let (limit, is_met) = match target {
            Target::AtMost(limit) => (Some(limit), Some(value <= limit)),
            Target::AtLeast(limit) => (Some(limit), Some(value >= limit)),
            Target::None => (None, None),
        };
        let verdict = limit.map_or(String::new(), |limit| {
            format!("target {limit:.3}, {}", if is_met == Some(true) { "met" } else { "MISSED" })
        });
        let ns = ["cpu_ns_per_report", "pipeline_ns_per_report"].iter().find_map(|key| details[key].as_f64());
        let ns = ns.map_or(String::new(), |ns| format!("{ns:.0} ns"));
        (self.output)(Finding {
            text: format!("{what:<40}{ns:>8}{value:>8.3} {unit:<22}{verdict}").trim_end().to_owned(),
            figures: json!({
                "bench": "targets", "what": what, "value": value, "unit": unit, "target": limit, "is_met": is_met,
                "details": details,
            }),
        })?;
        self.stop.check()
    }

    /// For a target that is a time, and is judged by its ratio to `md5sum`.
    fn timed_row(&mut self, what: &str, key: &str, target_ns: f64, details: &Value) -> Result<()> {
        let ratio = (number(details, key) / self.md5sum_ns, "of fat-tree's md5sum");
        self.row(what, ratio, Target::AtMost(target_ns / USUAL_MD5SUM_NS), details)
    }

    /// Some rows need root, or two cores.
    fn if_possible<T>(&mut self, what: &str, outcome: Result<T>) -> Result<Option<T>> {
        self.stop.check()?;
        if let Err(cause) = &outcome {
            let figures = json!({"bench": "targets", "what": what, "not_measured": format!("{cause:#}")});
            (self.output)(Finding { figures, text: format!("{what:<40}not measured: {cause:#}") })?;
        }
        Ok(outcome.ok())
    }

    fn in_memory(&mut self, size: Size, config: &Config) -> Result<()> {
        let usual = in_memory::pipeline(FatTree, size, config)?.figures;
        self.md5sum_ns = number(&usual, "md5sum_ns_per_report");
        self.row(
            "in memory, fat-tree",
            (number(&usual, "cpu_against_md5sum"), "of md5sum"),
            Target::None,
            &usual,
        )?;
        for kind in [AmLight, TwoFields, Ipv6, Mixed] {
            let figures = in_memory::pipeline(kind, size, config)?.figures;
            let ratio = number(&figures, "cpu_ns_per_report") / number(&usual, "cpu_ns_per_report");
            let target = if kind == Mixed { Target::None } else { Target::AtMost(1.2) };
            self.row(&format!("in memory, {kind}"), (ratio, "of fat-tree"), target, &figures)?;
        }
        let mut counting = config.clone();
        counting.traffic.enabled = Some(true);
        let figures = in_memory::pipeline(FatTree, size, &counting)?.figures;
        self.timed_row("in memory, traffic.enabled", "cpu_ns_per_report", 200.0, &figures)?;
        let figures = in_memory::pipeline(Storm, size, config)?.figures;
        self.timed_row("in memory, storm", "cpu_ns_per_report", 1e3 / 6.0, &figures)
    }

    fn compared(&mut self, size: Size, config: &Config) -> Result<()> {
        for kind in READ_BY_BOTH {
            let (warm_up, reports) = match kind {
                // By default a whole refresh period, and for churn once flows have begun to expire.
                FatTree => (size.reports, size.reports * 10 / 3),
                Churn => (size.reports * 31 / 3, size.reports),
                // In these nearly every report is an event for the XDP collector.
                Spray | Mice | Storm => (size.reports / 3, size.reports / 3),
                _ => (size.reports, size.reports),
            };
            let stop = &self.stop;
            let outcome = compare::briefly(kind, (warm_up, reports), config, stop);
            let Some(figures) = self.if_possible("compare", outcome)? else { return Ok(()) };
            let ratio = number(&figures, "pipeline_ns_per_report") / number(&figures, "xdp_ns_per_report");
            self.row(
                &format!("compare, {kind}"),
                (ratio, "of the XDP collector"),
                Target::AtMost(1.0),
                &figures,
            )?;
            if kind == Churn {
                self.timed_row("compare, churn", "pipeline_ns_per_report", 200.0, &figures)?;
            } else if kind == FatTree {
                let ratio = (number(&figures, "pipeline_against_md5sum"), "of md5sum");
                self.row("compare, fat-tree", ratio, Target::AtMost(0.17), &figures)?;
                let mut scanning = config.clone();
                scanning.collector.full_scan = true;
                let figures = compare::briefly(kind, (warm_up, reports), &scanning, &self.stop)?;
                let host =
                    json!({"cpu_ns_per_report": figures["collector_ns_per_report"], "comparison": figures});
                let ratio = (number(&figures, "collector_against_md5sum"), "of md5sum");
                self.row("compare, collector host behind a NIC", ratio, Target::AtMost(0.018), &host)?;
            }
        }
        Ok(())
    }
}

fn number(figures: &Value, key: &str) -> f64 {
    figures[key].as_f64().unwrap_or(f64::NAN)
}

pub fn run(size: Size, settings: &Settings, output: Output<'_>) -> Result<()> {
    let mut table = Table { output, stop: StopSignal::install()?, md5sum_ns: f64::NAN };
    let mut on_one_thread = settings.of_replay.clone();
    on_one_thread.reporter.cores = Some(1);
    for (kind, target) in [(LeafSpine, 0.28), (Report2, 0.35), (Postcards, 1.0), (Spray, 0.5), (Mice, 1.0)] {
        for (config, how) in [(&settings.of_replay, ""), (&on_one_thread, ", on one thread")] {
            let figures = whole_process::replay(kind, size, config)?.figures;
            let ratio = (number(&figures, "cpu_against_md5sum"), "of md5sum");
            table.row(&format!("replay, {kind}{how}"), ratio, Target::AtMost(target), &figures)?;
        }
    }
    table.in_memory(size, &settings.of_run)?;
    let received = table.if_possible("single packets", live::receive(size, &settings.of_run))?;
    for (Finding { figures, .. }, target_ns) in received.into_iter().flatten().zip([900.0, 300.0]) {
        let what = format!("single packets, {}", figures["intake"].as_str().unwrap_or_default());
        table.timed_row(&what, "cpu_ns_per_report", target_ns, &figures)?;
    }
    for kind in [FatTree, Mice] {
        let what = &format!("two cores, replay of {kind}");
        let outcome = whole_process::cores(kind, size, &settings.of_replay);
        if let Some(Finding { figures, .. }) = table.if_possible(what, outcome)? {
            table.row(what, (number(&figures, "gain"), "times one core"), Target::AtLeast(1.7), &figures)?;
        }
    }
    table.compared(size, &settings.of_run)
}
