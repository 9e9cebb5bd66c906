//! Listings of what is on this machine's disk: a data directory, or the temporary one of a capture.
//!
//! Each takes the filters with the time that counts as now, and returns whether there may be more.

use anyhow::Result;
use hopscope_archive::{PacketStore, Selection};
use hopscope_index::IndexReader;
use hopscope_journal::JournalReader;
use hopscope_model::{Filters, MAX_PAGE, Timestamp};
use serde_json::Value;

use crate::remote::warn_of_partial_answer;
use crate::source::{Item, ItemVisitor, Visitor};

type Question<'a> = (&'a Filters, Timestamp);

pub fn flows(
    index: &IndexReader,
    (filters, now): Question,
    limit: usize,
    visit: ItemVisitor,
) -> Result<bool> {
    if !filters.admits_live_flows() {
        return Ok(false);
    }
    let found = index.past(Vec::new()).flows_at(
        &filters.flow_filter(now),
        filters.at(now).unwrap_or(now),
        0,
        limit,
    )?;
    found.items.iter().try_for_each(|flow| visit(Item::Flow(flow)))?;
    found.is_partial.then(warn_of_partial_answer);
    Ok(found.more > 0)
}

pub fn events(
    journal: &JournalReader,
    (filters, now): Question,
    limit: usize,
    visit: ItemVisitor,
) -> Result<bool> {
    let (query, mut cursor, mut wanted) = (filters.event_query(now), None, limit);
    loop {
        let page = journal.page(&query, wanted.min(MAX_PAGE), cursor.as_deref())?;
        page.items.iter().try_for_each(|event| visit(Item::Event(event)))?;
        (cursor, wanted) = (page.next, wanted - page.items.len());
        if cursor.is_none() || wanted == 0 {
            return Ok(cursor.is_some());
        }
    }
}

pub fn packets(
    store: &PacketStore,
    (filters, now): Question,
    limit: usize,
    visit: Visitor<Value>,
) -> Result<bool> {
    let (selection, mut cursor, mut wanted) = (Selection::of(filters, now), Some(Default::default()), limit);
    while let Some(start) = cursor.filter(|_| wanted > 0) {
        let (page, next) = store.packets(&selection, wanted.min(100 * MAX_PAGE), start)?;
        page.iter().try_for_each(|packet| visit(serde_json::to_value(packet)?))?;
        (cursor, wanted) = (next, wanted.saturating_sub(page.len()));
    }
    Ok(cursor.is_some())
}
