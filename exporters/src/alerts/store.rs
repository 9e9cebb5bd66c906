//! `alerts.sqlite`: the state of the alerts, and the notices that each receiver has yet to take.
//!
//! The truth is in memory, and the file follows when it can. A full disk must not stop the alert that says so.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hopscope_journal::{is_damage, remove_database, with_suffix};
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::alert::Notice;

const FORMAT: i64 = 1;
const TABLES: &str = "CREATE TABLE state (json TEXT NOT NULL);
    CREATE TABLE notices (receiver TEXT, position INTEGER, json TEXT NOT NULL, PRIMARY KEY (receiver, position))";

/// A receiver's notices with their positions, in order.
pub type Waiting = Vec<(i64, Arc<Notice>)>;
type ByReceiver = BTreeMap<String, Waiting>;

pub struct Store {
    pub path: PathBuf,
}

impl Store {
    pub fn new(data_dir: &Path) -> Self {
        Self { path: data_dir.join("alerts.sqlite") }
    }

    /// The state, if there is one, and the notices of each receiver. Damage is logged, and begins a new file.
    pub fn load<T: serde::de::DeserializeOwned>(&self) -> Result<Option<(T, ByReceiver)>, String> {
        fn parsed<T: serde::de::DeserializeOwned>(row: &rusqlite::Row) -> Result<T> {
            serde_json::from_str(&row.get::<_, String>("json")?).map_err(|error| {
                rusqlite::Error::FromSqlConversionFailure(0, rusqlite::types::Type::Text, error.into())
            })
        }
        let read = || {
            let db = Connection::open(&self.path)?;
            match format_of(&db)? {
                0 => return Ok(Ok(None)),
                FORMAT => {}
                other => {
                    return Ok(Err(format!(
                        "it has format {other}, and this version of hopscope reads {FORMAT}"
                    )));
                }
            }
            let mut select = db.prepare("SELECT receiver, position, json FROM notices ORDER BY 1, 2")?;
            let (mut rows, mut waiting) = (select.query([])?, ByReceiver::new());
            while let Some(row) = rows.next()? {
                waiting.entry(row.get(0)?).or_default().push((row.get(1)?, Arc::new(parsed(row)?)));
            }
            let state = db.query_row("SELECT json FROM state", [], parsed::<T>).optional()?;
            Ok(Ok(state.map(|state| (state, waiting))))
        };
        match if self.path.exists() { read() } else { Ok(Ok(None)) } {
            Ok(outcome) => outcome,
            Err(error)
                if is_damage(&error) || matches!(error, rusqlite::Error::FromSqlConversionFailure(..)) =>
            {
                tracing::error!(
                    "{} is damaged ({error}), so its open alerts and silences are lost",
                    self.path.display()
                );
                self.remove().map(|()| None).map_err(|error| error.to_string())
            }
            Err(error) => Err(error.to_string()),
        }
    }

    fn remove(&self) -> std::io::Result<()> {
        remove_database(&with_suffix(&self.path, "-journal"))?;
        remove_database(&self.path)
    }

    /// In one transaction, so that an alert is on record as sent only together with its notices.
    pub fn save(&self, state: &str, receivers: &[(&str, Waiting)]) -> Result<()> {
        self.write(|db| {
            db.execute("REPLACE INTO state (rowid, json) VALUES (0, ?)", [state])?;
            let names = serde_json::json!(Vec::from_iter(receivers.iter().map(|(name, _)| name))).to_string();
            // Those of an address that was taken off its list. A kind that has no address at all keeps its own.
            db.execute(
                "DELETE FROM notices WHERE receiver NOT IN (SELECT value FROM json_each(?1))
                 AND rtrim(receiver, '-0123456789') IN (SELECT rtrim(value, '-0123456789') FROM json_each(?1))",
                [names],
            )?;
            for (name, waiting) in receivers {
                remove_before(db, name, waiting.first().map_or(i64::MAX, |(position, _)| *position))?;
                let last: i64 = db.query_row(
                    "SELECT coalesce(max(position), -1) FROM notices WHERE receiver = ?",
                    [name],
                    |row| row.get(0),
                )?;
                for (position, notice) in waiting.iter().filter(|(position, _)| *position > last) {
                    let json = serde_json::json!(**notice).to_string();
                    db.execute("INSERT INTO notices VALUES (?, ?, ?)", params![name, position, json])?;
                }
            }
            Ok(())
        })
    }

    /// Moves a receiver's cursor past a notice.
    pub fn acknowledge(&self, receiver: &str, position: i64) -> Result<()> {
        self.write(|db| remove_before(db, receiver, position + 1))
    }

    /// A file that is damaged or gone is made again, and the next save fills it.
    fn write(&self, change: impl FnOnce(&Connection) -> Result<()>) -> Result<()> {
        let write = || {
            let mut db = Connection::open(&self.path)?;
            let transaction = db.transaction()?;
            if format_of(&transaction)? == 0 {
                transaction.execute_batch(&format!("{TABLES}; PRAGMA user_version = {FORMAT}"))?;
            }
            change(&transaction)?;
            transaction.commit()
        };
        write().inspect_err(|error| drop(is_damage(error).then(|| self.remove())))
    }
}

fn format_of(db: &Connection) -> Result<i64> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

fn remove_before(db: &Connection, receiver: &str, position: i64) -> Result<()> {
    db.execute("DELETE FROM notices WHERE receiver = ? AND position < ?", params![receiver, position])
        .map(drop)
}
