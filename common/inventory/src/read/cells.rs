//! What the cells of one row say.

use std::net::IpAddr;

use csv::StringRecord;
use hopscope_model::{fold_port, parse_prefix};
use ipnet::IpNet;

use super::header::Header;
use crate::Subject;
use crate::entry::tidy;
use crate::inventory::parse_agent;
use crate::prefix_table::prefixes_between;
use crate::write::looks_like_formula;

pub enum About {
    Subjects(Vec<Subject>),
    /// A port of a switch that is given by its name or address, and whose row may come later.
    PortOf(String, u16),
}

pub fn cell(row: &StringRecord, column: Option<usize>) -> String {
    let raw = column.and_then(|at| row.get(at)).unwrap_or_default();
    // After a space, the library takes a quote for text.
    let quoted = raw.strip_prefix(' ').and_then(|it| it.trim().strip_prefix('"')?.strip_suffix('"'));
    let mut text = quoted.map_or_else(|| tidy(raw), |inner| tidy(&inner.replace("\"\"", "\"")));
    if text.starts_with('\'') && looks_like_formula(&text) {
        text.remove(0);
    }
    text
}

/// In decimal or hexadecimal. A spreadsheet may add an apostrophe or `.0`. `1.000` is refused, since it may be 1000.
fn whole_number(text: &str) -> Option<u64> {
    let text = text.strip_prefix('\'').unwrap_or(text);
    let digits = [".0", ",0", ".00", ",00"].iter().find_map(|end| text.strip_suffix(end)).unwrap_or(text);
    let hex = digits.strip_prefix("0x").or(digits.strip_prefix("0X"));
    hex.map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}

fn number(column: &str, text: &str) -> Result<u32, String> {
    let number = whole_number(text).and_then(|number| number.try_into().ok());
    number.ok_or_else(|| {
        format!("{column}: `{text}` is not a whole number from 0 to 4294967295, without separators")
    })
}

fn prefixes(text: &str) -> Result<Vec<IpNet>, String> {
    let ends = text.split_once('-').map(|(first, last)| [first, last].map(|it| it.trim().parse::<IpAddr>()));
    if let Some([Ok(first), Ok(last)]) = ends {
        let range = Some(prefixes_between(first, last)).filter(|range| !range.is_empty());
        return range.ok_or_else(|| format!("`{text}` does not go from a lower address to a higher one"));
    }
    match parse_prefix(text)? {
        prefix if prefix == prefix.trunc() => Ok(vec![prefix]),
        prefix => Err(format!(
            "`{text}` could be the host {} or the subnet {}; write one of those",
            prefix.addr(),
            prefix.trunc()
        )),
    }
}

/// `None` if the row has no node, port, prefix or management address.
pub fn about(row: &StringRecord, header: &Header) -> Result<Option<About>, String> {
    let [node, port, prefix] = [header.node, header.port, header.prefix].map(|at| cell(row, at));
    if !prefix.is_empty() {
        if !(node.is_empty() && port.is_empty()) {
            return Err("a row with a prefix cannot have a node_id or a port too; use two rows".into());
        }
        let prefixes = prefixes(&prefix).map_err(|cause| format!("prefix: {cause}"))?;
        return Ok(Some(About::Subjects(prefixes.into_iter().map(Subject::Prefix).collect())));
    }
    let (column, node) =
        if node.is_empty() { ("management_address", cell(row, header.address)) } else { ("node_id", node) };
    let is_id = column == "node_id" && whole_number(&node).is_some();
    let subject = match (&*node, &*port) {
        ("", "") => return Ok(None),
        ("", _) => return Err("a row with a port needs its switch's node_id".into()),
        (_, "") => Subject::Node(match parse_agent(&node) {
            Some(agent) => agent,
            None if column == "node_id" && header.port.is_some() && node.starts_with(char::is_alphabetic) => {
                return Err(format!(
                    "node_id: `{node}` is not a whole number; a name will do only if the row has a port"
                ));
            }
            None if column == "node_id" => number(column, &node)?,
            None => {
                return Err(format!("{column}: `{node}` is not an IP address, and the row has no node_id"));
            }
        }),
        _ if is_id => Subject::Port(number(column, &node)?, fold_port(number("port", &port)?)),
        _ => return Ok(Some(About::PortOf(node, fold_port(number("port", &port)?)))),
    };
    Ok(Some(About::Subjects(vec![subject])))
}
