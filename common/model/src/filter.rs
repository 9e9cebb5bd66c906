//! The filters, each defined once. The commands' flags, the routes' parameters, the console's form, the Python
//! client's types and docs/reference/filters.md are all derived from [`FILTERS`].

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::{
    EventId, EventQuery, EventType, FlowFilter, IncidentKind, MAX_QP, NodeIds, Prefixes, Reason, Severity,
    Span, Timestamp, Zone, parse_protocol, parse_qp,
};

/// What a set of filters selects from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Flows,
    Events,
    Why,
    Incidents,
    Paths,
    Packets,
    Traffic,
    Stats,
    Gaps,
    Topology,
    Thresholds,
    /// Times alone, to see how they are read.
    Period,
    /// The conditions of a watch.
    Watch,
}

impl Listing {
    pub fn filters(self) -> impl Iterator<Item = &'static Filter> {
        FILTERS.iter().filter(move |filter| filter.listings.contains(&self))
    }
}

/// How a filter's value is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterKind {
    /// An IP address, or a prefix.
    Prefix,
    /// A protocol's name or number.
    Protocol,
    /// From 0 to this.
    Number(u32),
    /// A time, or a duration before now. What people type is read by [`Filters::read_times`].
    Time,
    Zone,
    /// Some of [`Filter::choices`], repeated or separated by commas.
    Names,
    EventId,
}

pub struct Filter {
    /// The parameter of a route.
    pub name: &'static str,
    /// Its caption in the console.
    pub label: &'static str,
    /// What stands for the value in a command's help.
    pub value_name: &'static str,
    pub help: &'static str,
    pub kind: FilterKind,
    pub listings: &'static [Listing],
    /// Parses a value and sets it.
    pub set: fn(&mut Filters, &str) -> Result<(), String>,
    /// Prints the value, if it is set, as `set` reads it.
    pub get: fn(&Filters) -> Option<String>,
}

