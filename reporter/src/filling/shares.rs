//! The bytes of a set of packets, by flow, by host and by prefix.
//!
//! A packet is counted only for its flow. A flow's bytes move on to its two hosts when it is evicted, and a host's
//! to its prefix, so a queue with few flows pays nothing for the groups.

use std::net::IpAddr;

use hopscope_model::{Basis, Evidence, FlowCount, FlowKey, Group, GroupCount, Grouping, Timestamp};

use super::space_saving::SpaceSaving;

#[derive(Default)]
pub struct Shares {
    pub reports: u64,
    bytes: u64,
    largest_packet: u16,
    /// Of the samples. Zero or one if there are none.
    coarsest_rate: u32,
    flows: SpaceSaving<FlowKey>,
    evicted: Option<Box<Ends>>,
}

/// Sources, then destinations.
#[derive(Clone, Default)]
struct Ends([End; 2]);

#[derive(Clone, Default)]
struct End {
    hosts: SpaceSaving<IpAddr>,
    prefixes: SpaceSaving<IpAddr>,
}

fn add_to_prefix(prefixes: &mut SpaceSaving<IpAddr>, host: IpAddr, bytes: u64) {
    prefixes.add(&Group::new(Grouping::SourcePrefix, host).prefix.addr(), bytes, |_, _| {});
}

impl Ends {
    fn add(&mut self, flow: &FlowKey, bytes: u64) {
        for (End { hosts, prefixes }, host) in self.0.iter_mut().zip([flow.src_ip(), flow.dst_ip()]) {
            hosts.add(&host, bytes, |host, bytes| add_to_prefix(prefixes, *host, bytes));
        }
    }

    fn into_counts(mut self) -> Vec<GroupCount> {
        for End { hosts, prefixes } in &mut self.0 {
            hosts.counts().for_each(|(host, bytes)| add_to_prefix(prefixes, host, bytes));
        }
        let [from, to] = &self.0;
        let tables = Grouping::ALL.into_iter().zip([&from.hosts, &to.hosts, &from.prefixes, &to.prefixes]);
        let count = |by, (address, bytes)| GroupCount { group: Group::new(by, address), bytes };
        tables.flat_map(|(by, table)| table.counts().map(move |it| count(by, it))).collect()
    }
}

impl Shares {
    pub fn add(&mut self, flow: &FlowKey, len: u16) {
        self.add_sample(flow, len, 1)
    }

    #[inline]
    pub fn add_sample(&mut self, flow: &FlowKey, len: u16, rate: u32) {
        // A length that was left at zero still counts the packet.
        let len = len.max(1);
        let bytes = u64::from(len) * u64::from(rate);
        (self.reports, self.bytes) = (self.reports + 1, self.bytes.saturating_add(bytes));
        (self.largest_packet, self.coarsest_rate) =
            (self.largest_packet.max(len), self.coarsest_rate.max(rate));
        self.flows.add(flow, bytes, |flow, bytes| self.evicted.get_or_insert_default().add(flow, bytes));
    }

    pub fn clear(&mut self) {
        self.flows.clear();
        (self.reports, self.bytes, self.largest_packet, self.coarsest_rate, self.evicted) =
            Default::default();
    }

    pub fn evidence(&self, basis: Basis, since: Timestamp) -> Evidence {
        let mut ends = self.evicted.as_deref().cloned().unwrap_or_default();
        self.flows.counts().for_each(|(flow, bytes)| ends.add(&flow, bytes));
        let flows = self.flows.counts().map(|(flow, bytes)| FlowCount { flow, bytes }).collect();
        let Self { reports, bytes, largest_packet, .. } = *self;
        let sampling = Some(self.coarsest_rate).filter(|rate| *rate > 1);
        let mut evidence = Evidence {
            basis,
            since,
            reports,
            bytes,
            largest_packet,
            sampling,
            flows,
            groups: ends.into_counts(),
        };
        evidence.trim(&Evidence::default());
        evidence
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_count_is_too_high_or_a_sixty_fourth_too_low() {
        for seed in 0..10 {
            let (mut random, mut shares) = (fastrand::Rng::with_seed(seed), Shares::default());
            // The skew sets in late, when the tables are full of others.
            let packets = Vec::from_iter((0..6000).map(|at| {
                let mut number = |most: f64| (most * random.f64().powi(if at < 2000 { 1 } else { 9 })) as u8;
                let (src, dst) =
                    ([10, number(3.0), number(200.0), number(9.0)], [10, 9, number(2.0), number(250.0)]);
                (FlowKey::v4(src.into(), dst.into(), 17, number(4.0).into(), 80), random.u16(64..=1500))
            }));
            packets.iter().for_each(|(flow, len)| shares.add(flow, *len));
            let evidence = shares.evidence(Basis::Standing, Timestamp(0));
            let check = |bytes: u64, has: &dyn Fn(&FlowKey) -> bool| {
                let exact: u64 =
                    packets.iter().filter(|(flow, _)| has(flow)).map(|(_, len)| u64::from(*len)).sum();
                assert!(bytes <= exact && exact - bytes < evidence.bytes / 64, "{bytes} of {exact}");
            };
            evidence.flows.iter().for_each(|it| check(it.bytes, &|flow| *flow == it.flow));
            evidence.groups.iter().for_each(|it| check(it.bytes, &|flow| it.group.has(flow)));
            assert!(evidence.flows[0].bytes > evidence.bytes / 30);
            assert!(Grouping::ALL.iter().all(|by| evidence.groups.iter().any(|it| it.group.by == *by)));
        }
    }
}
