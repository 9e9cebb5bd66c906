//! The sweep as one HTML file, with no scripts and nothing to fetch.

use indicatif::HumanCount;

use super::figures::Figures;
use super::sweep::{Chart, Point};
use super::synthetic::Shape;

const WIDTH: f64 = 560.0;
const BASELINE: f64 = 200.0;
const TALLEST_BAR: f64 = 180.0;
const BAR_WIDTH: f64 = 32.0;

struct Series {
    class: &'static str,
    name: &'static str,
    cost: fn(&Figures) -> f64,
}

const SERIES: [Series; 3] = [
    Series { class: "xdp", name: "XDP collector", cost: |figures| figures.xdp_ns_per_report },
    Series { class: "pipeline", name: "DTA pipeline", cost: |figures| figures.pipeline_ns_per_report },
    Series {
        class: "collector",
        name: "DTA collector host",
        cost: |figures| figures.collector_ns_per_report,
    },
];

pub fn render(charts: &[Chart], usual: Shape, reports: u64) -> String {
    let legend = SERIES
        .map(|Series { class, name, .. }| format!(r#"<li><i class="{class}"></i>{name}</li>"#))
        .concat();
    let charts: String = charts.iter().map(section).collect();
    let Shape { hops, fields, .. } = usual;
    let [flows, reports_per_event, reports] =
        [usual.flows.into(), usual.reports_per_event.into(), reports].map(HumanCount);
    let build =
        if cfg!(debug_assertions) { "a debug build, whose speed means nothing" } else { "a release build" };
    format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        machine = escaped(&processor()),
        version = env!("CARGO_PKG_VERSION"),
        build = build,
        legend = legend,
        charts = charts,
        hops = hops,
        flows = flows,
        fields = fields,
        reports_per_event = reports_per_event,
        reports = reports,
    )
}

fn processor() -> String {
    let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    name.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned()
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

fn nanoseconds(cost: f64) -> String {
    format!("{cost:.*}", usize::from(cost < 10.0))
}

fn section(chart: &Chart) -> String {
    let (title, bars, table) = (chart.title, bars(&chart.points), table(chart));
    let losses: Vec<_> = (chart.points.iter())
        .filter(|point| point.figures.pipeline_ns_per_report >= point.figures.xdp_ns_per_report)
        .map(|point| point.value.as_str())
        .collect();
    let verdict = match losses.is_empty() {
        true => "The pipeline is cheaper than XDP throughout.".to_owned(),
        false => format!("The pipeline is no cheaper than XDP at <b>{}</b>.", losses.join("</b> and <b>")),
    };
    format!(
        r#"<section><h2>{title}</h2><p>{verdict}</p>
<svg viewBox="0 0 {WIDTH} 226" role="img" aria-label="Nanoseconds of CPU for each report, by {title}">
{bars}<line x2="{WIDTH}" y1="{BASELINE}" y2="{BASELINE}"/></svg>
<details><summary>All figures</summary>{table}</details></section>
"#
    )
}

fn bars(points: &[Point]) -> String {
    let costs = |point: &Point| SERIES.map(|series| (series.cost)(&point.figures));
    let (highest, mut svg) = (points.iter().flat_map(costs).fold(1.0, f64::max), String::new());
    for (group, point) in (0..).zip(points) {
        let middle = WIDTH * (f64::from(group) + 0.5) / points.len() as f64;
        svg += &format!(r#"<text class="axis" x="{middle}" y="220">{}</text>"#, point.value);
        for (place, (Series { class, name, .. }, cost)) in (-1..).zip(SERIES.iter().zip(costs(point))) {
            let (center, height) =
                (middle + f64::from(place) * (BAR_WIDTH + 1.0), TALLEST_BAR * cost / highest);
            let (left, top, label) = (center - BAR_WIDTH / 2.0, BASELINE - height, nanoseconds(cost));
            svg += &format!(
                r#"<rect class="{class}" x="{left}" y="{top:.1}" width="{BAR_WIDTH}" height="{height:.1}"><title>{name}: {label} ns</title></rect><text x="{center}" y="{:.1}">{label}</text>"#,
                top - 4.0
            );
        }
        svg.push('\n');
    }
    svg
}

fn table(chart: &Chart) -> String {
    let row = |name: &str, cell: &dyn Fn(&Point) -> String| {
        let cells: String = chart.points.iter().map(|point| format!("<td>{}</td>", cell(point))).collect();
        format!("<tr><th>{name}</th>{cells}</tr>\n")
    };
    let cost = |name: &str, cost: fn(&Figures) -> f64| row(name, &|point| nanoseconds(cost(&point.figures)));
    let count = |name: &str, count: fn(&Figures) -> u64| {
        row(name, &|point| HumanCount(count(&point.figures)).to_string())
    };
    let rows = [
        row(chart.title, &|point| point.value.clone()),
        cost("XDP in the kernel, ns", |figures| figures.xdp_kernel_ns_per_report),
        cost("XDP in user space, ns", |figures| figures.xdp_user_ns_per_report),
        cost("DTA pipeline, ns", |figures| figures.pipeline_ns_per_report),
        cost("of which the responder", |figures| figures.responder_ns_per_report),
        cost("of which the collector host", |figures| figures.collector_ns_per_report),
        cost("md5sum, ns", |figures| figures.md5sum_ns_per_report),
        cost("XDP harness, subtracted, ns", |figures| figures.xdp_harness_ns_per_report),
        count("Values reported", |figures| figures.values_reported),
        count("Values stored", |figures| figures.values_stored),
        count("Events differing", |figures| figures.events_differing),
    ];
    format!("<table>{}</table>", rows.concat())
}