macro_rules! filters {
    ($($field:ident: $value:ty {
        name: $name:literal, label: $label:literal, value_name: $value_name:literal,
        kind: $kind:expr, parse: $parse:expr, help: $help:literal, listings: [$($listing:ident),*],
    })*) => {
        /// The value of each filter. An item must meet all that are set.
        #[derive(Clone, Debug, Default)]
        pub struct Filters {
            $(#[doc = $help] pub $field: Option<$value>,)*
        }

        pub static FILTERS: &[Filter] = &[$(Filter {
            name: $name,
            label: $label,
            value_name: $value_name,
            help: $help,
            kind: $kind,
            listings: &[$(Listing::$listing),*],
            set: |filters, text| $parse(text).map(|value| filters.$field = Some(value)),
            get: |filters| filters.$field.as_ref().map(ToString::to_string),
        },)*];
    };
}

filters! {
    src_ip: Prefixes {
        name: "src_ip", label: "Source", value_name: "ADDR", kind: FilterKind::Prefix, parse: str::parse,
        help: "The flow's source address, a prefix that holds it, or a name or label of the inventory",
        listings: [Flows, Events, Why, Incidents, Paths, Packets, Traffic, Watch],
    }
    src_port: u16 {
        name: "src_port", label: "Source port", value_name: "PORT", kind: U16, parse: parse_number,
        help: "The flow's source port",
        listings: [Flows, Events, Why, Incidents, Paths, Packets, Traffic, Watch],
    }
    dst_ip: Prefixes {
        name: "dst_ip", label: "Destination", value_name: "ADDR", kind: FilterKind::Prefix, parse: str::parse,
        help: "The flow's destination address, a prefix that holds it, or a name or label of the inventory",
        listings: [Flows, Events, Why, Incidents, Paths, Packets, Traffic, Watch],
    }
    dst_port: u16 {
        name: "dst_port", label: "Dest. port", value_name: "PORT", kind: U16, parse: parse_number,
        help: "The flow's destination port",
        listings: [Flows, Events, Why, Incidents, Paths, Packets, Traffic, Watch],
    }
    protocol: u8 {
        name: "protocol", label: "Protocol", value_name: "PROTOCOL", kind: FilterKind::Protocol, parse: parse_protocol,
        help: "The flow's IP protocol: tcp, udp, icmp, icmpv6, sctp or a number",
        listings: [Flows, Events, Why, Incidents, Paths, Packets, Traffic, Watch],
    }
    qp: u32 {
        name: "qp", label: "Queue pair", value_name: "QP", kind: FilterKind::Number(MAX_QP), parse: parse_qp,
        help: "The destination queue pair of a RoCEv2 flow, such as 45 or 0x2d, or 0 for flows without one",
        listings: [Flows, Events, Why, Incidents, Paths, Packets, Traffic, Watch],
    }
    vlan: u16 {
        name: "vlan", label: "VLAN", value_name: "ID", kind: U16, parse: parse_number,
        help: "The flow's VLAN, or 0 for flows without one",
        listings: [Packets],
    }
    vni: u32 {
        name: "vni", label: "VNI", value_name: "ID", kind: U32, parse: parse_number,
        help: "The virtual network that the flow is tunnelled in",
        listings: [Packets],
    }
    node: NodeIds {
        name: "node", label: "Node", value_name: "ID", kind: U32, parse: str::parse,
        help: "A switch that the flow passes through, or at which the event happened, by its ID or name",
        listings: [Flows, Events, Why, Incidents, Paths, Traffic, Stats, Thresholds],
    }
    egress_port: u16 {
        name: "egress_port", label: "Egress port", value_name: "PORT", kind: U16, parse: parse_number,
        help: "The switch's egress port, by its number, or by its name if the node is given",
        listings: [Events, Why, Incidents, Stats, Thresholds],
    }
    queue_id: u8 {
        name: "queue_id", label: "Queue", value_name: "ID", kind: U8, parse: parse_number,
        help: "The egress port's queue",
        listings: [Events, Why, Incidents, Stats, Thresholds],
    }
    types: NameList<EventType> {
        name: "type", label: "Type", value_name: "TYPE", kind: FilterKind::Names, parse: str::parse,
        help: "The event's type, such as flow_path or congestion; separate several with commas",
        listings: [Flows, Events],
    }
    reasons: NameList<Reason> {
        name: "reason", label: "Reason", value_name: "REASON", kind: FilterKind::Names, parse: str::parse,
        help: "The event's reason, such as new, change or start; separate several with commas",
        listings: [Flows, Events],
    }
    kinds: NameList<IncidentKind> {
        name: "kind", label: "Kind", value_name: "KIND", kind: FilterKind::Names, parse: str::parse,
        help: "The incident's kind, such as congestion or slow_hop; separate several with commas",
        listings: [Incidents],
    }
    severities: NameList<Severity> {
        name: "severity", label: "Severity", value_name: "SEVERITY", kind: FilterKind::Names, parse: str::parse,
        help: "The incident's severity: info, warning or critical; separate several with commas",
        listings: [Incidents],
    }
    event: EventId {
        name: "event", label: "Event", value_name: "ID", kind: FilterKind::EventId, parse: str::parse,
        help: "The id of the event that started or ended the congestion to explain",
        listings: [Why],
    }
    since: When {
        name: "since", label: "Since", value_name: "WHEN", kind: FilterKind::Time, parse: str::parse,
        help: "The start of the period: a time such as 14:05, or a duration before now such as 5m",
        listings: [Flows, Events, Why, Incidents, Paths, Packets, Stats, Gaps, Period],
    }
    until: When {
        name: "until", label: "Until", value_name: "WHEN", kind: FilterKind::Time, parse: str::parse,
        help: "The end of the period: a time such as 14:05, or a duration before now such as 5m",
        listings: [Events, Why, Incidents, Packets, Stats, Gaps, Period],
    }
    at: When {
        name: "at", label: "At", value_name: "WHEN", kind: FilterKind::Time, parse: str::parse,
        help: "The moment to look at: a time such as 14:05, or a duration before now such as 5m",
        listings: [Flows, Paths, Traffic, Topology, Period],
    }
    tz: Zone {
        name: "tz", label: "Time zone", value_name: "ZONE", kind: FilterKind::Zone, parse: str::parse,
        help: "The time zone of times that name none, in place of the local one",
        listings: [Flows, Events, Why, Incidents, Paths, Packets, Traffic, Stats, Gaps, Topology, Period],
    }
}

const U8: FilterKind = FilterKind::Number(u8::MAX as u32);
const U16: FilterKind = FilterKind::Number(u16::MAX as u32);
const U32: FilterKind = FilterKind::Number(u32::MAX);

impl Filter {
    /// The commands' flag, without its two dashes.
    pub fn flag(&self) -> String {
        self.name.replace('_', "-")
    }

    /// Whether it also takes a name from the inventory, which `set` knows nothing of.
    pub fn takes_name(&self) -> bool {
        matches!(self.name, "node" | "egress_port" | "src_ip" | "dst_ip")
    }

    /// The names that a filter of the kind [`FilterKind::Names`] takes.
    pub fn choices(&self) -> Vec<&'static str> {
        match self.name {
            "type" => EventType::ALL.iter().map(|kind| kind.name()).collect(),
            "reason" => Reason::ALL.iter().map(|reason| reason.name()).collect(),
            "kind" => IncidentKind::ALL.iter().map(|kind| kind.name()).collect(),
            "severity" => Severity::ALL.iter().map(|severity| severity.name()).collect(),
            _ => Vec::new(),
        }
    }
}

impl Filters {
    /// The query parameters that say the same. A duration stays one, so an appliance counts back on its own clock.
    pub fn parameters(&self) -> Vec<(&'static str, String)> {
        FILTERS.iter().filter_map(|filter| Some((filter.name, (filter.get)(self)?))).collect()
    }

