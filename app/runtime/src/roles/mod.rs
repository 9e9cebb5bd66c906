//! The commands that run until stopped. Each drives an engine from sockets and the wall clock, and returns its last ledger.

mod appliance;
mod baseline;
mod collector;
mod reporter;
mod translator;
mod uplink;

use std::time::Duration;

pub use appliance::{demo, open, run};
pub use baseline::baseline;
pub use collector::collector;
pub use reporter::reporter;
pub use translator::translator;

/// How long packets are left in their socket while the collector is sought, as all roles start together.
const CONNECT_GRACE: Duration = Duration::from_secs(2);
