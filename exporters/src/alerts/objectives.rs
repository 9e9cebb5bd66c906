//! Rules that are objectives, held against the stored statistics.

use hopscope_explain::{Place, place_in_words};
use hopscope_index::stats::{By, Question, StatsError, StatsReader};
use hopscope_model::statistics::{Histogram, INTERVAL};
use hopscope_model::{Filters, Span, When};

use super::alert::{Author, OBJECTIVE, Subject};
use super::book::Condition;
use super::config::{AlertsConfig, Rule};

/// How often they are checked: five times in the shortest period, within these bounds. With none, a check costs nothing.
pub fn check_every(config: &AlertsConfig) -> Span {
    let shortest = config.rules.iter().filter(|rule| rule.is_objective()).map(|rule| rule.over).min();
    Span(shortest.map_or(0, |over| over.0 / 5)).clamp(Span::from_secs(2), INTERVAL.times(6))
}

/// What is measured, its value and its limit, if that is passed.
fn breach(
    rule: &Rule,
    latency: &Histogram,
    depth: &Histogram,
    drops: u64,
) -> Option<(String, String, String)> {
    if let Some(limit) = rule.drops {
        return (drops > limit).then(|| ("the number of drops".into(), drops.to_string(), limit.to_string()));
    }
    let (name, histogram, limit) = match (rule.hop_latency, rule.path_latency) {
        (Some(limit), _) => ("hop latency", latency, limit.0),
        (_, Some(limit)) => ("path latency", latency, limit.0),
        _ => ("depth", depth, rule.depth?.into()),
    };
    // Of 20 packets, the 99th percentile is only the slowest.
    let has_enough = rule.percentile == 100.0 || histogram.count() as f64 * (100.0 - rule.percentile) >= 99.9;
    let value =
        histogram.quantile(rule.percentile / 100.0).map(u64::from).filter(|it| has_enough && *it > limit)?;
    let text = |value: u64| if rule.depth.is_some() { value.to_string() } else { Span(value).rounded() };
    Some((format!("the p{} of {name}", rule.percentile), text(value), text(limit)))
}

pub fn check(
    statistics: &StatsReader,
    config: &AlertsConfig,
    author: &Author,
) -> Result<Vec<Condition>, StatsError> {
    let mut objectives = Vec::from_iter(config.rules.iter().filter(|rule| rule.is_objective()).map(|rule| {
        let by = match rule {
            Rule { path_latency: Some(_), .. } => By::Pair,
            Rule { queue_id: Some(_), .. } => By::Queue,
            _ => By::Port,
        };
        ((by.name(), rule.over), by, rule)
    }));
    objectives.sort_by_key(|(question, ..)| *question);
    let mut conditions = Vec::new();
    for alike in objectives.chunk_by(|one, next| one.0 == next.0) {
        let ((_, over), by, _) = alike[0];
        let filters = Filters { since: Some(When::Ago(over)), ..Filters::default() };
        let sums = statistics.sums(&Question::new(by, filters, Question::MAX_LIMIT), author.now)?.items;
        for (rule, sum) in alike.iter().flat_map(|(.., rule)| sums.iter().map(move |sum| (*rule, sum))) {
            let Some((what, value, limit)) = breach(rule, &sum.latency, &sum.depth, sum.drops) else {
                continue;
            };
            let Some(node_id) = sum.place.node_id.or(sum.place.src_node_id) else { continue };
            let place = Place { node_id, egress_port: sum.place.egress_port, queue_id: sum.place.queue_id };
            let far_end = sum.place.dst_node_id.map(|node_id| Place { node_id, ..Place::default() });
            let words = |place| place_in_words(place, author.inventory);
            let at = far_end.map_or(format!("At {}", words(place)), |end| {
                format!("From {} to {}", words(place), words(end))
            });
            let summary =
                format!("{at}, {what} over the last {over} was {value}, above the objective of {limit}");
            let page = format!("statistics?by={}&node={node_id}", by.name());
            let subject = author.place(
                Subject { far_end, ..author.subject(OBJECTIVE, rule.severity, &page, summary) },
                place,
            );
            if subject.meets(&[], &rule.selector(), author.inventory) {
                let key =
                    serde_json::json!([OBJECTIVE, what, limit, over, rule.severity, sum.place]).to_string();
                let to = config.channels().filter(|channel| rule.sends_to(*channel)).collect();
                conditions.push(Condition { key, subject, delay: Span(0), to });
            }
        }
    }
    Ok(conditions)
}
