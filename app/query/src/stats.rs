//! Statistics from an appliance, or from the histograms of several collectors.

use std::sync::Arc;

use anyhow::{Context, Result};
use hopscope_index::stats::{Answer, Question, Sums, answer};
use hopscope_inventory::Inventory;
use hopscope_model::When;
use serde::de::DeserializeOwned;

use crate::cluster::Cluster;
use crate::remote::{Parameters, Remote};

fn get<T: DeserializeOwned>(remote: &Remote, route: &str, parameters: &Parameters) -> Result<T> {
    let unreadable = || format!("{} gave unreadable statistics", remote.url);
    serde_json::from_value(remote.get(route, parameters)?).with_context(unreadable)
}

impl Cluster {
    pub(crate) fn statistics(&mut self, question: &Question, names: Arc<Inventory>) -> Result<Answer> {
        let names = self.inventory(&names, "nodes,ports")?;
        let answer = if let [only] = &self.remotes[..] {
            let mut parameters = question.parameters();
            parameters.extend(question.against.map(|against| ("against", against.to_string())));
            parameters.push(("limit", question.limit.min(Question::MAX_LIMIT).to_string()));
            get(only, "/api/v1/stats", &parameters)?
        } else {
            answer(question, |question| self.sums(question))?
        };
        Ok(answer.named(&*names))
    }

    fn sums(&mut self, question: &Question) -> Result<Sums> {
        let each = self.ask_each(|remote| get(remote, "/api/v1/stats/histograms", &question.parameters()))?;
        let sums =
            each.into_iter().map(|(_, sums)| sums).reduce(Sums::merge).context("no collector answered")?;
        if question.filters.since.is_some() || sums.until.since(sums.since) <= question.reach {
            return Ok(sums);
        }
        // One collector's last day is long before another's.
        let mut question = question.clone();
        question.filters.since = Some(When::At(sums.until - question.reach));
        question.filters.until = Some(When::At(sums.until));
        self.sums(&question)
    }
}
