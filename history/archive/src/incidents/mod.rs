//! Incident files: when to have the recorders frozen, and what becomes of what they hand in.

mod causes;
mod pcapng;
mod store;

pub use pcapng::Description;
pub use store::{IncidentFile, IncidentStore};
