//! The `[watch]` and `[recorder]` sections.

use hopscope_model::Span;
use hopscope_wire::orders::{MAX_RECORDING_MIB, Watch};
use serde::{Deserialize, Serialize};

use crate::MAX_WATCHES;

const WEEK: Span = Span::from_secs(7 * 86_400);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct WatchConfig {
    pub flows: Vec<Watch>,
    /// How many flows are stored at one time.
    pub max_flows: usize,
    pub max_mib: u64,
    pub max_age: Span,
    /// Also send each packet to `influx.url`.
    pub influx: bool,
    /// Also send each packet to `kafka.brokers`.
    pub kafka: bool,
}

impl Default for WatchConfig {
    fn default() -> Self {
        Self { flows: Vec::new(), max_flows: 1024, max_mib: 2048, max_age: WEEK, influx: false, kafka: false }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct RecorderConfig {
    /// Unless it is set, on for live reports and off for a capture, which is a recording already.
    pub enabled: Option<bool>,
    /// The size of a reporter's ring.
    pub buffer_mib: usize,
    /// Store reports as they came, with whatever they hold of users' data.
    pub keep_payload: bool,
    pub before: Span,
    pub after: Span,
    /// The least time between two freezes for one kind of cause.
    pub interval: Span,
    /// This many drops within a second are a cause.
    pub drop_burst: u32,
    pub max_mib: u64,
    pub max_age: Span,
}

impl Default for RecorderConfig {
    fn default() -> Self {
        Self {
            enabled: None,
            buffer_mib: 32,
            keep_payload: false,
            before: Span::from_secs(1),
            after: Span::from_secs(2),
            interval: Span::from_secs(60),
            drop_burst: 10,
            max_mib: 1024,
            max_age: WEEK,
        }
    }
}

fn within(key: &str, value: u64, most: u64) -> Result<(), String> {
    if (1..=most).contains(&value) {
        Ok(())
    } else {
        Err(format!("{key} must be from 1 to {most}, not {value}"))
    }
}

fn check_limits(section: &str, max_mib: u64, max_age: Span) -> Result<(), String> {
    within(&format!("{section}.max_mib"), max_mib, 1 << 30)?;
    if max_age < Span::from_secs(1) { Err(format!("{section}.max_age must be 1s or more")) } else { Ok(()) }
}

impl WatchConfig {
    /// The error names the key at fault.
    pub fn watches(&self) -> Result<Vec<Watch>, String> {
        within("watch.max_flows", self.max_flows as u64, 16_384)?;
        check_limits("watch", self.max_mib, self.max_age)?;
        if self.flows.len() > MAX_WATCHES {
            return Err(format!("watch.flows may have {MAX_WATCHES} entries at most"));
        }
        let mut watches = Vec::<Watch>::new();
        for (at, watch) in self.flows.iter().enumerate() {
            let watch = watch.clone().checked().map_err(|cause| format!("watch.flows[{at}]: {cause}"))?;
            if watches.iter().any(|known| known.name == watch.name) {
                return Err(format!("watch.flows[{at}]: the name `{}` is taken", watch.name));
            }
            watches.push(watch);
        }
        Ok(watches)
    }
}

impl RecorderConfig {
    /// The error names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        within("recorder.buffer_mib", self.buffer_mib as u64, MAX_RECORDING_MIB as u64)?;
        within("recorder.drop_burst", self.drop_burst.into(), u32::MAX.into())?;
        if self.interval < self.after.max(Span::from_secs(1)) {
            return Err("recorder.interval must be at least 1s, and no less than recorder.after".to_owned());
        }
        check_limits("recorder", self.max_mib, self.max_age)
    }
}
