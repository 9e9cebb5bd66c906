//! Follows the events of every collector as they come, across restarts.

use std::collections::HashMap;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use anyhow::{Context, Result};
use hopscope_model::{Filters, MAX_PAGE};
use hopscope_settings::is_invalid_input;
use serde_json::Value;

use crate::cluster::Cluster;
use crate::remote::{Parameters, Remote};

const LIVE: &str = "/api/v1/events/live";
const RETRY_EVERY: Duration = Duration::from_secs(1);

fn cursor_of(answer: &Value) -> Result<String> {
    answer["next"].as_str().map(str::to_owned).context("the answer has no cursor")
}

impl Cluster {
    /// Visits batches of events, oldest first, until the process is ended. With `since`, up to `limit` past ones lead.
    pub fn follow(
        mut self,
        filters: &Filters,
        limit: usize,
        mut visit: impl FnMut(&[Value]) -> Result<()>,
    ) -> Result<()> {
        let (backlog, filters) = (if filters.since.is_some() { limit } else { 0 }, &filters.parameters());
        let mut past = Vec::new();
        let cursors = self.ask_each(|remote| {
            let cursor = cursor_of(&remote.get(LIVE, filters)?)?;
            remote.gather("/api/v1/events", filters, backlog, cursor.clone(), &mut past)?;
            Ok(cursor)
        })?;
        if cursors.is_empty() {
            return self.finish();
        }
        if cursors.len() > 1 {
            past.sort_by(|first, second| second["time"].as_str().cmp(&first["time"].as_str()));
        }
        past.truncate(backlog);
        past.reverse();
        visit(&past)?;
        tracing::info!("following; stop with Ctrl-C");

        let (sender, answers) = mpsc::sync_channel(1);
        let mut cursors = HashMap::<_, _>::from_iter(cursors);
        for (index, remote) in self.remotes.into_iter().enumerate() {
            // One that is down is followed from when it answers.
            let cursor = cursors.remove(&index).unwrap_or_default();
            let (filters, sender) = (filters.to_vec(), sender.clone());
            std::thread::Builder::new().spawn(move || {
                let Err(error) = poll(&remote, &filters, cursor, &sender);
                drop(sender.send(Err(error)));
            })?;
        }
        for answer in answers {
            let mut answer: Value = answer?;
            if answer["skipped"].as_u64() > Some(0) {
                tracing::warn!("fell behind: {} events were passed over", answer["skipped"]);
            }
            if let Some(events) = answer["items"].as_array_mut() {
                events.reverse();
                visit(events)?;
            }
        }
        Ok(())
    }
}

fn poll(
    remote: &Remote,
    filters: &Parameters,
    mut cursor: String,
    answers: &SyncSender<Result<Value>>,
) -> Result<std::convert::Infallible> {
    let mut is_failing = false;
    loop {
        match remote
            .get(LIVE, &[filters, &[("limit", MAX_PAGE.to_string()), ("cursor", cursor.clone())]].concat())
        {
            Ok(answer) => {
                (cursor, is_failing) = (cursor_of(&answer)?, false);
                answers.send(Ok(answer))?;
            }
            // The filters were accepted before, so it is the cursor that a new journal does not know.
            Err(error) if is_invalid_input(&error) && cursor != "0" => cursor = "0".to_owned(),
            Err(error) if is_invalid_input(&error) => return Err(error),
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!("{error:#}; trying again");
                }
                std::thread::sleep(RETRY_EVERY);
            }
        }
    }
}
