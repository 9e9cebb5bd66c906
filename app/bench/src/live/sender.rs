//! Sends the fat-tree workload at a steady rate, from one socket, with segmentation offload.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hopscope_fabric::{Workload, WorkloadKind};
use hopscope_net::UdpPort;
use hopscope_wire::PacketBatch;
use nix::sys::resource::UsageWho;

use crate::{Cost, START, measure};

/// Few enough that sorting them by length stays within the reordering that a reporter allows for.
const BURST: u64 = 240;

pub struct Sender {
    port: UdpPort,
    workload: Workload,
    pub sent: u64,
}

impl Sender {
    pub fn new(from: SocketAddr, seed: u64) -> Result<Self> {
        Ok(Self {
            port: UdpPort::bind(from)?,
            workload: Workload::new(WorkloadKind::FatTree, seed, START),
            sent: 0,
        })
    }

    /// Falls short of the rate if the core cannot keep up. Returns the rate that it reached, and its own cost.
    pub fn send(&mut self, to: SocketAddr, rate: f64, seconds: f64) -> Result<(f64, Cost)> {
        // A train has one length, and reports of TCP flows are longer than those of UDP flows.
        let (mut by_length, mut payload, mut sent) = (BTreeMap::<_, PacketBatch>::new(), Vec::new(), 0);
        let cost = measure(UsageWho::RUSAGE_THREAD, || {
            let began = Instant::now();
            while let Some(elapsed) = Some(began.elapsed().as_secs_f64()).filter(|elapsed| *elapsed < seconds)
            {
                if sent as f64 > rate * elapsed {
                    std::thread::sleep(Duration::from_micros(200));
                    continue;
                }
                for _ in 0..BURST {
                    payload.clear();
                    self.workload.next_report(&mut payload);
                    by_length.entry(payload.len()).or_default().push(payload.len()).copy_from_slice(&payload);
                }
                let refused: u64 = by_length.values_mut().map(|batch| self.port.send(to, batch)).sum();
                ensure!(refused == 0, "the sender's socket refused reports");
                sent += BURST;
            }
            Ok(())
        })?;
        self.sent += sent;
        Ok((sent as f64 / cost.wall, cost))
    }
}
