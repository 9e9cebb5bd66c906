//! How far back a kind of history goes.

use hopscope_model::{Span, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How far back one kind of history goes, and the room that it takes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reach {
    /// Such as `events`, `incidents` or `paths`.
    pub kind: String,
    /// The time of the oldest that is kept. Absent if there is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oldest: Option<Timestamp>,
    pub bytes: u64,
    pub max_bytes: u64,
    /// Such as `7d`.
    #[schemars(with = "String")]
    pub max_age: Span,
}
