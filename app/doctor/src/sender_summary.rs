//! What one sender is and what it sends, as `doctor` prints it.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use hopscope_model::ledger::Tally;
use hopscope_wire::int::{Carrier, Dialect, Format, Inband, Protocol, ReportVersion, TimeUnit};
use serde::Serialize;

use crate::survey::{FieldUse, Sender};

/// The fields from which events are made.
const FIELDS: [&str; 8] = [
    "node_id",
    "ingress_port",
    "egress_port",
    "hop_latency",
    "queue_occupancy",
    "ingress_ts",
    "egress_ts",
    "tx_utilization",
];

#[derive(Serialize)]
#[serde(tag = "type", rename = "sender")]
pub struct SenderSummary {
    address: IpAddr,
    ports: Vec<u16>,
    /// The mirrors, tunnels and tags that its packets came in.
    wrapped_in: Vec<&'static str>,
    received: u64,
    decoded: u64,
    rejected: Tally,
    data_packets: u64,
    paths: u64,
    postcards: u64,
    drops: u64,
    flow_samples: u64,
    counter_samples: u64,
    sampling_rates: BTreeSet<u32>,
    /// Those that its samples are filed under.
    node_ids: BTreeSet<u32>,
    versions: Vec<&'static str>,
    headers: Vec<String>,
    dscps: BTreeSet<u8>,
    /// `None` if nothing decoded.
    dialect: Option<&'static str>,
    evidence: Vec<String>,
    /// As measured.
    time_unit: Option<TimeUnit>,
    never_filled: Vec<&'static str>,
    always_zero: Vec<&'static str>,
    missing: u64,
    reordered: u64,
    bad_ip_checksums: u64,
    bad_udp_checksums: u64,
}

impl SenderSummary {
    pub fn new(address: IpAddr, sender: &Sender, format: &Format) -> Self {
        let (dialect, mut evidence) = identify(sender);
        if format.dialect != Dialect::Auto {
            evidence.insert(0, format!("the settings say {}", format.dialect.name()));
        }
        if format.hop_layout.is_some() {
            evidence.insert(0, "the settings describe the hops".to_owned());
        }
        let clocks = &sender.clocks;
        if clocks.compared > 0 {
            let (agreeing, compared) = (clocks.compared - clocks.contradicted, clocks.compared);
            evidence.push(format!("the timestamps agree with the latency in {agreeing} of {compared} hops"));
        }
        let fields = |is_listed: fn(FieldUse) -> bool| {
            FIELDS.into_iter().filter(|name| sender.hops > 0 && is_listed(sender.field(name))).collect()
        };
        Self {
            address,
            ports: sender.ports.keys().copied().collect(),
            wrapped_in: sender.wrappings.iter().map(|wrapping| wrapping.name()).collect(),
            received: sender.received,
            decoded: sender.decoded,
            rejected: sender.rejected.tally(),
            data_packets: sender.data_packets,
            paths: sender.paths,
            postcards: sender.postcards,
            drops: sender.drops,
            flow_samples: sender.samples.flows,
            counter_samples: sender.samples.polls,
            sampling_rates: sender.samples.rates.clone(),
            node_ids: sender.samples.node_ids.clone(),
            versions: sender.versions.iter().map(|version| version.name()).collect(),
            headers: sender.headers.iter().map(describe).collect(),
            dscps: sender.dscps.clone(),
            dialect: match format.dialect {
                Dialect::Auto => Some(dialect.name()).filter(|_| sender.decoded > 0),
                set => Some(set.name()),
            },
            evidence,
            time_unit: clocks.unit(),
            never_filled: fields(|field| field.filled == 0),
            always_zero: fields(|field| field.filled > 0 && field.nonzero == 0),
            missing: sender.sequence.missing,
            reordered: sender.sequence.reordered,
            bad_ip_checksums: sender.bad_ip_checksums,
            bad_udp_checksums: sender.bad_udp_checksums,
        }
    }
}

