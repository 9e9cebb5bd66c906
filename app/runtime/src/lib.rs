//! Threads, sockets and files around the protocol cores. Every command assembles its pipeline with [`Builder`].

pub mod baseline;
mod builder;
pub mod clocks;
mod downstream;
mod engine;
mod findings;
mod holdings;
mod intake;
mod interval;
mod lookahead;
pub mod meter;
mod pipeline;
mod playback;
pub mod preflight;
pub mod probe;
pub mod replay;
pub mod roles;
mod router;
mod service;
mod signals;
pub mod simulation;
mod sockets;
mod stages;
mod storage;
mod upstream;

pub use builder::{Builder, History, Runtime};
pub use engine::Engine;
pub use holdings::Stores;
pub use intake::{bind_sflow_port, open_interface};
pub use pipeline::Pipeline;
pub use playback::Playback;
pub use signals::{Reloader, StopSignal};
pub use sockets::Destination;
pub use storage::{Storage, create_output};
