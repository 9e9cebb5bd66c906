//! DTA into a translator, over a link that loses, repeats and forges, into a collector; and receipts back.

use hopscope_collector::Collector;
use hopscope_model::{Span, Timestamp};
use hopscope_net::{DeliveryConfig, RetransmitBuffer};
use hopscope_translator::Translator;
use hopscope_wire::control::Descriptor;
use hopscope_wire::dta::{
    Aggregation, Flags, Header, KeyIncrement, MAX_REPORT_LEN, Merge, Origin, Primitive, Receipt, SketchShape,
    Target,
};
use hopscope_wire::memory::CounterStore;
use hopscope_wire::roce::{IcrcPath, Operation, Packet, Psn};
use hopscope_wire::{PacketBatch, Train};

use crate::rig::{self, COLLECTOR, Events, SENDER, TRANSLATOR};
use crate::script::{AFTER_1_S, AFTER_5_S, AFTER_12_MS, START, Step, script, steps, take};
use crate::{checks, samples};

// The kinds of step. Any other is a datagram for the translator.
const KEPT: u8 = 8;
const KEPT_AND_LOST: u8 = 9;
const WRITES_LOST: u8 = 10;
const FORGED_REPLY: u8 = 11;
const FORGED_RECEIPT: u8 = 12;
const STORED: u8 = 13;
const DISCONNECT: u8 = 14;
const CONNECT: u8 = 15;

struct Site {
    retransmit: RetransmitBuffer,
    translator: Translator,
    collector: Collector,
    memory: Descriptor,
}

impl Site {
    fn take(&mut self, Step { kind, now, mut bytes }: Step<'_>) {
        let translator = &mut self.translator;
        match kind {
            FORGED_REPLY => {
                let ([syndrome, ahead], mut batch) = (take(&mut bytes), PacketBatch::default());
                let operation = Operation::Acknowledge { syndrome, message_count: 0, original: None };
                let psn = Psn::new(self.memory.first_psn).previous().plus(ahead.into());
                Packet { queue_pair: 17, psn, ack_requested: false, operation }.append_to(&mut batch);
                IcrcPath::new(COLLECTOR, TRANSLATOR).sign(&mut batch);
                for reply in batch.packets().chain([bytes]) {
                    translator.receive_replies(now, COLLECTOR, Train::single(reply));
                }
            }
            FORGED_RECEIPT => self.retransmit.take_receipt(bytes),
            STORED => translator.hear_stored(now, take(&mut bytes).map(u32::from)),
            DISCONNECT => translator.disconnect(),
            CONNECT => {
                self.memory = self.collector.connect(now, translator.requester()).unwrap();
                translator.connect(&self.memory);
            }
            _ => {
                if matches!(kind, KEPT | KEPT_AND_LOST) && (1..=MAX_REPORT_LEN).contains(&bytes.len()) {
                    let mut batch = PacketBatch::default();
                    batch.push(bytes.len()).copy_from_slice(bytes);
                    self.retransmit.note(&batch);
                }
                if kind != KEPT_AND_LOST {
                    translator.receive(now, SENDER, Train::single(bytes));
                }
            }
        }
        self.exchange(now, kind == WRITES_LOST);
    }

    fn exchange(&mut self, now: Timestamp, are_writes_lost: bool) {
        let Self { retransmit, translator, collector, .. } = self;
        retransmit.tick(now);
        retransmit.output.trains().for_each(|train| translator.receive(now, SENDER, train));
        retransmit.output.clear();
        for receipt in translator.receipts().packets() {
            assert!(Receipt::parse(receipt).is_some());
            retransmit.take_receipt(receipt);
        }
        translator.receipts().clear();
        translator.tick(now);
        let writes = translator.output();
        writes
            .trains()
            .filter(|_| !are_writes_lost)
            .for_each(|train| collector.receive(now, TRANSLATOR, train));
        writes.clear();
        collector.replies().trains().for_each(|train| translator.receive_replies(now, COLLECTOR, train));
        collector.replies().clear();
        collector.tick(now);
    }

    fn check(&self) {
        let mut ledger = self.collector.ledger();
        ledger.translator = Some(self.translator.ledger());
        checks::ledger(&ledger);
        checks::writes_were_sound(&ledger);
    }
}

