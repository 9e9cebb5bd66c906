//! What can go wrong.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("cannot use {}: {reason}", path.display())]
    Unusable { path: PathBuf, reason: String },
    #[error("{} has journal format {found}, and this version of hopscope reads format {known}", path.display())]
    NewerFormat { path: PathBuf, found: i64, known: i64 },
    #[error("the journal in {} is in use by another process", path.display())]
    InUse { path: PathBuf },
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    #[error("{count} events could not be written to the journal: {reason}")]
    Unwritten { count: u64, reason: String },
}

impl JournalError {
    pub(crate) fn unusable(path: impl Into<PathBuf>, reason: impl ToString) -> Self {
        Self::Unusable { path: path.into(), reason: reason.to_string() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The caller's mistake: no page of this journal gave that cursor.
    #[error("`{0}` is not a cursor of this journal")]
    BadCursor(String),
    #[error("cannot read the journal: {0}")]
    Journal(String),
}

impl From<rusqlite::Error> for ReadError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Journal(error.to_string())
    }
}
