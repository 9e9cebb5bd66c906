//! What the way of capturing did to the telemetry, and what else was met.

use crate::findings::Diagnosis;
use crate::findings::Severity::{Note, Problem, Warning};
use crate::survey::Survey;

impl Diagnosis {
    pub(super) fn check_capture(&mut self, survey: &Survey) {
        for &(obstacle, count) in &survey.obstacles {
            let is_much = 10 * count >= survey.packets;
            let severity = match (obstacle.is_serious(), survey.senders.is_empty()) {
                (true, _) | (_, true) if is_much => Problem,
                (true, _) | (_, true) => Warning,
                _ => Note,
            };
            self.add(severity, obstacle.code(), None, format!("{}.", obstacle.describe(count)));
        }
        if let count @ 1.. = survey.copies_skipped {
            let text = format!(
                "{count} packets were seen again on another interface or in another file, and count once."
            );
            self.add(Note, "seen_twice", None, text);
        }
        for (&(sender, port, is_report_port), protocols) in &survey.other_protocols {
            for (protocol, count) in protocols.counts() {
                let (severity, which) =
                    if is_report_port { (Warning, ", a report port,") } else { (Note, "") };
                let text =
                    format!("{count} datagrams to UDP port {port}{which} are {protocol}, which is not read.");
                self.add(severity, "other_protocol", Some(sender), text);
            }
        }
    }
}
