//! `hopscope run` as a child process, seen from outside.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::ClockId;
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::whole_process::own_command;
use hopscope_query::Remote;
use hopscope_settings::Config;

/// For its socket to empty, the gaps in the sequence to be given up on, and its drops to be counted.
const SETTLING: Duration = Duration::from_millis(2000);

pub struct Appliance {
    child: Child,
    pub api: Remote,
    pub reports: SocketAddr,
    _data: TempDir,
}

/// Since the start.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub received: u64,
    /// By the gaps in their sequence, since the kernel counts a train as one drop.
    pub counted_lost: u64,
    pub socket_drops: u64,
    /// User and kernel, in seconds.
    pub cpu: f64,
}

impl Appliance {
    pub fn start(listen: &str, config: &Config, options: &[&str]) -> Result<Self> {
        Self::start_on(tempfile::tempdir()?, listen, config, options)
    }

    pub fn start_on(data: TempDir, listen: &str, config: &Config, options: &[&str]) -> Result<Self> {
        let mut command = own_command("run", config)?;
        command
            .args(["--http", "127.0.0.1:0", "--listen", listen, "--data-dir"])
            .arg(data.path())
            .args(options);
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let mut log = BufReader::new(child.stderr.take().context("no log")?).lines().map_while(Result::ok);
        let mut last = String::new();
        let mut word_after = |marker: &str| {
            let found = log.find_map(|line| {
                last = line;
                Some(last.split_once(marker)?.1.split(' ').next()?.to_owned())
            });
            found.with_context(|| format!("the appliance did not start: {last}"))
        };
        let (reports, url) = (word_after("for reports on UDP ")?.parse()?, word_after("serving ")?);
        Ok(Self { child, api: Remote::new(url, &Config::default())?, reports, _data: data })
    }

    pub fn counts(&self) -> Result<Counts> {
        let cpu = ClockId::pid_cpu_clock_id(Pid::from_raw(self.child.id() as i32))?.now()?;
        let ledger = self.api.get("/api/v1/ledger", &[])?;
        let count = |value: &Value| value.as_u64().context("the ledger lacks a count");
        Ok(Counts {
            received: count(&ledger["reports_decoded"])?,
            counted_lost: count(&ledger["reporter"]["reports_lost_upstream"])?,
            socket_drops: count(&ledger["reporter"]["datagrams_dropped"])?,
            cpu: Duration::from(cpu).as_secs_f64(),
        })
    }

    pub fn settled_counts(&self) -> Result<Counts> {
        let cpu = self.counts()?.cpu;
        std::thread::sleep(SETTLING);
        Ok(Counts { cpu, ..self.counts()? })
    }
}

impl Drop for Appliance {
    fn drop(&mut self) {
        drop((self.child.kill(), self.child.wait()));
    }
}
