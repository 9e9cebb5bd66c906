//! The kinds of incident, and how bad one is. The index stores each as its place in the list, so new ones come last.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::UnknownName;
use crate::event::named_enum;

named_enum!(IncidentKind {
    /// Flows left a link.
    Reroute = "reroute",
    /// Flows keep leaving a link and returning to it.
    Flapping = "flapping",
    /// A queue was congested, once or in episodes that followed each other.
    Congestion = "congestion",
    /// Drops that no other incident explains.
    #[default]
    Drops = "drops",
    /// A node's uplinks carried unequal loads.
    Imbalance = "imbalance",
    /// The flows of one host or link were steadily slower than those of its peers.
    Straggler = "straggler",
    /// A switch took far longer than usual to forward, and its queues do not explain that.
    SlowHop = "slow_hop",
});

named_enum!(Severity {
    /// Part of a network's ordinary life, such as a microburst or a reroute that lost nothing.
    #[default]
    Info = "info",
    /// Applications may have noticed.
    Warning = "warning",
    /// It lost very many packets, lasted for minutes or keeps coming back.
    Critical = "critical",
});
