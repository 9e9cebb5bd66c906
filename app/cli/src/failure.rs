//! Exit statuses: 1 when the work failed, 2 when what the user gave cannot be used.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use hopscope_settings::is_invalid_input;

use crate::log::Format;

pub fn report(error: anyhow::Error, format: Format) -> ExitCode {
    // Whoever reads the output, such as `head`, has had enough.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    // It may quote a file or another host, whose control characters could steer a terminal.
    let text = format!("{error:#}").replace(|c: char| c.is_control() && c != '\n', "\u{fffd}");
    match format {
        Format::Text => _ = writeln!(io::stderr(), "hopscope: {text}"),
        Format::Json => tracing::error!("{text}"),
    }
    ExitCode::from(if is_invalid_input(&error) { 2 } else { 1 })
}
