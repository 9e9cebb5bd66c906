//! `hopscope events --follow`.

use std::time::Duration;

use anyhow::{Context, Result};
use hopscope_events::MAX_PAGE;
use serde_json::Value;

use super::remote::{Parameters, Remote};
use crate::failure::is_unusable;
use crate::output::{Printer, Table};

const LIVE: &str = "/api/v1/events/live";
const RETRY_EVERY: Duration = Duration::from_secs(1);

/// Prints up to `backlog` past events and then each new one, oldest first, until the process is ended.
pub fn follow(remote: &Remote, filters: &Parameters, backlog: usize, mut printer: Printer) -> Result<()> {
    let cursor_of =
        |answer: &Value| answer["next"].as_str().map(str::to_owned).context("the answer has no cursor");
    let mut cursor = cursor_of(&remote.get(LIVE, filters)?)?;
    let mut past = Vec::new();
    remote.list("/api/v1/events", filters, backlog, cursor.clone(), |event| {
        past.push(event.clone());
        Ok(())
    })?;
    past.iter().rev().try_for_each(|event| printer.row(Table::Events, event))?;
    tracing::info!("following; stop with Ctrl-C");

    let mut is_failing = false;
    loop {
        printer.flush()?;
        match remote
            .get(LIVE, &[filters, &[("limit", MAX_PAGE.to_string()), ("cursor", cursor.clone())]].concat())
        {
            Ok(answer) => {
                if answer["skipped"].as_u64() > Some(0) {
                    tracing::warn!("fell behind: {} events were passed over", answer["skipped"]);
                }
                answer["items"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .rev()
                    .try_for_each(|event| printer.row(Table::Events, event))?;
                (cursor, is_failing) = (cursor_of(&answer)?, false);
            }
            // The filters were accepted before, so it is the cursor that a new journal does not know.
            Err(error) if is_unusable(&error) && cursor != "0" => cursor = "0".to_owned(),
            Err(error) if is_unusable(&error) => return Err(error),
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!("{error:#}; trying again");
                }
                std::thread::sleep(RETRY_EVERY);
            }
        }
    }
}
