//! `hopscope watch`, `packets` and `incident-files`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use hopscope_model::{FlowKey, Listing, Span, Timestamp};
use hopscope_query::{Cluster, Directory, IncidentFile};
use hopscope_settings::{Config, invalid_input};
use hopscope_wire::orders::Watch;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::flags::filters::{self, FilterFlags};
use crate::flags::{Query, settings};
use crate::output::{Printer, Style, add_names, ends, text};

/// Choose the flows of which every packet is stored
///
/// Without a subcommand, it lists the watches.
#[derive(Args)]
#[command(arg = settings::url().global(true))]
pub struct Watches {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Store every packet of the flows that meet all the filters, until the watch is removed
    #[command(args = filters::flags(Listing::Watch))]
    Add {
        /// The name to list and remove the watch by [default: its conditions]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        filters: FilterFlags,
    },
    /// List the watches
    List,
    /// End a watch; its packets stay
    Remove {
        /// The watch's name, as `hopscope watch list` prints it
        name: String,
    },
}

impl Watches {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let (mut cluster, mut printer) = (Cluster::new(config)?, Printer::new(style));
        let watches = match self.action.unwrap_or(Action::List) {
            Action::List => cluster.watches()?,
            Action::Remove { name } => cluster.remove_watch(&name)?,
            Action::Add { name, filters } => {
                let flows = filters.parse(config, true)?.flow_filter(Timestamp::now());
                cluster.add_watch(Watch::of(name.unwrap_or_default(), &flows).map_err(invalid_input)?)?
            }
        };
        for watch in &watches {
            let name = watch.name.replace(char::is_control, "");
            printer.line(watch, &format!("{name:<24}  {}", watch.conditions()))?;
        }
        if watches.is_empty() {
            tracing::info!("no flow is watched; add some with `hopscope watch add`");
        }
        cluster.finish()
    }
}

/// List the flight recorder's files, newest first
///
/// Each line has the address to download the file from. `hopscope open` shows a downloaded file.
#[derive(Args)]
#[command(arg = settings::url())]
pub struct IncidentFiles {
    /// List those of this data directory or backup, with their paths
    #[arg(long, value_name = "DIR", conflicts_with = "setting:url")]
    from: Option<PathBuf>,
}

impl IncidentFiles {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let (mut cluster, mut printer) = (Cluster::new(config)?, Printer::new(style));
        let with_path = |file: &IncidentFile| {
            let mut item = json!(file);
            item["path"] = file.path.to_string_lossy().into();
            item
        };
        let (files, place) = match &self.from {
            Some(folder) => {
                (Directory::open(folder, config)?.incident_files()?.iter().map(with_path).collect(), "path")
            }
            None => (cluster.incident_files()?, "url"),
        };
        for file in &files {
            let [time, cause, reports, place] =
                ["time", "cause", "reports", place].map(|field| text(&file[field]));
            printer.line(file, &format!("{time}  {cause:<11} {reports:>8} reports  {place}"))?;
        }
        if files.is_empty() {
            tracing::info!("there is no incident file");
        }
        cluster.finish()
    }
}

/// List the packets of watched flows, oldest first
///
/// With a capture, no watch is needed: it lists the packets of any flows that the filters name.
#[derive(Args)]
#[command(args = filters::flags(Listing::Packets))]
pub struct Packets {
    #[command(flatten)]
    query: Query,
    /// Refused, because packets are stored by flow, without their path
    #[arg(long, value_name = "ID", help_heading = filters::HEADING, display_order = 100)]
    node: Option<String>,
}

impl Packets {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        if self.node.is_some() {
            return Err(invalid_input("--node: packets are stored by flow, without their path"));
        }
        let ((filters, mut source), mut printer, mut printed) =
            (self.query.open(config)?, Printer::new(style), 0);
        let (mut is_sampled, mut names) = (false, config.inventory()?.current());
        if self.query.is_appliance() {
            names = Cluster::new(config)?.inventory(&names, "prefixes")?;
        }
        let has_more = source.packets(&filters, self.query.limit(), &mut |mut packet| {
            add_names(&mut packet, &*names);
            printed += 1;
            is_sampled |= packet["loss_unknown"] == "sampled";
            print_packet(&packet, &mut printer)
        })?;
        if is_sampled {
            tracing::warn!(
                "loss is unknown: so many sequence numbers are missing that the switches may be sampling or filtering \
                 their reports, or else the loss is heavy; if they report every packet, set traffic.every_packet_reported"
            );
        }
        if printed == 0 {
            tracing::info!("no stored packet matches; `hopscope watch` says which flows are stored");
        } else if has_more {
            tracing::info!("these are the oldest {printed}; raise --limit or give --since for more");
        }
        source.finish()
    }
}

fn print_packet(packet: &Value, printer: &mut Printer) -> Result<()> {
    let span = |field: &str| match packet[field].as_i64() {
        Some(nanoseconds) => format!(
            "{}{}",
            if nanoseconds < 0 { "-" } else { "" },
            Span(nanoseconds.unsigned_abs()).rounded()
        ),
        None => "-".to_owned(),
    };
    let kind = if packet["delay_is_relative"] == true { "relative delay" } else { "delay" };
    let mut line = format!(
        "{}  {}  {kind} {:>8}  gap {:>8}",
        text(&packet["time"]),
        FlowKey::deserialize(&packet["flow"])?,
        span("delay"),
        span("inter_arrival")
    );
    line.extend(
        packet["lost"].as_i64().filter(|lost| *lost > 0).map(|lost| format!("  {lost} missing before it")),
    );
    line.extend(
        (packet["loss_unknown"] == "reports_lost").then_some("  loss unknown: reports are missing before it"),
    );
    line.extend((packet["retransmitted"] == true).then_some("  sent again"));
    line.extend((packet["reordered"] == true).then_some("  out of order"));
    Ok(printer.line(packet, &(line + &ends(packet)))?)
}
