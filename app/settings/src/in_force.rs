//! The thresholds at one place, and which setting decides each.

use anyhow::Result;
use hopscope_detect::{Depth, Override};
use hopscope_model::{LinkKey, Span};
use hopscope_reporter::Formats;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Config, invalid_input};

#[derive(Serialize)]
#[serde(tag = "type", rename = "threshold")]
pub struct InForce {
    pub key: &'static str,
    /// A depth is in the unit in which depths are exported.
    pub value: Value,
    /// A depth in bytes or as a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub given_as: Option<Depth>,
    /// `detect`, or an entry such as `detect.overrides[0]`.
    pub source: String,
    /// How that entry chooses its places.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chosen_by: Option<Override>,
}

impl Config {
    /// For a sender that has no entry in `reporter.senders`.
    pub fn thresholds_at(&self, link: LinkKey, queue_id: Option<u8>) -> Result<Vec<InForce>> {
        let detect = self.placed_detect()?;
        self.warn_of_thresholds(&detect);
        let general = detect.rules().map_err(invalid_input)?;
        let general = general.for_cell_size(Formats::new(&self.reporter).of_others().depth_per_cell(false));
        let (rules, here) = (general.at(link, queue_id), general.applying(link, queue_id));
        let line = |key, value, at: Option<u32>, given: Option<Depth>| InForce {
            key,
            value,
            given_as: here.usable(given).filter(|depth| !matches!(depth, Depth::Exported(_))),
            source: at.map_or("detect".into(), |at| format!("detect.overrides[{at}]")),
            chosen_by: at.map(|at| {
                let Override { node, egress_port, queue_id, label, .. } =
                    detect.overrides[at as usize].clone();
                Override { node, egress_port, queue_id, label, ..Override::default() }
            }),
        };
        macro_rules! plain {
            ($key:ident, $value:expr) => {
                line(stringify!($key), json!($value), here.winner(|it| it.$key).map(|it| it.0), None)
            };
        }
        let depth = |key, value: u64, winner: Option<(u32, Option<Depth>)>, general| {
            line(key, value.into(), winner.map(|it| it.0), winner.map_or(general, |it| it.1))
        };
        let winner = |get: fn(&Override) -> Option<Depth>| here.winner(|it| here.usable(get(it)).map(Some));
        Ok(vec![
            plain!(hop_latency, Span(rules.hop_latency.width())),
            plain!(flow_latency, Span(rules.flow_latency.width())),
            depth(
                "queue_occupancy",
                rules.queue_occupancy.width(),
                winner(|it| it.queue_occupancy),
                detect.queue_occupancy,
            ),
            plain!(queue_congestion, rules.queue_congestion.width()),
            plain!(link_utilization, rules.link_utilization.width()),
            depth(
                "congestion_high",
                rules.congestion_high.into(),
                winner(|it| it.congestion_high),
                detect.congestion_high,
            ),
            depth(
                "congestion_low",
                rules.congestion_low.into(),
                here.congestion_low(),
                detect.congestion_low,
            ),
            plain!(congestion_silence, rules.congestion_silence),
        ])
    }
}
