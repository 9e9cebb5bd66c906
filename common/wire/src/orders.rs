//! What a collector asks of its reporters besides detection, and the recordings that they send.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use hopscope_model::{FlowFilter, MAX_QP, Prefixes, Timestamp, parse_prefix, parse_protocol, parse_qp};
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::ReportBatch;
use crate::bytes::{array, be32, be64};
use crate::frame::Link;

/// The most that one reporter's recorder may hold.
pub const MAX_RECORDING_MIB: usize = 256;
/// The most that one chunk of a recording holds.
const CHUNK_BYTES: usize = 256 << 10;
const MAX_NAME_CHARS: usize = 200;

/// Each replaces the last from the same collector.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Orders {
    pub watches: Vec<Watch>,
    /// The latest of each cause. A reporter acts on each once.
    pub freezes: Vec<Freeze>,
}

/// Every packet of the flows that meet all its conditions is Appended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Watch {
    /// A name of its own, on one line of at most 200 characters. If it is empty, the watch is named after its
    /// conditions.
    pub name: String,
    /// The source's address or prefix.
    #[serde(deserialize_with = "prefix", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub src_ip: Option<IpNet>,
    /// The destination's address or prefix.
    #[serde(deserialize_with = "prefix", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub dst_ip: Option<IpNet>,
    /// The source port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src_port: Option<u16>,
    /// The destination port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dst_port: Option<u16>,
    /// The IP protocol: `tcp`, `udp`, `icmp`, `icmpv6`, `sctp`, or a number.
    #[serde(deserialize_with = "protocol", skip_serializing_if = "Option::is_none")]
    #[schemars(extend("type" = ["integer", "string"]))]
    pub protocol: Option<u8>,
    /// The destination queue pair of RoCEv2, or 0 for flows without one.
    #[serde(deserialize_with = "qp", skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = MAX_QP))]
    pub qp: Option<u32>,
}

fn prefix<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<IpNet>, D::Error> {
    Option::<String>::deserialize(deserializer)?
        .map(|text| parse_prefix(&text).map_err(de::Error::custom))
        .transpose()
}

fn protocol<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u8>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a protocol such as \"udp\", or its number")]
    enum Given {
        Number(u8),
        Name(String),
    }
    match Option::deserialize(deserializer)? {
        Some(Given::Name(name)) => parse_protocol(&name).map(Some).map_err(de::Error::custom),
        Some(Given::Number(number)) => Ok(Some(number)),
        None => Ok(None),
    }
}

fn qp<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u32>, D::Error> {
    let given = Option::<u64>::deserialize(deserializer)?;
    given.map(|qp| parse_qp(&qp.to_string()).map_err(de::Error::custom)).transpose()
}

impl Watch {
    pub fn of(name: String, filter: &FlowFilter) -> Result<Self, String> {
        let FlowFilter { ref src_ip, ref dst_ip, src_port, dst_port, protocol, qp, .. } = *filter;
        let one = |prefixes: &Option<Prefixes>| match prefixes.as_ref().map(Prefixes::list) {
            Some([first, second, ..]) => Err(format!(
                "a watch has one prefix at each end; choose among {first}, {second} and any others"
            )),
            list => Ok(list.and_then(|list| list.first().copied())),
        };
        Ok(Self { name, src_ip: one(src_ip)?, dst_ip: one(dst_ip)?, src_port, dst_port, protocol, qp })
    }

    pub fn filter(&self) -> FlowFilter {
        let Self { src_ip, dst_ip, src_port, dst_port, protocol, qp, .. } = *self;
        let [src_ip, dst_ip] = [src_ip, dst_ip].map(|prefix| prefix.map(Prefixes::from));
        FlowFilter { src_ip, dst_ip, src_port, dst_port, protocol, qp, ..FlowFilter::default() }
    }

    /// Such as `dst_ip=10.0.0.0/8,dst_port=80`.
    pub fn conditions(&self) -> String {
        let shown = [
            self.src_ip.map(|it| format!("src_ip={it}")),
            self.dst_ip.map(|it| format!("dst_ip={it}")),
            self.src_port.map(|it| format!("src_port={it}")),
            self.dst_port.map(|it| format!("dst_port={it}")),
            self.protocol.map(|it| format!("protocol={it}")),
            self.qp.map(|it| format!("qp={it}")),
        ];
        shown.into_iter().flatten().collect::<Vec<_>>().join(",")
    }

    /// One without a name is named after its conditions.
    pub fn checked(self) -> Result<Self, String> {
        if !self.filter().selects_flows() {
            return Err("a watch needs at least one of src_ip, dst_ip, src_port, dst_port, protocol and qp"
                .to_owned());
        }
        if self.name.chars().count() > MAX_NAME_CHARS || self.name.contains(char::is_control) {
            return Err(format!("a watch's name must be one line of at most {MAX_NAME_CHARS} characters"));
        }
        Ok(if self.name.is_empty() { Self { name: self.conditions(), ..self } } else { self })
    }
}

