//! A writer that changes memory under the drain, as a NIC does.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hopscope_collector::{Collector, CollectorConfig, Region};
use hopscope_detect::{FlowSample, Rules};
use hopscope_model::{Body, Event, FlowKey, PathHop, Timestamp};
use hopscope_wire::dta::Origin;
use hopscope_wire::memory::{self, SizeClass};
use hopscope_wire::record::{Content, Record};

const UPDATES: u32 = 10_000_000;
const CLASS: SizeClass = SizeClass::Medium;
const CELL_LEN: usize = CLASS.cell_len();
const SLOTS: u32 = 8192;
const ENTRIES: u32 = 4096;
const NOW: Timestamp = Timestamp(1 << 60);

/// Each update's number is in every part of its cell, so a mix of two shows.
fn cell(update: u32, order: u32) -> [u8; CELL_LEN] {
    let flow = FlowKey::v4(Ipv4Addr::LOCALHOST, Ipv4Addr::LOCALHOST, 17, (update % 1000) as u16, 80);
    let hops = [PathHop::new(update, Some(update as u16 / 2), None); 12];
    let content = Content::Path { flow, sample: FlowSample { hops: &hops, has_holes: false } };
    let record = Record {
        origin: Origin::default(),
        stamp: update,
        time: NOW,
        refresh: false,
        keeps_time: true,
        is_ordered: false,
        content,
    };
    let (mut body, mut cell) = ([0; CLASS.body_len()], [0; CELL_LEN]);
    record.emit(record.shape(), &mut body);
    memory::seal(&mut cell, order, &body);
    cell
}

/// `pause` runs with some cells half written, so that the drain meets them on one core too.
fn write_updates(store: &Region, list: &Region, mut pause: impl FnMut()) {
    let mut random = fastrand::Rng::with_seed(3);
    for update in 1..=UPDATES {
        let (region, place, order) = match update % 2 {
            0 => (store, random.u32(..SLOTS), 0),
            _ => (list, update / 2 % ENTRIES, update / 2),
        };
        let (cell, at, cut) = (cell(update, order), place as usize * CELL_LEN, 8 * random.usize(1..12));
        let mut parts = [(at, &cell[..cut]), (at + cut, &cell[cut..])];
        // A NIC promises no order within a write.
        random.shuffle(&mut parts);
        region.write(parts[0].0, parts[0].1);
        if update % 100_001 == 0 {
            pause();
        }
        region.write(parts[1].0, parts[1].1);
    }
}

#[test]
fn ten_million_racing_updates_never_export_a_torn_record() {
    let check = |events: Vec<Event>| {
        for event in events {
            let Body::FlowPath { flow, path, .. } = event.body else { panic!("{event:?} was never written") };
            let update = path[0].node_id;
            assert_eq!(u32::from(flow.src_port()), update % 1000);
            assert_eq!(path[..], [PathHop::new(update, Some(update as u16 / 2), None); 12]);
        }
    };
    let config = CollectorConfig {
        store_mib: 1,
        list_entries: ENTRIES as usize,
        full_scan: true,
        ..CollectorConfig::default()
    };
    let mut collector = Collector::new(&config, Rules::default(), 0, check).unwrap();
    let (store, list) = (collector.store(CLASS).region().clone(), collector.list(CLASS).clone());
    let drains = Arc::new(AtomicU64::new(0));
    let seen = drains.clone();
    let writer = std::thread::spawn(move || {
        write_updates(&store, &list, || {
            let enough = seen.load(Ordering::SeqCst) + 2;
            while seen.load(Ordering::SeqCst) < enough && Arc::strong_count(&seen) > 1 {
                std::thread::yield_now();
            }
        })
    });
    while !writer.is_finished() {
        collector.drain_all(NOW);
        drains.fetch_add(1, Ordering::SeqCst);
    }
    writer.join().unwrap();
    collector.drain_all(NOW);

    let counts = collector.ledger().collector.unwrap();
    assert!(counts.slots_torn >= 50 && counts.events["flow_path"] > 50_000, "{counts:?}");
    assert!(counts.rejected.is_empty());
    assert_eq!(counts.entries_drained + counts.entries_overwritten, u64::from(UPDATES / 2));
}
