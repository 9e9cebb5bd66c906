//! Incidents, episodes and gaps: a row each, found by the time that they overlap.

use std::cmp::Reverse;

use hopscope_explain::{Facts, Found, Lookup, Order, Place, Rank, Record, RecordKind, SortKey};
use hopscope_journal::readers::Readers;
use hopscope_model::ledger::Gap;
use hopscope_model::{FlowFilter, IncidentKind, Severity, Timestamp};
use rusqlite::{Connection, OptionalExtension, Result, Row, named_params, params};

use crate::changes::next_position;
use crate::error::corrupt;
use crate::kind::Kind;
use crate::tables::{self, checksum, number_in, stored, time_in, verify};

pub const COLUMNS: &str = "id, alias, start, finish, node_id, egress_port, queue_id, far_node, peak, has_drops, checksum, data, flows, written";
const FACTS: &str = "kind, severity, drop_count, flow_count";
/// Stands in for them where they are worked out afresh.
pub const NO_FACTS: &str = "0, 0, 0, 0";
/// What a row takes beyond its data and flows: its other columns, its three keys and the slack of their pages.
const ROW_OVERHEAD: usize = 300;
/// Matches beyond a lookup's limit are counted up to this many.
const MAX_COUNTED: usize = 10_000;
/// The same where each must be read to know.
const MAX_COUNTED_BY_READING: usize = 1000;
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

fn listed<T: Copy>(all: &[T], row: &Row<'_>, column: usize) -> Result<T> {
    all.get(number_in(row, column)? as usize)
        .copied()
        .ok_or_else(|| corrupt("a row has no known kind or severity"))
}

fn stored_facts(Facts { kind, severity, drops, flows }: Facts) -> [i64; 4] {
    [kind as u64, severity as u64, drops, flows].map(|number| number.try_into().unwrap_or(i64::MAX))
}

/// For the rows of format 1.
pub fn fill_in_facts(db: &Connection) -> Result<()> {
    for kind in tables_of(RecordKind::Incident) {
        let mut select =
            db.prepare(&format!("SELECT {COLUMNS}, {NO_FACTS} FROM {} NOT INDEXED", kind.name()))?;
        let facts =
            select.query_map([], |row| read_row(*kind, row).map(|(it, _)| (it.id, it.with_facts().facts)))?;
        let mut update =
            db.prepare(&format!("UPDATE {} SET ({FACTS}) = (?, ?, ?, ?) WHERE id = ?", kind.name()))?;
        for (id, facts) in facts.collect::<Result<Vec<_>>>()? {
            update.execute(rusqlite::params_from_iter(stored_facts(facts).into_iter().chain([id as i64])))?;
        }
    }
    Ok(())
}

/// With when it was written. `row` has [`COLUMNS`], and then the facts.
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
        facts: Facts {
            kind: listed(IncidentKind::ALL, row, 14)?,
            severity: listed(Severity::ALL, row, 15)?,
            drops: number_in(row, 16)?,
            flows: number_in(row, 17)?,
        },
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
    let statement = format!(
        "INSERT INTO {} ({COLUMNS}, class, bytes, {FACTS}, rowid) VALUES (?{})",
        kind.name(),
        ", ?".repeat(20)
    );
    let (facts, is_incident) = (stored_facts(record.facts), tables_of(RecordKind::Incident).contains(&kind));
    let position = is_incident.then(|| next_position(db, written)).transpose()?;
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
        bytes,
        facts[0],
        facts[1],
        facts[2],
        facts[3],
        position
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

/// What [`Lookup::rank`] goes by first.
fn sort_value(lookup: &Lookup) -> Option<&'static str> {
    Some(match lookup.sort.key {
        _ if lookup.order == Order::Highest => "coalesce(peak, 0)",
        SortKey::Time => return None,
        SortKey::Severity => "severity",
        SortKey::Kind => "kind",
        SortKey::Place => "(node_id << 16 | coalesce(egress_port, 0))",
        SortKey::Duration => "max(finish - start, 0)",
        SortKey::Drops => "drop_count",
        SortKey::Flows => "flow_count",
    })
}

/// A bit for each that is wanted.
fn mask(wanted: impl Iterator<Item = u32>) -> i64 {
    wanted.map(|number| 1 << number).reduce(|all, bit| all | bit).unwrap_or(-1)
}

