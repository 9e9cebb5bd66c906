//! The payloads of the records about sets of paths. `docs/reference/wire-formats.md` has the layout.

use std::num::NonZeroU64;

use hopscope_detect::{MAX_SUSPECTS, SetLatency, SetNews};
use hopscope_model::{
    DeadLink, Edge, LinkKey, MAX_HOPS, MAX_MEMBERS, Member, PathHop, PathSet, Reading, SetId, Timestamp,
    hole_at,
};

use crate::bytes::{Writer, array, be16, be32, be64};
use crate::int::reported;
use crate::record::Content;

/// What a large entry leaves after a key of eight bytes and the header.
const MAX_PAYLOAD: usize = 220;
const PART_HEADER_LEN: usize = 16;
const EDGE_LEN: usize = 10;
const WHOLE_PATH: u8 = u8::MAX;
pub(crate) const LATENCY_LEN: usize = 24;

/// Some of a set's members. The parts of a set follow each other in one list.
pub struct SetPart {
    pub set: PathSet,
    /// How many members come before these, and how many there are in all.
    pub first: usize,
    pub count: usize,
}

fn saturated(value: u64) -> [u8; 4] {
    u32::try_from(value).unwrap_or(u32::MAX).to_be_bytes()
}

fn put_link(payload: &mut Vec<u8>, node_id: u32, port: Option<u16>) {
    payload.extend(node_id.to_be_bytes());
    payload.extend(port.unwrap_or(u16::MAX).to_be_bytes());
}

