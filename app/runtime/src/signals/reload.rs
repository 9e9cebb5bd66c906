//! SIGHUP: read the settings again, adopt the thresholds, and name what must wait for a restart.

use std::fs::{self, File};
use std::time::Duration;

use anyhow::{Result, ensure};
use hopscope_detect::DetectConfig;
use signal_hook::consts::{SIGHUP, SIGTERM};
use signal_hook::iterator::Signals;

use hopscope_settings::{Config, Sources};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// For this many looks after the terminal has gone, a SIGHUP is taken for word of that.
const LOOKS_AFTER_HANGUP: u32 = 10;

type Adopt = Box<dyn Fn(&DetectConfig) -> Result<(), String> + Send>;

/// What a process does with new thresholds.
pub enum OnReload {
    Apply(Adopt),
    /// A reporter's are its collector's, and a translator has none.
    Ignore,
    /// They are compiled into the XDP program.
    NeedsRestart,
}

pub struct Reloader {
    signals: Signals,
    sources: Sources,
    /// As it was at the start, but for the thresholds adopted since.
    running: Config,
    looks_left: u32,
}

fn has_terminal() -> bool {
    File::open("/dev/tty").is_ok()
}

/// As under `nohup`. SIGHUP is the lowest bit of the mask.
fn ignores_hangup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 == 1)
}

impl Reloader {
    /// A signal that comes before [`Self::start`] waits for it.
    pub fn install(sources: Sources, running: &Config) -> Result<Self> {
        let looks_left = if has_terminal() && !ignores_hangup() { LOOKS_AFTER_HANGUP } else { 0 };
        let signals = Signals::new([SIGHUP])?;
        Ok(Self { signals, sources, running: running.clone(), looks_left })
    }

    pub(crate) fn start(mut self, on_reload: OnReload) -> Result<()> {
        std::thread::Builder::new().name("reload".into()).spawn(move || {
            while self.await_order_to_reload() {
                if let Err(error) = self.reload(&on_reload) {
                    tracing::error!("the settings were not reloaded, and stay as they were: {error:#}");
                }
            }
            let _ = signal_hook::low_level::raise(SIGTERM);
        })?;
        Ok(())
    }

    /// The same signal comes when the terminal closes, and then nobody would be left to stop the process.
    fn await_order_to_reload(&mut self) -> bool {
        while self.looks_left > 0 {
            let (is_signalled, is_open) = (self.signals.pending().count() > 0, has_terminal());
            self.looks_left = if is_open { LOOKS_AFTER_HANGUP } else { self.looks_left - 1 };
            if is_signalled {
                return is_open;
            }
            std::thread::sleep(LOOK_EVERY);
        }
        self.signals.forever().next().is_some()
    }

    fn reload(&mut self, on_reload: &OnReload) -> Result<()> {
        if let Some(file) = &self.sources.file {
            // A pipe would now read as empty, and so as the defaults.
            ensure!(file.is_file(), "{} is not a file that can be read again", file.display());
        }
        let config = self.sources.load()?;
        let is_live =
            |key: &String| key.starts_with("detect.") && !matches!(on_reload, OnReload::NeedsRestart);
        let (live, waiting): (Vec<_>, Vec<_>) =
            config.keys_differing_from(&self.running).into_iter().partition(is_live);
        if !waiting.is_empty() {
            tracing::warn!("these changes need a restart: {}", waiting.join(", "));
        }
        match on_reload {
            _ if live.is_empty() => tracing::info!("reloaded the settings: no threshold took a new value"),
            OnReload::Apply(adopt) => {
                adopt(&config.detect).map_err(anyhow::Error::msg)?;
                self.running.detect = config.detect;
                tracing::info!("reloaded the settings: changed {}", live.join(", "));
            }
            _ => tracing::info!("reloaded the settings: thresholds are the collector's, so reload that"),
        }
        Ok(())
    }
}
