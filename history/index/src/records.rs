//! Incidents, episodes and gaps: a row each, found by the time that they overlap.

use std::cmp::Reverse;

use hopscope_explain::{Found, Lookup, Order, Place, Record, RecordKind};
use hopscope_journal::readers::Readers;
use hopscope_model::ledger::Gap;
use hopscope_model::{FlowFilter, Timestamp};
use rusqlite::{Connection, OptionalExtension, Result, Row, named_params, params};

use crate::kind::Kind;
use crate::tables::{self, checksum, number_in, stored, time_in, verify};

pub const COLUMNS: &str = "id, alias, start, finish, node_id, egress_port, queue_id, far_node, peak, has_drops, checksum, data, flows, written";
/// What a row takes beyond its data and flows: its other columns, its three keys and the slack of their pages.
const ROW_OVERHEAD: usize = 280;
/// Matches beyond a lookup's limit are counted up to this many.
const MAX_COUNTED: usize = 10_000;
/// Rows that are read in one snapshot, or removed in one transaction.
const ROWS_AT_ONCE: usize = 256;
const RETIRED_AT_ONCE: usize = 16_384;
/// A lookup's answer stops growing at this size.
const MAX_FOUND_BYTES: usize = 256 << 20;
const LAST_CLASS: u32 = 9;

/// A row lasts less than this: a second, 16 s, and so on. That bounds how long before a period it can have begun.
fn longest_in(class: u32) -> u64 {
    if class < LAST_CLASS { 1 << (30 + 4 * class) } else { u64::MAX }
}

fn checksum_of(record: &Record) -> u32 {
    let numbers = [record.id as i64, stored(record.start), stored(record.end), record.place.node_id.into()];
    checksum(&numbers, &[record.data.as_bytes(), &record.flows])
}

/// With when it was written. `row` has [`COLUMNS`].
pub fn read_row(kind: Kind, row: &Row<'_>) -> Result<(Record, Timestamp)> {
    let record = Record {
        kind: if kind == Kind::Episodes { RecordKind::Episode } else { RecordKind::Incident },
        id: number_in(row, 0)?,
        alias: number_in(row, 1)?,
        start: time_in(row, 2)?,
        end: time_in(row, 3)?,
        place: Place { node_id: row.get(4)?, egress_port: row.get(5)?, queue_id: row.get(6)? },
        far_node: row.get(7)?,
        peak: row.get(8)?,
        has_drops: row.get(9)?,
        data: row.get(11)?,
        flows: row.get(12)?,
    };
    verify(checksum_of(&record), row.get(10)?, &format!("a row of {}", kind.name()))?;
    Ok((record, time_in(row, 13)?))
}

fn tables_of(kind: RecordKind) -> &'static [Kind] {
    if kind == RecordKind::Episode { &[Kind::Episodes] } else { &[Kind::Incidents, Kind::Drops] }
}

fn delete(db: &Connection, kind: Kind, id: u64) -> Result<()> {
    let mut delete =
        db.prepare_cached(&format!("DELETE FROM {} WHERE id = ? RETURNING bytes", kind.name()))?;
    let bytes = delete.query_row([id as i64], |row| row.get::<_, i64>(0)).optional()?;
    bytes.map_or(Ok(()), |bytes| tables::book(db, kind, bytes.saturating_neg(), Timestamp(0)))
}

pub fn remove(db: &Connection, kind: RecordKind, id: u64) -> Result<()> {
    tables_of(kind).iter().try_for_each(|table| delete(db, *table, id))
}

/// A row is never updated, so the order of rows is that in which they were last written.
pub fn insert(db: &Connection, kind: Kind, record: &Record, written: Timestamp) -> Result<()> {
    let Record { id, alias, start, end, place, far_node, peak, has_drops, data, flows, .. } = record;
    let class = (0..LAST_CLASS).find(|class| end.since(*start).0 < longest_in(*class)).unwrap_or(LAST_CLASS);
    let bytes = (data.len() + flows.len() + ROW_OVERHEAD) as i64;
    let statement =
        format!("INSERT INTO {} ({COLUMNS}, class, bytes) VALUES (?{})", kind.name(), ", ?".repeat(15));
    db.prepare_cached(&statement)?.execute(params![
        *id as i64,
        *alias as i64,
        stored(*start),
        stored(*end),
        place.node_id,
        place.egress_port,
        place.queue_id,
        far_node,
        peak,
        has_drops,
        checksum_of(record),
        data,
        flows,
        stored(written),
        class,
        bytes
    ])?;
    tables::book(db, kind, bytes, Timestamp(0))
}

