//! Asks a running appliance, several collectors or a capture.

mod cluster;
mod remote;

pub use cluster::Cluster;
pub use remote::{Parameters, Remote, filter_parameters, shown};
