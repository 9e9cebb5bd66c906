//! Reading a file of which some parts are damaged.

use parking_lot::Mutex;
use rusqlite::{Connection, Error, ErrorCode, OptionalExtension, ffi};

use crate::row::{Row, checksum};

/// What this process has found wrong with the file.
#[derive(Default)]
pub struct Damage(Mutex<Option<String>>);

impl Damage {
    /// One for which `note_near` logs nothing.
    pub fn silent() -> Self {
        Self(Mutex::new(Some(String::new())))
    }

    pub fn get(&self) -> Option<String> {
        self.0.lock().clone()
    }

    pub fn announce(&self, what: String) {
        tracing::error!("{what}");
        *self.0.lock() = Some(what);
    }

    /// Only the first is announced, since every query would meet it again.
    pub fn note_near(&self, position: u64) {
        if self.0.lock().is_none() {
            self.announce(format!("the journal is damaged near position {position}; the rest is still read"));
        }
    }
}

/// Whether the file's contents are at fault, so that trying again would not help.
pub fn is_damage(error: &Error) -> bool {
    match error {
        Error::SqliteFailure(error, _) | Error::SqlInputError { error, .. } => {
            // A missing table is `Unknown`.
            matches!(error.code, ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown)
                || [ffi::SQLITE_CONSTRAINT_PRIMARYKEY, ffi::SQLITE_IOERR_CORRUPTFS]
                    .contains(&error.extended_code.get())
        }
        // A row that is absent, or a column of another type.
        _ => true,
    }
}

/// SQLite cannot say how far damage reaches, so positions are tried: each at first, then ever fewer.
pub fn stride(passed: u64) -> u64 {
    1 + passed / 4096
}

pub fn number(row: &rusqlite::Row<'_>, column: usize) -> Option<u64> {
    row.get::<_, i64>(column).ok().map(i64::cast_unsigned)
}

/// The first row that ends after `position`, with when it was written. `Ok(Some(None))` if it fails its checksum.
pub fn row_after(db: &Connection, position: u64) -> rusqlite::Result<Option<Option<(Row, u64)>>> {
    let valid = |found: &rusqlite::Row<'_>| {
        let (end, count, data) = (number(found, 0)?, number(found, 1)?, found.get::<_, Vec<u8>>(3).ok()?);
        let is_valid = number(found, 2)? == u64::from(checksum(end, count, &data));
        // A summary that cannot be read rules nothing out.
        let [kinds, latest, watermark] = [4, 5, 6].map(|column| number(found, column).unwrap_or(u64::MAX));
        let [earliest, written] = [7, 8].map(|column| number(found, column).unwrap_or(0));
        let row = Row { end, count: count as usize, kinds, earliest, latest, watermark, data };
        (is_valid && end > position && count <= end).then_some((row, written))
    };
    // With `>`, SQLite would look at the page of the row before too.
    db.prepare_cached(
        "SELECT end_position, count, checksum, data, kinds, latest, horizon, earliest, written FROM batches
         WHERE end_position >= ? ORDER BY 1 LIMIT 1",
    )?
    .query_row([(position as i64).saturating_add(1)], |found| Ok(valid(found)))
    .optional()
}

/// The same, passing over damage as far as position `end`.
pub fn valid_row_after(
    db: &Connection,
    position: u64,
    end: u64,
    damage: &Damage,
) -> rusqlite::Result<Option<(Row, u64)>> {
    // `None` if it meets damage.
    let try_after = |at| match row_after(db, at) {
        Ok(None) => Ok(Some(None)),
        Ok(Some(Some(found))) => Ok(Some(Some(found))),
        Err(error) if !is_damage(&error) => Err(error),
        _ => {
            damage.note_near(at);
            Ok(None)
        }
    };
    let (mut failed, mut tried, mut found) = (position, position, None);
    while tried < end {
        if let Some(row) = try_after(tried)? {
            found = row;
            break;
        }
        (failed, tried) = (tried, end.min(tried + stride(tried - position)));
    }
    // The last stride may have passed over valid rows.
    while tried - failed > 1 {
        let middle = failed.midpoint(tried);
        match try_after(middle)? {
            Some(row) => (tried, found) = (middle, row),
            None => failed = middle,
        }
    }
    Ok(found.filter(|(row, _)| row.end <= end))
}