/// Of the rows that their columns do not rule out. Those that tie with `after` are among them.
fn candidates(db: &Connection, kind: Kind, lookup: &Lookup) -> Result<Vec<Rank>> {
    let (name, sort, value) = (kind.name(), lookup.sort, sort_value(lookup).unwrap_or("0"));
    let rank =
        |row: &Row<'_>| Ok(Rank(sort.orient([number_in(row, 0)?, time_in(row, 1)?.0, number_in(row, 2)?])));
    let columns = format!("SELECT {value}, start, id FROM {name}");
    if let Some(id) = lookup.id {
        let by_id = format!("{columns} WHERE id = ?1 UNION {columns} WHERE alias = ?1 AND alias != 0");
        return db.prepare_cached(&by_id)?.query_map([id as i64], rank)?.collect();
    }
    let (beyond, direction, outset) =
        if sort.is_ascending { (">=", "ASC", 0) } else { ("<=", "DESC", u64::MAX) };
    let order = sort_value(lookup).map_or(String::new(), |value| format!("{value} {direction}, "));
    let mut statement = db.prepare_cached(&format!(
        "{columns} INDEXED BY {name}_by_time
         WHERE class = :class AND start BETWEEN :earliest AND :until AND finish >= :since AND has_drops >= :drops
         AND (:node IS NULL OR :node IN (node_id, far_node) OR :agent IN (node_id, far_node))
         AND (:port IS NULL OR egress_port = :port)
         AND (:queue IS NULL OR queue_id = :queue) AND (peak NOT NULL OR NOT :by_peak)
         AND :kinds >> kind & 1 AND :severities >> severity & 1 AND ({value}, start) {beyond} (:value, :start)
         ORDER BY {order}start {direction} LIMIT :limit"
    ))?;
    let (since, mut ranks) = (lookup.filter.since.unwrap_or_default(), Vec::new());
    let [value, start, _] =
        lookup.after.map_or([outset; 3], |it| sort.orient(it.0)).map(|it| stored(Timestamp(it)));
    let limit = i64::try_from(lookup.limit.saturating_add(MAX_COUNTED))
        .ok()
        .filter(|_| !lookup.filter.selects_flows());
    for class in 0..=LAST_CLASS {
        let values = named_params! {
            ":class": class, ":earliest": stored(Timestamp(since.0.saturating_sub(longest_in(class)))),
            ":since": stored(since), ":until": stored(lookup.until.unwrap_or(Timestamp::NEVER)),
            ":node": lookup.filter.node.map(|ids| ids.id), ":agent": lookup.filter.node.and_then(|ids| ids.agent),
            ":drops": lookup.only_drops, ":port": lookup.egress_port,
            ":queue": lookup.queue_id, ":by_peak": lookup.order == Order::Highest, ":limit": limit.unwrap_or(-1),
            ":kinds": mask(lookup.kinds.iter().map(|it| *it as u32)), ":value": value, ":start": start,
            ":severities": mask(lookup.severities.iter().map(|it| *it as u32)),
        };
        ranks.extend(statement.query_map(values, rank)?.collect::<Result<Vec<_>>>()?);
    }
    Ok(ranks)
}

fn search(readers: &Readers, kinds: &[Kind], lookup: &Lookup) -> Result<Found<Record>> {
    let mut keys = Vec::new();
    readers.read(|db| {
        kinds.iter().try_for_each(|kind| {
            candidates(db, *kind, lookup).map(|found| keys.extend(found.into_iter().map(|key| (key, *kind))))
        })
    })?;
    keys.retain(|(rank, _)| lookup.after.is_none_or(|after| *rank < after));
    keys.sort_unstable_by_key(|(rank, _)| Reverse(*rank));
    // Otherwise every candidate matches, and those past the limit need not be read.
    let must_read_all = lookup.filter.selects_flows() || lookup.id.is_some();
    let (mut found, mut bytes) = (Found::all(Vec::new()), 0);
    if !must_read_all {
        found.more = keys.drain(lookup.limit.min(keys.len())..).count();
    }
    for chunk in keys.chunks(ROWS_AT_ONCE) {
        readers.read(|db| {
            for (rank, kind) in chunk {
                let [.., id] = lookup.sort.orient(rank.0);
                let mut select = db.prepare_cached(&format!(
                    "SELECT {COLUMNS}, {FACTS} FROM {} WHERE id = ?",
                    kind.name()
                ))?;
                let row = select.query_row([id as i64], |row| read_row(*kind, row)).optional()?;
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
        if must_read_all && found.more >= MAX_COUNTED_BY_READING {
            break;
        }
    }
    Ok(found)
}

/// With the kinds that it looked among.
pub fn find(readers: &Readers, lookup: &Lookup) -> Result<(Found<Record>, &'static [Kind])> {
    let kinds = tables_of(lookup.kind);
    // Drops alone have no peak.
    let is_apart_from_drops = lookup.order == Order::Highest || lookup.kinds == [IncidentKind::SlowHop];
    let kinds = if is_apart_from_drops { &kinds[..1] } else { kinds };
    Ok((search(readers, kinds, lookup)?, kinds))
}
