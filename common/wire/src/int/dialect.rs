//! The families of senders, and the departures from the specifications by which they are known.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TimeUnit;

/// The ways of reading that the parsers know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    /// Whichever of the others the bytes allow, if only one.
    Inferred,
    /// As specified, but a drop at ingress names a port and a queue that mean nothing.
    SdFabric,
    Spec,
    /// The hop length counts the two words of bit 6 as one, and reports of TCP are cut short.
    Onos,
    /// Bit 6 takes one word, and queue words are split in half.
    IntCollector,
    /// Bit 6 takes one word, and timestamps take two.
    Geant,
}

macro_rules! dialects {
    ($($(#[$attribute:meta])* $dialect:ident = $name:literal, $variant:ident, $time_unit:expr;)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        pub enum Dialect { $($(#[$attribute])* #[serde(rename = $name)] $dialect,)* }

        impl Dialect {
            pub const ALL: &[Self] = &[$(Self::$dialect,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$dialect => $name,)* }
            }

            #[inline]
            pub fn variant(self) -> Variant {
                match self { $(Self::$dialect => Variant::$variant,)* }
            }

            pub fn implied_time_unit(self) -> Option<TimeUnit> {
                match self { $(Self::$dialect => $time_unit,)* }
            }
        }
    };
}

// A dialect is one row: its name in the settings, how it is read, and the unit of its clocks if that is known.
dialects! {
    /// Worked out from each report's bytes.
    #[default]
    Auto = "auto", Inferred, None;
    /// Exactly as P4.org specifies.
    Spec = "spec", Spec, None;
    /// ONOS's INT pipelines.
    Onos = "onos", Onos, None;
    /// The switches that INTCollector was written for.
    IntCollector = "intcollector", IntCollector, None;
    /// GÉANT's int-platforms, whose timestamps are in nanoseconds on every target.
    #[serde(alias = "géant")]
    Geant = "geant", Geant, Some(TimeUnit::Ns);
    /// SD-Fabric's postcards.
    #[serde(alias = "sd-fabric")]
    SdFabric = "sdfabric", SdFabric, None;
    /// NoviFlow switches, as at AmLight.
    #[serde(alias = "amlight")]
    NoviFlow = "noviflow", Spec, None;
    /// The bmv2 software switch, whose clocks count microseconds.
    Bmv2 = "bmv2", Inferred, Some(TimeUnit::Us);
}

macro_rules! quirks {
    ($($quirk:ident of $dialect:ident: $text:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Quirk { $(#[doc = $text] $quirk,)* }

        impl Quirk {
            const ALL: &[Self] = &[$(Self::$quirk,)*];

            /// The senders that are known to have it.
            pub fn dialect(self) -> Dialect {
                match self { $(Self::$quirk => Dialect::$dialect,)* }
            }

            pub fn description(self) -> &'static str {
                match self { $(Self::$quirk => $text,)* }
            }
        }
    };
}

// The more telling come first.
quirks! {
    Report05SaysVersion1 of IntCollector: "a Report 0.5 header says version 1",
    ReportLengthOfOne of IntCollector: "a Report 1.0 header gives its length as 1 word",
    NarrowBit6 of IntCollector: "the stack adds up only if instruction bit 6 takes one word",
    WideTimestamps of Geant: "the stack adds up only with 64-bit timestamps",
    InstructionsInLowByte of Geant: "the instruction bits are in the low byte",
    EarlyFlags of Onos: "the report's flags are six bits early",
    ShortHopLength of Onos: "the hop length is one word short of the hops, which are as specified",
    StackCutShort of Onos: "reports of TCP lack the last 12 bytes of the stack",
    Report20SaysVersion1 of Bmv2: "a Report 2.0 header says version 1 and IPv4, over Ethernet",
    ReportLengthOfZero of Bmv2: "a Report 2.0 header gives its length as 0",
    HopBehindMxHeader of Bmv2: "the hop follows the INT-MX header instead of being in the report's",
    Int10SaysVersion0 of Onos: "an INT 1.0 header says version 0",
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quirks(u16);

impl Quirks {
    pub(super) fn with(self, quirk: Quirk, is_present: bool) -> Self {
        Self(self.0 | u16::from(is_present) << quirk as u16)
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn has(self, quirk: Quirk) -> bool {
        self.0 >> quirk as u16 & 1 != 0
    }

    /// The most telling first.
    pub fn iter(self) -> impl Iterator<Item = Quirk> {
        Quirk::ALL.iter().copied().filter(move |quirk| self.has(*quirk))
    }

    pub fn dialect(self) -> Option<Dialect> {
        Quirk::ALL.get(self.0.trailing_zeros() as usize).map(|quirk| quirk.dialect())
    }
}
