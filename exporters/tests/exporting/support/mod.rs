#[path = "../../../../history/journal/tests/journal/events.rs"]
pub mod events;
pub mod fake_influx;
#[path = "../../../../history/journal/tests/journal/support.rs"]
mod journal;
pub mod proxy;

use std::io::Write;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hopscope_exporters::{ExportError, Exporters, InfluxConfig, KafkaConfig};
use hopscope_journal::{Journal, JournalConfig};
use hopscope_model::ledger::SinkLedger;
use hopscope_model::{Event, Timestamp};

pub use self::journal::{TIMEOUT, database, eventually, read_all};

/// For a sink that is known to be down.
pub const SHORT_TIMEOUT: Duration = Duration::from_millis(200);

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

    pub fn start(&self, data_dir: &Path) -> Running {
        self.try_start(data_dir, "test").unwrap()
    }

    pub fn try_start(&self, data_dir: &Path, collector: &str) -> Result<Running, ExportError> {
        let journal = Arc::new(Journal::open(data_dir, &self.journal)?);
        let exporters =
            Exporters::start(&journal, data_dir, collector, &self.influx, &self.kafka, &Default::default())?;
        Ok(Running { exporters, journal })
    }
}

/// Exporters, and the journal that they read.
pub struct Running {
    exporters: Exporters,
    pub journal: Arc<Journal>,
}

impl Running {
    pub fn submit(&self, events: Vec<Event>) {
        self.journal.append(events, None);
    }
}

impl Deref for Running {
    type Target = Exporters;

    fn deref(&self) -> &Exporters {
        &self.exporters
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

pub fn sink(exporters: &Exporters, name: &str) -> SinkLedger {
    exporters.ledger()[name].clone()
}
