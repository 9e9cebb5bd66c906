//! RoCEv2 into the responder, and through it any cell into the collector's memory.

use std::sync::Arc;

use hopscope_archive::{Archive, ArchiveSettings, Selection, parquet_of};
use hopscope_collector::{Bookmark, Collector};
use hopscope_model::{FlowKey, Span, Timestamp};
use hopscope_wire::control::{Descriptor, Region, Requester};
use hopscope_wire::detail::PacketStamps;
use hopscope_wire::dta::{Flags, Header, Primitive, SketchShape, Target};
use hopscope_wire::memory::{self, BankLabel, CELL_HEADER_LEN, SizeClass};
use hopscope_wire::record::Record;
use hopscope_wire::roce::{BTH_LEN, ICRC_LEN, IcrcPath, Operation, Packet, Psn};
use hopscope_wire::{PacketBatch, Train};
use parking_lot::Mutex;

use crate::rig::{self, COLLECTOR, Events, TRANSLATOR};
use crate::script::{AFTER_12_MS, START, Step, pick, script, steps, take};
use crate::{checks, samples};

// The kinds of step. Any other is a cell for the next entry of a list.
const SLOT: u8 = 8;
const ANY_CELL: u8 = 9;
const WRITE: u8 = 10;
const FETCH_ADD: u8 = 11;
/// With its queue pair, sequence number and ICRC put right.
const REPAIRED: u8 = 12;
const RAW: u8 = 13;
/// Several of those, of one length.
const TRAIN: u8 = 14;
const CONNECT: u8 = 15;

const REQUESTER: Requester = Requester { address: *TRANSLATOR.ip(), queue_pair: 17 };

struct Writer {
    collector: Collector,
    memory: Descriptor,
    signer: IcrcPath,
    /// How many writes the responder had carried out when it was connected.
    writes_before: u64,
}

fn sealed(cell_len: usize, order: u32, body: &[u8]) -> Vec<u8> {
    let mut cell = vec![0; cell_len];
    memory::seal(&mut cell, order, &body[..body.len().min(cell_len - CELL_HEADER_LEN)]);
    cell
}

/// A record that is read and written again reads the same.
fn check_record(body: &[u8]) {
    let (mut hops, mut again) = Default::default();
    let Some(record) = Record::parse(body, &mut hops) else { return };
    let mut written = vec![0; record.shape().len];
    record.emit(record.shape(), &mut written);
    assert_eq!(Record::parse(&written, &mut again), Some(record));
    assert_eq!(Record::time_of(body), Some(record.time));
}

impl Writer {
    fn writes(&self) -> u64 {
        self.collector.ledger().responder.unwrap().writes
    }

    fn region(&self, number: u8) -> Region {
        let (memory, aggregates) = (&self.memory, self.memory.aggregates);
        let declared =
            [memory.declared_stores[0].region, memory.declared_lists[0].region, aggregates.sketches];
        pick([declared, memory.stores, memory.lists, aggregates.counters].as_flattened(), number)
    }

    /// Each packet's own sequence number is taken as its distance from the one expected.
    fn send<'a>(&mut self, now: Timestamp, packets: impl IntoIterator<Item = &'a [u8]>) {
        let mut batch = PacketBatch::default();
        let first = self.memory.first_psn + (self.writes() - self.writes_before) as u32;
        for (expected, packet) in (first..).zip(packets) {
            let payload = batch.push(packet.len().clamp(BTH_LEN + ICRC_LEN, 4096).next_multiple_of(4));
            payload.iter_mut().zip(packet).for_each(|(byte, given)| *byte = *given);
            let psn = expected.wrapping_add_signed((payload[11] as i8).into());
            payload[4..8].copy_from_slice(&self.memory.queue_pair.to_be_bytes());
            payload[9..12].copy_from_slice(&psn.to_be_bytes()[1..]);
        }
        self.signer.sign(&mut batch);
        batch.trains().for_each(|train| self.collector.receive(now, TRANSLATOR, train));
    }

    fn request(&mut self, now: Timestamp, operation: Operation<'_>) {
        self.send(now, [&encoded(operation)[..]]);
    }

    fn write(&mut self, now: Timestamp, region: Region, at: u64, data: &[u8], immediate: Option<u32>) {
        let (address, rkey) = (region.address.wrapping_add(at), region.rkey);
        self.request(now, Operation::Write { address, rkey, immediate, data });
    }

    fn take(&mut self, Step { kind, now, mut bytes }: Step<'_>) {
        let word = |bytes: &mut &[u8]| u32::from_be_bytes(take(bytes));
        let [choice] = if matches!(kind, RAW | REPAIRED) { [0] } else { take(&mut bytes) };
        let class = pick(&SizeClass::ALL, choice);
        let (cell_len, list) = (class.cell_len(), class as usize);
        match kind {
            RAW => self.collector.receive(now, TRANSLATOR, Train::single(bytes)),
            REPAIRED => self.send(now, [bytes]),
            TRAIN => self.send(now, bytes.chunks(4 * usize::from(choice).max(4))),
            WRITE => {
                let (at, immediate) = (word(&mut bytes) as i32 as u64, word(&mut bytes).checked_sub(1));
                self.write(now, self.region(choice), at, bytes, immediate);
            }
            FETCH_ADD => {
                let (Region { address, rkey, .. }, at) = (self.region(choice), word(&mut bytes));
                let (address, amount) = (address + u64::from(at), u64::from_be_bytes(take(&mut bytes)));
                self.request(now, Operation::FetchAdd { address, rkey, amount });
            }
            ANY_CELL => {
                let ([len, place], order) = (take(&mut bytes), word(&mut bytes));
                let cell = sealed(pick(&[64, 16, 128, 256], len), order, bytes);
                self.write(now, self.region(choice), u64::from(place) * cell.len() as u64, &cell, None);
            }
            SLOT => {
                let cell = sealed(cell_len, word(&mut bytes), bytes);
                self.write(now, self.memory.stores[list], u64::from(choice) * cell_len as u64, &cell, None);
            }
            CONNECT => {
                self.memory = self.collector.connect(now, REQUESTER).unwrap();
                self.writes_before = self.writes();
            }
            _ => {
                check_record(bytes);
                let (region, head) = (self.memory.lists[list], self.memory.list_heads[list]);
                let at = u64::from(head % region.cells) * cell_len as u64;
                self.write(now, region, at, &sealed(cell_len, head, bytes), None);
                self.memory.list_heads[list] = head.wrapping_add(1);
            }
        }
        assert!(self.collector.replies().packets().all(|reply| Packet::parse(reply).is_some()));
        self.collector.replies().clear();
        self.collector.tick(now);
    }
}

