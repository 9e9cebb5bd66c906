//! Saves from a damaged index what the journal can no longer give.

use hopscope_model::Timestamp;
use rusqlite::{Connection, Result};

use crate::chapters::{Block, Chapter};
use crate::kind::Kind;
use crate::records::{self, COLUMNS, NO_FACTS};

/// Copies what can be read of `old`. The journal's events, from `horizon` on, are then indexed again. Only errors in
/// writing are returned.
pub fn salvage(old: &Connection, new: &Connection, horizon: Timestamp) -> Result<()> {
    // This has SQLite read a file that is shorter than its header says.
    let _ = old.execute_batch("PRAGMA writable_schema = ON");
    for kind in Kind::ALL {
        match kind.is_of_records() {
            true => copy_records(old, new, kind, horizon)?,
            false => copy_chapters(old, new, kind, horizon)?,
        }
    }
    Ok(())
}

fn copy_records(old: &Connection, new: &Connection, kind: Kind, horizon: Timestamp) -> Result<()> {
    // A damaged page ends a scan, so the table is approached from both sides.
    let scan = |order: &str| -> Result<Vec<i64>> {
        let mut select =
            old.prepare(&format!("SELECT rowid FROM {} NOT INDEXED ORDER BY 1 {order}", kind.name()))?;
        Ok(select.query_map([], |row| row.get(0))?.map_while(Result::ok).collect())
    };
    let rowids: std::collections::BTreeSet<_> =
        ["ASC", "DESC"].into_iter().flat_map(scan).flatten().collect();
    let (select, mut seen) = (
        format!("SELECT {COLUMNS}, {NO_FACTS} FROM {} WHERE rowid = ?", kind.name()),
        hashbrown::HashSet::new(),
    );
    for rowid in rowids {
        let row = old
            .prepare_cached(&select)
            .and_then(|mut it| it.query_row([rowid], |row| records::read_row(kind, row)));
        let Ok((record, written)) = row else { continue };
        // One that is built again gets its old ID, and replaces this. Without its first events it would get another.
        let is_cut = kind != Kind::Gaps && record.start < horizon && record.end >= horizon;
        if !is_cut && seen.insert(record.id) {
            records::insert(new, kind, &record.with_facts(), written)?;
        }
    }
    Ok(())
}

fn copy_chapters(old: &Connection, new: &Connection, kind: Kind, horizon: Timestamp) -> Result<()> {
    for chapter in Chapter::all(old, kind).unwrap_or_default() {
        let (mut valid_until, mut latest, mut bytes) = (chapter.period.1.min(horizon), Timestamp(0), 0);
        for number in 0.. {
            match Block::read(old, chapter.block_id(number)) {
                // What is said twice of a flow does no harm, but counts add up.
                Ok(Some(block))
                    if (if kind == Kind::Counts { block.period.1 } else { block.period.0 }) < horizon =>
                {
                    block.write(new)?;
                    (latest, bytes) = (latest.max(block.period.1), bytes + block.data.len() as u64);
                }
                Ok(_) => break,
                Err(_) => {
                    valid_until = valid_until.min(latest);
                    break;
                }
            }
        }
        if bytes > 0 {
            Chapter { period: (chapter.period.0, valid_until), bytes: 0, ..chapter }
                .write(new, kind, bytes)?;
        }
    }
    Ok(())
}
