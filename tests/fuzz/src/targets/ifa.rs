//! IFA 2.0, in IPFIX and in data packets.

use hopscope_fabric::ReportFormat;
use hopscope_wire::frame::{Link, TCP, UDP, ipv4_header};

use crate::samples::Telemetry;
pub use crate::vendors::run;

pub fn seeds() -> Vec<Vec<u8>> {
    let packet = |(protocol, header_len): (u8, usize)| {
        let ip = ipv4_header([10, 0, 0, 1].into(), [10, 0, 0, 2].into(), 253, 0, 0, 100);
        let parts =
            [&ip[..], &[0x2f, protocol, 0, 255], &vec![0x50; header_len], &[255, 255, 30, 16], &[0x11; 70]];
        Telemetry(Some(Link::Ethernet), [&[0; 12][..], &[8, 0], &parts.concat()].concat())
    };
    crate::vendors::seeds(ReportFormat::Ifa, [(UDP, 8), (TCP, 20)].map(packet))
}
