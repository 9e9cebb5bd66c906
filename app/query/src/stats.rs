//! Statistics from an appliance, or from the histograms of several collectors.

use std::sync::Arc;

use anyhow::{Context, Result};
use hopscope_index::stats::{Answer, Question, Sums, answer};
use hopscope_inventory::Inventory;
use hopscope_model::ledger::Gap;
use hopscope_model::{Timestamp, When};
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
            let merged = answer(question, |question| self.sums(question))?;
            merged.with_gaps(question, |since, until| self.gaps_during(since, until))?
        };
        Ok(answer.named(&*names))
    }

    fn gaps_during(&mut self, since: Timestamp, until: Option<Timestamp>) -> Result<Vec<Gap>> {
        let mut period = vec![("since", since.to_string())];
        period.extend(until.map(|until| ("until", until.to_string())));
        let each = self.ask_each(|remote| {
            let items = remote.get("/api/v1/gaps", &period)?["items"].clone();
            serde_json::from_value::<Vec<Gap>>(items)
                .with_context(|| format!("{} gave unreadable gaps", remote.url))
        })?;
        Ok(each.into_iter().flat_map(|(_, gaps)| gaps).collect())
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
