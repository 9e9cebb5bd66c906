//! IFA against INT of the same size, and the decoding of sFlow.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use hopscope_fabric::WorkloadKind;
use hopscope_settings::Config;
use hopscope_wire::frame::{TCP, ethernet_header, ipv4_header};
use hopscope_wire::int::encode::StackHop;
use hopscope_wire::vendor::encode::SflowDatagram;
use hopscope_wire::vendor::{VendorFormat, parse_samples};
use nix::sys::resource::UsageWho;
use serde_json::json;

use crate::{Finding, Size, in_memory, measure, median};

/// As agents send by default: 128 bytes of each packet, and as many samples as fit in 1,400 bytes.
const HEADER_LEN: usize = 128;
const SAMPLES_PER_DATAGRAM: u64 = 6;
const AGENT: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 7);

/// Both cross five switches of the fat-tree, and their datagrams differ by 16 bytes.
pub fn ifa_against_int(size: Size, config: &Config) -> Result<Finding> {
    let cost = |kind| -> Result<f64> {
        Ok(in_memory::pipeline(kind, size, config)?.figures["cpu_ns_per_report"].as_f64().unwrap_or(f64::NAN))
    };
    let (int, ifa) = (cost(WorkloadKind::FatTree)?, cost(WorkloadKind::Ifa)?);
    Ok(Finding {
        figures: json!({"bench": "ifa-against-int", "ifa_ns_per_report": ifa, "int_ns_per_report": int, "ratio": ifa / int}),
        text: format!("IFA costs {ifa:.0} ns of CPU a report, {:.2} of INT's {int:.0} ns", ifa / int),
    })
}

/// From datagrams in memory to samples with their flows, queues and delays.
pub fn sflow_decoding(size: Size) -> Result<Finding> {
    let (mut random, mut bytes) = (fastrand::Rng::with_seed(1), Vec::new());
    let datagrams = (size.reports / SAMPLES_PER_DATAGRAM).min(200_000);
    for sequence in 0..datagrams as u32 {
        let mut datagram = SflowDatagram::begin(AGENT, sequence, 0, &mut bytes);
        for _ in 0..SAMPLES_PER_DATAGRAM {
            let (src, dst, mut frame) = (random.u32(..).into(), random.u32(..).into(), [0; HEADER_LEN]);
            random.fill(&mut frame);
            frame[..34].copy_from_slice(
                &[&ethernet_header(src, dst)[..], &ipv4_header(src, dst, TCP, 0, 0, 1466)].concat(),
            );
            let hop = StackHop {
                egress_port: random.u16(1..64),
                latency: random.u32(..9000),
                ..StackHop::default()
            };
            datagram.add_flow(sequence, 1000, &hop, 80, (&frame, 1500));
        }
    }
    let (samples, mut costs) = (datagrams * SAMPLES_PER_DATAGRAM, Vec::new());
    for _ in 0..size.rounds {
        let cost = measure(UsageWho::RUSAGE_SELF, || {
            let mut decoded = 0;
            for datagram in bytes.chunks(bytes.len() / datagrams as usize) {
                let Some(kind) = VendorFormat::of(datagram) else { continue };
                parse_samples(kind, AGENT.into(), datagram, |sample| {
                    decoded += u64::from(std::hint::black_box(sample).is_ok_and(|it| it.packet.is_some()))
                });
            }
            ensure!(decoded == samples, "{decoded} of {samples} samples were decoded");
            Ok(())
        })?;
        costs.push(1e9 * cost.cpu / samples as f64);
    }
    let cpu = median(costs);
    Ok(Finding {
        figures: json!({"bench": "sflow-decoding", "samples_per_second": (1e9 / cpu).round(), "cpu_ns_per_sample": cpu}),
        text: format!("sFlow decodes at {:.1} million samples a second: {cpu:.0} ns of CPU each", 1e3 / cpu),
    })
}
