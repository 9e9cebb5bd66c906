//! Writes rows as the file that [`crate::Reader`] reads.

use std::io;

use crate::{Rows, Subject};

/// A spreadsheet takes such a cell for a formula, or the reader for a note, unless an apostrophe comes first.
pub(crate) fn looks_like_formula(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '#', '`'])
}

/// The `labels` have a column even if no row has them.
pub fn write_csv(rows: &Rows, labels: &[&str], out: impl io::Write) -> io::Result<()> {
    let mut labels = labels.to_vec();
    for (key, _) in rows.values().flat_map(|entry| entry.labels.iter()) {
        if !labels.contains(&key) {
            labels.push(key);
        }
    }
    let mut text = csv::Writer::from_writer(Vec::new());
    text.write_record(["name", "node_id", "port", "prefix"].iter().chain(&labels))?;
    let as_text = |cell: &str| format!("{}{cell}", if looks_like_formula(cell) { "'" } else { "" });
    for (subject, entry) in rows {
        let place = match subject {
            Subject::Node(node) => [node.to_string(), String::new(), String::new()],
            Subject::Port(node, port) => [node.to_string(), port.to_string(), String::new()],
            Subject::Prefix(prefix) => [String::new(), String::new(), prefix.to_string()],
        };
        let values = labels.iter().map(|label| as_text(entry.get(label).unwrap_or_default()));
        text.write_record([as_text(&entry.name)].into_iter().chain(place).chain(values))?;
    }
    // In one piece, because the library hides the kind of an error, and with it a closed pipe.
    { out }.write_all(&text.into_inner().map_err(|error| error.into_error())?)
}
