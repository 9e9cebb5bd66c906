//! Explanations, from the history of a capture or of every collector.

use std::sync::Arc;

use anyhow::{Context, Result};
use hopscope_explain::{
    Collectors, Explanation, Incident, IncidentDetail, IncidentId, Outcome, PathAt, Question, Request,
    Response, Sort,
};
use hopscope_inventory::Inventory;
use hopscope_model::{Filters, Nameable, Named, Timestamp};

use crate::cluster::Cluster;

pub struct History {
    pub(crate) backend: Backend,
    /// The appliance's time, or the capture's end.
    pub(crate) now: Timestamp,
    pub(crate) names: Arc<Inventory>,
}

impl History {
    pub fn why(&mut self, filters: &Filters, limit: usize) -> Result<Outcome<Explanation>> {
        hopscope_explain::why(
            &mut self.backend.history(),
            &Question::of(filters, self.now),
            &*self.names,
            limit,
        )
    }

    pub fn incidents(&mut self, filters: &Filters, sort: Sort, limit: usize) -> Result<Outcome<Incident>> {
        let question = Question { sort, ..Question::of(filters, self.now) };
        hopscope_explain::incidents(&mut self.backend.history(), &question, &*self.names, limit)
    }

    pub fn incident(&mut self, id: IncidentId) -> Result<Option<IncidentDetail>> {
        hopscope_explain::incident(&mut self.backend.history(), id, &*self.names)
    }

    pub fn paths(&mut self, filters: &Filters, limit: usize) -> Result<Outcome<Named<PathAt>>> {
        let (filter, time) = (filters.flow_filter(self.now), filters.at(self.now).unwrap_or(self.now));
        let paths = hopscope_explain::paths_at(&mut self.backend.history(), &filter, time, limit)?;
        Ok(paths.map(|path| path.named(&*self.names)))
    }

    /// Fails if some collector gave no answer.
    pub fn finish(&self) -> Result<()> {
        if let Backend::Remote(cluster) = &self.backend { cluster.finish() } else { Ok(()) }
    }
}

type Ask = Box<dyn FnMut(&Request) -> Result<Response>>;

/// Who has the history.
pub enum Backend {
    Local(Ask),
    /// A queue's events and its flows' may be at different collectors, so the answer is worked out here.
    Remote(Cluster),
}

impl Backend {
    fn history(&mut self) -> impl hopscope_explain::History<Error = anyhow::Error> {
        Collectors(move |request: &Request| match self {
            Self::Local(ask) => Ok(vec![ask(request)?]),
            Self::Remote(cluster) => {
                let responses = cluster.ask_each(|remote| {
                    serde_json::from_value(remote.post("/api/v1/history", request)?)
                        .with_context(|| format!("{} runs another release of hopscope", remote.url))
                })?;
                Ok(responses.into_iter().map(|(_, response)| response).collect())
            }
        })
    }
}
