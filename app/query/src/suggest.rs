//! Proposes overrides where the statistics show that the thresholds in force do not fit.

use anyhow::Result;
use hopscope_detect::{Depth, Override, Rules};
use hopscope_index::stats::{Answer, By, Figures, Question, Row};
use hopscope_inventory::IdOrName;
use hopscope_model::{Filters, LinkKey, Span};
use hopscope_reporter::Formats;
use hopscope_settings::Config;
use serde::{Deserialize, Serialize};

use crate::{Cluster, Source};

/// With fewer, the 99th percentile rests on a handful.
pub const LEAST_PACKETS: u64 = 1000;

#[derive(Serialize)]
#[serde(tag = "type", rename = "suggestion")]
pub struct Suggestion {
    /// The place by its names, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub reasons: Vec<String>,
    pub r#override: Override,
}

/// Those of a place's thresholds that the statistics can judge.
#[derive(Clone, Copy, Deserialize)]
struct InForce {
    hop_latency: u64,
    queue_occupancy: u64,
    congestion_high: u32,
}

impl From<&Rules> for InForce {
    fn from(rules: &Rules) -> Self {
        let (hop_latency, queue_occupancy) = (rules.hop_latency.width(), rules.queue_occupancy.width());
        Self { hop_latency, queue_occupancy, congestion_high: rules.congestion_high }
    }
}

/// Up to two significant digits.
fn round_up(value: u64) -> u64 {
    value.next_multiple_of(10_u64.pow(value.max(10).ilog10() - 1))
}

fn as_depth(value: u64) -> Option<Depth> {
    Some(Depth::Exported(round_up(value).try_into().unwrap_or(u32::MAX)))
}

fn for_queue(figures: &Figures, in_force: InForce, found: &mut Suggestion) {
    let Some(depth) = figures.depth else { return };
    let (high, entry) = (in_force.congestion_high, &mut found.r#override);
    if figures.drops > 0 {
        // A queue that loses packets is never made quieter. One that does so while near empty is not short of room.
        if depth.max < high && depth.max >= high / 10 && depth.max >= 2 * depth.p50.max(1) {
            entry.congestion_high = as_depth(u64::from(depth.max) * 2 / 3);
            let (drops, max, s) = (figures.drops, depth.max, if figures.drops == 1 { "" } else { "s" });
            found.reasons.push(format!(
                "It dropped {drops} packet{s}, but was never deeper than {max}, so never congested at {high}."
            ));
        }
        return;
    }
    if depth.p99 >= high {
        entry.congestion_high = as_depth(u64::from(depth.p99) * 2);
        let p99 = depth.p99;
        found.reasons.push(format!("It dropped nothing, though 1% of packets met a depth of {p99} or more, and it is congested at {high}."));
    }
    let swing = u64::from(depth.p99.saturating_sub(depth.p50));
    if swing > in_force.queue_occupancy {
        entry.queue_occupancy = as_depth(swing * 2);
        let (p50, p99, threshold) = (depth.p50, depth.p99, in_force.queue_occupancy);
        found.reasons.push(format!(
            "Its depth goes from {p50} to {p99} (p50 to p99), and a change of {threshold} is an event."
        ));
    }
}

fn for_port(figures: &Figures, in_force: InForce, found: &mut Suggestion) {
    let Some(latency) = figures.hop_latency.filter(|_| figures.drops == 0) else { return };
    let swing = u64::from(latency.p99.saturating_sub(latency.p50));
    if swing > in_force.hop_latency {
        found.r#override.hop_latency = Some(Span(round_up(swing * 2)));
        let [p50, p99, threshold] =
            [latency.p50.into(), latency.p99.into(), in_force.hop_latency].map(|it| Span(it).rounded());
        found.reasons.push(format!(
            "Its latency goes from {p50} to {p99} (p50 to p99), and a change of {threshold} is an event."
        ));
    }
}

/// In the order of their places, and how many queues had enough packets to judge. An appliance is asked for the
/// thresholds in force, and otherwise they are those of the settings.
pub fn suggest(
    source: &mut dyn Source,
    filters: &Filters,
    config: &Config,
    is_appliance: bool,
) -> Result<(Vec<Suggestion>, usize)> {
    let mut appliance = is_appliance.then(|| Cluster::new(config)).transpose()?;
    let own = config.placed_detect()?.rules().map_err(anyhow::Error::msg)?;
    let own = own.for_cell_size(Formats::new(&config.reporter).of_others().depth_per_cell(false));
    let mut in_force = |place: Filters| match &mut appliance {
        Some(cluster) => {
            let answers = cluster.ask_each(|remote| remote.get("/api/v1/thresholds", &place.parameters()))?;
            anyhow::Ok(InForce::deserialize(answers.into_iter().next().unwrap_or_default().1)?)
        }
        None => Ok(match place.node {
            Some(node) => InForce::from(&*own.at(LinkKey::new(node.id, place.egress_port), place.queue_id)),
            None => InForce::from(&*own),
        }),
    };
    let (general, mut found, mut judged) = (in_force(Filters::default())?, Vec::new(), 0);
    for (by, judge) in [(By::Queue, for_queue as fn(&_, _, &mut _)), (By::Port, for_port)] {
        let question = Question::new(by, filters.clone(), Question::MAX_LIMIT);
        let Answer { items, more, .. } = source.statistics(&question, config.inventory()?.current())?;
        if more > 0 {
            tracing::warn!("{more} with less latency were left out; give --node to see them");
        }
        for Row { place, name, figures, .. } in
            items.into_iter().filter(|row| row.figures.packets >= LEAST_PACKETS)
        {
            judged += usize::from(by == By::Queue);
            let (node, egress_port, queue_id) = (place.node_id, place.egress_port, place.queue_id);
            let under = |thresholds| {
                let (node, egress_port) =
                    (node.map(IdOrName::Id), egress_port.map(|it| IdOrName::Id(it.into())));
                let r#override = Override { node, egress_port, queue_id, ..Override::default() };
                let mut suggestion = Suggestion { name: name.clone(), reasons: Vec::new(), r#override };
                judge(&figures, thresholds, &mut suggestion);
                Some(suggestion).filter(|it| !it.reasons.is_empty())
            };
            // Where the general thresholds fit, an override is somebody's choice.
            if under(general).is_some() {
                let suggestion = under(in_force(Filters {
                    node: node.map(Into::into),
                    egress_port,
                    queue_id,
                    ..Filters::default()
                })?);
                found.extend(suggestion.map(|it| ((node, egress_port, queue_id), it)));
            }
        }
    }
    found.sort_by_key(|(place, _)| *place);
    Ok((found.into_iter().map(|(_, suggestion)| suggestion).collect(), judged))
}
