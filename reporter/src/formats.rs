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
        let for_all = config.for_all_senders();
        let prefixes: Vec<_> = entries.iter().map(|entry| entry.address).collect();
        let resolve = |prefix: Option<&IpNet>| {
            let covering =
                entries.iter().copied().filter(|entry| prefix.is_some_and(|it| entry.address.contains(it)));
            merge(&covering.chain([&for_all]).collect::<Vec<_>>())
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

/// Each setting comes from the first layer that has it.
fn merge(layers: &[&SenderConfig]) -> Format {
    fn first<T>(layers: &[&SenderConfig], setting: impl Fn(&SenderConfig) -> Option<T>) -> Option<T> {
        layers.iter().find_map(|layer| setting(layer))
    }
    // A dialect's own unit counts only while no closer layer has named another dialect.
    let dialect_at = layers.iter().position(|layer| layer.dialect.is_some());
    let time_unit = (0..).zip(layers).find_map(|(at, layer)| {
        layer
            .time_unit
            .or(layer.dialect.filter(|_| Some(at) == dialect_at).and_then(|it| it.implied_time_unit()))
    });
    Format {
        dialect: first(layers, |layer| layer.dialect).unwrap_or_default(),
        time_unit: time_unit.or_else(|| first(layers, |layer| layer.learned_time_unit)),
        clock_bits: first(layers, |layer| layer.clock_bits),
        shared_clock: first(layers, |layer| layer.shared_clock).unwrap_or_default(),
        cell_size: first(layers, |layer| layer.cell_size),
        hop_layout: first(layers, |layer| layer.hop_layout.clone()),
        source_only_words: first(layers, |layer| layer.source_only_words),
        int_dscp: first(layers, |layer| layer.int_dscp),
        int_port: first(layers, |layer| layer.int_port),
        probe_marker: first(layers, |layer| layer.probe_marker).map(|marker| marker.0),
    }
}
