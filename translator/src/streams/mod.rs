//! The sequence numbers of the reporters' streams.

mod essential;
mod plain;

pub use essential::{Arrival, EssentialStreams};
pub use plain::PlainStreams;

/// Of each kind. Every boot of a reporter makes up to six.
const MAX_STREAMS: usize = 65_536;
