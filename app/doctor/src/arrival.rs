//! Whether telemetry arrives, and whether a running hopscope would get it.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use hopscope_model::Span;
use hopscope_model::Timestamp;
use hopscope_wire::int::ReportVersion;

use crate::findings::Diagnosis;
use crate::findings::Severity::{Note, Problem, Warning};
use crate::survey::{MAX_SURVEYED_SENDERS, Survey};
use hopscope_settings::Config;

/// What the dashboards show when they open.
const RECENT: Span = Span::from_secs(3600);

/// Where the packets came from, which decides what their absence means.
pub enum PacketOrigin<'a> {
    Capture,
    /// With the packets that the kernel dropped meanwhile for a bad header or checksum, on any port.
    Port {
        kernel_refused: u64,
    },
    Interface(&'a str),
}

impl Diagnosis {
    pub(super) fn check_arrival(&mut self, survey: &Survey, origin: &PacketOrigin<'_>, config: &Config) {
        let mut add = |severity, code, text| self.add(severity, code, None, text);
        if survey.senders.is_empty() {
            let mut ports: Vec<_> = survey.other_udp.iter().collect();
            ports.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
            let busiest: Vec<_> =
                ports.iter().take(5).map(|(port, count)| format!("{port} ({count})")).collect();
            let packets = survey.packets;
            let text = match origin {
                PacketOrigin::Port { .. } => format!(
                    "Nothing came to UDP {}. Check the switches' collector address and port, and the firewall. \
                     `hopscope doctor --interface NAME` also sees other ports, and packets that the kernel refuses.",
                    config.reporter.address()
                ),
                _ if packets == 0 => "No packet was seen on the interface.".to_owned(),
                _ if survey.obstacles.iter().any(|(_, count)| 2 * count > packets) => {
                    format!("No telemetry could be read from the {packets} packets.")
                }
                _ if busiest.is_empty() => {
                    format!("None of the {packets} packets is UDP, or carries INT, IOAM or IFA.")
                }
                _ => format!(
                    "None of the {packets} packets is a report, or carries INT, IOAM or IFA. The busiest UDP ports are {}; \
                     --report-port PORT says why the datagrams to one are not reports.",
                    busiest.join(", ")
                ),
            };
            add(Problem, "no_telemetry", text);
        }
        match origin {
            PacketOrigin::Port { kernel_refused: refused @ 1.. } => add(
                Warning,
                "bad_checksum",
                format!(
                    "Meanwhile the kernel dropped {refused} packets, to any port, for a bad header or checksum. \
                 `hopscope doctor --interface NAME` shows whether they are reports."
                ),
            ),
            PacketOrigin::Capture
                if !survey.senders.is_empty() && Timestamp::now().since(survey.last_time) > RECENT =>
            {
                add(
                    Note,
                    "old_capture",
                    format!(
                        "The capture ends at {}. Dashboards show the present, so replay it with --shift-to-now.",
                        survey.last_time
                    ),
                );
            }
            _ => {}
        }
        if survey.kernel_drops > 0 {
            add(
                Warning,
                "doctor_overrun",
                format!(
                    "The kernel dropped {} packets before doctor could read them, which also show as gaps in sequences.",
                    survey.kernel_drops
                ),
            );
        }
        if survey.from_further_senders > 0 {
            add(
                Note,
                "many_senders",
                format!(
                    "{} packets from senders after the first {MAX_SURVEYED_SENDERS} were not examined.",
                    survey.from_further_senders
                ),
            );
        }
        if let Some((one, other)) = survey.tied_nodes {
            add(
                Warning,
                "unordered_postcards",
                format!(
                    "Nodes {one} and {other} report one packet with the same TTL. Their order in a path rests on their \
                 timestamps if those are within a millisecond of each other, and otherwise on which postcard came first."
                ),
            );
        }
    }

