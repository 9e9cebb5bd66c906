//! Finds stored packets, whether they are in memory or in files.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::ErrorKind;
use std::str::FromStr;
use std::sync::Arc;

use hopscope_model::{FlowFilter, FlowKey, Packet, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use super::PacketStore;
use super::block::{Block, COLUMNS, Summary};
use super::file::Reader;
use crate::ArchiveError;
use crate::file_index::IndexedFile;

/// Both ends of the period are included.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub filter: FlowFilter,
    pub vlan: Option<u16>,
    pub vni: Option<u32>,
    pub until: Option<Timestamp>,
}

impl Selection {
    pub fn of(filters: &hopscope_model::Filters, now: Timestamp) -> Self {
        Self {
            filter: filters.flow_filter(now),
            vlan: filters.vlan,
            vni: filters.vni,
            until: filters.until(now),
        }
    }

    fn matches(&self, flow: &FlowKey) -> bool {
        self.filter.matches_key(flow)
            && self.vlan.is_none_or(|vlan| flow.vlan().unwrap_or(0) == vlan)
            && self.vni.is_none_or(|vni| flow.vni() == Some(vni))
    }

    fn overlaps(&self, first: Timestamp, last: Timestamp) -> bool {
        self.filter.matches_time(last) && self.until.is_none_or(|until| first <= until)
    }
}

/// Bounds the memory that a made-up cursor can ask for.
const MAX_SKIP: u32 = 1 << 20;

/// Where the next page begins: at a time, after this many packets of that very time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor(Timestamp, u32);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0.0, self.1)
    }
}

impl FromStr for Cursor {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |(time, skip): (&str, &str)| {
            Some(Self(Timestamp(time.parse().ok()?), skip.parse().ok().filter(|skip| *skip <= MAX_SKIP)?))
        };
        text.split_once('-').and_then(parse).ok_or_else(|| "no page of packets gave that".to_owned())
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StoredFlow {
    pub flow: FlowKey,
    pub packets: u64,
    pub first: Timestamp,
    pub last: Timestamp,
    pub delay_is_relative: bool,
}

pub(super) enum Part {
    InMemory(Arc<Block>, Box<Summary>),
    /// With the number of its row group.
    InFile(Arc<IndexedFile<Vec<Summary>>>, usize),
}

impl Part {
    pub fn summary(&self) -> &Summary {
        match self {
            Self::InMemory(_, summary) => summary,
            Self::InFile(file, group) => &file.contents[*group],
        }
    }
}

/// Keeps the last file open, since parts that follow each other mostly share one.
#[derive(Default)]
pub(super) struct Loader(Option<(Arc<IndexedFile<Vec<Summary>>>, Reader)>);

impl Loader {
    /// `None` if the part is damaged, or its file has been retired since it was found.
    pub fn load(&mut self, part: &Part, columns: usize) -> Result<Option<Arc<Block>>, ArchiveError> {
        let (file, group) = match part {
            Part::InMemory(block, _) => return Ok(Some(block.clone())),
            Part::InFile(file, group) => (file, *group),
        };
        let reader = match self.0.take().filter(|(open, _)| Arc::ptr_eq(open, file)) {
            Some((_, reader)) => Ok(reader),
            None => match File::open(&file.path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                opened => Reader::new(opened.map_err(|cause| ArchiveError::new(&file.path, cause))?),
            },
        };
        let block = reader
            .and_then(|reader| self.0.insert((file.clone(), reader)).1.block(group, part.summary(), columns));
        Ok(block.inspect_err(|cause| file.note_damage(cause)).ok().map(Arc::new))
    }
}

impl PacketStore {
    /// By the time of their first packet.
    pub(super) fn parts(&self, selection: &Selection) -> Vec<Part> {
        let (files, held) = {
            let state = self.state.lock();
            let open = state.flows.values().map(|entry| &entry.open);
            let open = open.filter(|block| block.rows() > 0 && selection.matches(&block.flow));
            let closed = state.closed.iter().filter(|block| selection.matches(&block.flow)).cloned();
            (state.file_index.files.clone(), closed.chain(open.cloned().map(Arc::new)).collect::<Vec<_>>())
        };
        let is_wanted = |it: &Summary| selection.overlaps(it.first, it.last) && selection.matches(&it.flow);
        let mut parts = Vec::new();
        for file in files {
            let groups = (0..file.contents.len()).filter(|group| is_wanted(&file.contents[*group]));
            parts.extend(groups.map(|group| Part::InFile(file.clone(), group)));
        }
        let held = held.into_iter().map(|block| Part::InMemory(block.clone(), block.summary().into()));
        parts.extend(held.filter(|part| is_wanted(part.summary())));
        parts.sort_by_key(|part| part.summary().first);
        parts
    }

    /// The latest to have a packet first. Each is counted in whole blocks.
    pub fn flows(&self, selection: &Selection) -> Vec<StoredFlow> {
        let mut flows = HashMap::new();
        for part in self.parts(selection) {
            let &Summary { flow, rows, first, last, delay_is_relative, .. } = part.summary();
            let known =
                flows.entry(flow).or_insert(StoredFlow { flow, packets: 0, first, last, delay_is_relative });
            (known.packets, known.last) = (known.packets + u64::from(rows), known.last.max(last));
        }
        let mut flows: Vec<_> = flows.into_values().collect();
        flows.sort_by_key(|flow| std::cmp::Reverse((flow.last, flow.first)));
        flows
    }

    /// Up to `limit` packets, oldest first, and where the next begin if there are more.
    pub fn packets(
        &self,
        selection: &Selection,
        limit: usize,
        Cursor(start, skip): Cursor,
    ) -> Result<(Vec<Packet>, Option<Cursor>), ArchiveError> {
        let mut selection = selection.clone();
        selection.filter.since = selection.filter.since.max(Some(start));
        let (mut packets, mut loader, wanted) =
            (Vec::<Packet>::new(), Loader::default(), skip as usize + limit + 1);
        // The order of packets of one time must not depend on how they happen to lie in blocks.
        let trim = |packets: &mut Vec<Packet>| {
            packets.sort_by_key(|it| {
                (
                    it.time,
                    it.flow.src_ip(),
                    it.flow.dst_ip(),
                    it.flow.src_port(),
                    it.flow.dst_port(),
                    it.flow.qp(),
                )
            });
            packets.truncate(wanted);
        };
        for part in self.parts(&selection) {
            if !selection.overlaps(part.summary().first, part.summary().last) {
                continue;
            }
            let Some(block) = loader.load(&part, COLUMNS)? else { continue };
            let all = (0..block.rows()).map(|row| block.packet(row));
            packets.extend(all.filter(|packet| selection.overlaps(packet.time, packet.time)));
            if packets.len() >= wanted + wanted / 4 {
                trim(&mut packets);
                selection.until = packets.last().map(|last| last.time);
            }
        }
        trim(&mut packets);
        let next = if packets.len() == wanted { packets.pop() } else { None };
        let before = |time| packets.iter().rev().take_while(|packet| packet.time == time).count() as u32;
        let next = next.map(|next| Cursor(next.time, before(next.time)));
        packets.drain(..packets.len().min(skip as usize));
        Ok((packets, next))
    }
}
