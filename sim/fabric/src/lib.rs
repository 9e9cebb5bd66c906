//! Simulated traffic: the demo networks and the benchmark workloads. No I/O and no clock.

mod clos;
#[cfg(test)]
mod decoded;
mod event_queue;
mod fabric;
mod fat_tree;
mod inventory;
mod leaf_spine;
mod link;
mod random;
mod reports;
mod scenario;
mod truth;
mod vendors;
mod workload;

pub use fabric::{Fabric, FabricConfig};
pub use reports::Sampler;
pub use scenario::Scenario;
pub use truth::{
    CableEnd, Culprit, Delivery, Details, Enqueuing, FlowRecord, Incident, IncidentKind, Pauses,
    TrafficRecord,
};
pub use vendors::ReportFormat;
pub use workload::{Workload, WorkloadKind};
