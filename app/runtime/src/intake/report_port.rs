//! Where live telemetry arrives: the report port, and an interface if one is named.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hopscope_model::{ClockWatch, FlowKey, Timestamp};
use hopscope_reporter::Reporter;
use hopscope_reporter::capture::{CapturedReport, Classifier, Frame, Interface};
use hopscope_wire::frame::IpPacket;
use hopscope_wire::int::ReportError;
use hopscope_wire::mirror::Wrapping;
use hopscope_wire::pfc::Pause;
use hopscope_wire::{Batcher, Refusal, ReportBatch};
use ipnet::IpNet;

use super::open_interface;
use super::receivers::Receivers;
use crate::clocks::log_time_units;
use crate::interval::{IDLE_WAIT, Interval};
use crate::signals::StopSignal;
use crate::sockets::own_addresses;
use hopscope_settings::Config;

/// `reporter.allowed_senders`.
struct Allowlist {
    allowed: Vec<IpNet>,
    refused: u64,
}

impl Allowlist {
    #[inline]
    fn admits(&mut self, sender: IpAddr) -> bool {
        if self.allowed.is_empty()
            || sender.is_loopback()
            || self.allowed.iter().any(|it| it.contains(&sender))
        {
            return true;
        }
        if self.refused == 0 {
            tracing::warn!("refusing reports from {sender}, and any other outside reporter.allowed_senders");
        }
        self.refused += 1;
        false
    }
}

pub struct ReportPort {
    receivers: Receivers,
    pub address: SocketAddr,
    allowlist: Allowlist,
    /// To be read before each [`Self::receive`].
    pub clock: ClockWatch,
    mirror: Option<(Interface, Classifier)>,
    /// Known only with a mirror.
    own_addresses: Vec<IpAddr>,
    frames_skipped: u64,
    /// The interface's packets without telemetry, with their lengths, if traffic is counted.
    plain: Option<Vec<(Timestamp, FlowKey, u32)>>,
    /// The interface's pause frames.
    pauses: Vec<(Timestamp, Pause)>,
    audit: Interval,
    explained: HashSet<&'static str>,
}

impl ReportPort {
    pub fn bind(config: &Config) -> Result<Self> {
        let receivers = Receivers::bind(&config.reporter)?;
        let (address, mut classifier) = (receivers.address, Classifier::new(&[], &config.reporter));
        [address].iter().chain(&receivers.sflow_address).for_each(|it| classifier.add_report_port(it.port()));
        let mirror = config
            .reporter
            .interface
            .as_deref()
            .map(open_interface)
            .transpose()?
            .map(|interface| (interface, classifier));
        tracing::info!("listening for reports on UDP {address}");
        let audit = Interval::new(Duration::from_millis(500));
        let plain = (config.traffic.enabled == Some(true)).then(Vec::new);
        let allowlist = Allowlist { allowed: config.reporter.allowed_senders.clone(), refused: 0 };
        let (clock, explained) = Default::default();
        Ok(Self {
            receivers,
            address,
            allowlist,
            clock,
            own_addresses: if mirror.is_some() { own_addresses()? } else { Vec::new() },
            mirror,
            frames_skipped: 0,
            plain,
            pauses: Vec::new(),
            audit,
            explained,
        })
    }

