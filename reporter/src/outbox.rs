//! Numbers records, picks their collector and packs them as DTA reports.

use hopscope_detect::SetNews;
use hopscope_model::{Counts, FlowKey, LinkKey, Timestamp};
use hopscope_wire::PacketBatch;
use hopscope_wire::dta::{Aggregation, Flags, Header, Origin, Postcard, Primitive, Spread, Target};
use hopscope_wire::memory::SizeClass;
use hopscope_wire::record::{Content, MAX_KEY_LEN, Record, Shape, TRAFFIC_KEY, encode_flow_key};

/// One list for all of a flow's records, however its path grows, keeps them in order.
const FLOW_LIST: SizeClass = SizeClass::Large;
const PORT_LIST: SizeClass = SizeClass::Medium;
const CLASSES: usize = SizeClass::ALL.len();
/// The stores, the lists, the postcards, and Key-Increment with Sketch-Merge.
const LANES: usize = AGGREGATION_LANE + 1;
const POSTCARD_LANE: usize = 2 * CLASSES;
const AGGREGATION_LANE: usize = POSTCARD_LANE + 1;

/// What has gone to one collector.
#[derive(Clone, Default)]
struct Route {
    last_flow_append: u32,
    /// By lane. The low half is the next sequence number.
    sent: [u64; LANES],
}

pub struct Outbox {
    origin: Origin,
    copies: u8,
    stamp: u32,
    spread: Spread,
    /// Essential goes on every Append, and immediate on those that tell of congestion starting or deepening.
    flags: Flags,
    routes: Vec<Route>,
    /// A batch for each collector and lane, so that segmentation offload gets long trains of one length.
    pub batches: Vec<PacketBatch>,
    pub key_writes: u64,
    pub appends: u64,
    pub postcards: u64,
    /// Those of the Appends that carry statistics.
    pub statistics: u64,
}

impl Outbox {
    pub fn new(origin: Origin, copies: u8) -> Self {
        let (spread, flags, routes, batches) = Default::default();
        let mut outbox = Self {
            origin,
            copies,
            stamp: 0,
            spread,
            flags,
            routes,
            batches,
            key_writes: 0,
            appends: 0,
            postcards: 0,
            statistics: 0,
        };
        outbox.deliver_to(Spread::default(), Flags::default());
        outbox
    }

    pub fn deliver_to(&mut self, spread: Spread, flags: Flags) {
        self.routes.resize(spread.collectors(), Route::default());
        self.batches.resize_with(spread.collectors() * LANES, PacketBatch::default);
        (self.spread, self.flags) = (spread, flags);
    }

    pub fn batches_for(&mut self, collector: usize) -> &mut [PacketBatch] {
        &mut self.batches[collector * LANES..][..LANES]
    }

    /// Key-Writes, postcards among them, and Appends.
    pub fn sent_to(&self, collector: usize) -> (u64, u64) {
        let sent = &self.routes[collector].sent;
        let appends = sent[CLASSES..POSTCARD_LANE].iter().sum();
        (sent[..AGGREGATION_LANE].iter().sum::<u64>() - appends, appends)
    }

    pub fn aggregations_to(&self, collector: usize) -> u64 {
        self.routes[collector].sent[AGGREGATION_LANE]
    }

    pub fn aggregations(&self) -> u64 {
        self.aggregations_to(self.spread.owner(TRAFFIC_KEY))
    }

    pub fn aggregate(&mut self, report: Aggregation<'_>) {
        let collector = self.spread.owner(TRAFFIC_KEY);
        let flags = Flags::default().with(Flags::ESSENTIAL, self.flags.has(Flags::ESSENTIAL));
        let sent = &mut self.routes[collector].sent[AGGREGATION_LANE];
        report.append_to(
            self.origin,
            *sent as u32,
            flags,
            &mut self.batches[collector * LANES + AGGREGATION_LANE],
        );
        *sent += 1;
    }

    pub fn owner_of_flow(&self, flow: &FlowKey) -> usize {
        if self.spread.collectors() == 1 {
            0
        } else {
            self.spread.owner(encode_flow_key(flow, &mut [0; MAX_KEY_LEN]))
        }
    }

    #[inline(always)]
    fn owner(&self, content: &Content<'_>) -> usize {
        if self.spread.collectors() == 1 {
            0
        } else {
            self.spread.owner(content.spread_key(&mut [0; MAX_KEY_LEN]))
        }
    }

