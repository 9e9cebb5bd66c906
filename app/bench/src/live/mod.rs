//! The whole appliance on a real socket, sharing the machine with its sender.

mod appliance;
mod readers;
mod sender;

use std::process::Command;
use std::sync::mpsc;

use anyhow::{Context, Result, anyhow, ensure};
use appliance::Appliance;
use nix::sched::{CloneFlags, unshare};
pub use readers::readers;
use sender::Sender;
use serde_json::json;

use super::{Finding, Size};
use hopscope_settings::Config;

const LOOPBACK: &str = "127.0.0.1:0";

pub fn steady(config: &Config) -> Result<Finding> {
    const SECONDS: f64 = 30.0;
    let (appliance, mut sender) =
        (Appliance::start(LOOPBACK, config, &[])?, Sender::new(LOOPBACK.parse()?, config.fabric.seed)?);
    let (rate, cost) = sender.send(appliance.reports, 2e6, SECONDS)?;
    let counts = appliance.settled_counts()?;
    let lost = sender.sent - counts.received;
    let (cpu, sender_cpu) = (1e9 * counts.cpu / counts.received as f64, 1e9 * cost.cpu / sender.sent as f64);
    Ok(Finding {
        figures: json!({
            "bench": "live", "reports_per_second": rate.round(), "seconds": SECONDS, "reports": sender.sent, "lost": lost,
            "cpu_ns_per_report": cpu, "sender_ns_per_report": sender_cpu,
        }),
        text: format!(
            "{:.2} million reports a second for {SECONDS} s, {lost} lost: {cpu:.0} ns of CPU each, and {sender_cpu:.0} ns in the sender",
            rate / 1e6
        ),
    })
}

/// With the filter off and four copies, since one core cannot send twice what the default settings take.
pub fn overload(config: &Config) -> Result<Finding> {
    let appliance = Appliance::start(
        LOOPBACK,
        config,
        &["--set", "reporter.filter=false", "--set", "reporter.copies=4"],
    )?;
    let (mut sender, to) = (Sender::new(LOOPBACK.parse()?, config.fabric.seed)?, appliance.reports);
    sender.send(to, f64::INFINITY, 1.0)?;
    let mut taken_at = |rate: f64, seconds: f64| -> Result<(f64, f64)> {
        let before = appliance.counts()?.received;
        let (offered, cost) = sender.send(to, rate, seconds)?;
        Ok((offered, (appliance.counts()?.received - before) as f64 / cost.wall))
    };
    let (_, capacity) = taken_at(f64::INFINITY, 3.0)?;
    let (offered, taken) = taken_at(2.0 * capacity, 5.0)?;
    taken_at(capacity / 2.0, 1.0)?;
    let after_overload = appliance.settled_counts()?;
    let shed = sender.sent - after_overload.received;
    sender.send(to, capacity / 2.0, 5.0)?;
    let lost_later = sender.sent - appliance.settled_counts()?.received - shed;
    Ok(Finding {
        figures: json!({
            "bench": "overload", "capacity_per_second": capacity.round(), "offered_per_second": offered.round(),
            "taken_per_second": taken.round(), "shed": shed, "counted_lost": after_overload.counted_lost,
            "socket_drops": after_overload.socket_drops, "lost_after_recovery": lost_later,
        }),
        text: format!(
            "offered {:.1} times its {:.2} million a second, it took {:.2} million; shed {shed} and counted {}; then lost {lost_later} at half load",
            offered / capacity,
            capacity / 1e6,
            taken / 1e6,
            after_overload.counted_lost
        ),
    })
}

fn ip(arguments: &str) -> Result<()> {
    let status = Command::new("ip").args(arguments.split(' ')).status().context("cannot run ip")?;
    ensure!(status.success(), "`ip {arguments}` failed");
    Ok(())
}

fn enter_new_namespace() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNET).context("`bench receive` needs root, to make network namespaces")?;
    ip("link set lo up")
}

/// Single packets, as switches send them, over a veth between two threads' own network namespaces.
pub fn receive(size: Size, config: &Config) -> Result<Vec<Finding>> {
    const RATE: f64 = 300_000.0;
    let (tell_thread, sender_thread) = mpsc::channel();
    let (ask, requests) = mpsc::channel();
    let (answer, answers) = mpsc::channel();
    let send = move || -> Result<()> {
        enter_new_namespace()?;
        tell_thread.send(nix::unistd::gettid())?;
        for to in requests {
            // With no segmentation offload left, the kernel cuts each train into single frames.
            ["link set far up gso_max_segs 1", "address replace 192.0.2.2/24 dev far"]
                .into_iter()
                .try_for_each(ip)?;
            let mut sender = Sender::new("192.0.2.2:0".parse()?, config.fabric.seed)?;
            let (rate, cost) = sender.send(to, RATE, size.reports as f64 / 2.0 / RATE)?;
            answer.send((sender.sent, rate, cost.cpu))?;
        }
        Ok(())
    };
    let listen = move || -> Result<Vec<Finding>> {
        enter_new_namespace()?;
        ip(&format!("link add near type veth peer name far netns {}", sender_thread.recv()?))?;
        ["link set near up", "address add 192.0.2.1/24 dev near"].into_iter().try_for_each(ip)?;
        let measure = |(intake, options): (&str, &[&str])| {
            let appliance = Appliance::start("192.0.2.1:54321", config, options)?;
            let idle = appliance.counts()?;
            ask.send(appliance.reports)?;
            let ((sent, rate, sender_cpu), counts) = (answers.recv()?, appliance.settled_counts()?);
            let (cpu, sender_cpu) =
                (1e9 * (counts.cpu - idle.cpu) / counts.received as f64, 1e9 * sender_cpu / sent as f64);
            let lost = sent - counts.received;
            Ok(Finding {
                figures: json!({
                    "bench": "receive", "intake": intake, "reports_per_second": rate.round(), "lost": lost,
                    "cpu_ns_per_report": cpu, "sender_and_driver_ns_per_report": sender_cpu,
                }),
                text: format!(
                    "{intake}: {cpu:.0} ns of CPU a report, and {sender_cpu:.0} ns in the sender and the driver, at {rate:.0} a second; {lost} lost"
                ),
            })
        };
        [("socket", &[][..]), ("af_xdp", &["--xdp", "near"])].into_iter().map(measure).collect()
    };
    std::thread::scope(|scope| {
        let (sending, listening) = (scope.spawn(send), scope.spawn(listen));
        let (findings, sent) = (listening.join(), sending.join());
        sent.map_err(|_| anyhow!("the sender panicked"))??;
        findings.map_err(|_| anyhow!("the benchmark panicked"))?
    })
}
