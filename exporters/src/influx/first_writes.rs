//! Sends the first write to a shard alone.
//!
//! InfluxDB 1.x sets a shard's cache up at its first write. It confirms a second write that comes meanwhile,
//! and can drop its points. Shards begin on whole hours, and one that is idle gives its cache up again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hopscope_model::Timestamp;
use parking_lot::Mutex;

const HOUR: u64 = 3_600_000_000_000;
const WARM_FOR: Duration = Duration::from_secs(10);

/// When each hour's points were last answered.
#[derive(Default)]
pub struct FirstWrites(Mutex<BTreeMap<u64, Instant>>);

impl FirstWrites {
    /// `time` is that of the write's last point.
    pub fn write<T, E>(&self, time: Timestamp, write: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let (hour, mut warm) = (time.0 / HOUR, self.0.lock());
        warm.retain(|_, answered| answered.elapsed() < WARM_FOR);
        let alone = (!warm.contains_key(&hour)).then_some(warm);
        let outcome = write();
        let mut warm = alone.unwrap_or_else(|| self.0.lock());
        match outcome {
            Ok(_) => drop(warm.insert(hour, Instant::now())),
            // The server may come back as a new process.
            Err(_) => warm.clear(),
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_alone_in_a_new_hour_and_after_a_failure() {
        let writes = FirstWrites::default();
        let is_alone = |time| writes.write(Timestamp(time), || Ok::<_, ()>(writes.0.try_lock().is_none()));
        assert_eq!([0, 1, HOUR, 2].map(is_alone), [true, false, true, false].map(Ok));
        assert_eq!(writes.write(Timestamp(3), || Err::<(), _>(())), Err(()));
        assert_eq!(is_alone(4), Ok(true));
    }
}