pub fn write(db: &Connection, record: &Record, now: Timestamp) -> Result<()> {
    let kind = match record {
        Record { kind: RecordKind::Episode, .. } => Kind::Episodes,
        Record { has_drops: true, peak: None, far_node: None, .. } => Kind::Drops,
        _ => Kind::Incidents,
    };
    remove(db, record.kind, record.id)?;
    insert(db, kind, record, now)
}

/// It replaces the gap of the same start and cause.
pub fn write_gap(db: &Connection, gap: &Gap, now: Timestamp) -> Result<()> {
    let id = gap.start.0 ^ u64::from(checksum(&[], &[gap.stage.as_bytes(), gap.cause.as_bytes()])) << 32;
    let data = serde_json::to_string(gap).unwrap_or_default();
    delete(db, Kind::Gaps, id)?;
    insert(db, Kind::Gaps, &Record { id, start: gap.start, end: gap.end, data, ..Record::default() }, now)
}

/// The `limit` last to begin of those that overlap the period.
pub fn gaps(
    readers: &Readers,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    limit: usize,
) -> Result<Vec<Gap>> {
    let lookup =
        Lookup { filter: FlowFilter { since, ..FlowFilter::default() }, until, limit, ..Lookup::default() };
    let found = search(readers, &[Kind::Gaps], &lookup)?;
    Ok(found.items.iter().filter_map(|record| serde_json::from_str(&record.data).ok()).collect())
}

/// Removes the rows that were written first, while `excess` is not freed or they were written before `cutoff`.
pub fn retire(db: &Connection, kind: Kind, excess: u64, cutoff: Timestamp) -> Result<()> {
    let (name, mut last, mut freed, mut until) = (kind.name(), None, 0, Timestamp(0));
    let mut oldest = db.prepare_cached(&format!(
        "SELECT rowid, written, bytes, start, finish FROM {name} ORDER BY 1 LIMIT {RETIRED_AT_ONCE}"
    ))?;
    let mut rows = oldest.query([])?;
    while let Some(row) = rows.next()? {
        if freed >= excess && time_in(row, 1)? >= cutoff {
            break;
        }
        let end = Some(time_in(row, 4)?).filter(|end| *end != Timestamp::NEVER).unwrap_or(time_in(row, 3)?);
        (last, freed, until) =
            (Some(row.get::<_, i64>(0)?), freed.saturating_add(number_in(row, 2)?), until.max(end));
    }
    drop(rows);
    let Some(last) = last else { return Ok(()) };
    db.prepare_cached(&format!("DELETE FROM {name} WHERE rowid <= ?"))?.execute([last])?;
    tables::book(db, kind, (freed as i64).wrapping_neg(), until)
}

pub fn oldest(db: &Connection, kind: Kind) -> Result<Option<Timestamp>> {
    let mut first =
        db.prepare_cached(&format!("SELECT start FROM {} WHERE class = ? ORDER BY 1", kind.name()))?;
    let starts = (0..=LAST_CLASS).map(|class| first.query_row([class], |row| time_in(row, 0)).optional());
    Ok(starts.collect::<Result<Vec<_>>>()?.into_iter().flatten().min())
}

/// A row's rank, which ends with its ID.
type Key = (Option<u32>, Timestamp, u64);

