//! Where DTA arrives from other processes.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::Result;
use hopscope_model::Timestamp;
use hopscope_net::UdpPort;
use hopscope_translator::Translator;

use crate::interval::Interval;
use crate::sockets::bind_udp;
use hopscope_settings::Config;
use hopscope_settings::invalid_input;

pub struct DtaPort {
    port: UdpPort,
    count_drops: Interval,
}

impl DtaPort {
    pub fn bind(config: &Config, key: &str) -> Result<Self> {
        config.check_dta_listener().map_err(invalid_input)?;
        let port = bind_udp(config.translator.listen, key)?;
        tracing::info!("listening for DTA on UDP {}", port.address()?);
        Ok(Self { port, count_drops: Interval::new(Duration::from_millis(500)) })
    }

    /// For a process with every role, which needs the port only if somebody else has something to write to.
    pub fn bind_if_declared(config: &Config) -> Result<Option<Self>> {
        config.collector.declares_any().then(|| Self::bind(config, "translator.listen")).transpose()
    }

    /// Hands some of what is waiting to the translator, and returns whether anything was.
    pub fn receive(&mut self, now: Timestamp, translator: &mut Translator) -> Result<bool> {
        let mut receipts = Vec::new();
        let has_reports = self.port.receive_addressed(|_, sender, own_address, train| {
            translator.receive(now, sender.ip(), train);
            if !translator.receipts().is_empty() {
                receipts.push((sender, own_address, std::mem::take(translator.receipts())));
            }
        })?;
        // A receipt that cannot be sent is asked for again. It counts only if it comes from the address that was asked.
        for (reporter, own_address, mut batch) in receipts {
            self.port.send_from(own_address, reporter, &mut batch);
        }
        if let Some(drops) = self.count_drops.is_due().then(|| self.port.kernel_drops()).flatten() {
            translator.set_socket_drops(drops);
        }
        Ok(has_reports)
    }
}

impl AsFd for DtaPort {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.port.as_fd()
    }
}
