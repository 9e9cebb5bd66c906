//! `[[collectors]]`: which collectors there are, and how keys are spread over them.

use hopscope_wire::dta::Spread;

use crate::{CollectorEntry, Config};

fn check_address(key: &str, address: &str) -> Result<(), String> {
    match address.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(()),
        _ => Err(format!("{key} must be host:port, not `{address}`")),
    }
}

impl Config {
    /// The listed collectors, or else the one that `reporter.translator` and `control.collector` name.
    pub fn collector_entries(&self) -> Vec<CollectorEntry> {
        if !self.collectors.is_empty() {
            return self.collectors.clone();
        }
        let (translator, control) = (self.reporter.translator.clone(), self.control.collector.clone());
        vec![CollectorEntry { name: self.collector.name.clone(), translator, control, url: None }]
    }

    pub fn spread(&self) -> Spread {
        Spread::new(&Vec::from_iter(self.collectors.iter().map(|entry| &*entry.name)))
    }

    pub(crate) fn check_collectors(&self) -> Result<(), String> {
        check_address("reporter.translator", &self.reporter.translator)?;
        check_address("control.collector", &self.control.collector)?;
        for (at, entry) in self.collectors.iter().enumerate() {
            check_address(&format!("collectors[{at}].translator"), &entry.translator)?;
            check_address(&format!("collectors[{at}].control"), &entry.control)?;
            let fields =
                |entry: &CollectorEntry| [&entry.name, &entry.translator, &entry.control].map(String::clone);
            for (field, (key, value)) in
                ["name", "translator", "control"].into_iter().zip(fields(entry)).enumerate()
            {
                if self.collectors[..at].iter().any(|other| fields(other)[field] == value) {
                    return Err(format!("collectors[{at}].{key}: `{value}` is used twice"));
                }
            }
        }
        Ok(())
    }
}
