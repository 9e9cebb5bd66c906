//! Asks every collector, where there are several, and merges what they say.

use std::collections::BTreeSet;

use anyhow::Result;
use hopscope_api::DEFAULT_ADDRESS;
use hopscope_settings::{Config, invalid_input, is_invalid_input};
use serde_json::Value;

use crate::remote::{Parameters, Remote};

pub struct Cluster {
    /// In the order of `collectors`, unless `url` names one appliance.
    pub(crate) remotes: Vec<Remote>,
    /// Those that failed, and are not asked again.
    unanswered: BTreeSet<usize>,
}

impl Cluster {
    pub fn new(config: &Config) -> Result<Self> {
        let urls = match &config.url {
            Some(url) => vec![url.clone()],
            None if config.collectors.iter().all(|entry| entry.url.is_none()) => {
                vec![config.http.listen.unwrap_or(DEFAULT_ADDRESS).to_string()]
            }
            None => {
                let missing = |name| {
                    invalid_input(format!(
                        "collectors: `{name}` has no url, so an answer would lack its share"
                    ))
                };
                let urls = config
                    .collectors
                    .iter()
                    .map(|entry| entry.url.clone().ok_or_else(|| missing(&entry.name)));
                urls.collect::<Result<_>>()?
            }
        };
        let remotes = urls.into_iter().map(|url| Remote::new(url, config)).collect::<Result<_>>()?;
        Ok(Self { remotes, unanswered: BTreeSet::new() })
    }

    /// The answers, each with its collector's index. One that is down is left out, and [`Self::finish`] fails.
    pub(crate) fn ask_each<T>(
        &mut self,
        mut ask: impl FnMut(&Remote) -> Result<T>,
    ) -> Result<Vec<(usize, T)>> {
        let mut answers = Vec::new();
        for (index, remote) in self.remotes.iter().enumerate() {
            if self.unanswered.contains(&index) {
                continue;
            }
            match ask(remote) {
                Ok(answer) => answers.push((index, answer)),
                Err(error) if self.remotes.len() == 1 || is_invalid_input(&error) => return Err(error),
                Err(error) => {
                    tracing::warn!("{error:#}");
                    self.unanswered.insert(index);
                }
            }
        }
        Ok(answers)
    }

    /// The items of all the answers, each once.
    pub(crate) fn distinct<T: serde::de::DeserializeOwned + PartialEq>(
        &mut self,
        ask: impl FnMut(&Remote) -> Result<Vec<Value>>,
    ) -> Result<Vec<T>> {
        let mut distinct = Vec::new();
        for item in self.ask_each(ask)?.into_iter().flat_map(|(_, items)| items) {
            let item = T::deserialize(item)?;
            if !distinct.contains(&item) {
                distinct.push(item);
            }
        }
        Ok(distinct)
    }

    /// Visits up to `limit` items, newest first by the field `time`. Returns whether there may be more.
    pub(crate) fn list(
        &mut self,
        route: &str,
        filters: &Parameters,
        limit: usize,
        time: &str,
        mut visit: impl FnMut(&Value) -> Result<()>,
    ) -> Result<bool> {
        if let [only] = &self.remotes[..] {
            return only.list(route, filters, limit, String::new(), visit);
        }
        let (mut items, has_more) = self.gather(route, filters, limit)?;
        items.sort_by(|first, second| second[time].as_str().cmp(&first[time].as_str()));
        items.iter().take(limit).try_for_each(&mut visit)?;
        Ok(has_more)
    }

    /// Up to `limit` items from each collector, and whether there may be more than `limit` in all.
    pub(crate) fn gather(
        &mut self,
        route: &str,
        filters: &Parameters,
        limit: usize,
    ) -> Result<(Vec<Value>, bool)> {
        let mut items = Vec::new();
        let more = self.ask_each(|remote| remote.gather(route, filters, limit, String::new(), &mut items))?;
        let has_more = items.len() > limit || more.iter().any(|(_, has_more)| *has_more);
        Ok((items, has_more))
    }

    /// Fails if some collector gave no answer.
    pub fn finish(&self) -> Result<()> {
        let (unanswered, all) = (self.unanswered.len(), self.remotes.len());
        anyhow::ensure!(
            unanswered == 0,
            "the answer is incomplete: {unanswered} of {all} collectors gave none"
        );
        Ok(())
    }
}