/// Of the rows that their columns do not rule out.
fn candidates(db: &Connection, kind: Kind, lookup: &Lookup) -> Result<Vec<Key>> {
    let (name, is_by_peak) = (kind.name(), lookup.order == Order::Highest);
    let key = |row: &Row<'_>| {
        Ok((row.get::<_, Option<u32>>(0)?.filter(|_| is_by_peak), time_in(row, 1)?, number_in(row, 2)?))
    };
    if let Some(id) = lookup.id {
        let columns = format!("SELECT peak, start, id FROM {name}");
        let by_id = format!("{columns} WHERE id = ?1 UNION {columns} WHERE alias = ?1 AND alias != 0");
        return db.prepare_cached(&by_id)?.query_map([id as i64], key)?.collect();
    }
    let (condition, order) = if is_by_peak { ("AND peak NOT NULL", "peak DESC, ") } else { ("", "") };
    let mut statement = db.prepare_cached(&format!(
        "SELECT peak, start, id FROM {name} INDEXED BY {name}_by_time
         WHERE class = :class AND start BETWEEN :earliest AND :until AND finish >= :since AND has_drops >= :drops
         AND (:node IS NULL OR :node IN (node_id, far_node)) AND (:port IS NULL OR egress_port = :port)
         AND (:queue IS NULL OR queue_id = :queue) {condition} ORDER BY {order}start DESC LIMIT :limit"
    ))?;
    let (since, mut keys) = (lookup.filter.since.unwrap_or_default(), Vec::new());
    let limit = i64::try_from(lookup.limit.saturating_add(MAX_COUNTED))
        .ok()
        .filter(|_| !lookup.filter.selects_flows());
    for class in 0..=LAST_CLASS {
        let values = named_params! {
            ":class": class, ":earliest": stored(Timestamp(since.0.saturating_sub(longest_in(class)))),
            ":since": stored(since), ":until": stored(lookup.until.unwrap_or(Timestamp::NEVER)),
            ":drops": lookup.only_drops, ":node": lookup.filter.node, ":port": lookup.egress_port,
            ":queue": lookup.queue_id, ":limit": limit.unwrap_or(-1),
        };
        keys.extend(statement.query_map(values, key)?.collect::<Result<Vec<_>>>()?);
    }
    Ok(keys)
}

fn search(readers: &Readers, kinds: &[Kind], lookup: &Lookup) -> Result<Found<Record>> {
    let mut keys = Vec::new();
    readers.read(|db| {
        kinds.iter().try_for_each(|kind| {
            candidates(db, *kind, lookup).map(|found| keys.extend(found.into_iter().map(|key| (key, *kind))))
        })
    })?;
    keys.sort_unstable_by_key(|(key, _)| Reverse(*key));
    // Otherwise every candidate matches, and those past the limit need not be read.
    let must_read_all = lookup.filter.selects_flows() || lookup.id.is_some();
    let (mut found, mut bytes) = (Found::all(Vec::new()), 0);
    if !must_read_all {
        found.more = keys.drain(lookup.limit.min(keys.len())..).count();
    }
    for chunk in keys.chunks(ROWS_AT_ONCE) {
        readers.read(|db| {
            for ((_, _, id), kind) in chunk {
                let mut select =
                    db.prepare_cached(&format!("SELECT {COLUMNS} FROM {} WHERE id = ?", kind.name()))?;
                let row = select.query_row([*id as i64], |row| read_row(*kind, row)).optional()?;
                let Some((record, _)) = row.filter(|(record, _)| lookup.matches(record)) else { continue };
                if found.items.len() < lookup.limit && bytes < MAX_FOUND_BYTES {
                    bytes += record.data.len() + record.flows.len();
                    found.items.push(record);
                } else {
                    found.more += 1;
                    found.is_partial |= found.items.len() < lookup.limit;
                }
            }
            Ok(())
        })?;
        if must_read_all && found.more > 0 {
            break;
        }
    }
    Ok(found)
}

/// With the kinds that it looked among.
pub fn find(readers: &Readers, lookup: &Lookup) -> Result<(Found<Record>, &'static [Kind])> {
    let kinds = tables_of(lookup.kind);
    // Drops alone have no peak.
    let kinds = if lookup.order == Order::Highest { &kinds[..1] } else { kinds };
    Ok((search(readers, kinds, lookup)?, kinds))
}
