//! `hopscope open`: the console on a file, with the clock stopped at its end.

use std::path::Path;

use anyhow::Result;
use hopscope_console::stop_clock_at;
use serde_json::json;

use super::hub::{Hub, bind_api, profile};
use super::{IDLE_WAIT, StopSignal, Storage};
use crate::args::CaptureOptions;
use crate::config::Config;
use crate::output::{Printer, Style};
use crate::pipeline::Pipeline;
use crate::playback::Playback;

pub fn open(file: &Path, options: &CaptureOptions, config: &Config, style: Style) -> Result<()> {
    let (playback, stop, listener) =
        (Playback::open(file, options, config, false)?, StopSignal::install()?, bind_api(config)?);
    let config = &Config { recorder: Default::default(), ..config.without_sinks() };
    let hub = Hub::new(config, Storage::for_query(config)?, |sink| Pipeline::new(config, 0, sink))?;
    hub.core.lock().attach(hub.archive(), config);
    let follow_clock = |time| {
        stop_clock_at(time);
        time
    };
    playback.feed(&mut hub.core.lock(), follow_clock, |_| {
        anyhow::ensure!(!stop.is_set(), "interrupted");
        Ok(())
    })?;
    hub.exporters().flush(IDLE_WAIT)?;

    let url = hub.serve(profile("open", config)?, listener, config)?;
    let greeting = format!("hopscope is showing {}. Stop it with Ctrl-C.\n\n    {url}\n", file.display());
    Printer::new(style).line(&json!({"type": "ready", "url": url}), &greeting)?;
    while !stop.is_set() {
        std::thread::sleep(50 * IDLE_WAIT);
    }
    hub.stop(style)
}
