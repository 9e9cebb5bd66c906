//! What the survey means, and which settings would help.

use std::fmt;
use std::net::IpAddr;

use serde::Serialize;

use crate::PacketOrigin;
use crate::sender_checks::SenderChecks;
use crate::suggested_settings::SuggestedSettings;
use crate::survey::Survey;
use Severity::{Note, Problem, Warning};
use hopscope_settings::Config;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Telemetry does not arrive, or its numbers are wrong.
    Problem,
    /// Part of the picture is missing.
    Warning,
    Note,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "finding")]
pub struct Finding {
    pub severity: Severity,
    code: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    sender: Option<IpAddr>,
    text: String,
}

#[derive(Default)]
pub struct Diagnosis {
    pub findings: Vec<Finding>,
    pub suggested_settings: SuggestedSettings,
}

impl Diagnosis {
    /// `reads_interface` says that the settings already have hopscope read one.
    pub fn new(survey: &Survey, origin: &PacketOrigin<'_>, config: &Config, reads_interface: bool) -> Self {
        let mut diagnosis = Self::default();
        diagnosis.check_arrival(survey, origin, config);
        diagnosis.check_delivery(survey, origin, config, reads_interface);
        for (address, sender) in &survey.senders {
            let format = survey.formats.of(*address);
            SenderChecks { address: *address, sender, format, diagnosis: &mut diagnosis }
                .examine(&config.detect);
        }
        diagnosis
    }

    pub fn add(&mut self, severity: Severity, code: &'static str, sender: Option<IpAddr>, text: String) {
        self.findings.push(Finding { severity, code, sender, text });
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self.severity {
            Problem => "PROBLEM",
            Warning => "warning",
            Note => "note",
        };
        write!(
            f,
            "{label:<9}{}{}",
            self.sender.map_or(String::new(), |sender| format!("{sender}: ")),
            self.text
        )
    }
}
