//! What is known of one packet, from a report of it or from the packet itself.

use hopscope_model::drop_reasons::{self, DropCause, DropCodes};
use hopscope_model::{FlowKey, LinkKey, MAX_HOPS, PausePort};

use super::carrier::{self, Found, Inner};
use super::envelope::Envelope;
use super::header::Context;
use super::ifa::Headers;
use super::stack::{Hops, Stack, UsualHops};
use super::{
    Carrier, Flags, Format, Hop, Protocol, Quirk, Quirks, ReportError, ReportVersion, Source, Variant,
};
use crate::frame::{IpPacket, Link};
use crate::pfc::Pause;
use crate::roce::Bth;
use crate::vendor::Sample;

/// The telemetry header that a packet carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Inband {
    pub protocol: Protocol,
    pub carrier: Carrier,
    pub instructions: u16,
}

/// What places a switch's postcard among the others of its packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PacketMarks {
    pub dscp: u8,
    pub hop_limit: u8,
    pub fingerprint: u32,
    /// By ECN, in a tunnel's header or in that of the RoCEv2 packet inside it.
    pub is_marked: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Report<'a> {
    /// Meaningless without a `packet`.
    pub flow: FlowKey,
    pub flags: Flags,
    /// Report 2.0 may tell of a queue alone.
    pub packet: Option<PacketMarks>,
    /// As the packet's IP header states it.
    pub packet_len: u16,
    pub inband: Option<Inband>,
    /// Of a RoCEv2 packet, if the report reaches that far.
    pub bth: Option<Bth>,
    /// A report of a pause frame tells nothing else.
    pub pause: Option<Pause>,
    pub quirks: Quirks,
    /// The table that names its drop code.
    pub drop_codes: DropCodes,
    /// In a format whose hops have no place for it.
    drop_code: Option<u16>,
    /// Why the packet's stack was left unread, in a report that stands without it.
    pub stack_fault: Option<ReportError>,
    /// Random bytes would hardly pass for it.
    pub is_unmistakable: bool,
    /// Read from the packet itself, which may have further to go.
    is_in_flight: bool,
    /// The outermost packet, from its transport header on.
    pub(super) transport: &'a [u8],
    stack: Option<Stack<'a>>,
    /// Metadata of the reporting switch, from the report's own header.
    local: Option<Hop>,
}

impl<'a> Report<'a> {
    pub(super) fn from_envelope(
        envelope: Envelope<'a>,
        Source { version, node_id, .. }: Source,
        format: &'a Format,
    ) -> Result<Self, ReportError> {
        let Envelope { flags, quirks, local, packet } = envelope;
        let local = local.map(|block| Hop { node_id, ..block.read() });
        let mut report = Self { flags, quirks, local, ..Self::default() };
        if flags.dropped {
            report.settle_drop(version, format);
        }
        let Some((link, bytes)) = packet else {
            return if local.is_some() && !flags.dropped {
                Ok(report)
            } else {
                Err(ReportError::UnsupportedType)
            };
        };
        let packet = match IpPacket::parse(link, bytes) {
            Ok(packet) => packet,
            Err(error) => return Ok(Self::of_pause(Pause::parse(link, bytes).ok_or(error)?, local)),
        };
        report.describe(&packet).ok_or(ReportError::Truncated)?;
        report.is_unmistakable = link == Link::Ethernet || packet.has_credible_header();
        let context = Context { format, quirks, is_wary: local.is_some(), is_reported: true };
        match carrier::find(&packet, report.flow, context) {
            Some(Ok(found)) => report.adopt(found, &packet, node_id),
            // A drop or queue report stands on its own header. Its packet may be cut inside the stack, or have
            // a payload that only looks like INT.
            Some(Err(fault)) if local.is_some() && (flags.dropped || !flags.tracked) => {
                report.stack_fault = Some(fault)
            }
            Some(Err(fault)) => return Err(fault),
            None if report.flow.is_roce() => {
                report.read_bth(carrier::plain_udp_payload(&packet, report.flow, context).unwrap_or_default())
            }
            None => {}
        }
        if report.stack.is_none() && report.local.is_none() {
            Err(ReportError::NoTelemetry)
        } else {
            report.within_limit()
        }
    }

    /// Chooses the table of codes, and takes out the port and queue of a packet that was dropped before it had any.
    /// switch.p4 and bmv2 give such a packet port 511, and SD-Fabric port 0 and queue 0.
    #[cold]
    fn settle_drop(&mut self, version: ReportVersion, format: &Format) {
        const NO_PORT: u16 = 511;
        /// The traffic manager, and SD-Fabric's miss in the egress pipeline.
        const AFTER_INGRESS: [u8; 2] = [71, 130];
        let Some(hop) = &mut self.local else { return };
        let is_at_ingress = hop.drop_reason.is_none_or(|code| !AFTER_INGRESS.contains(&code));
        let has_zeros = is_at_ingress && (hop.egress_port, hop.queue_id) == (Some(0), Some(0));
        let is_its_habit = version == ReportVersion::V0_5
            && has_zeros
            && hop.drop_reason.and_then(drop_reasons::sd_fabric).is_some();
        let is_sd_fabric = format.dialect.variant() == Variant::SdFabric;
        self.drop_codes = match format.drop_codes {
            DropCodes::Auto if is_sd_fabric || is_its_habit => DropCodes::SdFabric,
            stated => stated,
        };
        let means_none =
            is_sd_fabric || self.drop_codes == DropCodes::SdFabric && version == ReportVersion::V0_5;
        if has_zeros && means_none || is_at_ingress && hop.egress_port == Some(NO_PORT) {
            *hop = Hop {
                egress_port: None,
                queue_id: None,
                queue_occupancy: None,
                tx_utilization: None,
                ..*hop
            };
        }
    }

