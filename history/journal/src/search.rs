//! Searches the journal backwards, skipping the rows that their summaries rule out.

use hopscope_model::{Event, EventQuery, Page};
use rusqlite::Connection;

use crate::Entry;
use crate::damage::{Damage, is_damage, number, row_after, stride};
use crate::readers::Readers;
use crate::row::{ROW_EVENTS, Row, all_kinds, kind};
use crate::tables::Extent;

/// The work of one search, in events decoded.
const SCAN_BUDGET: u64 = 2_000_000;

/// What looking at a row costs in that unit, whether it is decoded or not.
const ROW_COST: u64 = 10;

/// A row's `end_position, count, kinds, latest, watermark, earliest`.
type Summary = [u64; 6];

fn kinds_wanted(query: &EventQuery) -> u64 {
    all_kinds()
        .filter(|(event_type, _)| query.types.is_empty() || query.types.contains(event_type))
        .filter(|(_, reason)| query.reasons.is_empty() || query.reasons.contains(reason))
        .fold(0, |kinds, (event_type, reason)| kinds | 1 << kind(event_type, reason))
}

/// Some of the last rows that end below a position, the last first. Empty when there are no more.
fn summaries_below(db: &Connection, position: u64, damage: &Damage) -> rusqlite::Result<Vec<Summary>> {
    let mut statement = db.prepare_cached(
        "SELECT end_position, count, kinds, latest, horizon, earliest FROM batches
         WHERE end_position <= ? ORDER BY 1 DESC LIMIT 256",
    )?;
    // A summary that cannot be read rules nothing out.
    let read = |row: &rusqlite::Row<'_>| -> rusqlite::Result<Summary> {
        Ok(std::array::from_fn(|column| number(row, column).unwrap_or(if column < 5 { u64::MAX } else { 0 })))
    };
    let (mut summaries, mut tried) = (Vec::<Summary>::new(), position);
    while summaries.is_empty() && tried > 0 {
        let mut is_damaged = false;
        for summary in statement.query_map([(tried - 1) as i64], read)? {
            match summary {
                Ok(summary @ [end, ..]) if end < tried => summaries.push(summary),
                Err(error) if !is_damage(&error) => return Err(error),
                _ => is_damaged = true,
            }
        }
        if !is_damaged {
            break;
        }
        damage.note_near(summaries.last().map_or(tried, |[end, ..]| *end));
        tried = tried.saturating_sub(stride(position - tried));
    }
    Ok(summaries)
}

fn row_ending_at(db: &Connection, end: u64, damage: &Damage) -> rusqlite::Result<Option<Row>> {
    match row_after(db, end.saturating_sub(1)) {
        Ok(Some(Some((row, _)))) if row.end == end => return Ok(Some(row)),
        Err(error) if !is_damage(&error) => return Err(error),
        _ if Extent::read(db).is_ok_and(|extent| end <= extent.start) => {}
        _ => damage.note_near(end),
    }
    Ok(None)
}

/// A page's cursor is the position before which the search goes on, which new events cannot disturb.
/// Each step has a snapshot of its own, so that a long search does not keep the log from being folded in.
pub fn search(
    readers: &Readers,
    query: &EventQuery,
    limit: usize,
    mut before: u64,
    damage: &Damage,
) -> rusqlite::Result<Page<Event>> {
    let (kinds, since) = (kinds_wanted(query), query.filter.since.unwrap_or_default().0);
    let (mut items, mut spent, mut below) = (Vec::new(), 0, before.saturating_add(ROW_EVENTS as u64));
    loop {
        let summaries = readers.read(|db| summaries_below(db, below, damage))?;
        let Some([lowest, ..]) = summaries.last() else { return Ok(Page { items, next: None }) };
        below = *lowest;
        for [end, count, present, latest, watermark, earliest] in summaries {
            if end.saturating_sub(count.min(ROW_EVENTS as u64)) >= before {
                continue;
            }
            if watermark < since {
                return Ok(Page { items, next: None });
            }
            before = before.min(end);
            if spent >= SCAN_BUDGET {
                return Ok(Page { items, next: Some(before.to_string()) });
            }
            spent += ROW_COST;
            if present & kinds == 0 || latest < since || query.until.is_some_and(|until| earliest > until.0) {
                continue;
            }
            let row = readers.read(|db| row_ending_at(db, end, damage))?;
            let Some((first, entries)) = row.and_then(|row| row.entries()) else { continue };
            spent += entries.len() as u64;
            for (offset, Entry { event, .. }) in entries.iter().enumerate().rev() {
                let position = first + offset as u64;
                if position < before && query.matches(event) {
                    if items.len() == limit {
                        return Ok(Page { items, next: Some((position + 1).to_string()) });
                    }
                    items.push(event.clone());
                }
            }
        }
    }
}
