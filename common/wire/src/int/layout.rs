//! Where the fields of one hop lie. Every layout is worked out at compile time.

mod quick;

pub use self::quick::Fields;
use super::hop::{Hop, HopWords, clock, elapsed, reported, sound_latency};
use crate::bytes::{be32, be64};

#[derive(Clone, Copy)]
enum Field {
    Node,
    Ports,
    Latency,
    Queue,
    IngressTime,
    EgressTime,
    Congestion,
    Utilization,
    Drop,
    /// INT's level 2, of 32 bits each.
    WidePorts,
    Unused,
}
use Field::*;

/// Past the end of any block, so that the bounds check of a read also finds that a field is absent.
const ABSENT: u8 = u8::MAX;

#[derive(Clone, Copy, Debug)]
#[repr(align(16))]
pub struct Layout {
    offsets: [u8; Unused as usize + 1],
    wide_clock: bool,
    parts: (Fields, u8),
    len: u8,
}

/// The ways in which INT instruction bits 0 to 7 are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Int0_5,
    Int1_0,
    Int2,
    /// INT 1.0 with one word for bit 6.
    IntCollector,
    /// The same with 64-bit timestamps.
    Geant,
}

impl Layout {
    /// `items` are a field and its length for each bit, most significant first.
    const fn new<const BITS: usize>(bitmap: usize, items: [(Field, u8); BITS]) -> Self {
        let mut layout = Self {
            offsets: [ABSENT; Unused as usize + 1],
            wide_clock: false,
            parts: (Fields(0), ABSENT),
            len: 0,
        };
        let mut bit = 0;
        while bit < BITS {
            let (field, len) = items[bit];
            if bitmap >> (BITS - 1 - bit) & 1 != 0 && len > 0 {
                layout.offsets[field as usize] = layout.len;
                layout.len += len;
                layout.wide_clock |= len == 8 && matches!(field, IngressTime | EgressTime);
            }
            bit += 1;
        }
        layout.parts = layout.parts();
        layout
    }

    /// A layout for each value of the low bits, with the bits of `always` set too.
    const fn table<const SIZE: usize, const BITS: usize>(
        always: usize,
        items: [(Field, u8); BITS],
    ) -> [Self; SIZE] {
        let mut table = [Self::new(0, items); SIZE];
        let mut bitmap = 0;
        while bitmap < SIZE {
            table[bitmap] = Self::new(always | bitmap, items);
            bitmap += 1;
        }
        table
    }

    const fn int_table(clock: u8, bit_6: (Field, u8)) -> [Self; 256] {
        let times = [(IngressTime, clock), (EgressTime, clock)];
        Self::table(
            0,
            [(Node, 4), (Ports, 4), (Latency, 4), (Queue, 4), times[0], times[1], bit_6, (Utilization, 4)],
        )
    }

    pub const REPORT_0_5_DROP: Self =
        Self::new(0x1f, [(Unused, 8), (IngressTime, 4), (Node, 4), (Ports, 4), (Drop, 4)]);
    pub const REPORT_0_5_LOCAL: Self =
        Self::new(0x3f, [(Unused, 8), (IngressTime, 4), (Node, 4), (Ports, 4), (Queue, 4), (EgressTime, 4)]);

    /// The layout of instruction bits 0 to 7. Later bits only lengthen a hop.
    #[inline(always)]
    pub fn int(family: Family, bitmap: u16) -> &'static Self {
        static TABLES: [[Layout; 256]; 5] = [
            Layout::int_table(4, (Congestion, 4)),
            Layout::int_table(4, (WidePorts, 8)),
            Layout::int_table(8, (WidePorts, 8)),
            Layout::int_table(4, (Unused, 4)),
            Layout::int_table(8, (Unused, 4)),
        ];
        &TABLES[family as usize][usize::from(bitmap >> 8)]
    }

    /// Offsets count from the start of the report.
    #[inline(always)]
    pub fn report_1_0(metadata_bits: u8) -> &'static Self {
        static TABLE: [Layout; 64] = Layout::table(
            0xc0,
            [
                (Unused, 12),
                (IngressTime, 4),
                (Ports, 4),
                (Latency, 4),
                (Queue, 4),
                (EgressTime, 4),
                (Drop, 4),
                (Utilization, 4),
            ],
        );
        &TABLE[usize::from(metadata_bits & 0x3f)]
    }

    /// `None` if reserved bits hide where the drop reason lies.
    #[inline(always)]
    pub fn report_2_0(metadata_bits: u16) -> Option<&'static Self> {
        static TABLE: [Layout; 512] = Layout::table(
            0,
            [
                (Ports, 4),
                (Latency, 4),
                (Queue, 4),
                (IngressTime, 8),
                (EgressTime, 8),
                (WidePorts, 8),
                (Utilization, 4),
                (Unused, 4),
                (Drop, 4),
            ],
        );
        let (baseline, reserved, drop) = (metadata_bits >> 7 & 0xff, metadata_bits & 0x7e, metadata_bits & 1);
        (reserved == 0 || drop == 0).then(|| &TABLE[usize::from(baseline << 1 | drop)])
    }

    /// In bytes.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len.into()
    }
}