    /// A switch consumes the pause frames that it receives, so one with no ingress port is its own.
    #[cold]
    fn of_pause(pause: Pause, local: Option<Hop>) -> Self {
        let known = |port: Option<u16>| port.filter(|port| *port != u16::MAX);
        let port = match local.map(|hop| (hop.node_id, known(hop.ingress_port), known(hop.egress_port))) {
            Some((Some(node), port @ Some(_), _)) => PausePort::Received(LinkKey::new(node, port)),
            Some((Some(node), None, port @ Some(_))) => PausePort::Sent(LinkKey::new(node, port)),
            _ => pause.port,
        };
        Self { pause: Some(Pause { port, ..pause }), is_unmistakable: true, ..Self::default() }
    }

    pub(crate) fn of_ifa_export(
        headers: Headers,
        stack: &'a [u8],
        frame: &'a [u8],
    ) -> Result<Self, ReportError> {
        let packet = IpPacket::parse(Link::Ethernet, frame)?;
        let header = headers.header(stack, packet.hop_limit())?;
        let mut report = Self { flags: Flags { tracked: true, ..Flags::default() }, ..Self::default() };
        let (flow, payload) =
            report.describe(&packet).and(headers.flow_of(&packet)).ok_or(ReportError::Truncated)?;
        report.adopt(
            Found { flow, carrier: Carrier::Ip, header, inner: Inner::Payload(payload) },
            &packet,
            None,
        );
        report.within_limit()
    }

    pub fn of_sample(sample: &Sample<'_>) -> Self {
        let packet = sample.packet.unwrap_or_default();
        Self {
            flow: packet.flow,
            flags: Flags { dropped: sample.cause.is_some(), ..Flags::default() },
            packet: sample
                .packet
                .map(|_| PacketMarks { hop_limit: packet.hop_limit, ..PacketMarks::default() }),
            packet_len: packet.len,
            drop_codes: sample.cause.map_or(DropCodes::Auto, |cause| cause.codes),
            drop_code: sample.cause.map(|cause| cause.code),
            is_unmistakable: true,
            local: Some(sample.hop),
            ..Self::default()
        }
    }

    /// Reads INT, IOAM or IFA straight from a data packet. `None` if it shows no sign of any.
    pub fn from_packet(link: Link, frame: &'a [u8], format: &'a Format) -> Option<Result<Self, ReportError>> {
        let packet = IpPacket::parse(link, frame).ok()?;
        let mut report = Self {
            is_in_flight: true,
            flags: Flags { tracked: true, ..Flags::default() },
            ..Self::default()
        };
        report.describe(&packet)?;
        match carrier::find(
            &packet,
            report.flow,
            Context { format, quirks: Quirks::default(), is_wary: true, is_reported: false },
        )? {
            Ok(found) => {
                report.adopt(found, &packet, None);
                Some(report.within_limit())
            }
            // Among all the traffic of a link, some payload will begin as a shim does.
            Err(fault) if carrier::is_announced(&packet, report.flow, format) => Some(Err(fault)),
            _ => None,
        }
    }

    fn describe(&mut self, packet: &IpPacket<'a>) -> Option<()> {
        self.flow = packet.flow_with_ports()?;
        (self.packet_len, self.transport) = (packet.stated_len(), packet.transport.unwrap_or_default());
        let (dscp, hop_limit, fingerprint) = (packet.dscp(), packet.hop_limit(), packet.fingerprint());
        self.packet = Some(PacketMarks { dscp, hop_limit, fingerprint, is_marked: packet.is_marked() });
        Some(())
    }

    fn read_bth(&mut self, payload: &[u8]) {
        self.bth = Bth::parse(&self.flow, payload);
        self.flow = self.flow.with_qp(self.bth.map_or(0, |bth| bth.qp));
    }

    fn adopt(&mut self, found: Found<'a>, packet: &IpPacket<'a>, node_id: Option<u32>) {
        let Found { flow, carrier, header, .. } = found;
        (self.flow, self.is_unmistakable) = (flow, true);
        if flow.is_roce()
            && let Some((payload, is_marked)) = found.udp_payload(packet)
        {
            self.read_bth(payload);
            self.packet.iter_mut().for_each(|marks| marks.is_marked |= is_marked);
        }
        self.inband = Some(Inband { protocol: header.protocol, carrier, instructions: header.instructions });
        self.quirks = self.quirks.and(header.quirks);
        if header.protocol != Protocol::Int2Mx {
            self.stack = header.stack;
        } else if let Some(misplaced) = header.stack.and_then(|stack| stack.newest_first().next()) {
            self.local = Some(misplaced.or(Hop { node_id, ..Hop::default() }));
        } else if self.local.is_none() && node_id.is_some() {
            // The packet asked for no more than the node, which every report names.
            self.local = Some(Hop { node_id, ..Hop::default() });
        }
    }

