//! `hopscope lookup` and `entries`: the queries of declared stores and lists.

use anyhow::Result;
use clap::Args;
use hopscope_query::Cluster;
use hopscope_settings::Config;
use serde_json::Value;

use crate::flags::settings;
use crate::output::{Printer, Style};

/// Look keys up in a store that collector.stores declares
#[derive(Args)]
#[command(arg = settings::url())]
pub struct Lookup {
    /// The store's name
    store: String,
    /// The keys, as numbers or as hexadecimal after 0x
    #[arg(required = true)]
    keys: Vec<String>,
    /// Give a value only if this many copies hold it, from 1 to 4
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=4))]
    agree: u8,
}

impl Lookup {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let mut printer = Printer::new(style);
        Cluster::new(config)?.look_up(config, &self.store, &self.keys, self.agree, &mut |answer| {
            let (key, value) = (digits(&answer["key"]), digits(&answer["value"]));
            let copies = answer["copies"].as_u64().unwrap_or(0);
            Ok(printer.line(&answer, &format!("{key}  {value}  copies: {copies}"))?)
        })
    }
}

/// Print the entries of a list that collector.lists declares, oldest first
#[derive(Args)]
#[command(arg = settings::url())]
pub struct Entries {
    /// The list's name
    list: String,
    /// Also print new entries as they come, until interrupted
    #[arg(long, short)]
    follow: bool,
}

impl Entries {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let mut printer = Printer::new(style);
        Cluster::new(config)?.entries(&self.list, self.follow, &mut |entry| {
            let sequence = entry["sequence"].as_u64().unwrap_or(0);
            Ok(printer.line(&entry, &format!("{sequence:>10}  {}", digits(&entry["value"])))?)
        })
    }
}

/// Only hexadecimal reaches a terminal, whatever the server said.
fn digits(value: &Value) -> String {
    value
        .as_str()
        .map_or("-".to_owned(), |text| text.replace(|character: char| !character.is_ascii_alphanumeric(), ""))
}
