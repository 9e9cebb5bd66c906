//! Everything that uses XDP: the conventional collector that DTA is compared with, and AF_XDP intake for the
//! reporter. The programs in `bpf/` are compiled by the build script and embedded.

mod collector;
mod config;
mod error;
mod forwarding;
mod frames;
mod intake;
mod kernel;
mod live_flows;
mod records;
mod replay;
mod setup;
mod shared;
mod silences;
mod time_units;
mod xsk;

pub use collector::XdpCollector;
pub use config::BaselineConfig;
pub use error::XdpError;
pub use frames::{Frames, MAX_FRAME_LEN};
pub use intake::XdpPort;
pub use kernel::check_interface;
pub use live_flows::LiveFlows;
pub use replay::Replay;
pub use setup::{SenderFormat, Setup};
pub use shared::REFUSALS;
