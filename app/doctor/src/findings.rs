//! What the survey means, and which settings would help.

use std::fmt;
use std::net::IpAddr;

use serde::Serialize;

use crate::suggested_settings::SuggestedSettings;
use Severity::{Note, Problem, Warning};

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