    /// Whether a running hopscope would get what was seen here.
    pub(super) fn check_delivery(
        &mut self,
        survey: &Survey,
        origin: &PacketOrigin<'_>,
        config: &Config,
        reads_interface: bool,
    ) {
        let name = if let PacketOrigin::Interface(name) = origin { Some(*name) } else { None };
        let mut needs_interface = false;
        for (address, sender) in &survey.senders {
            let mut add = |severity, code, text| self.add(severity, code, Some(*address), text);
            let remedy = "They are read from a capture, and live with --interface NAME";
            let severity = if reads_interface { Note } else { Problem };
            for (count, layer) in [(sender.bad_ip_checksums, "IP header"), (sender.bad_udp_checksums, "UDP")]
            {
                if count > 0 {
                    add(
                        severity,
                        "bad_checksum",
                        format!(
                            "{count} reports have a bad {layer} checksum, and Linux drops those before any socket. {remedy}."
                        ),
                    );
                }
            }
            if sender.for_other_hosts > 0 {
                add(
                    Warning,
                    "other_host",
                    format!("{} reports are not addressed to this host. {remedy}.", sender.for_other_hosts),
                );
            }
            if let Some(wrapping) = sender.wrappings.first().filter(|_| sender.data_packets == 0) {
                add(
                    Note,
                    "wrapped",
                    format!(
                        "Its reports are wrapped in {}, which the report port does not open. {remedy}.",
                        wrapping.name()
                    ),
                );
            }
            if sender.data_packets > 0 {
                add(
                    Note,
                    "data_packets",
                    format!("The telemetry is in data packets, which come to no report port. {remedy}."),
                );
            }
            if sender.sequence.missing > 0 {
                let cause = if sender.sequence.has_cut_datagrams {
                    "they may have been joined to datagrams whose ends the capture lacks"
                } else {
                    "they were lost on the way, or sent elsewhere"
                };
                add(
                    Warning,
                    "sequence_gaps",
                    format!(
                        "{} reports are missing from its sequence, beside {} that came: {cause}.",
                        sender.sequence.missing, sender.sequence.datagrams
                    ),
                );
            } else if sender.sequence.datagrams > 1 && sender.sequence.nonzero == 0 {
                add(
                    Note,
                    "no_sequence",
                    "Its sequence number is always 0, so lost reports cannot be counted.".to_owned(),
                );
            }
            needs_interface |= sender.bad_ip_checksums
                + sender.bad_udp_checksums
                + sender.for_other_hosts
                + sender.data_packets
                + sender.wrappings.len() as u64
                > 0;
        }
        match name {
            Some(name) if needs_interface && !reads_interface => {
                self.suggested_settings.set(None, "interface", name)
            }
            _ => {
                self.suggested_settings.lacks_interface =
                    needs_interface && config.reporter.interface.is_none()
            }
        }
        if !reads_interface {
            self.check_sockets(survey, origin, config);
        }
    }

    /// Whether the two sockets have the ports and the versions of IP to which reports go.
    fn check_sockets(&mut self, survey: &Survey, origin: &PacketOrigin<'_>, config: &Config) {
        let (listen, sflow) = (config.reporter.address(), config.reporter.sflow_address());
        // Unless it is set, the second socket has the address of the first.
        let set_sflow = sflow.filter(|_| config.reporter.sflow_listen.is_some());
        let (mut wanted, mut wanted_sflow) = (listen, set_sflow);
        let (mut ports, mut of_sflow) = (BTreeMap::<u16, u64>::new(), BTreeMap::<u16, u64>::new());
        for (address, sender) in survey.senders.iter().filter(|(_, sender)| sender.wrappings.is_empty()) {
            for (&port, &count) in sender.ports.iter().filter(|(_, count)| **count > 0) {
                *ports.entry(port).or_default() += count;
                if sender.versions.contains(&ReportVersion::Sflow) {
                    *of_sflow.entry(port).or_default() += count;
                }
                let socket = wanted_sflow.as_mut().filter(|it| it.port() == port).unwrap_or(&mut wanted);
                self.check_ip_version(*address, socket);
            }
        }
        let is_sflow_port_used = sflow.is_some_and(|it| ports.remove(&it.port()).is_some());
        let stray: Vec<_> = ports.keys().filter(|port| **port != listen.port()).map(u16::to_string).collect();
        if !stray.is_empty() && !matches!(origin, PacketOrigin::Port { .. }) {
            // Moving the second socket takes nothing from those who report to the first.
            let for_sflow = of_sflow
                .iter()
                .filter(|(port, _)| !is_sflow_port_used && ports.len() > 1 && **port != listen.port())
                .max_by_key(|(_, count)| **count)
                .map(|(port, _)| *port);
            if let Some(port) = for_sflow {
                ports.remove(&port);
                wanted_sflow = Some(SocketAddr::new(wanted.ip(), port));
            }
            let advice = if ports.len() > 1 {
                " It has one port: point every switch at it, or use --interface NAME."
            } else {
                ""
            };
            let text = format!(
                "Reports go to UDP port {}, but hopscope listens on {listen}.{advice}",
                stray.join(" and ")
            );
            self.add(Problem, "wrong_port", None, text);
            let busiest = ports.iter().max_by_key(|(port, count)| (**count, **port == listen.port()));
            wanted.set_port(busiest.map_or(listen.port(), |(port, _)| *port));
        }
        if wanted != listen {
            self.suggested_settings.set(None, "listen", wanted.to_string());
        }
        if let Some(address) = wanted_sflow.filter(|_| wanted_sflow != set_sflow) {
            self.suggested_settings.set(None, "sflow_listen", address.to_string());
        }
    }

    /// Widens a socket that cannot hear the sender.
    fn check_ip_version(&mut self, sender: IpAddr, socket: &mut SocketAddr) {
        if socket.ip() != Ipv6Addr::UNSPECIFIED && sender.is_ipv6() != socket.is_ipv6() {
            let (over, only) = if sender.is_ipv6() { ("IPv6", "IPv4") } else { ("IPv4", "IPv6") };
            let text = format!(
                "Its reports come over {over}, but hopscope listens on {socket}, which takes only {only}."
            );
            self.add(Problem, "wrong_ip_version", Some(sender), text);
            socket.set_ip(Ipv6Addr::UNSPECIFIED.into());
        }
    }
}
