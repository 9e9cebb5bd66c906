//! The measurement that gaps become. Its name, tags and fields are public: add, never change.

use hopscope_model::ledger::Gap;

use super::line::Lines;

/// The point is at the gap's start, so a gap that has grown replaces its own point.
pub fn write(lines: &mut Lines, gap: &Gap) {
    lines.begin("gap").text_tag("cause", &gap.cause).text_tag("stage", &gap.stage);
    // Grafana takes the end of an annotation in milliseconds.
    lines.integer("end_ms", gap.end.0 / 1_000_000).integer_if_known("lost", gap.count);
    lines.string("summary", gap).end(gap.start.0);
}
