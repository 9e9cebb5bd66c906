//! The workloads by name.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use super::encoding::Encoding;

macro_rules! kinds {
    ($($kind:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum WorkloadKind { $($kind,)* }

        impl WorkloadKind {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name,)* }
            }
        }
    };
}

kinds! {
    FatTree = "fat-tree",
    Churn = "churn",
    Storm = "storm",
    Spray = "spray",
    Mice = "mice",
    Mixed = "mixed",
    LeafSpine = "leaf-spine",
    Report2 = "report-2",
    Postcards = "postcards",
    AmLight = "amlight",
    TwoFields = "two-fields",
    Ipv6 = "ipv6",
    Ifa = "ifa",
    Sflow = "sflow",
}

impl WorkloadKind {
    pub fn default_flows(self) -> NonZeroU32 {
        match self {
            Self::Spray => const { NonZeroU32::new(500).unwrap() },
            Self::Churn => const { NonZeroU32::new(1_000_000).unwrap() },
            _ => const { NonZeroU32::new(5_000).unwrap() },
        }
    }

    pub(super) fn is_leaf_spine(self) -> bool {
        matches!(self, Self::Spray | Self::Mice | Self::LeafSpine | Self::Report2 | Self::Postcards)
    }

    /// Of the packets that leave the network at `sink`.
    pub(super) fn encoding(self, sink: u32) -> Encoding {
        match self {
            Self::Mixed => Encoding::OF_INT[sink as usize % Encoding::OF_INT.len()],
            Self::Report2 => Encoding::Report2,
            Self::Postcards => Encoding::Postcards,
            Self::AmLight => Encoding::AmLight,
            Self::TwoFields => Encoding::TwoFields,
            Self::Ipv6 => Encoding::Ipv6,
            Self::Ifa => Encoding::Ifa,
            Self::Sflow => Encoding::Sflow,
            _ => Encoding::Plain,
        }
    }
}

impl fmt::Display for WorkloadKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for WorkloadKind {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let names = || Vec::from_iter(Self::ALL.iter().map(|kind| kind.name())).join(", ");
        let known = Self::ALL.iter().copied().find(|kind| kind.name() == text);
        known.ok_or_else(|| format!("`{text}` is not one of {}", names()))
    }
}
