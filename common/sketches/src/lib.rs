//! Summaries of traffic that merge by sum or maximum, and the answers that they give. No I/O and no clock.
//!
//! A reporter adds packets to a [`Sketch`] and sends its image, column by column. The collector reads the
//! merged image back into a sketch and asks it for an [`TrafficReport`]. The sizes and hashes are part of the wire
//! format: a change needs a new [`LAYOUT`].

mod answer;
mod config;
mod count_min;
mod count_sketch;
mod hash;
mod hyper_log_log;
mod image;
mod lines;
mod packet;
mod sampler;
mod sketch;
mod spreaders;
mod statistics;
mod top_keys;
mod univ_mon;

pub use answer::{
    Basis, Epoch, Estimate, HeavyChange, HeavyHitter, PortRate, Rank, SizeClass, Summary, Superspreader,
    TrafficReport, Volume,
};
pub use config::TrafficConfig;
pub use count_min::CountMin;
pub use count_sketch::CountSketch;
pub use hash::FlowHash;
pub use image::{LAYOUT, column_merges, merge_images};
pub use lines::lines_of;
pub use packet::{BATCH, Hashable, Packet};
pub use sketch::Sketch;
pub use univ_mon::UnivMon;
