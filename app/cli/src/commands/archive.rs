//! `hopscope watch`, `packets`, `incident-files` and `open`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, Subcommand};
use hopscope_archive::Selection;
use hopscope_model::{FlowKey, MAX_PAGE, Packet, Span, Timestamp, parse_prefix, parse_protocol};
use hopscope_wire::orders::Watch;
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;

use super::explain::moment;
use crate::args::{CaptureOptions, FlagSetting, Http, Query};
use crate::output::{Printer, Style, print_ledger, print_ready, text};
use hopscope_query::{Cluster, filter_parameters, shown};
use hopscope_runtime::Pipeline;
use hopscope_runtime::Playback;
use hopscope_runtime::{Builder, History, roles};
use hopscope_settings::Config;
use hopscope_settings::invalid_input;

const WATCHES: &str = "/api/v1/watches";

#[derive(Subcommand)]
pub enum Command {
    /// Choose the flows of which every packet is stored
    Watch {
        #[command(subcommand)]
        action: Option<Action>,
        /// Ask the appliance at this address [default: http://127.0.0.1:7470]
        #[arg(long, global = true)]
        url: Option<String>,
    },
    /// List the packets of watched flows, oldest first; with --from, of any flows that the filters name
    Packets {
        #[command(flatten)]
        query: Query,
        /// The end of the period, written as --since is
        #[arg(long, value_name = "WHEN", help_heading = "Filters")]
        until: Option<String>,
    },
    /// List the flight recorder's files, newest first
    IncidentFiles {
        /// Ask the appliance at this address [default: http://127.0.0.1:7470]
        #[arg(long)]
        url: Option<String>,
    },
    /// Show an incident file or any capture in the console
    Open {
        /// A pcap or pcapng file
        file: PathBuf,
        #[command(flatten)]
        http: Http,
        #[command(flatten)]
        capture: CaptureOptions,
    },
}

#[derive(Subcommand)]
pub enum Action {
    /// Store every packet of the flows that meet all these conditions, until the watch is removed
    Add(Conditions),
    /// List the watches
    List,
    /// End a watch; its packets stay
    Remove { name: String },
}

#[derive(Args)]
pub struct Conditions {
    /// [default: its conditions]
    #[arg(long)]
    name: Option<String>,
    /// An address or a prefix
    #[arg(long, value_name = "ADDR", value_parser = parse_prefix)]
    src_ip: Option<IpNet>,
    /// An address or a prefix
    #[arg(long, value_name = "ADDR", value_parser = parse_prefix)]
    dst_ip: Option<IpNet>,
    #[arg(long, value_name = "PORT")]
    src_port: Option<u16>,
    #[arg(long, value_name = "PORT")]
    dst_port: Option<u16>,
    /// tcp, udp or a number
    #[arg(long, value_parser = parse_protocol)]
    protocol: Option<u8>,
}

impl Command {
    pub fn flag_settings(&self) -> Vec<FlagSetting<'_>> {
        match self {
            Self::Watch { url, .. } | Self::IncidentFiles { url } => vec![("url", "--url", url)],
            Self::Packets { query, .. } => query.source.settings(),
            Self::Open { http, capture, .. } => [http.settings(), capture.settings()].concat(),
        }
    }

    pub fn capture(&self) -> Option<&Path> {
        match self {
            Self::Packets { query, .. } => query.source.from.as_deref(),
            Self::Open { file, .. } => Some(file),
            _ => None,
        }
    }

    pub fn run(&self, config: Config, style: Style) -> Result<()> {
        let printer = &mut Printer::new(style);
        match self {
            Self::Watch { action, .. } => watch(action.as_ref().unwrap_or(&Action::List), &config, printer),
            Self::Packets { query, until } => packets(query, until, config, printer),
            Self::IncidentFiles { .. } => incident_files(&config, printer),
            Self::Open { file, capture, .. } => {
                let playback = Playback::open(file, &capture.ports, &config, false)?;
                let on_ready = |url: &str| print_ready(&format!("showing {}", file.display()), url, style);
                print_ledger(roles::open(playback, &config, on_ready), style)
            }
        }
    }
}

fn items(page: &Value) -> Vec<Value> {
    page["items"].as_array().cloned().unwrap_or_default()
}

