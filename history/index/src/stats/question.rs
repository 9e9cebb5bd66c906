//! What can be asked of the statistics.

use std::str::FromStr;

use hopscope_model::statistics::UNKNOWN_QUEUE;
use hopscope_model::{Filters, Span};

use super::slice::{Kind, node_of, queue_of};
use super::sums::Place;
use super::{DAY, WINDOWS};

/// What a row stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum By {
    #[default]
    Port,
    Queue,
    Node,
    /// The first and the last node of a path.
    Pair,
    /// A node, with the ports by which it sends away from the edge.
    Uplinks,
}

impl By {
    pub const ALL: [Self; 5] = [Self::Port, Self::Queue, Self::Node, Self::Pair, Self::Uplinks];
    pub const NAMES: [&str; 5] = ["port", "queue", "node", "pair", "uplinks"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub(super) fn kind(self) -> Kind {
        if self == Self::Pair { Kind::Pairs } else { Kind::Queues }
    }

    /// The row that a series belongs to.
    pub(super) fn place(self, key: u64) -> Place {
        let (node, queue) = (Some(node_of(key)), queue_of(key));
        let port = Place { node_id: node, egress_port: queue.link().egress_port(), ..Place::default() };
        match self {
            Self::Port | Self::Uplinks => port,
            Self::Queue => {
                Place { queue_id: Some(queue.queue_id()).filter(|id| *id != UNKNOWN_QUEUE), ..port }
            }
            Self::Node => Place { egress_port: None, ..port },
            Self::Pair => Place { src_node_id: node, dst_node_id: Some(key as u32), ..Place::default() },
        }
    }
}

impl FromStr for By {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|by| by.name() == text);
        found.ok_or_else(|| format!("`{text}` is not one of {}", Self::NAMES.join(", ")))
    }
}

#[derive(Clone, Debug)]
pub struct Question {
    pub by: By,
    /// Those of `Listing::Stats`.
    pub filters: Filters,
    /// A latency to hold packets and minutes to.
    pub slo: Option<Span>,
    /// How much earlier the period to compare with is.
    pub against: Option<Span>,
    pub limit: usize,
    /// How far back from the newest statistics the period reaches without `since`.
    pub reach: Span,
}

impl Question {
    pub const MAX_LIMIT: usize = 100_000;

    pub fn new(by: By, filters: Filters, limit: usize) -> Self {
        Self { by, filters, slo: None, against: None, limit, reach: Span::from_secs(DAY) }
    }

    /// The name of a parameter that cannot be honoured, and why.
    pub fn refusal(&self) -> Option<(&'static str, &'static str)> {
        let Filters { egress_port, queue_id, since, until, .. } = self.filters;
        let is_of_port = |given: bool, name| match self.by {
            By::Pair if given => Some((name, "pairs are counted by their end nodes alone")),
            By::Uplinks if given => Some((name, "a node's uplinks are compared as a whole")),
            _ => None,
        };
        // Only two of a kind can be compared without a clock.
        let is_reversed = since.zip(until).is_some_and(|(since, until)| {
            let at = |now| since.resolve(now) > until.resolve(now);
            at(hopscope_model::Timestamp::NEVER)
                && std::mem::discriminant(&since) == std::mem::discriminant(&until)
        });
        let is_too_near = self.against.is_some_and(|against| against < Span::from_secs(WINDOWS[0]));
        (is_of_port(egress_port.is_some(), "egress_port").or(is_of_port(queue_id.is_some(), "queue_id")))
            .or(is_reversed.then_some(("until", "the period ends before it begins")))
            .or(is_too_near.then_some((
                "against",
                "statistics are kept for intervals of 10s, so it must be at least that",
            )))
    }

    /// The query parameters that decide which sums are needed.
    pub fn parameters(&self) -> Vec<(&'static str, String)> {
        let mut parameters = self.filters.parameters();
        parameters.push(("by", self.by.name().to_owned()));
        parameters.extend(self.slo.map(|slo| ("slo", slo.to_string())));
        parameters
    }

    pub(super) fn wants(&self, key: u64) -> bool {
        let Filters { node, egress_port, queue_id, .. } = self.filters;
        if self.by == By::Pair {
            return node.is_none_or(|ids| ids.has(node_of(key)) || ids.has(key as u32));
        }
        let queue = By::Queue.place(key);
        node.is_none_or(|ids| ids.has(node_of(key)))
            && egress_port.is_none_or(|_| egress_port == queue.egress_port)
            && queue_id.is_none_or(|_| queue_id == queue.queue_id)
    }

    /// The node whose blocks alone need be read.
    pub(super) fn node(&self) -> Option<u32> {
        self.filters.node.filter(|ids| self.by != By::Pair && ids.agent.is_none()).map(|ids| ids.id)
    }
}