pub fn run(input: &[u8]) {
    let (config, events) = (rig::config(), Events::default());
    let (mut translator, mut collector) =
        (Translator::new(&config.translator), rig::collector(&config, &events));
    let memory = collector.connect(START, translator.requester()).unwrap();
    translator.connect(&memory);
    let retransmit = RetransmitBuffer::new(&DeliveryConfig { buffer: 8, ..DeliveryConfig::default() });
    let (mut site, mut now) = (Site { retransmit, translator, collector, memory }, START);
    for step in steps(input) {
        now = step.now;
        site.take(step);
    }
    site.check();
    for pause in [15, 30, 3000] {
        site.exchange(now + Span::from_millis(pause), false);
    }
    site.translator.stop();
    site.check();
    checks::query(&site.collector);
    checks::events(&events.take());
}

/// What hopscope's reporter sends only when it counts traffic, and what only other systems send.
pub fn others(flags: Flags) -> Vec<Vec<u8>> {
    let (origin, start, mut batch) = (Origin { reporter: 1, epoch: 1 }, START, PacketBatch::default());
    let shape = SketchShape { layout: 1, columns: 3, length: Span::from_secs(1) };
    let increment =
        |store| KeyIncrement { store, copies: 2, key: b"\x20\0\0\x01\0\0\0\x07", amounts: [1, 99] };
    let sketch = [
        Aggregation::Join { start, shape, remaining: shape.length },
        Aggregation::Column { start, number: 0, merge: Merge::Sum, cells: &[1; _] },
        Aggregation::Column { start, number: 2, merge: Merge::Max(48), cells: &[2; _] },
        Aggregation::End { start, columns_sent: 2 },
    ];
    let increments = CounterStore::ALL.map(|store| Aggregation::KeyIncrement(increment(store)));
    for (sequence, report) in (0..).zip(increments.into_iter().chain(sketch)) {
        report.append_to(origin, sequence, flags, &mut batch);
    }
    let key_write = Primitive::KeyWrite { copies: 2, key_len: 4, after: 0 };
    for (primitive, id, len) in [(key_write, 0, 8), (key_write, 1, 8), (Primitive::Append, 0, 4)] {
        let header = Header { primitive, target: Target::Declared(id), flags };
        header.emit(origin, 0, batch.push(header.encoded_len() + len))[3] = 1;
    }
    let prototypes: [&[u8]; 3] = [
        b"\x01\0\x40\x02\0\0\0\x01abcd",
        b"\x02\0\x80\0\0\0\0abcd",
        b"\x03\0\0\x02\0\0\0\x01\0\0\0\0\0\0\0\x05",
    ];
    batch.packets().chain(prototypes).map(Vec::from).collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let essential = Flags::ESSENTIAL.with(Flags::IMMEDIATE, true);
    let rough = [KEPT, KEPT_AND_LOST, KEPT | AFTER_12_MS, WRITES_LOST, AFTER_12_MS, KEPT, CONNECT, STORED];
    let mut seeds = Vec::new();
    for (flags, kinds) in [(Flags::default(), &[0, 0, 0, 0, 0, 0, 0, AFTER_1_S]), (essential, &rough)] {
        let all = samples::dta(flags).into_iter().skip(30).chain([others(flags)]);
        seeds.extend(all.map(|packets| script(kinds.iter().copied().cycle().zip(packets))));
    }
    let (append, receipt) =
        (b"\x82\x01\x40\x01\0\x01\0\x01\0\0\0\0body", b"\x91\x01\0\0\0\x01\0\x01\0\0\0\0");
    seeds.push(script([
        (KEPT_AND_LOST, &append[..]),
        (FORGED_RECEIPT, &[receipt, &append[..4], b"\0\0\0\0\0\0\0\x01"].concat()),
        (0, b"\x90\x01\0\0\0\x01\0\x01\0\0\0\x05\x82\x01\x40\x01\0\0\0\0"),
        (WRITES_LOST | AFTER_12_MS, append),
        (FORGED_REPLY, b"\x60\x01"),
        (DISCONNECT | AFTER_5_S, b""),
    ]));
    seeds
}
