//! The log on standard error. Its form is no setting, because reading the settings logs too.

use tracing::Level;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    // Compose files pass an unset variable on as an empty one.
    #[value(alias = "")]
    Text,
    Json,
}

pub fn start(format: Format, is_verbose: bool) {
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(if is_verbose { Level::DEBUG } else { Level::INFO })
        .with_target(false)
        .log_internal_errors(false);
    match format {
        Format::Text => log.init(),
        Format::Json => log.json().flatten_event(true).init(),
    }
}
