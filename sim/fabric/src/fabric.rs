//! A scenario's network, as a source of reports and of the truth behind them.

use std::net::Ipv4Addr;

use hopscope_inventory::{Entry, Subject};
use hopscope_model::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::Scenario;
use crate::clos::Clos;
use crate::fat_tree::FatTree;
use crate::leaf_spine::{LeafSpine, Script};
use crate::reports::{Output, Sampler};
use crate::truth::{Details, Incident, TrafficRecord};
use crate::vendors::{ReportFormat, Vendors};

/// The [simulated network](../internals/simulator.md), which `demo` and `fabric` run.
#[derive(Clone, Debug, SmartDefault, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FabricConfig {
    /// The network, its traffic and its incidents. The simulator's page
    /// [describes each](../internals/simulator.md#scenarios).
    pub scenario: Scenario,
    /// Decides the flows, and the times and places of incidents. The benchmarks' workloads use it too.
    #[default = 1]
    pub seed: u64,
    /// Whether incidents are staged. Without them, no queue is congested, no frame is dropped and no link fails.
    #[default = true]
    pub incidents: bool,
    /// Whether a scan and a flood are staged in `fat-tree`. If it is not set, only `demo` has them, and only with
    /// `incidents`.
    pub attacks: Option<bool>,
    /// The switches send one report in this many, chosen at random. The traffic stays the same.
    #[default = 1]
    #[schemars(range(min = 1, max = 1_000_000))]
    pub sampling: u32,
    /// Whether every switch reports its own hop as a postcard, in place of one report with an INT stack.
    pub postcards: bool,
    /// What the switches send. With `ifa`, they also send their drops by Mirror-on-Drop. `postcards` is only for `int`.
    pub format: ReportFormat,
}

pub(crate) trait Network: Send {
    /// Runs up to and including `until`.
    fn advance(&mut self, until: Timestamp, output: &mut Output<'_>);

    fn unfinished_incidents(&self) -> Vec<Incident>;

    fn unfinished_traffic(&self) -> Vec<TrafficRecord> {
        Vec::new()
    }

    fn node_names(&self) -> Vec<(u32, String)>;

    fn port_names(&self) -> Vec<(u32, u16, String)>;

    /// The hosts' prefixes, and labels of switches and ports. A switch's `role` is otherwise the start of its name.
    fn labels(&self) -> Vec<(Subject, Entry)> {
        Vec::new()
    }

    /// How many incidents it takes to stage every kind once.
    fn incidents_per_round(&self) -> usize;
}

/// A seeded network whose switches send Telemetry Report 1.0, or a vendor's format.
pub struct Fabric {
    pub details: Details,
    pub(crate) network: Box<dyn Network>,
    sampler: Sampler,
    postcards: bool,
    pub(crate) format: ReportFormat,
    vendors: Option<Vendors>,
    payload: Vec<u8>,
}

impl Fabric {
    pub fn new(config: &FabricConfig, start: Timestamp) -> Self {
        let is_sflow = config.format == ReportFormat::Sflow;
        Self {
            details: Details::default(),
            network: match Script::of(config.scenario) {
                Some(script) => Box::new(LeafSpine::new(script, config, start)),
                None if config.scenario == Scenario::Large => Box::new(Clos::new(config, start)),
                None => Box::new(FatTree::new(config, start)),
            },
            // An sFlow agent samples for itself.
            sampler: Sampler::new(if is_sflow { 1 } else { config.sampling }, config.seed),
            postcards: is_sflow || config.postcards && config.format == ReportFormat::Int,
            format: config.format,
            vendors: Vendors::new(config, start),
            payload: Vec::new(),
        }
    }

    /// Runs up to and including `until`. `emit` gets each report's time, its sender's address and its UDP
    /// payload, in time order. How the time is cut into calls makes no difference.
    pub fn advance(&mut self, until: Timestamp, mut emit: impl FnMut(Timestamp, Ipv4Addr, &[u8])) {
        let Self { details, network, sampler, postcards, vendors, payload, .. } = self;
        let emit = &mut |time, sender, payload: &mut [u8]| {
            if sampler.picks() {
                sampler.number(payload);
                emit(time, sender, payload);
            }
        };
        network.advance(
            until,
            &mut Output { details, postcards: *postcards, vendors: vendors.as_mut(), payload, emit },
        );
    }

    /// Those that finished since the last call, oldest first. Only the newest 1,024 wait to be taken.
    pub fn take_incidents(&mut self) -> Vec<Incident> {
        self.details.finished.drain(..).collect()
    }

    /// Those that have begun and not finished, as far as they have got, with their planned ends.
    pub fn unfinished_incidents(&self) -> Vec<Incident> {
        self.network.unfinished_incidents()
    }

    /// The flows that [`Details::traffic`] has not had yet, as far as they have got.
    pub fn unfinished_traffic(&self) -> Vec<TrafficRecord> {
        self.network.unfinished_traffic()
    }

    /// How many incidents it takes to stage each of the scenario's kinds once.
    pub fn incidents_per_round(&self) -> usize {
        self.network.incidents_per_round()
    }

    /// Node IDs with names such as `edge-1` and `spine-3`.
    pub fn node_names(&self) -> Vec<(u32, String)> {
        self.network.node_names().into_iter().map(|(id, name)| (self.format.node_id(id), name)).collect()
    }

    /// Node IDs and ports with names such as `to agg-3` and `to host-12`.
    pub fn port_names(&self) -> Vec<(u32, u16, String)> {
        let names = self.network.port_names().into_iter();
        names.map(|(id, port, name)| (self.format.node_id(id), port, name)).collect()
    }
}
