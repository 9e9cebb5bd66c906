//! Simulated traffic: the demo network and the benchmark workloads. No I/O and no clock.

#[cfg(test)]
mod decoded;
mod mix;
mod network;
mod topology;
mod workload;

pub use network::{CableEnd, Culprit, Delivery, Enqueuing, Fabric, FabricConfig, Incident, IncidentKind};
pub use workload::{Workload, WorkloadKind};
