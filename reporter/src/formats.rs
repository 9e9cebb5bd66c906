//! The settings of each sender, worked out once from the configuration.

use std::net::IpAddr;

use hopscope_wire::int::Format;
use ipnet::IpNet;

use crate::{ReporterConfig, SenderConfig};

#[derive(Clone, Debug)]
pub struct Formats {
    /// The longest first. The format after the last of them is for all other senders.
    prefixes: Vec<IpNet>,
    formats: Vec<Format>,
}

impl Formats {
    pub fn new(config: &ReporterConfig) -> Self {
        // Of two entries for one prefix, the later wins.
        let mut entries: Vec<_> = config.senders.iter().rev().collect();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.address.prefix_len()));
        let prefixes: Vec<_> = entries.iter().map(|entry| entry.address).collect();
        let resolve = |prefix: Option<&IpNet>| {
            let covering =
                entries.iter().copied().filter(|entry| prefix.is_some_and(|it| entry.address.contains(it)));
            merge(&Vec::from_iter(covering), config)
        };
        Self { formats: prefixes.iter().map(Some).chain([None]).map(resolve).collect(), prefixes }
    }

    pub fn of(&self, sender: IpAddr) -> &Format {
        self.get(self.index_of(sender))
    }

    /// Each prefix with what it takes from shorter ones. Of two that are equal, the one that counts is last.
    pub fn by_prefix(&self) -> impl Iterator<Item = (IpNet, &Format)> {
        self.prefixes.iter().copied().zip(&self.formats).rev()
    }

    /// For the senders that are in no prefix.
    pub fn of_others(&self) -> &Format {
        self.get(self.prefixes.len())
    }

    pub(crate) fn index_of(&self, sender: IpAddr) -> usize {
        self.prefixes.iter().position(|prefix| prefix.contains(&sender)).unwrap_or(self.prefixes.len())
    }

    pub(crate) fn get(&self, index: usize) -> &Format {
        &self.formats[index]
    }
}

/// Each setting comes from the first entry that has it, or else from `[reporter]`.
fn merge(entries: &[&SenderConfig], config: &ReporterConfig) -> Format {
    let for_all = config.format_over(Format::default());
    let format = entries.iter().rfold(for_all, |wider, entry| entry.format_over(wider));
    // The dialect's own unit wins over the units of wider prefixes than the one that names the dialect.
    let dialect_at = entries.iter().position(|entry| entry.dialect.is_some());
    let stated = dialect_at.map_or(format.time_unit, |at| entries[..=at].iter().find_map(|it| it.time_unit));
    let learned = entries.iter().find_map(|entry| entry.learned_time_unit);
    let time_unit = stated.or(format.dialect.implied_time_unit()).or(format.time_unit).or(learned);
    Format { time_unit, ..format }
}
