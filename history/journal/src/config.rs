//! The `[journal]` section.

use hopscope_model::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

/// The journal is the collector's local store of events, which every sink and query reads.
#[derive(Clone, Debug, SmartDefault, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JournalConfig {
    /// The MiB that the journal may take. Past it, the oldest events are removed.
    #[default = 1024]
    #[schemars(range(min = 1, max = 1 << 22))]
    pub max_mib: u64,
    /// How long an event is kept. It counts from when the event was written, since a replay's events may be old
    /// already.
    #[default(Span::from_secs(7 * 86_400))]
    #[schemars(extend("formatMinimum" = "1s"))]
    pub max_age: Span,
    /// Not a setting. A journal that is removed at the end need not reach the disk.
    #[serde(skip)]
    pub is_temporary: bool,
    /// Not a setting. No event is removed before the index has said how far it has read.
    #[serde(skip)]
    pub is_indexed: bool,
}
