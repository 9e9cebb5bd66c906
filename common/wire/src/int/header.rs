//! The INT metadata header of each version, and how the hops behind it are laid out.

use super::ReportError::{self, BadStackLength, Truncated, UnknownLayout};
use super::layout::{Family, Layout, hop_len};
use super::stack::{Shape, Stack};
use super::{Dialect, Format, Protocol, Quirk, Quirks, Variant, int_0_4};
use crate::bytes::{be16, be64};

pub const MD: u8 = 1;
pub const DESTINATION: u8 = 2;
pub const MX: u8 = 3;
/// The first four bits of a header of 0.4, which has only two for its version, if that is 1.
pub const VERSION_1_OF_0_4: u8 = 4;
const TIMESTAMPS: u16 = 0x0c00;

/// What is known of the sender when its INT header is reached.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub format: &'a Format,
    /// Those of the report's header.
    pub quirks: Quirks,
    /// The packet may well have no INT, and a payload that begins as a shim does.
    pub is_wary: bool,
    /// A switch chose the packet for a report.
    pub is_reported: bool,
}

impl Context<'_> {
    /// As set, or else as the report's header has given away.
    pub fn variant(&self) -> Variant {
        match self.format.dialect.variant() {
            Variant::Inferred => self.quirks.dialect().map_or(Variant::Inferred, Dialect::variant),
            stated => stated,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Header<'a> {
    pub protocol: Protocol,
    pub instructions: u16,
    /// INT-MX has none.
    pub stack: Option<Stack<'a>>,
    pub quirks: Quirks,
}

/// The bytes of the hops, and what the header says of them.
#[derive(Clone, Copy)]
struct Stated<'a> {
    bytes: &'a [u8],
    /// How many more there should be.
    cut: usize,
    bitmap: u16,
    hop_len: usize,
}

/// Whether these bytes, which begin with a header older than 2.0, have the layout of 0.4 and 0.5.
/// ONOS writes version 0 on the layout of 1.0, where the bits of 0.5's instruction count are zero.
pub fn is_0_5(body: &[u8]) -> bool {
    matches!(body, [first, second, ..] if matches!(first >> 4, 0 | VERSION_1_OF_0_4) && second & 0x1f != 0)
}

/// Whether a header asks for something and has its reserved bits clear, which other bytes seldom manage.
pub fn is_tidy(kind: u8, body: &[u8]) -> bool {
    let reserved = match (kind, body.first().map(|first| first >> 4)) {
        (MD, _) if is_0_5(body) => 0x00e0_0000_0000_ffff,
        (MD, Some(0 | 1)) => 0x007f_e000_0000_0000,
        (MD, _) => 0x01ff_e000_0000_0000,
        _ => 0x07ff_ffff_0000_0000,
    };
    be64(body, 0).is_some_and(|header| header & reserved == 0 && header & 0xffff_0000 != 0)
}

/// `body` is the header and the stack, less `cut` bytes at its end.
pub fn parse<'a>(
    kind: u8,
    body: &'a [u8],
    cut: usize,
    context: Context<'a>,
) -> Result<Header<'a>, ReportError> {
    let (&[first, second, third, _, high, low, ..], bytes) =
        body.split_first_chunk::<8>().ok_or(Truncated)?;
    let stated = Stated {
        bytes,
        cut,
        bitmap: u16::from_be_bytes([high, low]),
        hop_len: 4 * usize::from(third & 0x1f),
    };
    let (protocol, overflowed, (stack, quirks)) = match (kind, first >> 4) {
        (MD, version) if is_0_5(body) => {
            // The header before 0.5 has its E flag two bits earlier, where 0.5 numbers replicas.
            let overflowed = first & 1 != 0 || first & 4 != 0 && third == body[3];
            let stated = Stated { hop_len: 4 * usize::from(second & 0x1f), ..stated };
            let (stack, quirks) = stack_0_5(stated, body[3].into(), context)?;
            let is_older = version == VERSION_1_OF_0_4 || matches!(stack.shape, Shape::Int0_4 { .. });
            (if is_older { Protocol::Int0_4 } else { Protocol::Int0_5 }, overflowed, (stack, quirks))
        }
        (MD, version @ (0 | 1)) => {
            let (stack, quirks) = stack_1_0(stated, version, context)?;
            let quirks =
                quirks.with(Quirk::Int10SaysVersion0, version == 0).with(Quirk::StackCutShort, cut > 0);
            (Protocol::Int1_0, first & 1 != 0 || second & 0x80 != 0, (stack, quirks))
        }
        (MD | MX, 2) => {
            let stated = Stated { bytes: bytes.get(4..).ok_or(Truncated)?, ..stated };
            if kind == MX {
                return Ok(header_mx(stated, context));
            }
            let has_domain = be16(body, 6) != Some(0);
            let domain_items = has_domain.then(|| be16(body, 8).unwrap_or(0).count_ones() as usize);
            (
                Protocol::Int2Md,
                first & 0x06 != 0,
                (stack_2(stated, domain_items, context.format)?, Quirks::default()),
            )
        }
        _ => return Err(ReportError::UnsupportedType),
    };
    // What is cut off must leave the oldest hop its node ID, or the path would begin at the wrong switch.
    if cut > 0 && cut + 4 > stack.stride {
        return Err(Truncated);
    }
    Ok(Header { protocol, instructions: stated.bitmap, stack: Some(Stack { overflowed, ..stack }), quirks })
}

