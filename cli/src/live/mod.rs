//! The commands that run until stopped: each drives a protocol core from sockets and the wall clock.

mod appliance;
mod baseline;
mod collector;
mod dta_port;
mod gaps;
mod heartbeat;
mod hub;
mod inlets;
mod open;
mod open_episodes;
mod peer;
mod permissions;
mod reload;
mod report_port;
mod reporter;
mod sockets;
mod storage;
mod traffic;
mod translator;
mod uplink;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use hopscope_events::Timestamp;
use signal_hook::consts::{SIGINT, SIGTERM};

pub use appliance::{demo, run};
pub use baseline::baseline;
pub use collector::collector;
pub use open::open;
pub use reload::{Reloader, Thresholds};
pub use reporter::reporter;
pub use sockets::{Destination, look_up};
pub use storage::Storage;
pub use translator::translator;

/// The longest that a role sleeps while nothing arrives.
const IDLE_WAIT: Duration = Duration::from_millis(5);
/// How long a stopping role goes on reading what its socket holds.
const LAST_READS: Duration = Duration::from_secs(1);

pub fn wall_clock() -> Timestamp {
    SystemTime::now().into()
}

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

    /// Repeats `step`, which says whether it found work, until the signal, and then while there is work.
    fn repeat(&self, mut step: impl FnMut() -> Result<bool>) -> Result<()> {
        while !self.is_set() {
            step()?;
        }
        let deadline = Instant::now() + LAST_READS;
        while step()? && Instant::now() < deadline {}
        Ok(())
    }
}

/// True once in each period.
struct Every {
    period: Duration,
    next: Instant,
}

impl Every {
    fn new(period: Duration) -> Self {
        Self { period, next: Instant::now() }
    }

    fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.next;
        if is_due {
            self.next = now + self.period;
        }
        is_due
    }
}
