//! What can go wrong.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum IndexError {
    #[error("cannot use {}: {reason}", path.display())]
    Unusable { path: PathBuf, reason: String },
    #[error("{} has index format {found}, and this version of hopscope reads format {known}", path.display())]
    NewerFormat { path: PathBuf, found: i64, known: i64 },
    #[error(
        "the index is damaged ({0}); the hopscope that runs on its folder rebuilds it, so ask that again"
    )]
    Damaged(String),
    #[error("cannot read the index: {0}")]
    Unreadable(String),
}

impl IndexError {
    pub(crate) fn unusable(path: impl Into<PathBuf>, reason: impl ToString) -> Self {
        Self::Unusable { path: path.into(), reason: reason.to_string() }
    }
}

/// For damage that SQLite does not see.
pub fn corrupt(what: impl Into<String>) -> rusqlite::Error {
    rusqlite::Error::SqliteFailure(
        rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_CORRUPT),
        Some(what.into()),
    )
}
