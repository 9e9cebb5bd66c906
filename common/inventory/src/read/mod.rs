//! Reads inventory files as people and spreadsheets write them. What could be read in two ways is refused with its line.

mod cells;
mod header;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use csv::StringRecord;
use hashbrown::{HashMap, HashSet, hash_map};

use self::cells::{About, about, cell};
use self::header::Header;
use crate::config::MAX_NAME_CHARS;
use crate::entry::MANAGEMENT_ADDRESS;
use crate::inventory::parse_agent;
use crate::{Entry, Labels, Rows, Subject};

const MAX_FILE_MIB: u64 = 128;
const MAX_ROWS: usize = 2_000_000;

/// A file's number, and a row's place in its text.
type Origin = (usize, usize);

/// Joins several files into one inventory.
#[derive(Default)]
pub struct Reader {
    /// The name and the text of each.
    files: Vec<(String, Arc<str>)>,
    rows: HashMap<Subject, (Entry, Origin)>,
    /// By their names in lower case.
    switches: HashMap<String, (u32, Origin)>,
    agents: HashMap<u32, (u32, Origin)>,
    waiting_ports: Vec<(String, u16, Entry, Origin)>,
    values: HashSet<Arc<str>>,
}

impl Reader {
    pub fn add_file(&mut self, path: &Path) -> Result<(), String> {
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        let read =
            std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_MIB << 20).read_to_end(&mut bytes));
        if read.map_err(|error| format!("{name}: {error}"))? as u64 == MAX_FILE_MIB << 20 {
            return Err(format!("{name}: it is larger than {MAX_FILE_MIB} MiB"));
        }
        self.add(&name, &bytes)
    }

    pub fn add(&mut self, name: &str, bytes: &[u8]) -> Result<(), String> {
        let text: Arc<str> = str::from_utf8(bytes).map(Arc::from).map_err(|error| {
            let line = line_at(bytes, error.valid_up_to());
            format!("{name}, line {line}: it is not UTF-8 text; save it as \"CSV UTF-8\"")
        })?;
        let file = self.files.len();
        self.files.push((name.to_owned(), text.clone()));
        let (header, mut records) = Header::find(&text).ok_or_else(|| {
            format!("{name}: no row of headings was found; it needs `name`, and `node_id` or `prefix`")
        })?;
        let end_of_header = text[..records.position().byte() as usize].trim_end().len() - 1;
        header.check().map_err(|cause| self.fault((file, end_of_header), &cause))?;
        let mut row = StringRecord::new();
        while records.read_record(&mut row).map_err(|error| format!("{name}: {error}"))? {
            let origin = (file, row.position().map_or(0, |position| position.byte() as usize));
            let written = &text.as_bytes()[origin.1..records.position().byte() as usize];
            if has_swallowed_rows(&row, written, &header) {
                return Err(self.fault(origin, "a quote opens here and is not closed on this line"));
            }
            match self.add_row(&row, &header, origin) {
                Err(cause) if !header.is_repeated_by(&row) => {
                    return Err(self.fault(origin, &cause));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_row(&mut self, row: &StringRecord, header: &Header, origin: Origin) -> Result<(), String> {
        if let Some(error) = row.get(0).filter(|first| is_spreadsheet_error(first)) {
            return Err(format!("`{error}` is a spreadsheet's error; correct the cell, or empty it"));
        }
        if row.get(0).is_some_and(|first| first.starts_with('#') || first.starts_with("```")) {
            return Ok(());
        }
        if row.as_slice().contains('\x1b') {
            return Err("it has a terminal's colour codes; remove them".into());
        }
        if let Some(extra) = row.iter().skip(header.headings.len()).find(|cell| !cell.trim().is_empty()) {
            let (extra, delimiter) = (extra.escape_debug(), char::from(header.delimiter).escape_debug());
            return Err(format!(
                "`{extra}` is beyond the last heading; put quotes around a cell that has a `{delimiter}`"
            ));
        }
        let mut entry = Entry { name: cell(row, Some(header.name)), labels: Labels::default() };
        if entry.name.chars().count() > MAX_NAME_CHARS {
            return Err(format!("the name is longer than {MAX_NAME_CHARS} characters"));
        }
        for (column, key) in &header.labels {
            let value = cell(row, Some(*column));
            if !value.is_empty() {
                entry
                    .labels
                    .0
                    .push((key.clone(), self.values.get_or_insert_with(&*value, |it| it.into()).clone()));
            }
        }
        match about(row, header)? {
            Some(About::Subjects(subjects)) => match subjects[..] {
                [only] => self.insert(only, entry, origin)?,
                _ => subjects
                    .into_iter()
                    .try_for_each(|subject| self.insert(subject, entry.clone(), origin))?,
            },
            Some(About::PortOf(switch, port)) => self.waiting_ports.push((switch, port, entry, origin)),
            None if entry == Entry::default() => {}
            None => {
                return Err("the row has no node_id and no prefix; begin it with # if it is a note".into());
            }
        }
        if self.rows.len() + self.waiting_ports.len() > MAX_ROWS {
            return Err(format!("there are more than {MAX_ROWS} switches, ports and prefixes"));
        }
        Ok(())
    }

    /// Several rows may describe one thing, as long as they agree.
    fn insert(&mut self, subject: Subject, entry: Entry, origin: Origin) -> Result<(), String> {
        if let Subject::Node(node) = subject {
            let name = entry.get("name").map(|name| {
                (name, *self.switches.entry(name.to_ascii_lowercase()).or_insert((node, origin)))
            });
            let address = entry.get(MANAGEMENT_ADDRESS).and_then(|address| {
                Some((address, *self.agents.entry(parse_agent(address)?).or_insert((node, origin))))
            });
            if let Some((text, (other, first))) = name.into_iter().chain(address).find(|(_, it)| it.0 != node)
            {
                return Err(format!(
                    "`{text}` is node {node} here, but node {other} {}",
                    self.cite(first, origin)
                ));
            }
        }
        let (known, first) = match self.rows.entry(subject) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(room) => {
                room.insert((entry, origin));
                return Ok(());
            }
        };
        let mut said = entry.get("name").map(|name| ("name", name)).into_iter().chain(entry.labels.iter());
        let conflict = said.find_map(|(key, value)| {
            let other = known.get(key).filter(|other| *other != value)?;
            Some(format!("{subject} has the {key} `{value}` here, but `{other}`"))
        });
        known.complete(&entry);
        let first = *first;
        conflict.map_or(Ok(()), |conflict| Err(format!("{conflict} {}", self.cite(first, origin))))
    }

    pub fn finish(mut self) -> Result<Rows, String> {
        for (switch, port, entry, origin) in std::mem::take(&mut self.waiting_ports) {
            let by_address = || parse_agent(&switch).map(|id| self.agents.get(&id).map_or(id, |it| it.0));
            let node = self.switches.get(&switch.to_ascii_lowercase()).map(|it| it.0).or_else(by_address);
            node.ok_or_else(|| {
                format!("node_id: `{switch}` is not a whole number, and no switch's row has that name")
            })
            .and_then(|node| self.insert(Subject::Port(node, port), entry, origin))
            .map_err(|cause| self.fault(origin, &cause))?;
        }
        // So that the order of columns makes no difference.
        self.rows.values_mut().for_each(|(entry, _)| entry.labels.0.sort());
        Ok(self.rows.into_iter().map(|(subject, (entry, _))| (subject, entry)).collect())
    }

    fn fault(&self, (file, at): Origin, cause: &str) -> String {
        let (name, text) = &self.files[file];
        format!("{name}, line {}: {cause}", line_at(text.as_bytes(), at))
    }

    fn cite(&self, (file, at): Origin, from: Origin) -> String {
        let (name, text) = &self.files[file];
        let of = if file == from.0 { String::new() } else { format!(" of {name}") };
        format!("on line {}{of}", line_at(text.as_bytes(), at))
    }
}

/// Such as `#N/A` or `#REF!`, which would make a note of its row.
fn is_spreadsheet_error(cell: &str) -> bool {
    let is_code = |code: &str| code.chars().all(|c| c.is_uppercase() || "/0!?".contains(c));
    cell.strip_prefix('#').is_some_and(|code| code == "N/A" || is_code(code) && code.ends_with(['!', '?']))
}

/// Whether a cell has further lines that look like rows. In a row that is well formed they must be whole rows, since a
/// comment may well have a few commas.
fn has_swallowed_rows(row: &StringRecord, written: &[u8], header: &Header) -> bool {
    let (count, columns) =
        (|text: &[u8], byte: u8| text.iter().filter(|it| **it == byte).count(), header.headings.len());
    let is_well_formed = || row.len() >= columns && count(written, b'"') & 1 == 0;
    let mut lines = row.iter().flat_map(|cell| cell.split(['\n', '\r']).skip(1));
    lines.any(|line| {
        let cells = count(line.as_bytes(), header.delimiter) + 1;
        cells >= columns || cells >= 4 && !is_well_formed()
    })
}

/// Of the first character from `at` on. The library's own count is wrong after an empty line or a CRLF.
fn line_at(text: &[u8], at: usize) -> usize {
    let before = &text[..at + text[at..].iter().take_while(|byte| b"\r\n".contains(byte)).count()];
    let count = |end: &u8| before.iter().filter(|byte| *byte == end).count();
    1 + count(&b'\n').max(count(&b'\r'))
}
