//! Where live telemetry arrives: the report port, and an interface if one is named.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hopscope_model::{ClockWatch, FlowKey, Timestamp};
use hopscope_net::{CALLS_TO_DRAW_LEVEL, LONGEST_LAG, in_order};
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
use crate::findings::log_findings;
use crate::interval::{IDLE_WAIT, Interval};
use crate::signals::StopSignal;
use crate::sockets::own_addresses;
use hopscope_settings::Config;

/// Enough for all that the workers can hold.
const BATCHES_TO_DRAW_LEVEL: usize = 2048;
const WAIT_FOR_WORKER: Duration = Duration::from_micros(50);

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
    /// When the newest packet of the last [`Self::receive`] came, with a mirror.
    reached: Timestamp,
    frames_skipped: u64,
    /// The interface's packets without telemetry, with their lengths, if traffic is counted.
    plain: Option<Vec<(FlowKey, u32)>>,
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
            reached: Timestamp(0),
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
        let mut batches = Vec::new();
        let has_received = match self.mirror {
            None => self.read_sockets(&mut batches, &mut Timestamp(0))?,
            Some(_) => self.read_both(&mut batches)?,
        };
        batches.into_iter().filter(|batch| !batch.is_empty()).for_each(|batch| take(&Arc::new(batch)));
        Ok(has_received)
    }

    /// Reports drive the clock, so a new frame would end the flows whose reports still wait in a socket, and the other
    /// way round. This reads on in whichever lags, and sorts what it has read.
    fn read_both(&mut self, batches: &mut Vec<ReportBatch>) -> Result<bool> {
        let (mut mirrored, mut of_sockets, mut of_interface) =
            (Batcher::default(), Timestamp(0), Timestamp(0));
        let mut has_received = self.read_sockets(batches, &mut of_sockets)?;
        has_received |= self.read_interface(&mut mirrored, &mut of_interface)?;
        for _ in 0..CALLS_TO_DRAW_LEVEL {
            if of_sockets.distance_to(of_interface) <= LONGEST_LAG
                || batches.len() + mirrored.full.len() >= BATCHES_TO_DRAW_LEVEL
            {
                break;
            }
            // A source that is found empty has nothing from before what the other gave earlier.
            if of_interface < of_sockets {
                if !self.read_interface(&mut mirrored, &mut of_interface)? {
                    of_interface = of_sockets;
                }
            } else if !self.read_sockets(batches, &mut of_sockets)? {
                match self.is_caught_up() {
                    true => of_sockets = of_interface,
                    false => std::thread::sleep(WAIT_FOR_WORKER),
                }
            }
        }
        self.reached = of_sockets.max(of_interface);
        let mut of_frames = mirrored.take();
        let needs_sorting = !batches.is_empty() && !of_frames.is_empty();
        batches.append(&mut of_frames);
        if needs_sorting {
            *batches = in_order(batches.iter().flat_map(ReportBatch::reports).collect());
        }
        Ok(has_received)
    }

    /// This and the next move `reached` to when the last packet came, and return whether any did.
    #[inline]
    fn read_sockets(&mut self, batches: &mut Vec<ReportBatch>, reached: &mut Timestamp) -> Result<bool> {
        let earlier = batches.len();
        let has_received = self.receivers.workers.receive(batches)?;
        for batch in &mut batches[earlier..] {
            batch.retain(|time, sender| {
                *reached = *time;
                *time = self.clock.vet(*time);
                self.allowlist.admits(sender)
            });
        }
        Ok(has_received)
    }

    fn read_interface(&mut self, mirrored: &mut Batcher, reached: &mut Timestamp) -> Result<bool> {
        let mut has_frames = false;
        let mut visit = |report: CapturedReport<'_>| mirrored.push(report.into());
        if let Some((interface, classifier)) = &mut self.mirror {
            let sockets = [Some(self.address), self.receivers.sflow_address];
            has_frames = interface.receive(|frame, is_for_host| {
                *reached = frame.time;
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
                        self.plain.iter_mut().for_each(|plain| plain.extend(frame.ip_packet()));
                    }
                })
            })?;
        }
        Ok(has_frames)
    }

    /// After a [`Self::receive`] that found nothing: whether the wall clock may now stand for that of the reports.
    pub fn is_caught_up(&self) -> bool {
        self.receivers.workers.is_caught_up()
    }

    /// Returns when there may be reports, or after a few milliseconds.
    pub fn wait(&mut self) {
        self.receivers.workers.wait(IDLE_WAIT);
    }

    /// Hands over what the last [`Self::receive`] found besides telemetry. If there was any, it returns when the last
    /// packet of any kind came, so that the clock does not go back behind the reports.
    pub fn count_plain(&mut self, reporter: &mut Reporter) -> Option<Timestamp> {
        self.pauses.drain(..).for_each(|(time, pause)| reporter.receive_pause(time, &pause));
        self.plain.as_mut()?.drain(..).fold(None, |_, (flow, bytes)| {
            reporter.receive_plain(&flow, bytes);
            Some(self.reached)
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
        log_findings(reporter);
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
