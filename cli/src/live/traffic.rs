//! The thread that turns merged sketches into answers and exports them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hopscope_collector::{EpochReader, Traffic};
use hopscope_exporters::TrafficExport;

use crate::config::Config;

const LOOK_EVERY: Duration = Duration::from_millis(100);

/// It runs for as long as the process does.
pub fn start_reading(traffic: Arc<Traffic>, config: &Config) -> Result<()> {
    let mut reader = EpochReader::new(traffic.clone(), &config.traffic);
    let count_loss = move || traffic.count_unexported(1);
    let export = TrafficExport::start(&config.collector.name, &config.influx, &config.kafka, count_loss)?;
    std::thread::Builder::new().name("traffic".into()).spawn(move || {
        loop {
            reader.read().iter().for_each(|answer| export.submit(answer));
            std::thread::sleep(LOOK_EVERY);
        }
    })?;
    Ok(())
}