/// Asks for the reports received from `since` to `until`, around something that happened at `time`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Freeze {
    pub id: u64,
    pub time: Timestamp,
    pub since: Timestamp,
    pub until: Timestamp,
}

/// Overwrites the payload in the bytes of a report, given its sender and its link.
pub type Strip = Arc<dyn Fn(IpAddr, Option<Link>, &mut [u8]) + Send + Sync>;

/// What a reporter had for a [`Freeze`].
#[derive(Clone, Default)]
pub struct Recording {
    pub freeze: u64,
    /// Each with its length. Some of their reports may lie outside the period.
    chunks: Vec<(usize, Chunk)>,
    strip: Option<Strip>,
}

#[derive(Clone)]
enum Chunk {
    /// Whole [`RecordedReport`]s, as a reporter sent them.
    Encoded(Arc<Vec<u8>>),
    Kept(Vec<Arc<ReportBatch>>),
}

impl Recording {
    pub fn new(freeze: u64, chunks: Vec<Arc<Vec<u8>>>) -> Self {
        let chunks = chunks.into_iter().map(|bytes| (bytes.len(), Chunk::Encoded(bytes))).collect();
        Self { freeze, chunks, strip: None }
    }

    pub fn of_batches(
        freeze: u64,
        batches: impl Iterator<Item = Arc<ReportBatch>>,
        strip: Option<Strip>,
    ) -> Self {
        let mut chunks = Vec::new();
        for batch in batches {
            // A batch needs more for each report than a chunk does.
            let len = batch.memory().0.min(CHUNK_BYTES);
            match chunks.last_mut() {
                Some((total, Chunk::Kept(kept))) if *total + len <= CHUNK_BYTES => {
                    *total += len;
                    kept.push(batch);
                }
                _ => chunks.push((len, Chunk::Kept(vec![batch]))),
            }
        }
        Self { freeze, chunks, strip }
    }

    /// The memory that it uses.
    pub fn bytes(&self) -> usize {
        self.chunks.iter().map(|(len, _)| len).sum()
    }

    /// The only way to its reports. They are encoded and stripped here, so that the thread that stores or sends
    /// them does that work, and not the one that takes reports in.
    pub fn chunks(&self) -> impl ExactSizeIterator<Item = Cow<'_, [u8]>> {
        self.chunks.iter().map(|(len, chunk)| match chunk {
            Chunk::Encoded(bytes) => Cow::Borrowed(&bytes[..]),
            Chunk::Kept(batches) => {
                let mut bytes = Vec::with_capacity(*len);
                for report in batches.iter().flat_map(|batch| batch.reports()).map(RecordedReport::cut_to_fit)
                {
                    report.append_to(&mut bytes);
                    let start = bytes.len() - report.payload.len();
                    self.strip
                        .iter()
                        .for_each(|strip| strip(report.sender, report.link, &mut bytes[start..]));
                }
                Cow::Owned(bytes)
            }
        })
    }
}

/// A report datagram as it came, or with a `link` a whole data packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordedReport<'a> {
    pub time: Timestamp,
    pub sender: IpAddr,
    pub link: Option<Link>,
    pub payload: &'a [u8],
}

impl<'a> RecordedReport<'a> {
    pub const HEADER_LEN: usize = 28;
    /// By their numbers in a recording.
    const LINKS: [Option<Link>; 6] = [
        None,
        Some(Link::Ethernet),
        Some(Link::Ip),
        Some(Link::LinuxCooked),
        Some(Link::LinuxCookedV2),
        Some(Link::Loopback),
    ];

    /// The largest packet that IP allows fits. A longer frame cannot be telemetry to its end.
    #[inline]
    pub fn cut_to_fit(self) -> Self {
        Self { payload: &self.payload[..self.payload.len().min(CHUNK_BYTES / 2)], ..self }
    }

    pub fn append_to(&self, chunk: &mut Vec<u8>) {
        let link = Self::LINKS.iter().position(|link| *link == self.link).unwrap_or(0);
        let sender = match self.sender {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let mut header = [0; Self::HEADER_LEN];
        header[..4].copy_from_slice(&((link << 24 | self.payload.len()) as u32).to_be_bytes());
        header[4..12].copy_from_slice(&self.time.0.to_be_bytes());
        header[12..].copy_from_slice(&sender.octets());
        chunk.extend_from_slice(&header);
        chunk.extend_from_slice(self.payload);
    }

    /// Ends at the first that is malformed.
    pub fn all_in(mut chunk: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let header = chunk.split_off(..Self::HEADER_LEN)?;
            Some(Self {
                time: Timestamp(be64(header, 4)?),
                sender: Ipv6Addr::from(array::<16>(header, 12)?).to_canonical(),
                link: *Self::LINKS.get(usize::from(header[0]))?,
                payload: chunk.split_off(..(be32(header, 0)? & 0xff_ffff) as usize)?,
            })
        })
    }
}
