//! Where live reports arrive.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use hopscope_net::UdpPort;
use hopscope_reporter::Reporter;
use hopscope_wire::Refusal;
use hopscope_wire::int::ReportError;

use super::Every;
use super::sockets::bind_udp;
use crate::config::Config;

pub struct ReportPort {
    pub port: UdpPort,
    audit: Every,
    explained: HashSet<&'static str>,
}

impl ReportPort {
    pub fn bind(config: &Config) -> Result<Self> {
        let port = bind_udp(config.reporter.listen, "--listen or reporter.listen")?;
        tracing::info!("listening for reports on UDP {}", port.address()?);
        Ok(Self { port, audit: Every::new(Duration::from_millis(500)), explained: HashSet::new() })
    }

    pub fn audit_if_due(&mut self, reporter: &mut Reporter) {
        if self.audit.is_due() {
            self.audit(reporter);
        }
    }

    /// Brings the kernel's drops into the ledger, and logs each cause of rejection the first time.
    pub fn audit(&mut self, reporter: &mut Reporter) {
        if let Some(drops) = self.port.kernel_drops() {
            reporter.intake.datagrams_dropped = drops;
        }
        for sender in reporter.ledger().senders {
            for cause in ReportError::ALL.iter().filter(|cause| sender.rejected.contains_key(cause.name())) {
                if self.explained.insert(cause.name()) {
                    let address = sender.address.map_or("a sender".to_owned(), |address| address.to_string());
                    tracing::warn!("rejecting reports from {address} as {}: {cause}", cause.name());
                }
            }
        }
    }
}
