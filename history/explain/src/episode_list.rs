//! The episodes of congestion at a place.

use hopscope_model::{Blame, EventId, FlowKey, Timestamp};
use serde::Serialize;

use crate::episodes::Episode;
use crate::{Found, History, IncidentId, Lookup, Place, RecordKind};

#[derive(Debug, Serialize)]
pub struct ListedEpisode {
    #[serde(flatten)]
    place: Place,
    time: Timestamp,
    /// In nanoseconds, once it is over.
    #[serde(skip_serializing_if = "Option::is_none")]
    duration: Option<u64>,
    peak: u32,
    first_event: EventId,
    incident: IncidentId,
    flow_count: usize,
    /// These and the blame are given only of an episode that is asked for by its ID.
    flows: Vec<FlowKey>,
    #[serde(flatten)]
    blame: Blame,
}

pub fn episodes<H: History>(history: &mut H, lookup: Lookup) -> Result<Found<ListedEpisode>, H::Error> {
    let (is_whole, ongoing) = (lookup.id.is_some(), history.ongoing_congestion());
    let found = history.records(&Lookup { kind: RecordKind::Episode, ..lookup })?;
    let read = found.items.iter().filter_map(|record| serde_json::from_str::<Episode>(&record.data).ok());
    let items = Vec::from_iter(read.map(|mut episode| {
        episode.update(&ongoing);
        ListedEpisode {
            place: episode.place,
            time: episode.start,
            duration: episode.has_ended.then_some(episode.length),
            peak: episode.peak,
            first_event: episode.first_event,
            incident: episode.incident,
            flow_count: episode.flows.len(),
            flows: if is_whole { episode.flows } else { Vec::new() },
            blame: if is_whole { episode.blame } else { Blame::default() },
        }
    }));
    Ok(Found { is_partial: found.is_partial || items.len() < found.items.len(), more: found.more, items })
}
