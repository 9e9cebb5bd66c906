//! Statistics as a table, as JSON lines and as CSV.

use anyhow::Result;
use hopscope_index::stats::{Answer, By, Figures, Percentiles, Period, Place, Question, Row};
use hopscope_model::{Span, Timestamp};
use indicatif::HumanCount;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Printer, Style};

const PERCENTILES: [&str; 4] = ["p50", "p99", "p999", "max"];
const UNOBSERVED_SHOWN: usize = 3;

/// Each line stands alone, so it has the period too.
#[derive(Serialize)]
struct Line<'a> {
    r#type: &'static str,
    #[serde(flatten)]
    row: &'a Row,
    period: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    against_period: Option<Value>,
    is_partial: bool,
}

fn lines(answer: &Answer) -> impl Iterator<Item = Line<'_>> {
    let brief = |Period { since, until, resolution, observed, .. }: &Period| json!({"since": since, "until": until, "resolution": resolution, "observed": observed});
    let (period, against) = (brief(&answer.period), answer.against.as_ref().map(brief));
    answer.items.iter().map(move |row| Line {
        r#type: "stats",
        row,
        period: period.clone(),
        against_period: against.clone(),
        is_partial: answer.is_partial,
    })
}

pub fn print(answer: &Answer, question: &Question, style: Style) -> Result<()> {
    let mut printer = Printer::new(style);
    if style == Style::Json {
        lines(answer).try_for_each(|line| printer.line(&line, ""))?;
    } else if !answer.items.is_empty() {
        printer.line(&(), &table(answer, question))?;
    }
    log_coverage(answer, question);
    Ok(())
}

fn second(time: Timestamp) -> String {
    format!("{:.19}Z", time)
}

fn log_coverage(answer: &Answer, question: &Question) {
    for (what, period) in [("covers", Some(&answer.period)), ("is set against", answer.against.as_ref())] {
        let Some(Period { since, until, resolution, observed, unobserved, damaged, notes, .. }) = period
        else {
            continue;
        };
        if since < until {
            tracing::info!(
                "this {what} {} to {}, in intervals of up to {}",
                second(*since),
                second(*until),
                Span(*resolution)
            );
        }
        if let missed @ 1.. = until.since(*since).0.saturating_sub(*observed) {
            let shown = unobserved
                .iter()
                .take(UNOBSERVED_SHOWN)
                .map(|part| format!("{} to {}", second(part.since), second(part.until)));
            let rest = if unobserved.len() > UNOBSERVED_SHOWN { ", and more" } else { "" };
            tracing::warn!(
                "{} of it was not observed: {}{rest}",
                Span(missed).rounded(),
                Vec::from_iter(shown).join(", ")
            );
        }
        for note in notes {
            tracing::warn!("{note}");
        }
        if *damaged > 0 {
            tracing::warn!("{damaged} stored intervals of it are damaged");
        }
    }
    match (answer.items.len(), answer.period.observed) {
        (0, 0) => tracing::info!(
            "no statistics are kept for that period; reporters count them unless statistics.enabled is false"
        ),
        (0, _) if question.by == By::Uplinks => {
            tracing::info!("no node that matches sent anything away from the edge of the network")
        }
        (0, _) => tracing::info!("nothing matches"),
        _ if answer.more > 0 => {
            tracing::info!("{} more; raise --limit to see them, or narrow the filters", answer.more)
        }
        _ => {}
    }
}

fn place(row: &Row) -> String {
    let Place { node_id, egress_port, queue_id, src_node_id, dst_node_id } = row.place;
    let ids = match src_node_id.zip(dst_node_id) {
        Some((first, last)) => format!("node {first} > node {last}"),
        None => {
            super::rows::place(&json!({"node_id": node_id, "egress_port": egress_port, "queue_id": queue_id}))
        }
    };
    row.name.as_ref().map_or(ids.clone(), |name| format!("{ids} ({})", name.replace(char::is_control, "")))
}

/// Rounded down, so that 100% means all.
fn percent(share: f64) -> String {
    format!("{:.2}%", (share * 1e4 + 1e-9).floor() / 100.0)
}

fn cells(figures: &Figures, question: &Question) -> Vec<(&'static str, Option<String>)> {
    let count = |count: u64| Some(HumanCount(count).to_string());
    let latency = |pick: fn(Percentiles) -> u32| figures.latency().map(|it| Span(pick(it).into()).rounded());
    let mut cells = vec![
        ("PACKETS", count(figures.packets)),
        ("DROPS", count(figures.drops)),
        (if question.by == By::Pair { "PATH P50" } else { "HOP P50" }, latency(|it| it.p50)),
        ("P99", latency(|it| it.p99)),
        ("P99.9", latency(|it| it.p999)),
        ("MAX", latency(|it| it.max)),
    ];
    if !matches!(question.by, By::Pair | By::Uplinks) {
        let depth = |pick: fn(Percentiles) -> u32| count(pick(figures.depth?).into());
        cells.extend([
            ("DEPTH P50", depth(|it| it.p50)),
            ("P99", depth(|it| it.p99)),
            ("MAX", depth(|it| it.max)),
        ]);
    }
    if question.slo.is_some() {
        let slo = figures.slo.as_ref();
        cells.push(("PACKETS WITHIN", slo.map(|slo| percent(slo.packet_share))));
        cells.push((
            "MINUTES WITHIN",
            slo.map(|slo| format!("{} of {}", percent(slo.minute_share), HumanCount(slo.minutes))),
        ));
    }
    if question.by == By::Uplinks {
        let shares = figures.uplinks.iter().flatten().map(|uplink| {
            let port = uplink.egress_port.map_or("?".to_owned(), |port| port.to_string());
            format!("{port}>{} {:.1}%", uplink.next_node_id, 100.0 * uplink.share)
        });
        cells.push(("IMBALANCE", figures.imbalance.map(|imbalance| format!("{imbalance:.2}"))));
        cells.push(("SHARES as port>node", Some(Vec::from_iter(shares).join(", "))));
    }
    cells
}

