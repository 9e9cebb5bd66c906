//! Key stores, filled by the real translator through the real responder.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4};

use anyhow::Result;
use hopscope_collector::{Collector, CollectorConfig, KeyStore};
use hopscope_detect::{FlowSample, Rules};
use hopscope_model::{FlowKey, PathHop};
use hopscope_translator::{Translator, TranslatorConfig};
use hopscope_wire::PacketBatch;
use hopscope_wire::dta::{Flags, Header, Origin, Primitive, Target};
use hopscope_wire::memory::SizeClass;
use hopscope_wire::record::{Content, Record};
use hopscope_wire::roce::ROCE_PORT;
use nix::sys::resource::UsageWho;
use serde_json::json;

use super::{Finding, START, measure, median};

/// Holds an IPv6 flow too.
const CLASS: SizeClass = SizeClass::Medium;

/// How keys follow one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    Random,
    Sources,
    Destinations,
    SourcesByPorts,
    PortsByPorts,
    SourcesByDestinations,
    Ipv6Sources,
}

impl Pattern {
    pub const SEQUENTIAL: [Self; 6] = [
        Self::Sources,
        Self::Destinations,
        Self::SourcesByPorts,
        Self::PortsByPorts,
        Self::SourcesByDestinations,
        Self::Ipv6Sources,
    ];

    fn key(self, number: u32) -> FlowKey {
        let v4 = |src: u32, dst: u32, src_port: u32, dst_port: u32| {
            let address = |host: u32| Ipv4Addr::from_bits(0x0a00_0000_u32.wrapping_add(host));
            FlowKey::v4(
                address(src),
                address(dst.wrapping_add(1 << 23)),
                6,
                (32768 + src_port) as u16,
                dst_port as u16,
            )
        };
        match self {
            Self::Random => {
                let mut random = fastrand::Rng::with_seed(number.into());
                v4(random.u32(..), random.u32(..), random.u32(..1 << 16), random.u32(..))
            }
            Self::Sources => v4(number, 0, 0, 443),
            Self::Destinations => v4(0, number, 0, 443),
            Self::SourcesByPorts => v4(number >> 10, 0, number & 0x3ff, 443),
            Self::PortsByPorts => v4(0, 0, number & 0xff, number >> 8),
            Self::SourcesByDestinations => v4(number & 0xff, number >> 8, 0, 443),
            Self::Ipv6Sources => {
                let address = |host: u32| Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(host));
                FlowKey::v6(address(number), address(u32::MAX), 17, 4000, 443)
            }
        }
    }
}

pub struct Filling {
    translator: Translator,
    collector: Collector,
    pattern: Pattern,
    copies: u8,
    keys: Vec<FlowKey>,
}

impl Filling {
    pub fn new(store_mib: usize, pattern: Pattern, copies: u8) -> Result<Self> {
        let config = CollectorConfig { store_mib, ..CollectorConfig::default() };
        let mut collector = Collector::new(&config, Rules::default(), 0, drop)?;
        let mut translator = Translator::lossless(&TranslatorConfig::default());
        translator.connect(&collector.connect(START, translator.requester())?);
        Ok(Self { translator, collector, pattern, copies, keys: Vec::new() })
    }

    fn store(&self) -> &KeyStore {
        self.collector.store(CLASS)
    }

    /// Writes new keys until there are `load` for each slot.
    pub fn fill_to(&mut self, load: f64) {
        let (hops, mut batch) =
            ([1, 2, 3, 4, 5].map(|node| PathHop::new(node, Some(1), Some(500))), PacketBatch::default());
        let requester = SocketAddrV4::new(self.translator.requester().address, ROCE_PORT);
        for number in self.keys.len() as u32..(load * self.store().slots() as f64) as u32 {
            let (flow, origin) = (self.pattern.key(number), Origin::default());
            self.keys.push(flow);
            let content = Content::Path { flow, sample: FlowSample { hops: &hops, has_holes: false } };
            let record = Record {
                origin,
                stamp: number,
                time: START,
                refresh: false,
                keeps_time: false,
                is_ordered: false,
                content,
            };
            let primitive =
                Primitive::KeyWrite { copies: self.copies, key_len: record.shape().key_len as u8, after: 0 };
            let header = Header { primitive, target: Target::Class(CLASS), flags: Flags::default() };
            record.emit(
                record.shape(),
                header.emit(origin, number, batch.push(header.encoded_len() + CLASS.body_len())),
            );

            batch
                .trains()
                .for_each(|train| self.translator.receive(START, Ipv4Addr::LOCALHOST.into(), train));
            self.translator
                .output()
                .trains()
                .for_each(|train| self.collector.receive(START, requester, train));
            [&mut batch, self.translator.output(), self.collector.replies()]
                .into_iter()
                .for_each(PacketBatch::clear);
        }
    }

    /// The share of the written keys that a query finds.
    pub fn survival(&self) -> f64 {
        let (mut found, mut hops) = (0_u32, Default::default());
        self.store().query(&self.keys, self.copies.into(), |at, body| {
            let content = Record::parse(body, &mut hops).map(|record| record.content);
            found += u32::from(matches!(content, Some(Content::Path { flow, .. }) if flow == self.keys[at]));
        });
        f64::from(found) / self.keys.len() as f64
    }
}

pub(crate) fn query(rounds: u16) -> Result<Finding> {
    let mut filling = Filling::new(1024, Pattern::Random, 2)?;
    filling.fill_to(0.1);
    fastrand::Rng::with_seed(0).shuffle(&mut filling.keys);
    let (mut rates, found) = (Vec::new(), filling.survival());
    for _ in 0..rounds {
        let cost = measure(UsageWho::RUSAGE_SELF, || {
            filling.store().query(&filling.keys, 2, |at, body| {
                std::hint::black_box((at, body));
            });
            Ok(())
        })?;
        rates.push(filling.keys.len() as f64 / cost.cpu);
    }
    let (rate, keys) = (median(rates), filling.keys.len());
    Ok(Finding {
        figures: json!({"bench": "query", "queries_per_second": rate.round(), "keys": keys, "found": found, "store_mib": 1024}),
        text: format!(
            "{:.1} million queries a second for {keys} keys in 1 GiB; {:.1}% found",
            rate / 1e6,
            100.0 * found
        ),
    })
}

pub(crate) fn survival_table() -> Result<Vec<Finding>> {
    const LOADS: [f64; 4] = [0.05, 0.1, 0.5, 1.0];
    let row = |pattern, copies| {
        let mut filling = Filling::new(64, pattern, copies)?;
        anyhow::Ok(LOADS.map(|load| {
            filling.fill_to(load);
            filling.survival()
        }))
    };
    let mut findings = Vec::new();
    for copies in [1, 2, 4] {
        let random = row(Pattern::Random, copies)?;
        let sequential = Pattern::SEQUENTIAL
            .into_iter()
            .map(|pattern| row(pattern, copies))
            .collect::<Result<Vec<_>>>()?;
        for (at, load) in LOADS.into_iter().enumerate() {
            let (random, worst) = (random[at], sequential.iter().map(|row| row[at]).fold(1.0, f64::min));
            findings.push(Finding {
                figures: json!({"bench": "survival", "copies": copies, "load": load, "random": random, "sequential_worst": worst}),
                text: format!("N={copies} at load {load:<4}: {:6.2}% of random keys, {:6.2}% of the worst sequence", 100.0 * random, 100.0 * worst),
            });
        }
    }
    Ok(findings)
}