    pub fn flow_filter(&self, now: Timestamp) -> FlowFilter {
        let Self { src_ip, dst_ip, src_port, dst_port, protocol, qp, node, since, .. } = self.clone();
        let since = since.map(|since| since.resolve(now));
        FlowFilter { src_ip, dst_ip, src_port, dst_port, protocol, qp, node, since }
    }

    pub fn event_query(&self, now: Timestamp) -> EventQuery {
        EventQuery {
            filter: self.flow_filter(now),
            types: self.types.clone().map_or_else(Vec::new, |list| list.0),
            reasons: self.reasons.clone().map_or_else(Vec::new, |list| list.0),
            egress_port: self.egress_port,
            queue_id: self.queue_id,
            until: self.until(now),
        }
    }

    pub fn until(&self, now: Timestamp) -> Option<Timestamp> {
        self.until.map(|until| until.resolve(now))
    }

    pub fn at(&self, now: Timestamp) -> Option<Timestamp> {
        self.at.map(|at| at.resolve(now))
    }

    /// Whether `type` and `reason` allow the events that describe a live flow.
    pub fn admits_live_flows(&self) -> bool {
        let of_flow = [EventType::FlowPath, EventType::FlowLatency, EventType::HopLatency];
        let live = [Reason::New, Reason::Change, Reason::Refresh];
        self.types.as_ref().is_none_or(|types| types.0.iter().any(|kind| of_flow.contains(kind)))
            && self.reasons.as_ref().is_none_or(|reasons| reasons.0.iter().any(|it| live.contains(it)))
    }
}

impl From<&EventQuery> for Filters {
    fn from(query: &EventQuery) -> Self {
        let FlowFilter { src_ip, dst_ip, src_port, dst_port, protocol, qp, node, since } =
            query.filter.clone();
        Self {
            egress_port: query.egress_port,
            queue_id: query.queue_id,
            types: (!query.types.is_empty()).then(|| NameList(query.types.clone())),
            reasons: (!query.reasons.is_empty()).then(|| NameList(query.reasons.clone())),
            since: since.map(When::At),
            until: query.until.map(When::At),
            ..Self { src_ip, dst_ip, src_port, dst_port, protocol, qp, node, ..Self::default() }
        }
    }
}

pub fn parse_number<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|error| format!("`{text}` is not usable: {error}"))
}

/// A time, or a duration before now. In a capture, now is the capture's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    At(Timestamp),
    Ago(Span),
}

impl When {
    pub fn resolve(self, now: Timestamp) -> Timestamp {
        match self {
            Self::At(time) => time,
            Self::Ago(age) => now - age,
        }
    }
}

impl FromStr for When {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Span::refuse_months(text)?;
        let age = if text.trim() == "now" { "0" } else { text.trim().trim_end_matches(" ago") };
        (age.parse().map(Self::Ago).or_else(|_| text.parse().map(Self::At))).map_err(|_| {
            format!("`{text}` is neither a duration such as 5m nor a time such as 2026-01-05T10:00:00Z")
        })
    }
}

impl Display for When {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(time) => time.fmt(out),
            Self::Ago(age) => age.fmt(out),
        }
    }
}

/// Names with commas between them.
#[derive(Clone, Debug)]
pub struct NameList<T>(pub Vec<T>);

impl<T: FromStr<Err: Display>> FromStr for NameList<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names = text.split(',').map(|name| name.trim().parse().map_err(|error| format!("{error}")));
        names.collect::<Result<_, _>>().map(Self)
    }
}

impl<T: Display> Display for NameList<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&Vec::from_iter(self.0.iter().map(T::to_string)).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_filter_prints_what_it_reads_and_refuses_the_rest() {
        for filter in FILTERS {
            let (good, bad) = match filter.kind {
                FilterKind::Prefix => (vec!["10.0.0.0/8".into(), "2001:db8::1/128".into()], "10.0.0".into()),
                FilterKind::Protocol => (vec!["17".into()], "256".into()),
                FilterKind::Number(most) => (vec![most.to_string()], (u64::from(most) + 1).to_string()),
                FilterKind::Time => {
                    (vec![Span(90_000_000_001).to_string(), Timestamp(1 << 60).to_string()], "1M".into())
                }
                FilterKind::Names => (vec![filter.choices().join(",")], "new,drop".into()),
                FilterKind::Zone => (vec!["UTC".into(), "+02:00".into()], "Mars/Olympus".into()),
                FilterKind::EventId => (vec!["0a".repeat(16)], "z".to_owned()),
            };
            let mut filters = Filters::default();
            for text in good {
                (filter.set)(&mut filters, &text).unwrap();
                assert_eq!(filters.parameters(), [(filter.name, text)]);
            }
            assert!((filter.set)(&mut filters, &bad).is_err(), "{} took {bad}", filter.name);
        }
    }
}
