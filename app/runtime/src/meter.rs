//! Times threads, and the parts of the pipeline that the collector's host would run.

use std::time::Duration;

use nix::time::ClockId;

#[derive(Clone, Copy, Default)]
pub struct Meter {
    /// What a NIC would do.
    pub responder: Account,
    /// Draining and detection.
    pub collector: Account,
}

/// The thread's CPU time, over this many spans.
#[derive(Clone, Copy, Default)]
pub struct Account {
    pub time: Duration,
    pub spans: u32,
}

pub fn thread_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

/// For a thread that has done its share of a capture.
pub(crate) fn log_thread_time(name: &str) {
    tracing::debug!("CPU seconds of the thread {name} {:.6}", thread_time().as_secs_f64());
}

/// Reads such a line of the log.
pub fn thread_time_in(line: &str) -> Option<(String, f64)> {
    let (name, seconds) = line.split_once("CPU seconds of the thread ")?.1.split_once(' ')?;
    Some((name.to_owned(), seconds.parse().ok()?))
}

impl Account {
    /// It is a system call, which matters when the spans are short.
    pub fn cost_of_a_reading() -> Duration {
        const READINGS: u32 = 10_000;
        let started = thread_time();
        (0..READINGS).map(|_| thread_time()).fold(started, Duration::max).saturating_sub(started) / READINGS
    }
}

#[inline(always)]
pub fn metered(account: Option<&mut Account>, work: impl FnOnce()) {
    let started = account.is_some().then(thread_time);
    work();
    if let (Some(account), Some(started)) = (account, started) {
        account.time += thread_time().saturating_sub(started);
        account.spans = account.spans.saturating_add(1);
    }
}
