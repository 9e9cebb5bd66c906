//! The alerts and silences of every collector.

use anyhow::Result;
use serde_json::Value;

use crate::cluster::Cluster;

const SILENCES: &str = "/api/v1/silences";

impl Cluster {
    /// Each collector's address, and its answer with `items` and `receivers`.
    pub fn alerts(&mut self) -> Result<Vec<(String, Value)>> {
        let answers = self.ask_each(|remote| Ok((remote.url.clone(), remote.get("/api/v1/alerts", &[])?)))?;
        Ok(answers.into_iter().map(|(_, answer)| answer).collect())
    }

    pub fn silences(&mut self) -> Result<Vec<Value>> {
        self.distinct(|remote| remote.items(SILENCES))
    }

    pub fn add_silence(&mut self, silence: &Value) -> Result<Vec<Value>> {
        self.distinct(|remote| Ok(vec![remote.post(SILENCES, silence)?]))
    }

    pub fn remove_silence(&mut self, name: &str) -> Result<Vec<Value>> {
        self.distinct(|remote| Ok(vec![remote.delete(SILENCES, &[("name", name.to_owned())])?]))
    }
}