fn table(answer: &Answer, question: &Question) -> String {
    let line = |first: String, figures: &Figures| {
        let cells =
            cells(figures, question).into_iter().map(|(_, cell)| cell.unwrap_or_else(|| "-".to_owned()));
        Vec::from_iter([first].into_iter().chain(cells))
    };
    let titles = cells(&Figures::default(), question).into_iter().map(|(title, _)| title.to_owned());
    let first =
        if question.by == By::Uplinks { "NODE".to_owned() } else { question.by.name().to_uppercase() };
    let mut rows = vec![Vec::from_iter([first].into_iter().chain(titles))];
    for row in &answer.items {
        rows.push(line(place(row), &row.figures));
        rows.extend(
            row.against
                .as_ref()
                .zip(question.against)
                .map(|(earlier, by)| line(format!("  {by} earlier"), earlier)),
        );
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..rows[0].len()).map(width));
    let is_text = |column| column == 0 || question.by == By::Uplinks && column == widths.len() - 1;
    let pad = |column: usize, cell: &str| {
        let width = widths[column];
        if is_text(column) { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
    };
    let layout =
        |row: &[String]| Vec::from_iter((0..).zip(row).map(|(column, cell)| pad(column, cell))).join("  ");
    Vec::from_iter(rows.iter().map(|row| layout(row).trim_end().to_owned())).join("\n")
}

/// As JSON pointers into a line. They depend on the question alone, so that files of the same question line up.
fn columns(question: &Question) -> Vec<String> {
    let place: &[_] = match question.by {
        By::Port => &["node_id", "egress_port"],
        By::Queue => &["node_id", "egress_port", "queue_id"],
        By::Node | By::Uplinks => &["node_id"],
        By::Pair => &["src_node_id", "dst_node_id"],
    };
    let is_pair = question.by == By::Pair;
    let under = |parent: &str, fields: &[&str]| {
        Vec::from_iter(fields.iter().map(|field| format!("{parent}/{field}")))
    };
    let figures = |parent: &str| {
        let mut columns =
            under(parent, if is_pair { &["packets", "drops"] } else { &["packets", "bytes", "drops"] });
        for quantity in if is_pair { &["path_latency"][..] } else { &["hop_latency", "depth"] } {
            columns.extend(under(&format!("{parent}/{quantity}"), &PERCENTILES));
        }
        if question.slo.is_some() {
            columns.extend(under(
                &format!("{parent}/slo"),
                &["packet_share", "minute_share", "minutes", "minutes_within"],
            ));
        }
        columns.extend((question.by == By::Uplinks).then(|| format!("{parent}/imbalance")));
        columns
    };
    let period = |parent| under(parent, &["since", "until", "observed"]);
    let mut columns = [under("", place), under("", &["name"]), figures("")].concat();
    if question.by == By::Uplinks {
        columns.extend(under("/uplink", &["egress_port", "next_node_id", "packets", "bytes", "share"]));
    }
    columns.extend(period("/period"));
    if question.against.is_some() {
        columns.extend([figures("/against"), period("/against_period")].concat());
    }
    columns.push("/is_partial".into());
    columns
}

/// A spreadsheet runs text that begins like a formula, unless an apostrophe comes first. Where it splits lines at
/// semicolons, it does not honour the quotes around a field, so any part after one could begin a cell too.
fn spreadsheet_cell(value: Option<&Value>) -> String {
    let defuse = |part: &str| {
        let start = part.trim_start_matches(|letter: char| letter.is_whitespace() || letter == '"');
        format!(
            "{}{part}",
            if start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) { "'" } else { "" }
        )
    };
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => {
            Vec::from_iter(text.replace(char::is_control, "").split(';').map(defuse)).join(";")
        }
        Some(number) => number.to_string(),
    }
}

pub fn print_csv(answer: &Answer, question: &Question) -> Result<()> {
    let (columns, mut csv) = (columns(question), csv::Writer::from_writer(Vec::new()));
    csv.write_record(columns.iter().map(|pointer| pointer[1..].replace('/', "_")))?;
    for line in lines(answer) {
        // A node has a record for each of its uplinks.
        let mut line = serde_json::to_value(line)?;
        for uplink in line["uplinks"].as_array().cloned().unwrap_or_else(|| vec![Value::Null]) {
            line["uplink"] = uplink;
            csv.write_record(columns.iter().map(|pointer| spreadsheet_cell(line.pointer(pointer))))?;
        }
    }
    Printer::new(Style::Table).line(&(), String::from_utf8(csv.into_inner()?)?.trim_end_matches('\n'))?;
    log_coverage(answer, question);
    Ok(())
}
