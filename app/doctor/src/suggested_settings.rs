//! The settings that `doctor` proposes, as a TOML file.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

type Settings = BTreeMap<&'static str, toml::Value>;

#[derive(Default)]
pub struct SuggestedSettings {
    /// One is needed, but a capture does not say which.
    pub lacks_interface: bool,
    reporter: Settings,
    senders: BTreeMap<IpAddr, Settings>,
}

impl SuggestedSettings {
    /// A key of `[reporter]`, or of one sender's entry.
    pub fn set(&mut self, sender: Option<IpAddr>, key: &'static str, value: impl Into<toml::Value>) {
        sender
            .map_or(&mut self.reporter, |address| self.senders.entry(address).or_default())
            .insert(key, value.into());
    }
}

impl fmt::Display for SuggestedSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reporter = Some(("[reporter]".to_owned(), &self.reporter))
            .filter(|_| self.lacks_interface || !self.reporter.is_empty());
        let senders = self
            .senders
            .iter()
            .map(|(address, keys)| (format!("[[reporter.senders]]\naddress = \"{address}\""), keys));
        for (at, (heading, keys)) in reporter.into_iter().chain(senders).enumerate() {
            writeln!(f, "{}{heading}", if at == 0 { "" } else { "\n" })?;
            if at == 0 && self.lacks_interface {
                writeln!(f, "# interface = \"eth0\"  # the one on which the capture was made")?;
            }
            keys.iter().try_for_each(|(key, value)| writeln!(f, "{key} = {value}"))?;
        }
        Ok(())
    }
}