    #[inline]
    pub fn record<'a>(&mut self, time: Timestamp, refresh: bool, content: Content<'a>) -> Record<'a> {
        self.stamp = self.stamp.wrapping_add(1).max(1);
        let is_ordered = self.flags.has(Flags::ESSENTIAL);
        Record {
            origin: self.origin,
            stamp: self.stamp,
            time,
            refresh,
            keeps_time: true,
            is_ordered,
            content,
        }
    }

    /// Writes a flow's slots, and with `append` its list too.
    #[inline(always)]
    pub fn send_flow(&mut self, record: &Record<'_>, append: bool) {
        let (shape, collector) = (record.shape(), self.owner(&record.content));
        if append {
            self.routes[collector].last_flow_append = record.stamp;
            self.push_append(collector, FLOW_LIST, record, false);
        }
        let key_write = Primitive::KeyWrite {
            copies: self.copies,
            key_len: shape.key_len as u8,
            after: self.routes[collector].last_flow_append,
        };
        self.key_writes += 1;
        // The usual class gets code of its own, in which every length is a constant.
        match SizeClass::fitting(shape.len) {
            SizeClass::Medium => {
                self.push(collector, key_write, SizeClass::Medium, Flags::default(), record, shape)
            }
            class => self.push(collector, key_write, class, Flags::default(), record, shape),
        }
    }

    /// Appends what has no slot: a drop, or the state of a queue or link.
    pub fn append(&mut self, time: Timestamp, refresh: bool, content: Content<'_>) {
        let is_urgent = matches!(content, Content::Queue { sample, .. }
            if sample.peak > 0 && sample.occupancy == Some(sample.peak));
        let record = self.record(time, refresh, content);
        self.push_append(self.owner(&content), PORT_LIST, &record, is_urgent);
    }

    pub fn append_statistics(&mut self, time: Timestamp, rows: &[u8]) {
        let record = self.record(time, false, Content::Statistics { rows });
        self.statistics += 1;
        self.push_append(self.owner_of_statistics(), SizeClass::Large, &record, false);
    }

    pub fn owner_of_statistics(&self) -> usize {
        self.owner(&Content::Statistics { rows: &[] })
    }

    /// Appends news of a flow that its slots do not hold.
    pub fn append_to_flow(&mut self, time: Timestamp, content: Content<'_>) {
        let record = self.record(time, false, content);
        self.push_append(self.owner(&content), FLOW_LIST, &record, false);
    }

    /// Any collector may have flows of a set, so each gets it.
    pub fn append_set_news(&mut self, news: SetNews) {
        hopscope_wire::sets::for_each_record(&news, |time, refresh, content| {
            let (record, owner) = (self.record(time, refresh, content), self.owner(&content));
            let is_for_all = matches!(content, Content::SetPart { .. });
            for collector in (0..self.routes.len()).filter(|collector| is_for_all || *collector == owner) {
                self.push_append(collector, FLOW_LIST, &record, false);
            }
        });
    }

    pub fn append_counts(&mut self, time: Timestamp, refresh: bool, counts: &Counts) {
        let numbers = &Vec::from_iter(counts.numbers().into_iter().map(u64::to_be_bytes));
        let Some(&flow) = counts.flow() else {
            let queue = counts.link().unwrap_or(LinkKey::new(u32::MAX, None)).queue(0);
            return self.append(time, refresh, Content::PortCounts { queue, numbers });
        };
        let record = self.record(time, refresh, Content::FlowCounts { flow, numbers });
        self.push_append(self.owner(&record.content), FLOW_LIST, &record, false);
    }

    /// A postcard is a Key-Write of one hop, and is counted as one.
    pub fn send_postcard(&mut self, postcard: Postcard) {
        let collector = self.owner_of_flow(&postcard.flow);
        let sent = &mut self.routes[collector].sent[POSTCARD_LANE];
        postcard.emit(
            self.origin,
            *sent as u32,
            self.batches[collector * LANES + POSTCARD_LANE].push(Postcard::LEN),
        );
        *sent += 1;
        self.key_writes += 1;
        self.postcards += 1;
    }

    fn push_append(&mut self, collector: usize, list: SizeClass, record: &Record<'_>, is_urgent: bool) {
        let flags = Flags::default()
            .with(Flags::ESSENTIAL, self.flags.has(Flags::ESSENTIAL))
            .with(Flags::IMMEDIATE, is_urgent && self.flags.has(Flags::IMMEDIATE));
        self.appends += 1;
        self.push(collector, Primitive::Append, list, flags, record, record.shape());
    }

    #[inline(always)]
    fn push(
        &mut self,
        collector: usize,
        primitive: Primitive,
        class: SizeClass,
        flags: Flags,
        record: &Record<'_>,
        shape: Shape,
    ) {
        let header = Header { primitive, target: Target::Class(class), flags };
        let lane = class as usize + if primitive == Primitive::Append { CLASSES } else { 0 };
        let sent = &mut self.routes[collector].sent[lane];
        let sequence = *sent as u32;
        *sent += 1;
        let packet = self.batches[collector * LANES + lane].push(header.encoded_len() + class.body_len());
        record.emit(shape, header.emit(self.origin, sequence, packet));
    }
}
