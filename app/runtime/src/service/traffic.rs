//! The thread that turns merged sketches into reports and exports them.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use hopscope_collector::{EpochReader, Traffic};
use hopscope_exporters::{Exporters, TrafficExport};

use hopscope_settings::Config;

const LOOK_EVERY: Duration = Duration::from_millis(100);

pub struct TrafficReader {
    /// Dropping it ends the thread.
    running: Sender<()>,
    thread: JoinHandle<TrafficExport>,
}

impl TrafficReader {
    pub fn start(traffic: Arc<Traffic>, exporters: &Exporters, config: &Config) -> Result<Self> {
        let mut reader = EpochReader::new(traffic.clone(), &config.traffic);
        let count_unexported = move || traffic.count_unexported(1);
        let export = TrafficExport::start(exporters, &config.influx, &config.kafka, count_unexported)?;
        let (running, stopped) = channel();
        let thread = std::thread::Builder::new().name("traffic".into()).spawn(move || {
            loop {
                let is_last = stopped.recv_timeout(LOOK_EVERY) != Err(RecvTimeoutError::Timeout);
                reader.read().iter().for_each(|report| export.submit(report));
                if is_last {
                    return export;
                }
            }
        })?;
        Ok(Self { running, thread })
    }

    /// Reads the last epochs, and waits for the sinks while they make progress.
    pub fn stop(self, timeout: Duration) {
        drop(self.running);
        match self.thread.join() {
            Ok(export) => export.stop(timeout),
            Err(_) => tracing::error!("the traffic thread panicked"),
        }
    }
}
