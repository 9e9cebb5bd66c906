//! Makes events. Times are in milliseconds. Leaf `n` reaches spine `s` by port `s`, and a spine reaches it by port `n`.

use hopscope_explain::{History, Incident, Memory, incidents};
use hopscope_model::{
    Blame, Body, DeadLink, Edge, Event, FlowFilter, FlowKey, FlowSets, LinkKey, Member, Path, PathHop,
    PathSet, Reading, Reason, SetId, Span, Timestamp,
};

pub const FULL_QUEUE: u8 = 71;
pub const OTHER_CODE: u8 = 80;
/// From this number on, flows are RoCEv2 and each goes to a host of its own.
pub const ROCE: u32 = 2_000_000;
pub const SET: SetId = SetId(std::num::NonZeroU64::MIN);

pub fn at(millis: u64) -> Timestamp {
    Timestamp(1_767_607_200_000_000_000) + Span::from_millis(millis)
}

pub fn flow(number: u32) -> FlowKey {
    let (host, port) = if number < ROCE { (9, 80) } else { ((number - ROCE) as u8, 4791) };
    FlowKey::v4((0x0a00_0000 + number).into(), [192, 0, 2, host].into(), 17, 4000, port).with_qp(1)
}

pub fn link(node_id: u32, port: u32) -> LinkKey {
    LinkKey::new(node_id, Some(port as u16))
}

pub fn path([first, spine, last]: [u32; 3]) -> Path {
    let hop = |(node, port): (u32, u32)| PathHop::new(node, Some(port as u16), None);
    [(first, spine), (spine, last), (last, 0)].into_iter().map(hop).collect()
}

#[derive(Default)]
pub struct Events(pub Vec<Event>);

impl Events {
    fn push(&mut self, millis: u64, reason: Reason, body: Body) {
        self.0.push(Event::new(self.0.len() as u64, at(millis), reason, body));
    }

    pub fn drop(&mut self, millis: u64, number: u32, link: LinkKey, code: u8) {
        self.push(
            millis,
            Reason::Dropped,
            Body::Drop { flow: flow(number), link, queue_id: 0, code: code.into(), name: "named".into() },
        );
    }

    pub fn episode(&mut self, (start, end): (u64, u64), link: LinkKey, peak: u32, number: u32) {
        for (millis, reason) in [(start, Reason::Start), (end, Reason::End)] {
            let (duration, flows) = (at(millis).since(at(start)), vec![flow(number)]);
            self.push(
                millis,
                reason,
                Body::Congestion { queue: link.queue(0), peak, duration, flows, blame: Blame::default() },
            );
        }
    }

    pub fn appear(&mut self, millis: u64, number: u32, nodes: [u32; 3], current: Option<SetId>) {
        let sets = FlowSets { current, previous: None };
        self.push(
            millis,
            Reason::New,
            Body::FlowPath { flow: flow(number), path: path(nodes), previous: None, sets },
        );
    }

    pub fn moves(&mut self, millis: u64, number: u32, from: [u32; 3], to: [u32; 3]) {
        let (previous, sets) = (Some(path(from).into()), FlowSets::default());
        self.push(
            millis,
            Reason::Change,
            Body::FlowPath { flow: flow(number), path: path(to), previous, sets },
        );
    }

    /// At the first hop. A flow in a set has a port.
    pub fn wait(
        &mut self,
        millis: u64,
        number: u32,
        (node_id, egress_port): (u32, Option<u16>),
        values: [u64; 2],
    ) {
        let reading = Reading { previous: Some(values[0]), value: values[1] };
        self.push(
            millis,
            Reason::Change,
            Body::HopLatency { flow: flow(number), node_id, hop: 0, egress_port, reading },
        );
    }

    /// From leaf 1 to leaf 2, over spines 100 to 107.
    pub fn set(&mut self, millis: u64) {
        let members = (100..108)
            .map(|spine| Member { path: path([1, spine, 2]), reports: 10, latency: None })
            .collect();
        self.push(millis, Reason::New, Body::PathSet(PathSet { id: SET, members, unlisted: 0 }.into()));
    }

    /// The first of `edges` is blamed, and the others are suspects. It lists flow 0 of 50.
    pub fn dead_link(&mut self, (millis, reason): (u64, Reason), last_seen: u64, edges: &[[u32; 2]]) {
        let mut suspects =
            Vec::from_iter(edges.iter().map(|&[from, to]| Edge { from: link(from, to), to: Some(to) }));
        let (edge, last_seen) = (suspects.remove(0), at(last_seen));
        let dead = DeadLink { edge, last_seen, suspects, flows: vec![flow(0)], flow_count: 50 };
        self.push(millis, reason, Body::DeadLink(dead.into()));
    }

    pub fn memory(&mut self) -> Memory {
        self.0.sort_by_key(|event| event.time);
        Memory::of(&self.0)
    }

    pub fn incidents(&mut self) -> Vec<Incident> {
        list(&mut self.memory(), &FlowFilter::default(), 1000)
    }
}

pub fn list(
    history: &mut impl History<Error: std::fmt::Debug>,
    filter: &FlowFilter,
    limit: usize,
) -> Vec<Incident> {
    let found = incidents(history, &filter.clone().into(), &(), limit).unwrap();
    assert!(!found.is_partial);
    found.items
}
