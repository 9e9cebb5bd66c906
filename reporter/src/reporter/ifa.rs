//! The fast path for exported IFA.

use std::net::IpAddr;

use hopscope_model::Timestamp;
use hopscope_wire::int::{IfaHops, UsualReport};
use hopscope_wire::vendor::VendorFormat;

use super::Reporter;
use super::fast_path::datagram_of;

impl Reporter {
    /// Returns `false`, having done nothing, unless the datagram can take this short cut.
    #[inline(never)]
    pub(super) fn take_if_ifa(&mut self, time: Timestamp, sender: &IpAddr, datagram: &[u8]) -> bool {
        let mut room = IfaHops::default();
        let Some(report) = UsualReport::parse_ifa(*sender, datagram, &mut room) else { return false };
        self.begin(time, report.flow);
        let (index, mut format) = self.senders.look_up(*sender, &self.formats);
        if self.formats.get(format.index as usize).clock_width().is_some() {
            return false;
        }
        format.nanoseconds_per_unit = 1;
        self.admit((time, sender, datagram), index, report.source);
        self.formats_seen.vendors[VendorFormat::Ifa as usize] += 1;
        if report.flow.is_roce() {
            let settings = self.formats.get(format.index as usize);
            self.roce.take_usual(time, &report, settings, &self.rules, &mut self.outbox);
        }
        self.meter_stack(report.packet_len, &report.hops);
        self.take_stack(
            &format,
            report.packet_len,
            &report.hops,
            false,
            |_| None,
            || datagram_of(time, *sender, datagram),
        );
        true
    }
}
