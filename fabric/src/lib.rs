//! Simulated traffic: the demo network and the benchmark workloads. No I/O and no clock.

#[cfg(test)]
mod decoded;
mod mix;
mod topology;
mod workload;

pub use workload::{Workload, WorkloadKind};
