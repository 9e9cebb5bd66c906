//! The named scenarios.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

/// A network, its traffic, and what goes wrong in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    #[default]
    FatTree,
    Ai,
    Spray,
    #[serde(rename = "spray-64")]
    Spray64,
    Flowlets,
    ShortFlows,
    AllReduce,
    AllToAll,
    DeadLink,
    Incast,
    StandingQueue,
    HeavyHitter,
    WanderingQueue,
    Imbalance,
    SlowHost,
    SlowLink,
    Large,
}

impl Scenario {
    pub const ALL: [Self; 17] = [
        Self::FatTree,
        Self::Ai,
        Self::Spray,
        Self::Spray64,
        Self::Flowlets,
        Self::ShortFlows,
        Self::AllReduce,
        Self::AllToAll,
        Self::DeadLink,
        Self::Incast,
        Self::StandingQueue,
        Self::HeavyHitter,
        Self::WanderingQueue,
        Self::Imbalance,
        Self::SlowHost,
        Self::SlowLink,
        Self::Large,
    ];
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Scenario {
    type Err = serde::de::value::Error;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(text.into_deserializer())
    }
}
