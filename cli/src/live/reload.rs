//! SIGHUP: read the settings again, adopt the thresholds, and name what must wait for a restart.

use std::io::{self, IsTerminal};

use anyhow::Result;
use hopscope_events::detect::DetectConfig;
use signal_hook::consts::{SIGHUP, SIGTERM};
use signal_hook::iterator::Signals;

use crate::config::{Config, Sources};

type Adopt = Box<dyn Fn(&DetectConfig) -> Result<(), String> + Send>;

/// What a process does with new thresholds.
pub enum Thresholds {
    Adopted(Adopt),
    /// A reporter's are its collector's, and a translator has none.
    Ignored,
    /// They are compiled into the XDP program.
    Fixed,
}

pub struct Reloader {
    signals: Signals,
    sources: Sources,
    /// As it was at the start, but for the thresholds adopted since.
    running: Config,
    had_terminal: bool,
}

fn has_terminal() -> bool {
    io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal()
}

impl Reloader {
    /// A signal that comes before [`Self::start`] waits for it.
    pub fn install(sources: Sources, running: &Config) -> Result<Self> {
        let signals = Signals::new([SIGHUP])?;
        Ok(Self { signals, sources, running: running.clone(), had_terminal: has_terminal() })
    }

    pub fn start(mut self, thresholds: Thresholds) -> Result<()> {
        std::thread::Builder::new().name("reload".into()).spawn(move || {
            while self.signals.forever().next().is_some() {
                // The same signal comes when the terminal closes, and nobody would be left to stop us.
                if self.had_terminal && !has_terminal() {
                    return drop(signal_hook::low_level::raise(SIGTERM));
                }
                if let Err(error) = self.reload(&thresholds) {
                    tracing::error!("the settings were not reloaded, and stay as they were: {error:#}");
                }
            }
        })?;
        Ok(())
    }

    fn reload(&mut self, thresholds: &Thresholds) -> Result<()> {
        let config = self.sources.load()?;
        let is_live = |key: &String| key.starts_with("detect.") && !matches!(thresholds, Thresholds::Fixed);
        let (live, waiting): (Vec<_>, Vec<_>) =
            config.keys_differing_from(&self.running).into_iter().partition(is_live);
        if !waiting.is_empty() {
            tracing::warn!("these changes need a restart: {}", waiting.join(", "));
        }
        match thresholds {
            _ if live.is_empty() => tracing::info!("reloaded the settings: no threshold took a new value"),
            Thresholds::Adopted(adopt) => {
                adopt(&config.detect).map_err(anyhow::Error::msg)?;
                self.running.detect = config.detect;
                tracing::info!("reloaded the settings: changed {}", live.join(", "));
            }
            _ => tracing::info!("reloaded the settings: thresholds are the collector's, so reload that"),
        }
        Ok(())
    }
}
