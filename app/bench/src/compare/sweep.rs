//! Varies one thing at a time around traffic like fat-tree's.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::HumanCount;
use serde::Serialize;

use super::figures::Figures;
use super::synthetic::Shape;
use super::traffic::Traffic;
use super::trial::Trial;
use super::{Options, Output, page};
use crate::Finding;
use hopscope_runtime::StopSignal;
use hopscope_runtime::create_output;
use hopscope_settings::Config;

const REPORTS_PER_POINT: u64 = 500_000;
const MOST_FLOWS: u32 = 1_000_000;

pub struct Chart {
    pub title: &'static str,
    pub points: Vec<Point>,
}

#[derive(Serialize)]
pub struct Point {
    varied: &'static str,
    pub value: String,
    #[serde(flatten)]
    pub figures: Figures,
}

struct Axis {
    name: &'static str,
    title: &'static str,
    /// A label, the traffic, and whether reports are filtered.
    settings: Vec<(String, Shape, bool)>,
}

fn axes(usual: Shape, most_flows: u32) -> [Axis; 5] {
    let axis = |name, title, values: &[u32], vary: &dyn Fn(u32) -> Shape| Axis {
        name,
        title,
        settings: values
            .iter()
            .map(|value| (HumanCount((*value).into()).to_string(), vary(*value), true))
            .collect(),
    };
    let mut flows = [100, 1000, 10_000, 100_000, most_flows].map(|count| count.min(most_flows)).to_vec();
    flows.dedup();
    [
        axis("hops", "Hops on the path", &[1, 3, 5, 8, 16], &|hops| Shape { hops: hops as usize, ..usual }),
        axis("flows", "Flows", &flows, &|flows| Shape { flows, ..usual }),
        axis("fields", "INT fields in each hop", &[1, 3, 4, 6, 8], &|fields| Shape {
            fields: fields as usize,
            ..usual
        }),
        axis(
            "reports_per_event",
            "Reports for each event",
            &[10_000, 1000, 100, 10, 1],
            &|reports_per_event| Shape { reports_per_event, ..usual },
        ),
        Axis {
            name: "filtering",
            title: "Filtering",
            settings: vec![("on".to_owned(), usual, true), ("off".to_owned(), usual, false)],
        },
    ]
}

pub fn run(
    path: &Path,
    options: &Options,
    config: &Config,
    stop: &StopSignal,
    output: Output<'_>,
) -> Result<()> {
    let (most_flows, reports) =
        (options.flows.unwrap_or(MOST_FLOWS), options.reports.unwrap_or(REPORTS_PER_POINT));
    let usual = Shape { hops: 5, flows: most_flows.min(5000), fields: 8, reports_per_event: 1000 };
    // A page that cannot be written, or missing privileges, should not cost the sweep's time or an earlier page.
    Trial::new(config, &Traffic::synthetic(usual, reports, config))?;
    let mut file = create_output(path)?;

    let mut charts = Vec::new();
    for Axis { name, title, settings } in axes(usual, most_flows) {
        let mut points = Vec::new();
        for (value, shape, filter) in settings {
            let (mut config, mut traffic) = (config.clone(), Traffic::synthetic(shape, reports, config));
            config.reporter.filter = filter;
            let figures = Trial::new(&config, &traffic)?.measure(&mut traffic, stop)?;
            let text = format!(
                "{title:<24}{value:>10}   XDP {:>6.0} ns   pipeline {:>6.0} ns   collector host {:>6.1} ns   {} events differ",
                figures.xdp_ns_per_report,
                figures.pipeline_ns_per_report,
                figures.collector_ns_per_report,
                figures.events_differing
            );
            let point = Point { varied: name, value, figures };
            output(Finding { figures: serde_json::json!(point), text })?;
            points.push(point);
        }
        charts.push(Chart { title, points });
    }
    file.write_all(page::render(&charts, usual, reports).as_bytes())
        .with_context(|| format!("cannot write {}", path.display()))?;
    tracing::info!("wrote {}", path.display());
    Ok(())
}
