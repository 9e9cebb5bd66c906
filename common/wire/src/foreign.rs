//! Names the other protocols that get pointed at the report port.

use crate::bytes::{be16, be32};
use crate::int::begins_report;

crate::refusals! {
    Foreign {
        NetFlow = "netflow": "NetFlow",
        Ipfix = "ipfix": "IPFIX",
        Sflow = "sflow": "sFlow",
        Syslog = "syslog": "syslog",
        Snmp = "snmp": "SNMP",
        MpegTs = "mpeg_ts": "MPEG-TS video",
    }
}

impl Foreign {
    /// `None` for a report, and for bytes that are nothing known.
    #[inline]
    pub fn of(datagram: &[u8]) -> Option<Self> {
        let (len, second) = (datagram.len(), usize::from(be16(datagram, 2)?));
        let protocol = match *datagram {
            [0, 1, ..] if len >= 16 + 48 && (1..=30).contains(&second) => Self::NetFlow,
            [0, 5 | 7 | 8 | 9, ..] if len >= 20 => Self::NetFlow,
            [0, 10, ..] if (16..=len).contains(&second) => Self::Ipfix,
            [0, 0, 0, 2 | 4 | 5, ..] if len >= 24 && be32(datagram, 4)? <= 2 => Self::Sflow,
            [b'<', b'0'..=b'9', ..] if datagram[2..len.min(5)].contains(&b'>') => Self::Syslog,
            [0x30, 0..=0x7f, 2, 1, ..] | [0x30, 0x81, _, 2, 1, ..] | [0x30, 0x82, _, _, 2, 1, ..] => {
                Self::Snmp
            }
            [0x47, ..] if len.is_multiple_of(188) => Self::MpegTs,
            _ => return None,
        };
        (!begins_report(datagram)).then_some(protocol)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_protocol_is_known_by_its_start_and_a_report_is_none_of_them() {
        let starts: [(&[u8], _); 7] = [
            (&[0, 5, 0, 7], Some(Foreign::NetFlow)),
            (&[0, 10, 0, 188], Some(Foreign::Ipfix)),
            (&[0, 0, 0, 4, 0, 0, 0, 1], Some(Foreign::Sflow)),
            (b"<134>1 2026-01-05T09:00:00Z", Some(Foreign::Syslog)),
            (&[0x30, 0x81, 185, 2, 1, 1, 4, 6], Some(Foreign::Snmp)),
            (&[0x47, 0x40, 0x11, 0x10], Some(Foreign::MpegTs)),
            (&[0x14, 0, 0, 0x40], None),
        ];
        let mut random = fastrand::Rng::with_seed(2);
        for (start, protocol) in starts.repeat(200) {
            let mut datagram = [0; 376];
            random.fill(&mut datagram);
            datagram[..start.len()].copy_from_slice(start);
            assert_eq!(Foreign::of(&datagram), protocol, "{datagram:?}");
            let cut = Foreign::of(&datagram[..random.usize(..40)]);
            assert!(cut.is_none() || cut == protocol);
        }
    }
}
