//! Flows, hops, events and the ledger. No I/O.

mod blame;
mod cancel;
mod clock;
mod counts;
pub mod drop_reasons;
mod event;
mod filter;
mod flow;
mod flow_table;
mod hop;
mod huge_pages;
mod incident;
pub mod ledger;
mod names;
mod node_ids;
mod ongoing;
mod packet;
mod path_column;
mod path_set;
mod prefetch;
mod prefixes;
mod query;
mod retention;
pub mod statistics;
mod time;
mod typed_time;

pub use blame::{
    Basis, Blame, COUNTED_FLOWS, COUNTED_GROUPS, Culprit, CulpritGroup, CulpritLabel, Culprits, Evidence,
    FlowCount, FlowEnd, Group, GroupCount, Grouping, MAX_CULPRITS, Share,
};
pub use cancel::{Cancellation, is_cancelled};
pub use clock::{ClockStep, ClockWatch};
pub use counts::{
    Counted, Counts, Direction, FlowCounts, MAX_MARKING_QUEUES, Mac, Marks, PausePort, UNKNOWN_PRIORITY,
};
pub use event::{Body, Event, EventId, EventType, Reading, Reason, SCHEMA_VERSION, UnknownName};
pub use filter::{FILTERS, Filter, FilterKind, Filters, Listing, NameList, When, parse_number};
pub use flow::{FlowKey, FlowSummary, MAX_QP, ROCE_PORT};
pub use flow_table::FlowTable;
pub use hop::{
    LinkKey, MAX_HOPS, Path, PathHop, QueueKey, UNKNOWN_HOP, fold_node, fold_port, hole_at, is_unordered,
    ordered_part,
};
pub use incident::{IncidentKind, Severity};
pub use names::{EndNames, EventNames, FlowNames, Nameable, Named, Names, PlaceNames, agent_node_id};
pub use node_ids::NodeIds;
pub use ongoing::{CongestionSoFar, OngoingCongestion};
pub use packet::{LossUnknown, Packet};
pub use path_set::{DeadLink, Edge, FlowSets, MAX_MEMBERS, Member, PathSet, SetId, fork};
pub use prefetch::{prefetch, prefetch_whole};
pub use prefixes::Prefixes;
pub use query::{
    EventQuery, FlowFilter, MAX_PAGE, Page, deserialize_prefix, deserialize_prefixes, parse_prefix,
    parse_protocol, parse_qp,
};
pub use retention::{RetentionClock, SkippedTime};
pub use time::{Span, Timestamp};
pub use typed_time::{Period, Zone};
