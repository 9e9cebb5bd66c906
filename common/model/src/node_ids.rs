//! The IDs that a filter's `node` stands for.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::parse_number;

/// One switch, which has a second ID if it also sends sFlow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeIds {
    pub id: u32,
    pub agent: Option<u32>,
}

impl NodeIds {
    pub fn each(self) -> impl Iterator<Item = u32> {
        std::iter::once(self.id).chain(self.agent)
    }

    pub fn has(self, node_id: u32) -> bool {
        self.id == node_id || self.agent == Some(node_id)
    }
}

impl From<u32> for NodeIds {
    fn from(id: u32) -> Self {
        Self { id, agent: None }
    }
}

impl FromStr for NodeIds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(',') {
            Some((id, agent)) => Ok(Self { id: parse_number(id)?, agent: Some(parse_number(agent)?) }),
            None => parse_number::<u32>(text).map(Self::from),
        }
    }
}

impl Display for NodeIds {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.agent {
            Some(agent) => write!(out, "{},{agent}", self.id),
            None => write!(out, "{}", self.id),
        }
    }
}
