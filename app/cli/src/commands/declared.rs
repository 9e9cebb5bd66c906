//! `hopscope lookup` and `entries`: the queries of declared stores and lists.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use hopscope_api::parse_key;
use hopscope_model::MAX_PAGE;
use serde_json::Value;

use crate::args::FlagSetting;
use crate::output::{Printer, Style};
use hopscope_query::{Cluster, Remote};
use hopscope_settings::Config;
use hopscope_settings::{invalid_input, is_invalid_input};

const FOLLOW_EVERY: Duration = Duration::from_millis(100);

#[derive(Subcommand)]
pub enum Command {
    /// Look keys up in a store that collector.stores declares
    Lookup {
        store: String,
        /// Numbers, or hexadecimal after 0x
        #[arg(required = true)]
        keys: Vec<String>,
        /// Give a value only if this many copies hold it
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=4))]
        agree: u8,
        #[command(flatten)]
        appliance: Appliance,
    },
    /// Print the entries of a list that collector.lists declares, oldest first
    Entries {
        list: String,
        /// Go on printing new entries as they come
        #[arg(long, short)]
        follow: bool,
        #[command(flatten)]
        appliance: Appliance,
    },
}

#[derive(Args)]
pub struct Appliance {
    /// Ask the collector at this address [default: http://127.0.0.1:7470]
    #[arg(long)]
    url: Option<String>,
}

impl Command {
    pub fn flag_settings(&self) -> Vec<FlagSetting<'_>> {
        let (Self::Lookup { appliance, .. } | Self::Entries { appliance, .. }) = self;
        vec![("url", "--url", &appliance.url)]
    }

    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let (cluster, printer) = (Cluster::new(config)?, Printer::new(style));
        match self {
            Self::Lookup { store, keys, agree, .. } => {
                look_up(cluster, config, &store, &keys, agree, printer)
            }
            Self::Entries { list, follow, .. } => entries(cluster, &list, follow, printer),
        }
    }
}

/// The collectors that declare it, each with its place in the cluster and the declaration.
fn declaring(cluster: &mut Cluster, kind: &str, name: &str) -> Result<Vec<(usize, Value)>> {
    let answers = cluster.ask_each(|remote| remote.get(&format!("/api/v1/{kind}s"), &[]))?;
    let declarations = answers.iter().flat_map(|(place, answer)| {
        answer["items"].as_array().into_iter().flatten().map(|declaration| (*place, declaration.clone()))
    });
    let (found, others): (Vec<_>, Vec<_>) =
        declarations.partition(|(_, declaration)| declaration["name"] == name);
    if found.is_empty() {
        cluster.finish()?;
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

/// Only hexadecimal reaches a terminal, whatever the server said.
fn digits(value: &Value) -> String {
    value
        .as_str()
        .map_or("-".to_owned(), |text| text.replace(|character: char| !character.is_ascii_alphanumeric(), ""))
}

fn look_up(
    mut cluster: Cluster,
    config: &Config,
    store: &str,
    keys: &[String],
    agree: u8,
    mut printer: Printer,
) -> Result<()> {
    let mut holders = declaring(&mut cluster, "store", store)?;
    let key_len =
        holders[0].1["key_bytes"].as_u64().context("the store has no key length")?.min(255) as usize;
    let parsed: Vec<_> =
        keys.iter().map(|key| parse_key(key, key_len)).collect::<Result<_, _>>().map_err(invalid_input)?;
    let spread = config.spread();
    for (text, key) in keys.iter().zip(parsed) {
        // The others may hold it from before a collector was added, or from a sender with another hash.
        let owner = spread.owner(&key);
        holders.sort_by_key(|(place, _)| (*place != owner, *place));
        let mut answer = Value::Null;
        for (place, _) in &holders {
            let parameters = [("key", text.clone()), ("agree", agree.to_string())];
            answer = cluster.remotes[*place].get(&format!("/api/v1/stores/{store}"), &parameters)?;
            if answer["copies"] != 0 {
                break;
            }
        }
        let copies = answer["copies"].as_u64().unwrap_or(0);
        printer.line(
            &answer,
            &format!("{}  {}  copies: {copies}", digits(&answer["key"]), digits(&answer["value"])),
        )?;
    }
    cluster.finish()
}

/// Prints one page and moves the cursor past it. Returns whether the page was full.
fn print_page(remote: &Remote, list: &str, cursor: &mut String, printer: &mut Printer) -> Result<bool> {
    let parameters = [("limit", MAX_PAGE.to_string()), ("cursor", cursor.clone())];
    let page = remote.get(&format!("/api/v1/lists/{list}"), &parameters)?;
    if page["missed"].as_u64() > Some(0) {
        tracing::warn!("fell behind: {} entries were overwritten", page["missed"]);
    }
    let items = page["items"].as_array().context("the answer is not a list")?;
    for item in items {
        printer.line(
            item,
            &format!("{:>10}  {}", item["sequence"].as_u64().unwrap_or(0), digits(&item["value"])),
        )?;
    }
    *cursor = page["next"].as_str().context("the answer has no cursor")?.to_owned();
    Ok(items.len() == MAX_PAGE)
}

fn entries(mut cluster: Cluster, list: &str, follow: bool, mut printer: Printer) -> Result<()> {
    let holders = declaring(&mut cluster, "list", list)?;
    let (mut cursors, mut are_failing) = (vec![String::new(); holders.len()], vec![false; holders.len()]);
    loop {
        for (((place, declaration), cursor), is_failing) in
            holders.iter().zip(&mut cursors).zip(&mut are_failing)
        {
            // One ring's worth, or a fast writer would keep this from ending.
            let pages = 0..=declaration["entries"].as_u64().unwrap_or(0) / MAX_PAGE as u64;
            let mut outcomes =
                pages.map(|_| print_page(&cluster.remotes[*place], list, cursor, &mut printer));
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
            return cluster.finish();
        }
        std::thread::sleep(FOLLOW_EVERY);
    }
}
