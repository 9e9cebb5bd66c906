//! Logs what the reporter has learned of its senders, since it does no I/O itself.

use hopscope_reporter::Reporter;

use crate::clocks::log_time_units;

pub fn log_findings(reporter: &mut Reporter) {
    log_time_units(&mut reporter.time_units);
    for finding in reporter.stand_ins.take_findings() {
        tracing::warn!("{finding}, so their figures are mixed; give one of them another number");
    }
}
