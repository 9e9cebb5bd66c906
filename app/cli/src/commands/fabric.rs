//! `hopscope fabric`: the simulated network as a source of reports for something else.

use anyhow::{Context, Result};
use hopscope_model::Span;
use hopscope_runtime::simulation::{self, Truth};
use hopscope_settings::Config;

use crate::args::Fabric;

const CAPTURE_DURATION: Span = Span::from_secs(30);

pub fn fabric(Fabric { send, write, duration, truth }: &Fabric, config: &Config) -> Result<()> {
    let truth = &mut Truth::create(truth.as_deref())?;
    if let Some(address) = send {
        return simulation::send(address, *duration, config, truth);
    }
    simulation::write(
        write.as_deref().context("no destination")?,
        duration.unwrap_or(CAPTURE_DURATION),
        config,
        truth,
    )
}