    fn within_limit(self) -> Result<Self, ReportError> {
        match self.stack.map_or(0, |stack| stack.hop_count) {
            count if count < MAX_HOPS || count == MAX_HOPS && !self.has_hop_outside_stack() => Ok(self),
            _ => Err(ReportError::TooManyHops),
        }
    }

    /// The reporting switch's own metadata, which in a drop report says where and why.
    pub fn local_hop(&self) -> Option<Hop> {
        self.local
    }

    /// Set if the packet was dropped, and the switch says why.
    pub fn cause(&self) -> Option<DropCause> {
        let code = self.drop_code.or_else(|| self.local?.drop_reason.map(u16::from))?;
        self.flags.dropped.then_some(DropCause { codes: self.drop_codes, code })
    }

    /// Whether the packet carries hops, even if they could not be read.
    pub fn has_stack(&self) -> bool {
        self.stack.is_some() || self.stack_fault.is_some()
    }

    pub fn is_ioam(&self) -> bool {
        self.inband.is_some_and(|inband| inband.protocol == Protocol::Ioam)
    }

    /// Its times are in nanoseconds, whatever else its sender counts.
    pub fn is_ifa(&self) -> bool {
        self.inband.is_some_and(|inband| inband.protocol == Protocol::Ifa)
    }

    /// A sink puts its own hop in the stack, in the report's header, or partly in each.
    fn has_hop_outside_stack(&self) -> bool {
        let newest = || self.stack?.newest_first().next();
        self.local.is_some_and(|local| newest().is_none_or(|newest| newest.node_id != local.node_id))
    }

    /// At most [`MAX_HOPS`].
    pub fn hops(&self) -> Hops {
        let mut hops: Hops = self.stack.into_iter().flat_map(Stack::newest_first).collect();
        hops.reverse();
        match (self.local, hops.last_mut()) {
            (Some(local), Some(last)) if last.node_id == local.node_id => *last = last.or(local),
            (local, _) => hops.extend(local),
        }
        hops
    }

    /// The same hops by a quicker way, if they are all in a stack of whole words that has no holes.
    pub fn usual_hops(&self) -> Option<UsualHops<'a>> {
        self.stack.filter(|stack| self.local.is_none() && !stack.overflowed)?.usual_hops()
    }

    /// The bytes of each hop in the stack, newest first.
    pub fn raw_hops(&self) -> impl Iterator<Item = &'a [u8]> {
        self.stack.into_iter().flat_map(Stack::blocks)
    }

    /// Whether the hops reach from the source to the sink. Postcards, drop reports and the queue reports
    /// of switches on the way tell only a part.
    pub fn has_whole_path(&self) -> bool {
        let Flags { dropped, congested, tracked, intermediate } = self.flags;
        self.stack.is_some() && !dropped && !intermediate && (tracked || !congested)
    }

    /// Whether it is one switch's word on a packet of a tracked flow, which the other switches report too.
    pub fn is_postcard(&self) -> bool {
        let is_alone = self.stack.is_none() && self.stack_fault.is_none();
        is_alone && self.local.is_some() && self.packet.is_some() && self.flags.tracked && !self.flags.dropped
    }

    /// The program that puts its hop behind the MX header never reads its ingress time, and so gives the
    /// time since it started for a latency.
    pub fn has_sound_latencies(&self) -> bool {
        !self.quirks.has(Quirk::HopBehindMxHeader) || self.local.is_some_and(|hop| hop.ingress_ts != Some(0))
    }

    /// Whether the path may lack hops at its end and not say so: the packet was seen on its way, or a switch
    /// on the way flagged a queue report of a tracked flow just as the sink does.
    pub fn may_lack_hops(&self) -> bool {
        self.flags.congested || self.is_in_flight
    }

    /// How many of `hops`, which are this report's, come before the first that is known to be missing.
    /// An overflow is placed at the end of the stack, where a packet is longest.
    pub fn hole_at(&self, hops: &[Hop]) -> Option<usize> {
        // A router that does not take part in IOAM still lowers the hop limit.
        let skips_a_router = |pair: &[Hop]| match (pair[0].hop_limit, pair[1].hop_limit) {
            (Some(before), Some(after)) => before.saturating_sub(after) > 1,
            _ => false,
        };
        let skipped = hops.windows(2).position(skips_a_router).map(|at| at + 1);
        let stack = self.stack.filter(|stack| stack.overflowed);
        // A sink that has a part in the stack as well as in the header found room, and the hole is before it.
        let is_sink_stacked = self.local.is_some() && !self.has_hop_outside_stack();
        skipped.or(stack.map(|stack| stack.hop_count - usize::from(is_sink_stacked && stack.hop_count > 1)))
    }
}