fn encoded(operation: Operation<'_>) -> Vec<u8> {
    let packet = Packet { queue_pair: 0, psn: Psn::new(0), ack_requested: true, operation };
    let mut payload = vec![0; packet.encoded_len()];
    packet.emit(&mut payload);
    assert_eq!(Packet::parse(&payload), Some(packet));
    payload
}

fn archive(sightings: &[(FlowKey, Timestamp, PacketStamps)]) {
    let (folder, config, all) = (tempfile::tempdir().unwrap(), rig::config(), Selection::default());
    let (watch, recorder) = (&config.watch, &config.recorder);
    let settings = ArchiveSettings { watch, recorder, records: false, sink: None };
    let archive = Archive::open(folder.path(), settings).unwrap();
    archive.packets.add(sightings);
    parquet_of(&archive.packets.packets(&all, 100, Default::default()).unwrap().0).unwrap();
    serde_json::to_string(&(archive.packets.flows(&all), archive.packets.plot(&all, 4).unwrap())).unwrap();
}

pub fn run(input: &[u8]) {
    let (events, sightings) = (Events::default(), Arc::new(Mutex::new(Vec::new())));
    let (mut collector, mut sink, watched) =
        (rig::collector(&rig::config(), &events), events.sink(), sightings.clone());
    collector.send_packets_to(Box::new(move |batch| watched.lock().extend_from_slice(batch)));
    collector.resume(None, move |batch, bookmark| {
        assert!(Bookmark::parse(&bookmark.to_text()).is_some());
        sink(batch);
    });
    let (memory, signer) =
        (collector.connect(START, REQUESTER).unwrap(), IcrcPath::new(TRANSLATOR, COLLECTOR));
    let (mut writer, mut now) = (Writer { collector, memory, signer, writes_before: 0 }, START);
    for step in steps(input) {
        now = step.now;
        writer.take(step);
    }
    writer.collector.drain_all(now);
    checks::query(&writer.collector);
    writer.collector.drain_all(now + Span::from_secs(100));
    checks::ledger(&writer.collector.ledger());
    let events = events.take();
    checks::events(&events);
    checks::explain(&events);
    // It takes threads and files, so only some inputs get so far.
    if sightings.lock().len() > 1 && input.len().is_multiple_of(8) {
        archive(&sightings.lock());
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let step = |packet: &Vec<u8>| match Header::parse(packet).ok()? {
        (Header { primitive: Primitive::Append, target: Target::Class(class), .. }, body) => {
            Some((AFTER_12_MS, [&[class as u8], body].concat()))
        }
        (Header { primitive: Primitive::KeyWrite { after, .. }, target: Target::Class(class), .. }, body) => {
            Some((SLOT, [&[class as u8], &after.to_be_bytes()[..], body].concat()))
        }
        _ => None,
    };
    let all = samples::dta(Flags::ESSENTIAL).into_iter().skip(30);
    let mut seeds = Vec::from_iter(all.map(|packets| script(packets.iter().filter_map(step))));
    seeds.iter_mut().for_each(|seed| seed.resize(seed.len().next_multiple_of(8), 0));
    let shape = SketchShape { layout: 1, columns: 0, length: Span::from_secs(1) };
    let label = BankLabel {
        start: START,
        shape,
        reporters: 1,
        reporters_expected: 1,
        is_interrupted: false,
        check: 0,
    };
    let write = encoded(Operation::Write { address: 1 << 40, rkey: 0, immediate: Some(1), data: b"data" });
    seeds.push(script([(ANY_CELL, [&[2, 0, 0], &label.seal()[4..]].concat())]));
    seeds.push(script([
        (ANY_CELL, &b"\x01\x01\0\0\0\0\0abcd"[..]),
        (WRITE, b"\x03\0\0\0\x03\0\0\0\x01unaligned"),
        (FETCH_ADD, b"\x09\0\0\0\x08\0\0\0\0\0\0\0\x01"),
        (RAW, &write),
        (REPAIRED, &write),
        (CONNECT, b""),
    ]));
    let memory = rig::collector(&rig::config(), &Events::default()).connect(START, REQUESTER).unwrap();
    let regions = memory.stores.into_iter().chain(memory.lists).zip(SizeClass::ALL.into_iter().cycle());
    for (Region { address, rkey, cells }, class) in regions {
        let data = &sealed(class.cell_len(), 0, b"body");
        let address = |cell: u32| address + u64::from(cell) * data.len() as u64;
        let write = |cell| encoded(Operation::Write { address: address(cell), rkey, immediate: None, data });
        let train = [0, 1, cells - 1, cells].map(write);
        seeds.push(script([(TRAIN, [vec![(train[0].len() / 4) as u8], train.concat()].concat())]));
    }
    seeds
}
