//! SIGHUP: read the settings again, adopt the thresholds, the inventory and the rules of alerts, and name what must wait
//! for a restart. The inventory is also read again when its file changes.

use std::fs::{self, File};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use hopscope_detect::DetectConfig;
use hopscope_exporters::alerts::AlertsConfig;
use signal_hook::consts::{SIGHUP, SIGTERM};
use signal_hook::iterator::Signals;

use hopscope_settings::{Config, Sources};

use super::file_watch::FileWatch;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// For this many looks after the terminal has gone, a SIGHUP is taken for word of that.
const LOOKS_AFTER_HANGUP: u32 = 10;

type Adopt = Box<dyn Fn(&DetectConfig) -> Result<(), String> + Send>;
type AdoptAlertRules = Box<dyn Fn(&AlertsConfig) + Send>;

/// What a process does with new thresholds, and with new rules of alerts.
pub enum OnReload {
    Apply(Adopt, AdoptAlertRules),
    /// A reporter's are its collector's, and a translator has none.
    Ignore,
    /// They are compiled into the XDP program.
    NeedsRestart,
}

pub struct Reloader {
    signals: Signals,
    sources: Sources,
    /// As it was at the start, but for what has been adopted since.
    running: Config,
    looks_left: u32,
    inventory_file: FileWatch,
}

enum Order {
    Settings,
    Inventory,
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
        let inventory_file = FileWatch::new(running.inventory.file.clone());
        Ok(Self { signals, sources, running: running.clone(), looks_left, inventory_file })
    }

    pub(crate) fn start(mut self, on_reload: OnReload) -> Result<()> {
        if let OnReload::Apply(..) = on_reload {
            self.running.detect = self.running.placed_detect()?;
        }
        std::thread::Builder::new().name("reload".into()).spawn(move || {
            while let Some(order) = self.await_order() {
                let (what, outcome) = match order {
                    Order::Settings => {
                        ("settings were not reloaded, and stay as they were", self.reload(&on_reload))
                    }
                    Order::Inventory if matches!(on_reload, OnReload::Ignore) => continue,
                    Order::Inventory => {
                        let unread = Config { loaded_inventory: Arc::default(), ..self.running.clone() };
                        ("inventory was not reloaded, and stays as it was", self.adopt(unread, &on_reload))
                    }
                };
                if let Err(error) = outcome {
                    let refusal = format!("the {what}: {error:#}");
                    tracing::error!("{refusal}");
                    if let (Order::Inventory, Ok(inventory)) = (order, self.running.inventory()) {
                        inventory.refuse(refusal);
                    }
                }
            }
            let _ = signal_hook::low_level::raise(SIGTERM);
        })?;
        Ok(())
    }

    /// The same signal comes when the terminal closes, and then nobody would be left to stop the process.
    fn await_order(&mut self) -> Option<Order> {
        loop {
            let is_signalled = self.signals.pending().count() > 0;
            let is_hangup = self.looks_left > 0 && !has_terminal();
            if self.looks_left > 0 {
                self.looks_left = if is_hangup { self.looks_left - 1 } else { LOOKS_AFTER_HANGUP };
            }
            if is_signalled {
                return (!is_hangup).then_some(Order::Settings);
            }
            if self.inventory_file.has_changed() {
                return Some(Order::Inventory);
            }
            std::thread::sleep(LOOK_EVERY);
        }
    }

    fn reload(&mut self, on_reload: &OnReload) -> Result<()> {
        if let Some(file) = &self.sources.file {
            // A pipe would now read as empty, and so as the defaults.
            ensure!(file.is_file(), "{} is not a file that can be read again", file.display());
        }
        let mut config = self.sources.load()?;
        // Rules that name a new receiver wait for the restart that it needs.
        let alerts = AlertsConfig { rules: config.alerts.rules.clone(), ..self.running.alerts.clone() };
        let takes_rules = matches!(on_reload, OnReload::Apply(..)) && alerts.check().is_ok();
        let is_live = |key: &String| match key.split('.').next() {
            Some("detect") => !matches!(on_reload, OnReload::NeedsRestart),
            Some("alerts") => takes_rules && key == "alerts.rules",
            section => matches!(section, Some("inventory" | "names")),
        };
        let (live, waiting): (Vec<_>, Vec<_>) =
            config.keys_differing_from(&self.running).into_iter().partition(is_live);
        if !waiting.is_empty() {
            tracing::warn!("these changes need a restart: {}", waiting.join(", "));
        }
        if !matches!(on_reload, OnReload::Ignore) {
            let watch = FileWatch::new(config.inventory.file.clone());
            config.alerts = if takes_rules { alerts } else { self.running.alerts.clone() };
            self.adopt(config, on_reload)?;
            self.inventory_file = watch;
        }
        match on_reload {
            _ if live.is_empty() => tracing::info!("reloaded the settings: no threshold took a new value"),
            OnReload::Ignore => {
                tracing::info!("reloaded the settings: thresholds are the collector's, so reload that")
            }
            _ => tracing::info!("reloaded the settings: changed {}", live.join(", ")),
        }
        Ok(())
    }

    /// Takes its thresholds, its inventory and its rules of alerts: all, or none.
    fn adopt(&mut self, mut config: Config, on_reload: &OnReload) -> Result<()> {
        config.detect.placement = None;
        let inventory = config.inventory()?.current();
        // Such a rule would page nobody from now on, and stop the next start.
        config.alerts.check_places(&inventory).map_err(anyhow::Error::msg)?;
        if let OnReload::Apply(adopt, _) = on_reload {
            let detect = config.placed_detect()?;
            // New rules make every reporter send all that it knows again, which a new name does not call for.
            if detect != self.running.detect {
                config.warn_of_thresholds(&detect);
                adopt(&detect).map_err(anyhow::Error::msg)?;
                self.running.detect = detect;
            }
        }
        if self.running.inventory()?.replace(inventory) {
            tracing::info!("reloaded the inventory");
        }
        if let OnReload::Apply(_, adopt_rules) = on_reload {
            adopt_rules(&config.alerts);
        }
        (self.running.inventory, self.running.names) = (config.inventory, config.names);
        self.running.alerts = config.alerts;
        Ok(())
    }
}
