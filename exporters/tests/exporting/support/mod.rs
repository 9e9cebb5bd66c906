pub mod events;
pub mod fake_influx;
pub mod proxy;

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use hopscope_exporters::{Exporters, InfluxConfig, JournalConfig, JournalReader, KafkaConfig};
use hopscope_model::ledger::SinkLedger;
use hopscope_model::{Event, Timestamp};

/// Long enough that only a real failure runs into it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// For a sink that is known to be down.
pub const IMPATIENCE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Setup {
    pub journal: JournalConfig,
    pub influx: InfluxConfig,
    pub kafka: KafkaConfig,
}

impl Setup {
    pub fn influx(url: &str) -> Self {
        let influx =
            InfluxConfig { url: Some(url.into()), database: unique_name(), ..InfluxConfig::default() };
        Self { influx, ..Self::default() }
    }

    pub fn start(&self, data_dir: &Path) -> Exporters {
        Exporters::start(data_dir, "test", &self.journal, &self.influx, &self.kafka).unwrap()
    }
}

/// The address of a real service. Without one, a test fails in CI and is skipped elsewhere.
pub fn service(variable: &str) -> Option<String> {
    let address = std::env::var(variable).ok();
    if address.is_none() {
        let complaint = format!("{variable} is not set: run under scripts/services.sh");
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{complaint}");
        // Written directly, since the harness hides what a passing test prints.
        let notice = format!("SKIPPED {}: {complaint}\n", std::thread::current().name().unwrap());
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    address
}

pub fn unique_name() -> String {
    format!("test{}", Timestamp::from(SystemTime::now()).0 ^ fastrand::u64(..))
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "waited in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn sink(exporters: &Exporters, name: &str) -> SinkLedger {
    exporters.ledger().1[name].clone()
}

/// Everything in the journal, and the number of events that are not there any more.
pub fn read_all(reader: &JournalReader) -> (Vec<Event>, u64) {
    let (mut events, mut missed, mut position) = (Vec::new(), 0, 0);
    while position < reader.end().unwrap() {
        let stretch = reader.read_from(position, 700).unwrap();
        assert!(stretch.next > position);
        events.extend(stretch.events);
        (missed, position) = (missed + stretch.missed, stretch.next);
    }
    (events, missed)
}
