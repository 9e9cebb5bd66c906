//! Finds the prefixes that hold an address. An address has each label from the narrowest one that gives it.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Subnets, Ipv6Subnets};

use crate::Entry;

#[derive(Clone, Debug, PartialEq, Eq)]
struct Row {
    prefix: IpNet,
    entry: Entry,
    /// The narrowest other row that holds it.
    parent: Option<usize>,
}

/// In order, so that the rows within a prefix follow it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PrefixTable(Vec<Row>);

/// The fewest prefixes that make up a range. There are none if its ends are of two families.
pub fn prefixes_between(first: IpAddr, last: IpAddr) -> Vec<IpNet> {
    match (first, last) {
        (IpAddr::V4(first), IpAddr::V4(last)) => Ipv4Subnets::new(first, last, 0).map(IpNet::V4).collect(),
        (IpAddr::V6(first), IpAddr::V6(last)) => Ipv6Subnets::new(first, last, 0).map(IpNet::V6).collect(),
        _ => Vec::new(),
    }
}

impl PrefixTable {
    /// Takes the prefixes in order, each without host bits.
    pub fn push(&mut self, prefix: IpNet, entry: Entry) {
        let parent = self.around(prefix).next();
        self.0.push(Row { prefix, entry, parent });
    }

    pub fn iter(&self) -> impl Iterator<Item = (IpNet, &Entry)> {
        self.0.iter().map(|row| (row.prefix, &row.entry))
    }

    fn after(&self, prefix: IpNet) -> usize {
        self.0.partition_point(|row| row.prefix <= prefix)
    }

    /// The rows that hold all of the prefix, narrowest first.
    pub fn around(&self, prefix: IpNet) -> impl Iterator<Item = usize> {
        std::iter::successors(self.after(prefix).checked_sub(1), |at| self.0[*at].parent)
            .filter(move |at| self.0[*at].prefix.contains(&prefix))
    }

    fn within(&self, prefix: IpNet) -> impl Iterator<Item = &Row> {
        self.0[self.after(prefix)..].iter().take_while(move |row| prefix.contains(&row.prefix))
    }

    /// Of the prefix itself, whatever narrower ones say.
    pub fn label(&self, prefix: IpNet, label: &str) -> Option<&str> {
        self.around(prefix).find_map(|at| self.0[at].entry.get(label))
    }

    pub fn common_label(&self, prefix: IpNet, label: &str) -> Option<&str> {
        let agrees = |value: &&str| {
            self.within(prefix).all(|row| row.entry.get(label).is_none_or(|other| other == *value))
        };
        self.label(prefix, label).filter(agrees)
    }

    /// The addresses that have this value for the label.
    pub fn with_label(&self, label: &str, value: &str) -> Vec<IpNet> {
        let is_value = |row: &Row| row.entry.get(label).map(|own| own.eq_ignore_ascii_case(value));
        let mut found = Vec::new();
        for row in self.0.iter().filter(|row| is_value(row) == Some(true)) {
            let holes = self.within(row.prefix).filter(|inner| is_value(inner) == Some(false));
            subtract(row.prefix, &Vec::from_iter(holes.map(|inner| inner.prefix)), &mut found);
        }
        found
    }
}

/// `holes` are in order, and within `whole`.
fn subtract(whole: IpNet, holes: &[IpNet], rest: &mut Vec<IpNet>) {
    match holes.first() {
        None => rest.push(whole),
        Some(hole) if *hole == whole => {}
        Some(_) => {
            for half in whole.subnets(whole.prefix_len() + 1).into_iter().flatten() {
                let from = holes.partition_point(|hole| *hole < half);
                let to = holes.partition_point(|hole| hole.network() <= half.broadcast());
                subtract(half, &holes[from..to], rest);
            }
        }
    }
}
