//! The questions that an appliance, a data directory and a capture all answer.

use std::sync::Arc;

use anyhow::Result;
use hopscope_index::Holdings;
use hopscope_index::stats::{Answer, Question};
use hopscope_inventory::Inventory;
use hopscope_model::{Event, EventNames, Filters, FlowSummary, Nameable, Names, Timestamp};
use hopscope_sketches::Rank;
use serde::Serialize;
use serde_json::Value;

use crate::history::History;

/// One item of a listing. Each variant serializes to the JSON that the API gives.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Item<'a> {
    Json(&'a Value),
    Flow(&'a FlowSummary),
    Event(&'a Event),
}

/// An appliance has named its own.
impl Nameable for Item<'_> {
    type Names = EventNames;

    fn names(&self, names: &dyn Names) -> EventNames {
        match self {
            Self::Json(_) => EventNames::default(),
            Self::Flow(flow) => EventNames { flow: flow.names(names), ..EventNames::default() },
            Self::Event(event) => event.names(names),
        }
    }
}

pub type Visitor<'a, T> = &'a mut dyn FnMut(T) -> Result<()>;
pub type ItemVisitor<'a> = &'a mut dyn FnMut(Item<'_>) -> Result<()>;

#[derive(Default)]
pub struct Status {
    /// Set if it is one of several collectors.
    pub url: Option<String>,
    /// Null for a data directory.
    pub ledger: Value,
    pub storage: Option<Holdings>,
    pub problems: Vec<String>,
    pub is_failing: bool,
}

/// A listing visits up to `limit` items, and returns whether there may be more.
pub trait Source {
    /// What counts as now, and so as today.
    fn now(&mut self) -> Result<Timestamp>;

    /// Newest first.
    fn flows(&mut self, filters: &Filters, limit: usize, visit: ItemVisitor) -> Result<bool>;

    /// Newest first.
    fn events(&mut self, filters: &Filters, limit: usize, visit: ItemVisitor) -> Result<bool>;

    /// Oldest first.
    fn packets(&mut self, filters: &Filters, limit: usize, visit: Visitor<Value>) -> Result<bool>;

    /// An appliance's epoch, or the whole of a capture.
    fn traffic(&mut self, filters: &Filters, rank: Rank, limit: usize) -> Result<Value>;

    /// `names` take precedence over an appliance's own.
    fn statistics(&mut self, question: &Question, names: Arc<Inventory>) -> Result<Answer>;

    /// One for each collector.
    fn status(&mut self) -> Result<Vec<Status>>;

    /// `names` take precedence over an appliance's own.
    fn into_history(self: Box<Self>, names: Arc<Inventory>) -> Result<History>;

    /// Fails if the answers were incomplete, because some collector gave none.
    fn finish(&self) -> Result<()>;
}