impl<'a> Stated<'a> {
    fn fitting(self, family: Family) -> Option<Stack<'a>> {
        let layout = Layout::int(family, self.bitmap);
        let shape = if family == Family::Geant { Shape::MixedUnits(layout) } else { Shape::Words(layout) };
        Stack::new(self.bytes, self.cut, shape, hop_len(family, self.bitmap))
    }

    /// `None` unless the user has described the layout.
    fn described(self, format: &'a Format) -> Option<Result<Stack<'a>, ReportError>> {
        let layout = format.hop_layout.as_ref()?;
        let stack = |stride| Stack::new(self.bytes, self.cut, Shape::Described(layout), stride);
        Some(
            layout
                .hop_len(self.hop_len)
                .ok_or(UnknownLayout)
                .and_then(|len| stack(len).ok_or(BadStackLength)),
        )
    }
}

fn with_halved_queue(stack: Stack<'_>, is_halved: bool) -> Stack<'_> {
    match stack.shape {
        Shape::Words(layout) if is_halved => Stack { shape: Shape::HalvedQueue(layout), ..stack },
        _ => stack,
    }
}

fn stack_0_5<'a>(
    stated: Stated<'a>,
    hop_count: usize,
    context: Context<'a>,
) -> Result<(Stack<'a>, Quirks), ReportError> {
    if let Some(stack) = stated.described(context.format) {
        return Ok((stack?, Quirks::default()));
    }
    // The specification defines no bit of the low byte.
    let is_in_low_byte = stated.bitmap >> 8 == 0;
    let geant = if is_in_low_byte { Stated { bitmap: stated.bitmap << 8, ..stated } } else { stated };
    let is_stated = stated.hop_len == hop_len(Family::Int0_5, stated.bitmap);
    let geant_len = hop_len(Family::Geant, geant.bitmap);
    let has_wide_times = geant_len != hop_len(Family::Int0_5, stated.bitmap)
        && hop_count > 0
        && stated.bytes.len() == hop_count * geant_len
        && (is_stated || stated.hop_len == geant_len);
    if !is_stated && !has_wide_times {
        return Err(UnknownLayout);
    }
    let stack = match context.variant() {
        _ if is_in_low_byte => geant.fitting(Family::Geant),
        Variant::Inferred | Variant::Geant if has_wide_times => geant.fitting(Family::Geant),
        _ if !is_stated => return Err(UnknownLayout),
        _ if int_0_4::fits(stated.bitmap, stated.bytes, stated.hop_len) => {
            Stack::new(stated.bytes, stated.cut, Shape::Int0_4 { bitmap: stated.bitmap }, stated.hop_len)
        }
        Variant::Geant if hop_len(Family::Geant, stated.bitmap) != stated.hop_len => {
            stated.fitting(Family::Geant).or(stated.fitting(Family::Int0_5))
        }
        variant => {
            stated.fitting(Family::Int0_5).map(|it| with_halved_queue(it, variant == Variant::IntCollector))
        }
    };
    Ok((stack.ok_or(BadStackLength)?, Quirks::default().with(Quirk::InstructionsInLowByte, is_in_low_byte)))
}

fn stack_1_0<'a>(
    stated: Stated<'a>,
    version: u8,
    context: Context<'a>,
) -> Result<(Stack<'a>, Quirks), ReportError> {
    if let Some(stack) = stated.described(context.format) {
        return Ok((stack?, Quirks::default()));
    }
    let is_stated = |family| stated.hop_len == hop_len(family, stated.bitmap);
    if stated.bitmap >> 8 == 0
        && !is_stated(Family::Int1_0)
        && stated.hop_len == hop_len(Family::Geant, stated.bitmap << 8)
    {
        let stack = Stated { bitmap: stated.bitmap << 8, ..stated }.fitting(Family::Geant);
        return Ok((
            stack.ok_or(BadStackLength)?,
            Quirks::default().with(Quirk::InstructionsInLowByte, true),
        ));
    }
    let (is_inferred, variant) = (context.format.dialect.variant() == Variant::Inferred, context.variant());
    let family = match variant {
        Variant::Onos if !is_inferred || is_stated(Family::IntCollector) => Family::Int1_0,
        Variant::IntCollector if !is_inferred || is_stated(Family::IntCollector) => Family::IntCollector,
        Variant::Geant => Family::Geant,
        _ if is_stated(Family::Int1_0) => Family::Int1_0,
        _ if is_inferred => infer(stated)?,
        Variant::Inferred | Variant::Spec | Variant::SdFabric | Variant::Onos | Variant::IntCollector => {
            return Err(UnknownLayout);
        }
    };
    let is_unusual = !is_stated(Family::Int1_0);
    let quirks = Quirks::default()
        .with(Quirk::ShortHopLength, family == Family::Int1_0 && is_unusual)
        .with(Quirk::NarrowBit6, family == Family::IntCollector && is_unusual)
        .with(Quirk::WideTimestamps, family == Family::Geant && stated.bitmap & TIMESTAMPS != 0);
    let is_halved = family == Family::IntCollector && (variant == Variant::IntCollector || version == 0);
    Ok((with_halved_queue(stated.fitting(family).ok_or(BadStackLength)?, is_halved), quirks))
}

