//! Finds a file's row of headings, and with it the delimiter and the meaning of each column.

use std::sync::Arc;

use csv::{Reader, ReaderBuilder, StringRecord};

use crate::entry::{MANAGEMENT_ADDRESS, fold};

/// Rows of titles and notes above the headings.
const MAX_TITLE_ROWS: usize = 100;
const MAX_COLUMNS: usize = 256;

// The headings of each column, best first. The last ones are NetBox's.
const NAME: &[&str] = &["name", "hostname", "description"];
const NODE: &[&str] = &["node_id", "nodeid", "switch_id", "node", "switch", "device"];
const PORT: &[&str] = &["port", "egress_port", "port_id", "port_number"];
const PREFIX: &[&str] = &["prefix", "subnet", "cidr"];
const ADDRESS: &[&str] =
    &[MANAGEMENT_ADDRESS, "managementaddress", "management_ip", "mgmt_address", "mgmt_ip"];
/// Without a column of nodes, it could as well be a host's.
const NETBOX_ADDRESS: &str = "ip_address";

pub struct Header {
    pub delimiter: u8,
    pub headings: Vec<String>,
    pub name: usize,
    pub node: Option<usize>,
    pub port: Option<usize>,
    pub prefix: Option<usize>,
    pub address: Option<usize>,
    pub labels: Vec<(usize, Arc<str>)>,
}

impl Header {
    /// With a reader that is at the row after it.
    pub fn find(text: &str) -> Option<(Self, Reader<&[u8]>)> {
        let try_with = |delimiter| {
            let mut reader = ReaderBuilder::new()
                .delimiter(delimiter)
                .has_headers(false)
                .flexible(true)
                .from_reader(text.as_bytes());
            let header =
                reader.records().take(MAX_TITLE_ROWS).find_map(|row| Self::of(&row.ok()?, delimiter))?;
            Some((header, reader))
        };
        b",;\t|".iter().copied().filter_map(try_with).min_by_key(|(_, reader)| reader.position().byte())
    }

    fn of(row: &StringRecord, delimiter: u8) -> Option<Self> {
        let mut headings = Vec::from_iter(row.iter().map(fold));
        headings.truncate(headings.iter().rposition(|heading| !heading.is_empty())? + 1);
        let find = |known: &[&str]| known.iter().find_map(|it| headings.iter().position(|own| own == it));
        let (name, node, port, prefix) = (find(NAME)?, find(NODE), find(PORT), find(PREFIX));
        let address = find(ADDRESS).or(node.and(find(&[NETBOX_ADDRESS])));
        node.or(prefix).or(address)?;
        let is_label =
            |at: &usize| ![Some(name), node, port, prefix].contains(&Some(*at)) && !headings[*at].is_empty();
        let key = |at: usize| if Some(at) == address { MANAGEMENT_ADDRESS } else { &headings[at] };
        let labels = (0..headings.len()).filter(is_label).map(|at| (at, key(at).into())).collect();
        Some(Self { delimiter, name, node, port, prefix, address, labels, headings })
    }

    pub fn check(&self) -> Result<(), String> {
        if self.headings.len() > MAX_COLUMNS {
            return Err(format!("there are more than {MAX_COLUMNS} columns"));
        }
        let is_twice = |heading: &&String| self.headings.iter().filter(|other| other == heading).count() > 1;
        match self.headings.iter().filter(|heading| !heading.is_empty()).find(is_twice) {
            Some(heading) => Err(format!("two columns have the heading `{heading}`")),
            None => Ok(()),
        }
    }

    /// As in files that were joined, or printed page by page.
    pub fn is_repeated_by(&self, row: &StringRecord) -> bool {
        self.headings
            .iter()
            .enumerate()
            .all(|(at, heading)| fold(row.get(at).unwrap_or_default()) == *heading)
    }
}