/// Calls `send` with the time, the refresh flag and the content of each record that the news takes.
pub fn for_each_record(news: &SetNews, mut send: impl FnMut(Timestamp, bool, Content<'_>)) {
    let mut payload = Vec::with_capacity(MAX_PAYLOAD);
    match news {
        SetNews::Set { time, set, refresh } => {
            let mut members = set.members.iter().enumerate().peekable();
            while let Some((first, _)) = members.peek() {
                payload.clear();
                payload.extend(set.id.0.get().to_be_bytes());
                payload.extend(
                    [*first, set.members.len()].map(|count| (count as u16).to_be_bytes()).as_flattened(),
                );
                payload.extend(saturated(set.unlisted));
                while let Some((_, Member { path, reports, latency })) =
                    members.next_if(|(_, member)| payload.len() + 10 + 6 * member.path.len() <= MAX_PAYLOAD)
                {
                    payload.extend([path.len() as u8, hole_at(path).unwrap_or(0) as u8]);
                    payload.extend([*reports, latency.unwrap_or(u64::MAX)].map(saturated).as_flattened());
                    path.iter().for_each(|hop| put_link(&mut payload, hop.node_id, hop.egress_port()));
                }
                send(*time, *refresh, Content::SetPart { payload: &payload });
            }
        }
        SetNews::Link { time, link, is_dead } => {
            payload.extend(link.last_seen.0.to_be_bytes());
            payload.extend([u8::from(*is_dead), 0]);
            for Edge { from, to } in std::iter::once(&link.edge).chain(&link.suspects) {
                put_link(&mut payload, from.node_id(), from.egress_port());
                payload.extend(to.unwrap_or(u32::MAX).to_be_bytes());
            }
            send(*time, false, Content::DeadLink { link: link.edge.from, payload: &payload });
        }
    }
}

pub fn parse_set_part(payload: &[u8]) -> Option<SetPart> {
    let (id, unlisted) = (SetId(NonZeroU64::new(be64(payload, 0)?)?), be32(payload, 12)?.into());
    let (first, count) = (usize::from(be16(payload, 8)?), usize::from(be16(payload, 10)?));
    let (mut rest, mut members) = (payload.get(PART_HEADER_LEN..)?, Vec::new());
    while let Some([hop_count @ 1..=u8::MAX, hole_at]) = array(rest, 0) {
        let member = rest.split_off(..10 + 6 * usize::from(hop_count))?;
        let hop = |(place, hop): (u8, &[u8])| {
            Some(PathHop::new(be32(hop, 0)?, be16(hop, 4), None).before_hole(place == hole_at))
        };
        let path = (1..=MAX_HOPS as u8).zip(member[10..].chunks(6)).map(hop).collect::<Option<_>>()?;
        members.push(Member {
            path,
            reports: be32(member, 2)?.into(),
            latency: reported(be32(member, 6)?).map(u64::from),
        });
    }
    let is_sound =
        rest.is_empty() && !members.is_empty() && first + members.len() <= count && count <= MAX_MEMBERS;
    is_sound.then_some(SetPart { set: PathSet { id, members, unlisted }, first, count })
}

/// The link, without its flows, and whether it is dead.
pub fn parse_dead_link(payload: &[u8]) -> Option<(Box<DeadLink>, bool)> {
    let edge = |bytes: &[u8]| {
        Some(Edge { from: LinkKey::new(be32(bytes, 0)?, be16(bytes, 4)), to: reported(be32(bytes, 6)?) })
    };
    let mut edges = payload.get(10..)?.chunks(EDGE_LEN).take(1 + MAX_SUSPECTS).map(edge);
    let (edge, suspects) = (edges.next()??, edges.collect::<Option<_>>()?);
    let link = DeadLink {
        edge,
        last_seen: Timestamp(be64(payload, 0)?),
        suspects,
        flows: Vec::new(),
        flow_count: 0,
    };
    Some((link.into(), payload[8] != 0))
}

pub(crate) fn put_latency(writer: &mut Writer<'_>, SetLatency { hop, reading }: &SetLatency) {
    let (place, hop) = hop.unwrap_or((WHOLE_PATH, PathHop::default()));
    writer.put([place, 0]);
    writer.put(hop.egress_port().unwrap_or(u16::MAX).to_be_bytes());
    writer.put(hop.node_id.to_be_bytes());
    writer.put(reading.value.to_be_bytes());
    writer.put(reading.previous.unwrap_or(u64::MAX).to_be_bytes());
}

pub(crate) fn parse_latency(payload: &[u8]) -> Option<SetLatency> {
    let reading =
        Reading { value: be64(payload, 8)?, previous: Some(be64(payload, 16)?).filter(|it| *it != u64::MAX) };
    let hop = (payload[0], PathHop::new(be32(payload, 4)?, be16(payload, 2), None));
    let is_sound = hop.0 == WHOLE_PATH || usize::from(hop.0) < MAX_HOPS;
    is_sound.then_some(SetLatency { hop: (hop.0 != WHOLE_PATH).then_some(hop), reading })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_and_links_read_back_from_their_records_and_no_damage_panics() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..200 {
            let member = |_| {
                let (count, hole) = (random.u32(1..=16), random.u32(..20));
                let hop =
                    |at| PathHop::new(random.u32(..), Some(random.u16(..)), None).before_hole(at == hole);
                let path = (0..count).map(hop).collect();
                Member {
                    path,
                    reports: random.u64(..9999),
                    latency: random.bool().then(|| random.u64(..9999)),
                }
            };
            let members: Vec<_> = (0..40).map(member).collect();
            let set = PathSet { id: SetId(NonZeroU64::MIN), members, unlisted: 7 };
            let edge = |to| Edge { from: LinkKey::new(to, Some(2)), to: (to > 0).then_some(to) };
            let suspects = (0..random.u32(..=MAX_SUSPECTS as u32)).map(edge).collect();
            let link =
                DeadLink { edge: edge(9), last_seen: Timestamp(3), suspects, flows: vec![], flow_count: 0 };
            let (time, mut read) = (Timestamp(4), Vec::new());
            for news in [
                SetNews::Set { time, set: set.clone(), refresh: false },
                SetNews::Link { time, link: link.clone().into(), is_dead: true },
            ] {
                for_each_record(&news, |_, _, content| {
                    let (Content::SetPart { payload } | Content::DeadLink { payload, .. }) = content else {
                        panic!()
                    };
                    if matches!(content, Content::SetPart { .. }) {
                        let part = parse_set_part(payload).unwrap();
                        assert_eq!((part.first, part.count, part.set.unlisted), (read.len(), 40, 7));
                        read.extend(part.set.members);
                    } else {
                        assert_eq!(parse_dead_link(payload), Some((link.clone().into(), true)));
                    }
                    let mut damaged = payload[..random.usize(1..=payload.len())].to_vec();
                    *random.choice(&mut damaged).unwrap() = random.u8(..);
                    _ = (parse_set_part(&damaged), parse_dead_link(&damaged), parse_latency(&damaged));
                });
            }
            assert_eq!(read, set.members);
        }
    }
}