fn watch(action: &Action, config: &Config, printer: &mut Printer) -> Result<()> {
    let mut cluster = Cluster::new(config)?;
    let answers = cluster.ask_each(|remote| match action {
        Action::List => Ok(items(&remote.get(WATCHES, &[])?)),
        Action::Remove { name } => Ok(vec![remote.delete(WATCHES, &[("name", name.clone())])?]),
        &Action::Add(Conditions { ref name, src_ip, dst_ip, src_port, dst_port, protocol }) => {
            let watch = Watch {
                name: name.clone().unwrap_or_default(),
                src_ip,
                dst_ip,
                src_port,
                dst_port,
                protocol,
            };
            Ok(vec![remote.post(WATCHES, &watch.checked().map_err(invalid_input)?)?])
        }
    })?;
    let mut printed = Vec::new();
    for item in answers.into_iter().flat_map(|(_, items)| items) {
        if !printed.contains(&item) {
            let conditions = Watch::deserialize(&item)?.conditions();
            printer.line(&item, &format!("{:<24}  {conditions}", text(&item["name"])))?;
            printed.push(item);
        }
    }
    if printed.is_empty() {
        tracing::info!("no flow is watched; add some with `hopscope watch add`");
    }
    cluster.finish()
}

fn incident_files(config: &Config, printer: &mut Printer) -> Result<()> {
    let (mut cluster, mut files) = (Cluster::new(config)?, Vec::new());
    cluster.ask_each(|remote| {
        for mut file in items(&remote.get("/api/v1/incident-files", &[])?) {
            file["url"] = format!("{}/api/v1/incident-files/{}", remote.url, text(&file["name"])).into();
            files.push(file);
        }
        Ok(())
    })?;
    files.sort_by(|first, second| second["time"].as_str().cmp(&first["time"].as_str()));
    for file in &files {
        let [time, cause, reports, url] = ["time", "cause", "reports", "url"].map(|field| text(&file[field]));
        printer.line(file, &format!("{time}  {cause:<11} {reports:>8} reports  {url}"))?;
    }
    if files.is_empty() {
        tracing::info!("there is no incident file");
    }
    cluster.finish()
}

fn packets(query: &Query, until: &Option<String>, config: Config, printer: &mut Printer) -> Result<()> {
    let (filter, limit) = (query.filter(Timestamp::now())?, query.limit as usize);
    moment("--until", until, Timestamp::now())?;
    if filter.node.is_some() {
        return Err(invalid_input("--node: packets are stored by flow, without their path"));
    }
    let Some(file) = &query.source.from else {
        let mut parameters = filter_parameters(&query.timeless_filter(), None);
        parameters.extend([("since", shown(&query.since)), ("until", shown(until))]);
        let (mut cluster, mut all) = (Cluster::new(&config)?, Vec::new());
        let more = cluster.ask_each(|remote| {
            remote.gather("/api/v1/packets", &parameters, limit, String::new(), &mut all)
        })?;
        all.sort_by(|first, second| first["time"].as_str().cmp(&second["time"].as_str()));
        all.iter().take(limit).try_for_each(|packet| print_packet(packet, printer))?;
        remark(all.len().min(limit), all.len() > limit || more.iter().any(|(_, has_more)| *has_more));
        return cluster.finish();
    };
    let mut config = config;
    if filter.selects_flows() || config.watch.flows.is_empty() {
        config.watch.flows = vec![Watch::of(String::new(), &filter).checked().map_err(invalid_input)?];
    }
    let playback = Playback::open(file, &query.source.capture.ports, &config, false)?;
    let builder = Builder::offline(&config).without_recorder().without_journal();
    let mut runtime = builder.history(History::Temporary).build::<Pipeline>()?;
    playback.play(&mut runtime.engine)?;
    let (storage, pipeline) = (runtime.storage()?, &runtime.engine);
    storage.flush()?;
    let (filter, until) = (query.filter(pipeline.now())?, moment("--until", until, pipeline.now())?);
    let (selection, mut cursor, mut printed) =
        (Selection { filter, until, ..Selection::default() }, Some(Default::default()), 0);
    while let Some(start) = cursor.filter(|_| printed < limit) {
        let page: Vec<Packet>;
        (page, cursor) =
            storage.archive.packets.packets(&selection, (limit - printed).min(100 * MAX_PAGE), start)?;
        page.iter().try_for_each(|packet| print_packet(&serde_json::to_value(packet)?, printer))?;
        printed += page.len();
    }
    remark(printed, cursor.is_some());
    Ok(())
}

fn remark(printed: usize, has_more: bool) {
    match printed {
        0 => tracing::info!("no stored packet matches; `hopscope watch` says which flows are stored"),
        _ if has_more => {
            tracing::info!("these are the oldest {printed}; raise --limit or give --since for more")
        }
        _ => {}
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
    line.extend((packet["reordered"] == true).then_some("  out of order"));
    Ok(printer.line(packet, &line)?)
}
