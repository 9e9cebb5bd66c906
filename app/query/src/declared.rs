//! Reads the stores and lists that users declare.

use std::time::Duration;

use anyhow::{Context, Result};
use hopscope_api::parse_key;
use hopscope_model::MAX_PAGE;
use hopscope_settings::{Config, invalid_input, is_invalid_input};
use serde_json::Value;

use crate::cluster::Cluster;
use crate::remote::Remote;
use crate::source::Visitor;

const FOLLOW_EVERY: Duration = Duration::from_millis(100);

impl Cluster {
    /// The collectors that declare it, each with its index in the cluster and the declaration.
    fn declaring(&mut self, kind: &str, name: &str) -> Result<Vec<(usize, Value)>> {
        let answers = self.ask_each(|remote| remote.items(&format!("/api/v1/{kind}s")))?;
        let declarations =
            answers.into_iter().flat_map(|(index, items)| items.into_iter().map(move |item| (index, item)));
        let (found, others): (Vec<_>, Vec<_>) =
            declarations.partition(|(_, declaration)| declaration["name"] == name);
        if found.is_empty() {
            self.finish()?;
            let names = std::collections::BTreeSet::from_iter(
                others.iter().filter_map(|(_, other)| other["name"].as_str()),
            );
            let names = if names.is_empty() { "none".to_owned() } else { Vec::from_iter(names).join(", ") };
            return Err(invalid_input(format!(
                "there is no {kind} `{name}`; collector.{kind}s declares {names}"
            )));
        }
        Ok(found)
    }

    /// Visits the answer for each key: its value, if `agree` copies hold it.
    pub fn look_up(
        &mut self,
        config: &Config,
        store: &str,
        keys: &[String],
        agree: u8,
        visit: Visitor<Value>,
    ) -> Result<()> {
        let mut holders = self.declaring("store", store)?;
        let key_len =
            holders[0].1["key_bytes"].as_u64().context("the store has no key length")?.min(255) as usize;
        let parsed: Vec<_> = keys
            .iter()
            .map(|key| parse_key(key, key_len))
            .collect::<Result<_, _>>()
            .map_err(invalid_input)?;
        let spread = config.spread();
        for (text, key) in keys.iter().zip(parsed) {
            // The others may hold it from before a collector was added, or from a sender with another hash.
            let owner = spread.owner(&key);
            holders.sort_by_key(|(index, _)| (*index != owner, *index));
            let mut answer = Value::Null;
            for (index, _) in &holders {
                let parameters = [("key", text.clone()), ("agree", agree.to_string())];
                answer = self.remotes[*index].get(&format!("/api/v1/stores/{store}"), &parameters)?;
                if answer["copies"] != 0 {
                    break;
                }
            }
            visit(answer)?;
        }
        self.finish()
    }

    /// Visits a list's entries, oldest first. With `follow`, it goes on until the process is ended.
    pub fn entries(&mut self, list: &str, follow: bool, visit: Visitor<Value>) -> Result<()> {
        let holders = self.declaring("list", list)?;
        let (mut cursors, mut are_failing) = (vec![String::new(); holders.len()], vec![false; holders.len()]);
        loop {
            for (((index, declaration), cursor), is_failing) in
                holders.iter().zip(&mut cursors).zip(&mut are_failing)
            {
                // One ring's worth, or a fast writer would keep this from ending.
                let pages = 0..=declaration["entries"].as_u64().unwrap_or(0) / MAX_PAGE as u64;
                let mut outcomes = pages.map(|_| read_page(&self.remotes[*index], list, cursor, visit));
                match outcomes.find(|outcome| !matches!(outcome, Ok(true))) {
                    Some(Err(error)) if !follow || error.is::<std::io::Error>() => return Err(error),
                    Some(Err(error)) => {
                        // A collector that has restarted has a new list, and refuses the old one's cursor.
                        if is_invalid_input(&error) {
                            cursor.clear();
                        }
                        if !std::mem::replace(is_failing, true) {
                            tracing::warn!("{error:#}; trying again");
                        }
                    }
                    _ => *is_failing = false,
                }
            }
            if !follow {
                return self.finish();
            }
            std::thread::sleep(FOLLOW_EVERY);
        }
    }
}

/// Visits one page and moves the cursor past it. Returns whether the page was full.
fn read_page(remote: &Remote, list: &str, cursor: &mut String, visit: Visitor<Value>) -> Result<bool> {
    let parameters = [("limit", MAX_PAGE.to_string()), ("cursor", cursor.clone())];
    let page = remote.get(&format!("/api/v1/lists/{list}"), &parameters)?;
    if page["missed"].as_u64() > Some(0) {
        tracing::warn!("fell behind: {} entries were overwritten", page["missed"]);
    }
    let items = remote.items_of(&page)?;
    items.iter().cloned().try_for_each(visit)?;
    *cursor = page["next"].as_str().context("the answer has no cursor")?.to_owned();
    Ok(items.len() == MAX_PAGE)
}
