//! A hop layout that a user has described, such as `node_id:32, skip:8, queue_occupancy:24`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Hop;

/// Five bits count a hop's words.
const MAX_BITS: usize = 31 * 32;
const SKIP: &str = "skip";
const REST: &str = "...";
const FIELDS: [&str; 10] = [
    "node_id",
    "ingress_port",
    "egress_port",
    "hop_latency",
    "queue_id",
    "queue_occupancy",
    "ingress_ts",
    "egress_ts",
    "queue_congestion",
    "tx_utilization",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Bits {
    at: usize,
    width: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HopLayout {
    /// In the order of [`FIELDS`].
    places: [Option<Bits>; FIELDS.len()],
    bits: usize,
    /// It goes on to the length that the INT header states.
    is_open_ended: bool,
    text: String,
}

impl HopLayout {
    /// Of the fields that it lists.
    pub fn bits(&self) -> usize {
        self.bits
    }

    /// In bytes. `None` if the header states another length, by which a hop could be cut into two switches.
    /// ONOS states one word too few, and some programs nothing.
    pub(super) fn hop_len(&self, stated_len: usize) -> Option<usize> {
        let len = self.bits.div_ceil(8);
        match self.is_open_ended {
            true => Some(stated_len).filter(|_| stated_len >= len),
            false => Some(len).filter(|_| [0, len - 4, len].contains(&stated_len)),
        }
    }

    pub(super) fn odd_clock_bits(&self) -> Option<u8> {
        let [.., ingress_ts, _, _, _] = self.places;
        ingress_ts.map(|bits| bits.width as u8).filter(|width| ![32, 64].contains(width))
    }

    /// A value is left out if it is all ones in a field of 16 bits or more, or too large for what it stands for.
    pub(super) fn read(&self, bytes: &[u8]) -> Hop {
        fn fit<T: TryFrom<u64>>(value: Option<u64>) -> Option<T> {
            value?.try_into().ok()
        }
        let [
            node,
            ingress,
            egress,
            latency,
            queue,
            occupancy,
            ingress_ts,
            egress_ts,
            congestion,
            utilization,
        ] = self.places.map(|place| {
            let Bits { at, width } = place?;
            let (end, ones) = (at + width, u64::MAX >> (64 - width));
            let covering = bytes.get(at / 8..end.div_ceil(8))?;
            let number = covering.iter().fold(0, |number, byte| number << 8 | u128::from(*byte));
            Some((number >> (end.wrapping_neg() % 8)) as u64 & ones)
                .filter(|value| *value != ones || width < 16)
        });
        Hop {
            hop_latency: fit(latency),
            queue_id: fit(queue.filter(|id| *id != 0xff || occupancy.is_some())),
            queue_occupancy: fit(occupancy),
            ingress_ts,
            egress_ts,
            queue_congestion: fit(congestion.filter(|status| *status < 1 << 24)),
            tx_utilization: fit(utilization),
            ..Hop::default().with_node(node).with_ports(fit(ingress), fit(egress))
        }
    }
}

impl FromStr for HopLayout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut layout = Self { places: [None; _], bits: 0, is_open_ended: false, text: text.to_owned() };
        for item in text.split([',', ';', '\n']).map(str::trim).filter(|item| !item.is_empty()) {
            if layout.is_open_ended {
                return Err(format!("`{REST}` must come last"));
            }
            if item == REST {
                layout.is_open_ended = true;
                continue;
            }
            let (name, width) = item
                .split_once(':')
                .and_then(|(name, width)| {
                    Some((name.trim().to_lowercase(), width.trim().parse::<u16>().ok()?))
                })
                .ok_or_else(|| format!("`{item}` is not a name and a width in bits, such as node_id:32"))?;
            let width = usize::from(width);
            match FIELDS.iter().position(|field| *field == name) {
                Some(_) if !(1..=64).contains(&width) => {
                    return Err(format!("{name} must have 1 to 64 bits"));
                }
                Some(index) if layout.places[index].is_some() => return Err(format!("{name} appears twice")),
                Some(index) => layout.places[index] = Some(Bits { at: layout.bits, width }),
                None if name == SKIP => {}
                None => return Err(format!("`{name}` is not one of {}, {SKIP}", FIELDS.join(", "))),
            }
            layout.bits += width;
        }
        match layout.bits {
            bits if bits > MAX_BITS => {
                Err(format!("the widths add up to {bits} bits; a hop has {MAX_BITS} at most"))
            }
            bits if !layout.is_open_ended && (bits == 0 || bits % 32 != 0) => {
                Err(format!("the widths add up to {bits} bits, which is not one or more words of 32"))
            }
            _ => Ok(layout),
        }
    }
}

impl fmt::Display for HopLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl TryFrom<String> for HopLayout {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<HopLayout> for String {
    fn from(layout: HopLayout) -> Self {
        layout.text
    }
}
