//! SIGINT and SIGTERM stop a process, and SIGHUP reloads its settings.

mod file_watch;
mod reload;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
pub use reload::{OnReload, Reloader};
use signal_hook::consts::{SIGINT, SIGTERM};

/// How long a stopping role goes on reading what its socket holds.
const LAST_READS: Duration = Duration::from_secs(1);

/// The first SIGINT or SIGTERM asks for an orderly stop. A second ends the process at once.
pub struct StopSignal(Arc<AtomicBool>);

impl StopSignal {
    pub fn install() -> Result<Self> {
        let flag = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_shutdown(signal, 1, flag.clone())?;
            signal_hook::flag::register(signal, flag.clone())?;
        }
        Ok(Self(flag))
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// For work that has no orderly end of its own, but temporary files to remove.
    pub fn check(&self) -> Result<()> {
        anyhow::ensure!(!self.is_set(), "interrupted");
        Ok(())
    }

    /// Repeats `step`, which says whether it found work, until the signal, and then while there is work.
    pub(crate) fn repeat(&self, mut step: impl FnMut() -> Result<bool>) -> Result<()> {
        while !self.is_set() {
            step()?;
        }
        let deadline = Instant::now() + LAST_READS;
        while step()? && Instant::now() < deadline {}
        Ok(())
    }
}
