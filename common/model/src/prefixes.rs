//! The addresses that a filter selects.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::parse_prefix;

/// A longer list might not fit in a URL.
const MOST_SPELLED_OUT: usize = 100;

/// One prefix, or the several that a name stands for. As text, they have commas between them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Prefixes {
    /// In order, and without overlap.
    list: Arc<[IpNet]>,
    name: Option<Arc<str>>,
}

impl Prefixes {
    pub fn new(list: Vec<IpNet>, name: Option<&str>) -> Self {
        Self { list: IpNet::aggregate(&list).into(), name: name.map(Arc::from) }
    }

    pub fn list(&self) -> &[IpNet] {
        &self.list
    }

    #[inline]
    pub fn contains(&self, address: &IpAddr) -> bool {
        let after = self.list.partition_point(|prefix| prefix.network() <= *address);
        self.list[..after].last().is_some_and(|prefix| prefix.contains(address))
    }
}

impl From<IpNet> for Prefixes {
    fn from(prefix: IpNet) -> Self {
        Self { list: [prefix].into(), name: None }
    }
}

impl From<IpAddr> for Prefixes {
    fn from(address: IpAddr) -> Self {
        IpNet::from(address).into()
    }
}

impl FromStr for Prefixes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let list = text.split(',').map(parse_prefix).collect::<Result<Vec<_>, _>>()?;
        Ok(if let [only] = list[..] { only.into() } else { Self::new(list, None) })
    }
}

impl TryFrom<String> for Prefixes {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Prefixes> for String {
    fn from(prefixes: Prefixes) -> Self {
        Vec::from_iter(prefixes.list.iter().map(IpNet::to_string)).join(",")
    }
}

/// As a route's parameter. For a long list it is the name, which the appliance looks up again.
impl fmt::Display for Prefixes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) if self.list.len() > MOST_SPELLED_OUT => out.write_str(name),
            _ => out.write_str(&String::from(self.clone())),
        }
    }
}
