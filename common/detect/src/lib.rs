//! Change detection. The reporter and the collector run this same code: the first to decide what to
//! send, the second to decide what to export. Fed the same samples, their states stay equal.

mod depth;
mod emitter;
mod episode;
mod exported;
mod flow;
mod local;
mod order;
mod overrides;
mod rules;
mod spray;

pub use depth::{BYTES_PER_CELL, Depth};
pub use emitter::{Emitter, EventSink};
pub use episode::{Episode, MAX_EPISODE_FLOWS};
pub use flow::{FlowChange, FlowSample, FlowState};
pub use local::LocalRules;
pub use order::{Newest, Observed, Sent};
pub use overrides::{Applying, MAX_OVERRIDES, Override, Overrides};
pub use rules::{DetectConfig, LastExported, Mode, Rules, Threshold};
pub use spray::{Belonging, Fragment, MAX_SUSPECTS, Move, SetLatency, SetNews, Spray, Spreading, mix};

/// The most queues and links, together, that a reporter or a collector follows.
pub const MAX_PORT_KEYS: usize = 1 << 19;