    /// Visits some of what is waiting, and returns whether anything was.
    #[inline]
    pub fn receive(&mut self, stop: &StopSignal, mut take: impl FnMut(&Arc<ReportBatch>)) -> Result<bool> {
        // Otherwise a stop could leave behind what a worker had just read.
        if stop.is_set() {
            self.receivers.workers.stop();
        }
        let (mut batches, mut mirrored) = (Vec::new(), Batcher::default());
        let mut has_received = self.receivers.workers.receive(&mut batches)?;
        for batch in &mut batches {
            batch.retain(|time, sender| {
                *time = self.clock.vet(*time);
                self.allowlist.admits(sender)
            });
        }
        let mut visit = |report: CapturedReport<'_>| mirrored.push(report.into());
        if let Some((interface, classifier)) = &mut self.mirror {
            let sockets = [Some(self.address), self.receivers.sflow_address];
            has_received |= interface.receive(|frame, is_for_host| {
                classifier.sort(&frame, |frame, report| match report {
                    Some(_)
                        if (is_for_host || frame.wrapping.is_some())
                            && sockets
                                .iter()
                                .flatten()
                                .any(|it| reaches(*it, &self.own_addresses, frame)) => {}
                    Some(report) if report.link.is_none() && !self.allowlist.admits(report.sender) => {}
                    Some(report) => visit(CapturedReport { time: self.clock.vet(report.time), ..report }),
                    None => {
                        self.frames_skipped += 1;
                        self.pauses.extend(frame.pause().map(|pause| (self.clock.vet(frame.time), pause)));
                        self.plain.iter_mut().for_each(|plain| {
                            plain.extend(frame.ip_packet().map(|(flow, bytes)| (frame.time, flow, bytes)))
                        });
                    }
                })
            })?;
        }
        batches.append(&mut mirrored.take());
        batches.into_iter().filter(|batch| !batch.is_empty()).for_each(|batch| take(&Arc::new(batch)));
        Ok(has_received)
    }

    /// After a [`Self::receive`] that found nothing: whether the wall clock may now stand for that of the reports.
    pub fn is_caught_up(&self) -> bool {
        self.receivers.workers.is_caught_up()
    }

    /// Returns when there may be reports, or after a few milliseconds.
    pub fn wait(&mut self) {
        self.receivers.workers.wait(IDLE_WAIT);
    }

    /// Hands over what the last [`Self::receive`] found besides telemetry, and returns when the last of it came.
    pub fn count_plain(&mut self, reporter: &mut Reporter) -> Option<Timestamp> {
        self.pauses.drain(..).for_each(|(time, pause)| reporter.receive_pause(time, &pause));
        self.plain.as_mut()?.drain(..).fold(None, |_, (time, flow, bytes)| {
            reporter.receive_plain(&flow, bytes);
            Some(time)
        })
    }

    pub fn audit_if_due(&mut self, reporter: &mut Reporter) {
        if self.audit.is_due() {
            self.audit(reporter);
        }
    }

    /// For when nothing more will be received.
    pub fn final_audit(&mut self, reporter: &mut Reporter) {
        reporter.close_gaps();
        self.audit(reporter);
    }

    /// Brings the kernel's drops into the ledger, and logs each cause of rejection the first time.
    fn audit(&mut self, reporter: &mut Reporter) {
        if let Some(drops) = self.receivers.kernel_drops() {
            reporter.intake.datagrams_dropped =
                drops + self.mirror.as_mut().map_or(0, |(interface, _)| interface.kernel_drops());
        }
        reporter.intake.datagrams_refused = self.allowlist.refused;
        reporter.intake.frames_skipped = self.frames_skipped;
        log_time_units(&mut reporter.time_units);
        for sender in reporter.ledger().senders {
            for cause in ReportError::ALL.iter().filter(|cause| sender.rejected.contains_key(cause.name())) {
                if self.explained.insert(cause.name()) {
                    let address = sender.address.map_or("a sender".to_owned(), |address| address.to_string());
                    tracing::warn!("rejecting reports from {address} as {}: {cause}", cause.name());
                }
            }
        }
    }
}

/// Whether the kernel also hands a frame that is addressed to this host to the socket at `address`.
fn reaches(address: SocketAddr, own_addresses: &[IpAddr], frame: &Frame<'_>) -> bool {
    let packet = frame.link.and_then(|link| IpPacket::parse(link, frame.bytes).ok());
    packet.zip(frame.udp()).is_some_and(|(packet, datagram)| {
        let is_any = address.ip().is_unspecified() && (address.is_ipv6() || !packet.flow.is_ipv6());
        // A copy of a report to this host comes beside the original, and a tunnel that ends here is opened by the kernel.
        let is_delivered = frame.wrapping.is_none_or(|wrapping| {
            matches!(wrapping, Wrapping::Tunnel(_)) && own_addresses.contains(&packet.flow.dst_ip())
        });
        is_delivered
            && datagram.dst_port == address.port()
            && (is_any || address.ip() == packet.flow.dst_ip())
            && !packet.has_bad_header_checksum()
            && !packet.has_bad_udp_checksum()
    })
}
