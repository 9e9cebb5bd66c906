//! What a large inventory takes to load, and what its overrides add to the cost of a report.

use std::fmt::Write;
use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use hopscope_fabric::WorkloadKind;
use hopscope_settings::Config;
use nix::sys::resource::UsageWho;
use serde_json::{Value, json};

use crate::{Finding, Size, in_memory, measure, median};

/// They include those of every workload.
const NODES: std::ops::Range<u32> = 101..1101;
const PORTS_PER_NODE: u32 = 64;
const PREFIXES: u32 = 100_000;
const OVERRIDES: u32 = 1000;

fn file() -> Result<String> {
    let mut text = "name,node_id,port,prefix,role,site,rack,tenant,speed,management_address\n".to_owned();
    for node in NODES {
        let (role, address) = (["leaf", "spine"][node as usize % 2], Ipv4Addr::from_bits(0xac10_0000 + node));
        writeln!(text, "{role}-{node},{node},,,{role},ams,r{},,,{address}", node / 4)?;
        for port in 1..=PORTS_PER_NODE {
            writeln!(text, "Ethernet1/{port},{node},{port},,,,,,{},", ["100G", "400G"][port as usize % 2])?;
        }
    }
    for at in 0..PREFIXES {
        let address = Ipv4Addr::from_bits(0x0a00_0000 + at * 128);
        writeln!(text, "net-{at},,,{address}/25,,ams,r{},tenant-{},,", at / 400, at % 50)?;
    }
    Ok(text)
}

/// Every port and every hop gets some. They are near the defaults, so that the events stay about the same.
fn overrides() -> Value {
    let entry = |at: u32| {
        let node = NODES.start + at;
        match at % 4 {
            _ if at == 0 => json!({"label": "speed=100G", "congestion_high": "7us"}),
            _ if at == 1 => json!({"label": "speed=400G", "congestion_high": "2us"}),
            0 => {
                json!({"label": format!("rack=r{}", node / 4), "hop_latency": "49us", "queue_occupancy": 226})
            }
            1 => json!({"node": node, "egress_port": "Ethernet1/2", "congestion_high": "90KB"}),
            2 => json!({"node": node, "flow_latency": "101us", "link_utilization": 11}),
            _ => json!({"node": node, "egress_port": 1, "queue_id": 0, "congestion_high": 1100}),
        }
    };
    (0..OVERRIDES).map(entry).collect()
}

pub fn inventory(workloads: &[WorkloadKind], size: Size, config: &Config) -> Result<Vec<Finding>> {
    let (file_on_disk, mut plain) = (tempfile::NamedTempFile::new()?, config.clone());
    std::fs::write(&file_on_disk, file()?)?;
    plain.detect.overrides.clear();
    let (mut large, mut costs) = (plain.clone(), Vec::new());
    large.inventory.file = Some(file_on_disk.path().into());
    large.detect.overrides = serde_json::from_value(overrides())?;
    for _ in 0..size.rounds {
        (large.loaded_inventory, large.detect.placement) = Default::default();
        let load = measure(UsageWho::RUSAGE_THREAD, || large.inventory().map(drop))?;
        let place =
            measure(UsageWho::RUSAGE_THREAD, || large.placed_detect().map(|detect| large.detect = detect))?;
        costs.push([load.wall, place.wall]);
    }
    let rows = large.inventory()?.current().rows().count();
    ensure!(rows == NODES.len() * (1 + PORTS_PER_NODE as usize) + PREFIXES as usize, "rows were lost");
    let [load, place] = [0, 1].map(|at| median(costs.iter().map(|cost| cost[at])));
    let mut findings = vec![Finding {
        figures: json!({"bench": "inventory", "rows": rows, "load_seconds": load, "place_seconds": place}),
        text: format!(
            "{rows} rows load in {load:.2} s, and {OVERRIDES} overrides find their places in {place:.2} s"
        ),
    }];
    for kind in workloads {
        // The two runs without overrides show the noise.
        let run = |config| {
            let figures = in_memory::pipeline(*kind, size, config)?.figures;
            anyhow::Ok((figures["cpu_ns_per_report"].as_f64().unwrap_or(f64::NAN), figures["events"].clone()))
        };
        let [(before, events), (with, events_with), (after, _)] = [run(&plain)?, run(&large)?, run(&plain)?];
        findings.push(Finding {
            text: format!(
                "{}: {with:.0} ns of CPU a report with them, and {before:.0} and {after:.0} ns without; {events_with} events against {events}",
                kind.name()
            ),
            figures: json!({
                "bench": "overrides", "workload": kind.name(), "cpu_ns_per_report": with, "events": events_with,
                "cpu_ns_per_report_without": [before, after], "events_without": events,
            }),
        });
    }
    Ok(findings)
}
