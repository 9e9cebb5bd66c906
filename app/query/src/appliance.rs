//! Answers from a running appliance, or from several collectors, over the HTTP API.

use std::sync::Arc;

use anyhow::{Context, Result};
use hopscope_index::stats::{Answer, Question};
use hopscope_inventory::Inventory;
use hopscope_model::{Filters, MAX_PAGE, Timestamp};
use hopscope_settings::{invalid_input, is_invalid_input};
use hopscope_sketches::Rank;
use hopscope_wire::orders::Watch;
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::Cluster;
use crate::history::{Backend, History};
use crate::source::{Item, ItemVisitor, Source, Status, Visitor};

const WATCHES: &str = "/api/v1/watches";

impl Source for Cluster {
    fn now(&mut self) -> Result<Timestamp> {
        let times = self.ask_each(|remote| {
            Timestamp::deserialize(&remote.get("/api/v1/status", &[])?["time"])
                .context("the appliance gave no time")
        })?;
        Ok(times.into_iter().map(|(_, time)| time).max().unwrap_or_default())
    }

    fn flows(&mut self, filters: &Filters, limit: usize, visit: ItemVisitor) -> Result<bool> {
        // A flow that a new collector has taken over lingers at the old one, first seen earlier.
        let (is_merged, mut seen) = (self.remotes.len() > 1, std::collections::HashSet::new());
        self.list("/api/v1/flows", &filters.parameters(), limit, "first_seen", |flow| {
            if is_merged && !seen.insert(flow["flow"].to_string()) { Ok(()) } else { visit(Item::Json(flow)) }
        })
    }

    fn events(&mut self, filters: &Filters, limit: usize, visit: ItemVisitor) -> Result<bool> {
        self.list("/api/v1/events", &filters.parameters(), limit, "time", |event| visit(Item::Json(event)))
    }

    fn packets(&mut self, filters: &Filters, limit: usize, visit: Visitor<Value>) -> Result<bool> {
        let (mut packets, has_more) = self.gather("/api/v1/packets", &filters.parameters(), limit)?;
        packets.sort_by(|first, second| first["time"].as_str().cmp(&second["time"].as_str()));
        packets.into_iter().take(limit).try_for_each(visit)?;
        Ok(has_more)
    }

    /// Of several collectors, one gets all the sketches. The others have no epoch, and refuse `at`.
    fn traffic(&mut self, filters: &Filters, rank: Rank, limit: usize) -> Result<Value> {
        let (mut parameters, mut refusal) = (filters.parameters(), None);
        parameters.push(("by", if rank == Rank::Bytes { "bytes" } else { "packets" }.to_owned()));
        parameters.push(("limit", MAX_PAGE.min(limit).to_string()));
        let answers = self.ask_each(|remote| match remote.get("/api/v1/traffic", &parameters) {
            Err(error) if filters.at.is_some() && is_invalid_input(&error) => {
                refusal = Some(error);
                Ok(Value::Null)
            }
            outcome => Ok(outcome?["answer"].take()),
        })?;
        self.finish()?;
        let answers = answers.into_iter().map(|(_, answer)| answer).filter(|answer| !answer.is_null());
        match (answers.max_by(|first, second| first["end"].as_str().cmp(&second["end"].as_str())), refusal) {
            (None, Some(refusal)) => Err(refusal),
            (latest, _) => latest.context(
                "no traffic has been counted yet: give the reporters `--set traffic.enabled=true`, and wait for an epoch to end",
            ),
        }
    }

    fn statistics(&mut self, question: &Question, names: Arc<Inventory>) -> Result<Answer> {
        Cluster::statistics(self, question, names)
    }

    fn status(&mut self) -> Result<Vec<Status>> {
        let are_several = self.remotes.len() > 1;
        let answers = self.ask_each(|remote| {
            let (ledger, health) = (remote.get("/api/v1/ledger", &[])?, remote.get("/healthz", &[])?);
            Ok(Status {
                url: are_several.then(|| remote.url.clone()),
                ledger,
                // A reporter and a translator store nothing, and why a collector cannot tell is among its problems.
                storage: remote
                    .get("/api/v1/storage", &[])
                    .ok()
                    .and_then(|it| serde_json::from_value(it).ok()),
                problems: Vec::deserialize(&health["problems"]).unwrap_or_default(),
                is_failing: health["status"] == "failing",
            })
        })?;
        Ok(answers.into_iter().map(|(_, status)| status).collect())
    }

    fn into_history(mut self: Box<Self>, names: Arc<Inventory>) -> Result<History> {
        let now = self.now()?;
        let names = self.inventory(&names, "nodes,ports,prefixes")?;
        Ok(History { backend: Backend::Remote(*self), now, names })
    }

    fn finish(&self) -> Result<()> {
        Cluster::finish(self)
    }
}

impl Cluster {
    pub fn watches(&mut self) -> Result<Vec<Watch>> {
        self.distinct(|remote| remote.items(WATCHES))
    }

    pub fn add_watch(&mut self, watch: Watch) -> Result<Vec<Watch>> {
        let watch = watch.checked().map_err(invalid_input)?;
        self.distinct(|remote| Ok(vec![remote.post(WATCHES, &watch)?]))
    }

    pub fn remove_watch(&mut self, name: &str) -> Result<Vec<Watch>> {
        self.distinct(|remote| Ok(vec![remote.delete(WATCHES, &[("name", name.to_owned())])?]))
    }

    /// Newest first, each with the `url` to download it from.
    pub fn incident_files(&mut self) -> Result<Vec<Value>> {
        let (route, mut files) = ("/api/v1/incident-files", Vec::new());
        self.ask_each(|remote| {
            for mut file in remote.items(route)? {
                let name = file["name"].as_str().context("an incident file has no name")?;
                file["url"] = format!("{}{route}/{name}", remote.url).into();
                files.push(file);
            }
            Ok(())
        })?;
        files.sort_by(|first, second| second["time"].as_str().cmp(&first["time"].as_str()));
        Ok(files)
    }
}