/// For a hop length that is not the specified one.
fn infer(stated: Stated<'_>) -> Result<Family, ReportError> {
    if stated.hop_len == hop_len(Family::IntCollector, stated.bitmap) {
        let is_onos = match (stated.fitting(Family::Int1_0), stated.fitting(Family::IntCollector)) {
            (None, None) => return Err(BadStackLength),
            (Some(onos), Some(other)) if !stated.bytes.is_empty() => {
                match (agreeing_clocks(onos), agreeing_clocks(other)) {
                    (onos, other) if onos != other => onos > other,
                    _ => return Err(UnknownLayout),
                }
            }
            (onos, _) => onos.is_some(),
        };
        return Ok(if is_onos { Family::Int1_0 } else { Family::IntCollector });
    }
    // Private layouts exist that have GÉANT's very header, so its lengths alone prove nothing.
    let is_geant = stated.hop_len == hop_len(Family::Geant, stated.bitmap)
        && stated.fitting(Family::Geant).and_then(agreeing_clocks).is_some();
    if is_geant { Ok(Family::Geant) } else { Err(UnknownLayout) }
}

/// How many hops have timestamps as far apart as their latency says, if they are read this way. `None` if any has not,
/// unless it leaves a timestamp at zero.
fn agreeing_clocks(stack: Stack<'_>) -> Option<usize> {
    let mut filled = stack.newest_first().filter(|hop| hop.ingress_ts != Some(0) && hop.egress_ts != Some(0));
    filled.try_fold(0, |count, hop| {
        let residence = hop.residence(None)?;
        (hop.hop_latency.is_none_or(|it| it == residence) || hop.has_latency_in_thousands())
            .then_some(count + 1)
    })
}

/// `domain_items` is the number of domain-specific instructions, if there is a domain.
fn stack_2<'a>(
    stated: Stated<'a>,
    domain_items: Option<usize>,
    format: &'a Format,
) -> Result<Stack<'a>, ReportError> {
    let without = |words: usize| {
        Some(Stated { bytes: &stated.bytes[..stated.bytes.len().checked_sub(4 * words)?], ..stated })
    };
    let set_words = format.source_only_words.filter(|_| domain_items.is_some()).map(usize::from);
    if let Some(stack) = without(set_words.unwrap_or(0)).ok_or(BadStackLength)?.described(format) {
        return stack;
    }
    let extra_words =
        stated.hop_len.checked_sub(hop_len(Family::Int2, stated.bitmap)).ok_or(UnknownLayout)? / 4;
    // An item takes one or two words, either in every hop or once, under the stack, where it could pass for a hop.
    let source_only_words = match (set_words, domain_items) {
        (Some(words), _) => words..=words,
        (_, Some(items)) => {
            items.saturating_sub(extra_words)..=2 * items.saturating_sub(extra_words.div_ceil(2))
        }
        (_, None) if extra_words == 0 => 0..=0,
        (_, None) => return Err(UnknownLayout),
    };
    let shape = Shape::Words(Layout::int(Family::Int2, stated.bitmap));
    let mut readings =
        source_only_words.filter_map(|words| Stack::new(without(words)?.bytes, 0, shape, stated.hop_len));
    match (readings.next(), readings.next()) {
        (Some(stack), None) => Ok(stack),
        (None, _) => Err(BadStackLength),
        _ => Err(UnknownLayout),
    }
}

fn header_mx<'a>(stated: Stated<'a>, context: Context<'_>) -> Header<'a> {
    let stack = stated
        .fitting(Family::Int2)
        .filter(|stack| stack.hop_count == 1 && context.quirks.has(Quirk::Report20SaysVersion1));
    let quirks = Quirks::default().with(Quirk::HopBehindMxHeader, stack.is_some());
    Header { protocol: Protocol::Int2Mx, instructions: stated.bitmap, stack, quirks }
}
