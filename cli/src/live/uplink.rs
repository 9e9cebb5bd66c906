//! A reporter's way to one collector's translator.

use anyhow::Result;
use hopscope_events::Timestamp;
use hopscope_events::ledger::Ledger;
use hopscope_net::{DeliveryConfig, Keeper};
use hopscope_reporter::Reporter;

use super::sockets::Destination;
use crate::config::CollectorEntry;

pub struct Uplink {
    /// The collector's place in the list.
    number: usize,
    pub destination: Destination,
    keeper: Keeper,
    send_failed: u64,
}

impl Uplink {
    pub fn open(number: usize, entry: &CollectorEntry, key: &str, config: &DeliveryConfig) -> Result<Self> {
        let destination = Destination::open(&entry.translator, key)?;
        Ok(Self { number, destination, keeper: Keeper::new(config), send_failed: 0 })
    }

    /// Sends what the reporter has for this collector.
    pub fn send(&mut self, reporter: &mut Reporter) {
        let mut failed = 0;
        for batch in reporter.output_for(self.number).iter_mut().filter(|batch| !batch.is_empty()) {
            self.keeper.note(batch);
            failed += self.destination.send(batch);
        }
        self.send_failed += failed;
        reporter.intake.dta_send_failed += failed;
    }

    /// Reads receipts, and sends probes and what was asked for. One that fails is made up for by the next.
    pub fn recover(&mut self, now: Timestamp) -> Result<()> {
        self.destination
            .port
            .receive(|_, _, train| train.packets().for_each(|packet| self.keeper.take_receipt(packet)))?;
        self.keeper.tick(now);
        self.destination.send(&mut self.keeper.output);
        Ok(())
    }

    pub fn keeps_reports(&self) -> bool {
        self.keeper.ledger().essential_kept > 0
    }

    pub fn delivery(&self) -> Ledger {
        Ledger { delivery: Some(self.keeper.ledger().clone()), ..Ledger::default() }
    }

    /// The reporter's ledger, with this collector's share of what it sent.
    pub fn share_of(&self, reporter: &mut Reporter) -> Ledger {
        let mut ledger = reporter.ledger();
        if let Some(counts) = &mut ledger.reporter {
            (counts.key_writes, counts.appends) = reporter.sent_to(self.number);
            counts.dta_send_failed = self.send_failed;
        }
        ledger.absorb(&self.delivery());
        ledger
    }
}