fn describe(header: &Inband) -> String {
    let marker = if let Carrier::ProbeMarker(marker) = header.carrier {
        format!(" {marker:#018x}")
    } else {
        String::new()
    };
    format!(
        "{} over {}{marker}, instructions {:#06x}",
        header.protocol.name(),
        header.carrier.name(),
        header.instructions
    )
}

/// By its departures from the specifications, or else by its habits.
pub fn identify(sender: &Sender) -> (Dialect, Vec<String>) {
    if let Some(dialect) = sender.quirks.dialect() {
        return (dialect, sender.quirks.iter().map(|quirk| quirk.description().to_owned()).collect());
    }
    let is_report_0_5 = sender.versions.iter().eq([&ReportVersion::V0_5]);
    let all_headers =
        |holds: fn(&Inband) -> bool| !sender.headers.is_empty() && sender.headers.iter().all(holds);
    let (dialect, habit) = if sender.decoded == 0 {
        return (Dialect::Auto, Vec::new());
    } else if is_report_0_5
        && sender.headers.is_empty()
        && sender.postcards > 0
        && (sender.drops == 0 || sender.sd_fabric_drops + sender.drops_at_zero > 0)
    {
        (Dialect::SdFabric, "it sends Report 0.5 postcards, and no INT")
    } else if is_report_0_5
        && all_headers(|it| it.protocol == Protocol::Int0_5)
        && sender.dscps.iter().eq([&1])
    {
        (Dialect::Onos, "Report 0.5 around INT 0.5 marked with DSCP 1, as early ONOS sends it")
    } else if all_headers(|it| it.instructions == 0xfc00)
        && sender.field("hop_latency").filled == 0
        && sender.hops > 0
    {
        (Dialect::NoviFlow, "the instructions are 0xfc00, and the latency that they ask for is never filled")
    } else if sender.clocks.unit() == Some(TimeUnit::Us) {
        (Dialect::Bmv2, "its clocks count microseconds")
    } else {
        (Dialect::Spec, "no header departs from the specifications")
    };
    (dialect, vec![habit.to_owned()])
}

fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for SenderSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = |counts: &[(u64, &str)]| {
            list(counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")))
        };
        let rejected = list(self.rejected.iter().map(|(cause, count)| format!("{count} {cause}")));
        let first = [
            ("received", format!("{}, of which {} decoded", self.received, self.decoded)),
            ("rejected", rejected),
            (
                "kinds",
                counts(&[
                    (self.data_packets, "data packets"),
                    (self.paths, "whole paths"),
                    (self.postcards, "postcards"),
                    (self.drops, "drops"),
                    (self.flow_samples, "flow samples"),
                    (self.counter_samples, "counter samples"),
                ]),
            ),
            ("to UDP port", list(&self.ports)),
            ("wrapped in", list(&self.wrapped_in)),
            ("report version", list(&self.versions)),
            ("sampling rate", list(&self.sampling_rates)),
            ("node ID", list(&self.node_ids)),
        ];
        let dialect =
            [("DSCP", list(&self.dscps)), ("dialect", self.dialect.unwrap_or("unknown").to_owned())];
        let last = [
            ("clocks count", self.time_unit.map_or("", TimeUnit::name).to_owned()),
            ("never filled", list(&self.never_filled)),
            ("always zero", list(&self.always_zero)),
            ("sequence", counts(&[(self.missing, "missing"), (self.reordered, "reordered")])),
            ("bad checksums", counts(&[(self.bad_ip_checksums, "IP"), (self.bad_udp_checksums, "UDP")])),
        ];
        let headers = self.headers.iter().map(|header| ("in the packet", header.clone()));
        let evidence = self.evidence.iter().map(|fact| ("  evidence", fact.clone()));
        writeln!(f, "Sender {}", self.address)?;
        let lines = first.into_iter().chain(headers).chain(dialect).chain(evidence).chain(last);
        lines
            .filter(|(_, value)| !value.is_empty())
            .try_for_each(|(label, value)| writeln!(f, "  {label:<16}{value}"))
    }
}
