//! Sends the fat-tree workload at a steady rate, from one socket, with segmentation offload.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hopscope_fabric::{Workload, WorkloadKind};
use hopscope_net::UdpPort;
use hopscope_wire::{MAX_TRAIN, PacketBatch};
use nix::sys::resource::UsageWho;

use crate::bench::{Cost, START, measure};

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
        let (mut batch, mut payload, mut sent) = (PacketBatch::default(), Vec::new(), 0);
        self.port.prepare(&mut batch);
        let cost = measure(UsageWho::RUSAGE_THREAD, || {
            let began = Instant::now();
            while let Some(elapsed) = Some(began.elapsed().as_secs_f64()).filter(|elapsed| *elapsed < seconds)
            {
                if sent as f64 > rate * elapsed {
                    std::thread::sleep(Duration::from_micros(200));
                    continue;
                }
                for _ in 0..MAX_TRAIN {
                    payload.clear();
                    self.workload.next_report(&mut payload);
                    batch.push(payload.len()).copy_from_slice(&payload);
                }
                ensure!(self.port.send(to, &mut batch) == 0, "the sender's socket refused reports");
                sent += MAX_TRAIN as u64;
            }
            Ok(())
        })?;
        self.sent += sent;
        Ok((sent as f64 / cost.wall, cost))
    }
}
