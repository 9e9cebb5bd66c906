//! The lines of an answer about traffic, for people.

use indicatif::HumanCount;
use serde_json::Value;

use super::rows::{flow, place};
use super::{ends, text};

fn count(value: &Value) -> String {
    match (value.as_u64(), value.as_i64()) {
        (Some(count), _) => HumanCount(count).to_string(),
        (_, Some(negative)) => format!("-{}", HumanCount(negative.unsigned_abs())),
        _ => value.as_f64().map_or("-".to_owned(), |rate| HumanCount(rate.round() as u64).to_string()),
    }
}

fn row(subject: &str, width: usize, cells: &[String]) -> String {
    let cells: String = cells.iter().map(|cell| format!("  {cell:>15}")).collect();
    format!("{subject:<width$}{cells}")
}

fn summary(line: &Value) -> String {
    let [packets, bytes, flows, flows_error] =
        ["packets", "bytes", "flows", "flows_error"].map(|key| count(&line[key]));
    let [start, end, entropy, entropy_error] =
        ["start", "end", "entropy", "entropy_error"].map(|key| text(&line[key]));
    let unit = match line["basis"].as_str() {
        Some("reports") => "reported packets",
        Some("samples") => "estimated packets",
        _ => "packets",
    };
    format!(
        "{start} to {end}\n{packets} {unit}, {bytes} bytes, {flows} ± {flows_error} flows, \
         entropy {entropy} ± {entropy_error} bits"
    )
}

/// With its table's heading, unless `previous` is of the same table.
pub fn render(line: &Value, previous: Option<&Value>) -> String {
    let (title, subject, columns): (_, _, &[(&str, &str)]) = match line["type"].as_str().unwrap_or_default() {
        "heavy_hitter" => (
            "HEAVY HITTER",
            flow(&line["flow"]),
            &[("PACKETS", "packets"), ("±", "packets_error"), ("BYTES", "bytes"), ("±", "bytes_error")],
        ),
        "heavy_change" => (
            "HEAVY CHANGE",
            flow(&line["flow"]),
            &[
                ("CHANGE", "change"),
                ("±", "change_error"),
                ("PACKETS", "packets"),
                ("BEFORE", "previous_packets"),
            ],
        ),
        "superspreader" => {
            let tenant = ["vlan", "vni"].into_iter().filter(|key| !line[key].is_null());
            let source =
                tenant.fold(text(&line["src_ip"]), |all, key| format!("{all} {key} {}", text(&line[key])));
            ("SUPERSPREADER", source, &[("DESTINATIONS", "destinations"), ("±", "destinations_error")])
        }
        "flow_size" => (
            "PACKETS IN A FLOW",
            match [count(&line["min_packets"]), count(&line["max_packets"])] {
                [least, most] if least == most => least,
                [least, most] => format!("{least} to {most}"),
            },
            &[("FLOWS", "flows"), ("±", "flows_error")],
        ),
        "port_rate" => (
            "PORT OR QUEUE",
            place(line),
            &[("BITS/S", "bits_per_second"), ("PACKETS/S", "packets_per_second")],
        ),
        _ => return summary(line),
    };
    // Places have their names within them, and fewer columns.
    let width = if line["type"] == "port_rate" { 63 } else { 46 };
    let figures =
        row(&subject, width, &Vec::from_iter(columns.iter().map(|(_, key)| count(&line[key])))) + &ends(line);
    let heading = row(title, width, &Vec::from_iter(columns.iter().map(|(name, _)| name.to_string())));
    match previous {
        Some(previous) if previous["type"] == line["type"] => figures,
        Some(_) => format!("\n{heading}\n{figures}"),
        None => format!("{heading}\n{figures}"),
    }
}

pub fn caveats(answer: &Value) -> impl Iterator<Item = String> {
    let [heard, expected, one_in] =
        ["reporters", "reporters_expected", "sampled_one_in"].map(|key| count(&answer[key]));
    let share = if answer["basis"] == "mixed" {
        "some of these counts are estimated from sFlow's samples, or"
    } else {
        "these counts"
    };
    [
        (answer["partial"] == true)
            .then(|| format!("PARTIAL: only {heard} of {expected} reporters sent their sketch in time")),
        (answer["interrupted"] == true).then(|| {
            "a reporter started or stopped within this epoch, so its rates can be too low".to_owned()
        }),
        (answer["basis"] == "samples")
            .then(|| "these counts are estimated from sFlow's samples and their sampling rates".to_owned()),
        (answer["basis"] == "reports" || answer["basis"] == "mixed").then(|| {
            format!(
                "{share} are of reports, which are fewer than packets if the switches sample or filter them"
            )
        }),
        (answer["sampled_one_in"] != 1)
            .then(|| format!("under load, as few as 1 in {one_in} counter updates were made")),
    ]
    .into_iter()
    .flatten()
}