/// The bytes of one hop, which are fewer than [`ABSENT`].
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    pub bytes: &'a [u8],
    pub layout: &'static Layout,
}

impl Block<'_> {
    #[inline(always)]
    fn word(self, field: Field) -> u32 {
        be32(self.bytes, self.layout.offsets[field as usize].into()).unwrap_or(u32::MAX)
    }

    #[inline(always)]
    fn time(self, field: Field) -> Option<u64> {
        match self.layout.wide_clock {
            true => {
                be64(self.bytes, self.layout.offsets[field as usize].into()).filter(|time| *time != u64::MAX)
            }
            false => reported(self.word(field)).map(u64::from),
        }
    }

    /// A hop that has only its ports. Those of level 2 count where level 1 gives none.
    #[inline(always)]
    fn ports(self) -> Hop {
        let known = |half: u32| Some(half as u16).filter(|port| *port != u16::MAX);
        let wide = |at| {
            be32(self.bytes, usize::from(self.layout.offsets[WidePorts as usize]) + at).and_then(reported)
        };
        match reported(self.word(Ports)) {
            Some(ports) => {
                Hop { ingress_port: known(ports >> 16), egress_port: known(ports), ..Hop::default() }
            }
            None => Hop::default().with_ports(wide(0), wide(4)),
        }
    }

    #[inline(always)]
    pub fn words(self) -> HopWords {
        let (ingress, egress) = (self.time(IngressTime), self.time(EgressTime));
        let stated = reported(self.word(Latency)).and_then(|latency| sound_latency(latency, ingress, egress));
        let wide_ports = || {
            let Hop { ingress_port, egress_port, .. } = self.ports();
            u32::from(ingress_port.unwrap_or(u16::MAX)) << 16 | u32::from(egress_port.unwrap_or(u16::MAX))
        };
        HopWords {
            node_id: self.word(Node),
            ports: reported(self.word(Ports)).unwrap_or_else(wide_ports),
            latency: stated.or_else(|| elapsed(ingress?, egress?, None)).unwrap_or(u32::MAX),
            queue: self.word(Queue),
            congestion: self.word(Congestion),
            utilization: self.word(Utilization),
            clock: clock(ingress, egress),
        }
    }

    pub fn read(self) -> Hop {
        let word = |field| reported(self.word(field));
        let (queue, congestion, drop) = (word(Queue), word(Congestion), word(Drop));
        Hop {
            node_id: word(Node),
            hop_latency: word(Latency),
            queue_id: queue.or(congestion).or(drop).map(|word| (word >> 24) as u8),
            queue_occupancy: queue.map(|word| word & 0xff_ffff),
            ingress_ts: self.time(IngressTime),
            egress_ts: self.time(EgressTime),
            queue_congestion: congestion.map(|word| word & 0xff_ffff),
            tx_utilization: word(Utilization),
            drop_reason: drop.map(|word| (word >> 16) as u8),
            ..self.ports()
        }
    }
}

/// In bytes. Each bit after the eighth takes a word.
#[inline(always)]
pub fn hop_len(family: Family, bitmap: u16) -> usize {
    let later_words = if bitmap as u8 == 0 { 0 } else { (bitmap as u8).count_ones() as usize };
    Layout::int(family, bitmap).len() + 4 * later_words
}
