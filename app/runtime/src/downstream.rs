//! The second half of a pipeline: the translator and the collector. Nothing that they do goes back to the
//! reporter, so they may lag behind it on a thread of their own.

use std::net::{Ipv4Addr, SocketAddrV4};

use hopscope_collector::Collector;
use hopscope_model::Timestamp;
use hopscope_translator::Translator;
use hopscope_wire::dta::DTA_PORT;
use hopscope_wire::{Train, pcap};

use crate::meter::{Meter, metered};

const REPORTER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 3), 49152);

#[derive(Clone, Copy)]
pub enum Step {
    /// Takes the translator's writes to the collector, and the replies back.
    Carry,
    Tick,
    /// Brings out the events of all that was received.
    Settle,
}

pub trait Downstream {
    /// Takes DTA.
    fn receive(&mut self, now: Timestamp, train: Train<'_>);
    fn run(&mut self, now: Timestamp, step: Step);

    /// Passes on what it has gathered for another thread.
    fn send(&mut self) {}

    /// The packets between the roles, if they are kept.
    fn wire_dump(&mut self) -> Option<&mut Vec<u8>> {
        None
    }
}

pub struct Roles<'a> {
    pub translator: &'a mut Translator,
    pub collector: &'a mut Collector,
    /// Of the translator and the collector.
    pub addresses: &'a (SocketAddrV4, SocketAddrV4),
    pub wire_dump: &'a mut Option<Vec<u8>>,
    pub meter: &'a mut Option<Meter>,
}

impl Downstream for Roles<'_> {
    fn receive(&mut self, now: Timestamp, train: Train<'_>) {
        dump(self.wire_dump, now, (REPORTER, SocketAddrV4::new(*self.addresses.0.ip(), DTA_PORT)), train);
        self.translator.receive(now, (*REPORTER.ip()).into(), train);
    }

    #[inline]
    fn run(&mut self, now: Timestamp, step: Step) {
        match step {
            Step::Carry => self.carry_roce(now),
            Step::Tick => {
                self.translator.tick(now);
                if self.collector.is_due(now) {
                    self.drain(now, Collector::tick)
                } else {
                    self.carry_roce(now)
                }
            }
            Step::Settle => self.drain(now, Collector::drain_all),
        }
    }

    fn wire_dump(&mut self) -> Option<&mut Vec<u8>> {
        self.wire_dump.as_mut()
    }
}

impl Roles<'_> {
    fn drain(&mut self, now: Timestamp, drain: impl FnOnce(&mut Collector, Timestamp)) {
        // With nothing held back in a batch, the lists drain in the order of their events.
        self.translator.flush();
        self.carry_roce(now);
        metered(self.meter.as_mut().map(|meter| &mut meter.collector), || drain(self.collector, now));
    }

    fn carry_roce(&mut self, now: Timestamp) {
        let (translator, collector) = *self.addresses;
        if self.translator.output().is_empty() {
            return;
        }
        for train in self.translator.output().trains() {
            dump(self.wire_dump, now, (translator, collector), train);
            metered(self.meter.as_mut().map(|meter| &mut meter.responder), || {
                self.collector.respond(translator, train)
            });
            if self.collector.has_immediate() {
                metered(self.meter.as_mut().map(|meter| &mut meter.collector), || {
                    self.collector.drain_urgently(now)
                });
            }
        }
        self.translator.output().clear();
        for train in self.collector.replies().trains() {
            dump(self.wire_dump, now, (collector, translator), train);
            self.translator.receive_replies(now, collector, train);
        }
        self.collector.replies().clear();
    }
}

#[inline]
fn dump(file: &mut Option<Vec<u8>>, time: Timestamp, ends: (SocketAddrV4, SocketAddrV4), train: Train<'_>) {
    if let Some(file) = file {
        (0..)
            .zip(train.packets())
            .for_each(|(ip_id, payload)| pcap::append_udp_frame(file, time, ends, ip_id, payload));
    }
}
