//! A journal with its index, and seeded events for them.

use std::path::Path;
use std::sync::Arc;

use hopscope_explain::{History, Lookup, Record, RecordKind};
use hopscope_index::{HistoryConfig, Index, IndexSettings, Past, Periods};
use hopscope_journal::{Journal, JournalConfig};
use hopscope_model::{Body, Event, FlowKey, LinkKey, PathHop, Reading, Reason, Span, Timestamp};

pub const START: Timestamp = Timestamp(1_767_607_200_000_000_000);
pub const PERIODS: Periods = Periods { refresh: Span::from_secs(10), expiry: Span::from_secs(30) };

pub struct Site {
    pub index: Index,
    pub journal: Arc<Journal>,
}

pub fn open_journal(folder: &Path, is_indexed: bool) -> Arc<Journal> {
    let config = JournalConfig { max_mib: 1, is_indexed, ..JournalConfig::default() };
    Arc::new(Journal::open(folder, &config).unwrap())
}

impl Site {
    /// The journal has 1 MiB.
    pub fn open(folder: &Path, config: &HistoryConfig) -> Self {
        let (journal, settings) = (
            open_journal(folder, true),
            IndexSettings { config, periods: PERIODS, is_live: false, is_temporary: true },
        );
        Self { index: Index::start(folder, &journal, settings).unwrap(), journal }
    }

    pub fn add(&self, events: &[Event]) -> Past {
        events.chunks(2000).for_each(|batch| self.journal.append(batch.to_vec(), None));
        self.index.finish().unwrap();
        self.index.reader().past(Vec::new())
    }

    /// Waits until the journal is within its limit again.
    pub fn await_retirement(&self) {
        while self.journal.ledger().bytes > 1 << 20 {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }
}

pub fn all<H: History<Error: std::fmt::Debug>>(history: &mut H, kind: RecordKind) -> Vec<Record> {
    history.records(&Lookup { kind, limit: usize::MAX, ..Lookup::default() }).unwrap().items
}

pub fn flow(number: u32) -> FlowKey {
    FlowKey::v4((0x0a00_0000 + number).into(), [10, 9, 9, 9].into(), 17, number as u16 % 7, 80)
}

pub fn drop_at(node_id: u32, number: u32) -> Body {
    Body::Drop {
        flow: flow(number),
        link: LinkKey::new(node_id, Some(1)),
        queue_id: 0,
        code: 80,
        name: "acl_deny".into(),
    }
}

/// Flows that begin, refresh, change and expire, with congestion and drops among them. A round lasts 10 s.
pub fn story(seed: u64, flows: u32, rounds: u64) -> Vec<Event> {
    let (mut random, mut events) = (fastrand::Rng::with_seed(seed), Vec::new());
    let mut live = vec![None::<(u32, u64)>; flows as usize];
    let path = |middle| [1, middle, 9].map(|node| PathHop::new(node, Some(middle as u16), None))[..].into();
    for (round, number) in (0..rounds).flat_map(|round| (0..flows).map(move |number| (round, number))) {
        let time = START
            + PERIODS.refresh.times(round)
            + Span(PERIODS.refresh.0 / u64::from(flows) * u64::from(number));
        let mut emit = |time, reason, body| events.push(Event::new(events.len() as u64, time, reason, body));
        let (flow, known) = (flow(number), live[number as usize]);
        let on = |middle, previous: Option<u32>| Body::FlowPath {
            flow,
            path: path(middle),
            previous: previous.map(|it| Box::new(path(it))),
            sets: Default::default(),
        };
        if let Some((middle, _)) = known.filter(|_| random.u8(..10) == 0) {
            live[number as usize] = None;
            emit(time, Reason::Expired, on(middle, None));
            continue;
        }
        let middle =
            known.filter(|_| random.u16(..500) > 0).map_or_else(|| random.u32(2..6), |(middle, _)| middle);
        let value =
            known.filter(|_| random.u8(..5) > 0).map_or_else(|| random.u64(..1 << 20), |(_, value)| value);
        let reason =
            |is_same| known.map_or(Reason::New, |_| if is_same { Reason::Refresh } else { Reason::Change });
        let (left, previous) = known.unzip();
        emit(time, reason(left == Some(middle)), on(middle, left.filter(|left| *left != middle)));
        let reading = Reading { value, previous };
        emit(time, reason(previous == Some(value)), Body::FlowLatency { flow, reading });
        emit(
            time,
            reason(previous == Some(value)),
            Body::HopLatency { flow, node_id: 9, hop: 2, egress_port: None, reading },
        );
        live[number as usize] = Some((middle, value));
        match random.u32(..flows) {
            0 => emit(time, Reason::Dropped, drop_at(random.u32(20..40), number)),
            1 => {
                let (queue, peak) =
                    (LinkKey::new(random.u32(40..60), Some(1)).queue(0), random.u32(1000..9000));
                for (reason, duration) in [(Reason::Start, Span(0)), (Reason::End, Span(5000))] {
                    emit(
                        time + duration,
                        reason,
                        Body::Congestion {
                            queue,
                            peak,
                            duration,
                            flows: vec![flow],
                            blame: Default::default(),
                        },
                    );
                }
            }
            _ => {}
        }
    }
    events
}
