//! Incidents, and answers about the past. The [`Builder`] turns events into [`Record`]s, a [`History`] keeps them,
//! and [`why`], [`incidents`] and [`paths_at`] ask it. Nothing here reads a clock.

mod answer;
mod backpressure;
mod blame;
mod builder;
mod case;
mod cases;
mod cluster;
mod episodes;
mod findings;
mod flows;
mod history;
mod incidents;
mod links;
mod memory;
mod packed;
mod paths;
mod place;
mod record;
mod relay;
mod reroutes;
mod roce;
mod search;
mod sentences;
mod spreading;
mod symptoms;
mod why;

pub use answer::{Cause, Explanation, Victim};
pub use builder::{Builder, Changes, Finding};
pub use case::{IncidentId, IncidentKind};
pub use cluster::Collectors;
pub use history::{Downtime, Found, History, Order, Outcome};
pub use hopscope_model::Names;
pub use incidents::{Incident, incidents};
pub use memory::Memory;
pub use paths::{PathAt, paths_at};
pub use place::Place;
pub use record::{Lookup, Record, RecordKind};
pub use relay::{Request, Response};
pub use roce::{PairEvidence, RoceEvidence};
pub use why::{Question, why};
