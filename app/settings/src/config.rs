//! Every section of the settings.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use hopscope_api::HttpConfig;
use hopscope_archive::{RecorderConfig, WatchConfig};
use hopscope_baseline::BaselineConfig;
use hopscope_collector::CollectorConfig;
use hopscope_detect::DetectConfig;
use hopscope_exporters::alerts::AlertsConfig;
use hopscope_exporters::{InfluxConfig, KafkaConfig};
use hopscope_fabric::FabricConfig;
use hopscope_index::{HistoryConfig, Periods};
use hopscope_inventory::{InventoryConfig, NamesConfig, SharedInventory};
use hopscope_journal::JournalConfig;
use hopscope_model::drop_reasons::DropCodes;
use hopscope_net::{ControlConfig, DeliveryConfig};
use hopscope_reporter::{ReporterConfig, StatisticsConfig};
use hopscope_sketches::TrafficConfig;
use hopscope_translator::TranslatorConfig;
use hopscope_wire::dta::Spread;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::invalid_input;

/// The defaults, serialised, are also the list of keys that exist: no setting may be skipped.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Config {
    /// The folder that holds the journal and all else that a collector stores. If it is not set, it is `hopscope-data`,
    /// or a temporary folder for `demo` and `replay`. Only its owner can read it: each start removes other users'
    /// access to hopscope's files, and to the folder unless that holds other folders too.
    pub data_dir: Option<PathBuf>,
    /// The appliance that the query commands ask. If it is not set, they ask every entry of `[[collectors]]` if those
    /// have a `url`, or else `http.listen`.
    pub url: Option<String>,
    pub detect: DetectConfig,
    pub reporter: ReporterConfig,
    pub statistics: StatisticsConfig,
    pub traffic: TrafficConfig,
    pub delivery: DeliveryConfig,
    pub translator: TranslatorConfig,
    pub collector: CollectorConfig,
    /// Several collectors that share the flows, each with its own translator. Give every reporter and the query
    /// commands the same list, which takes the place of `reporter.translator` and `control.collector`. No two entries
    /// may share a `name`, `translator` or `control`.
    #[schemars(length(max = Spread::MAX_COLLECTORS))]
    pub collectors: Vec<CollectorEntry>,
    pub baseline: BaselineConfig,
    pub control: ControlConfig,
    pub http: HttpConfig,
    pub inventory: InventoryConfig,
    pub names: NamesConfig,
    pub journal: JournalConfig,
    pub history: HistoryConfig,
    pub watch: WatchConfig,
    pub recorder: RecorderConfig,
    pub alerts: AlertsConfig,
    pub influx: InfluxConfig,
    pub kafka: KafkaConfig,
    pub fabric: FabricConfig,
    /// No setting: see [`Self::inventory`]. Clones share it.
    #[serde(skip)]
    pub loaded_inventory: Arc<OnceLock<SharedInventory>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CollectorEntry {
    /// The collector's name. The names alone decide which collector gets which key.
    pub name: String,
    /// Where reporters send this collector's DTA, as `host:port`.
    pub translator: String,
    /// The collector's `control.listen`, as `host:port`.
    pub control: String,
    /// The address of its HTTP API, such as `http://192.0.2.10:7470`. The query commands and the console need it of every entry.
    pub url: Option<String>,
}

impl Config {
    /// Where a process that keeps its history from one run to the next has it.
    pub fn data_dir(&self) -> &Path {
        self.data_dir.as_deref().unwrap_or(Path::new("hopscope-data"))
    }

    /// What the index needs to know of `[detect]`.
    pub fn periods(&self) -> anyhow::Result<Periods> {
        self.detect.check().map_err(invalid_input)?;
        Ok(Periods { refresh: self.detect.refresh, expiry: self.detect.expiry() })
    }

    /// The simulated network is there to show everything.
    pub fn for_demo(mut self) -> Self {
        self.traffic.enabled.get_or_insert(true);
        self.traffic.every_packet_reported = self.fabric.sampling == 1;
        self.fabric.attacks.get_or_insert(self.fabric.incidents);
        if self.reporter.drop_codes == DropCodes::Auto {
            self.reporter.drop_codes = DropCodes::SdFabric;
        }
        self.in_nanoseconds()
    }

    /// Leaves no time unit to be learned: for simulated switches, whose unit is known.
    pub fn in_nanoseconds(mut self) -> Self {
        let implied = self.reporter.dialect.implied_time_unit();
        self.reporter.time_unit.get_or_insert(implied.unwrap_or_default());
        self
    }

    /// Looking at a file exports nothing, and pages nobody.
    pub fn without_sinks(&self) -> Self {
        let (alerts, influx, kafka) = Default::default();
        Self { alerts, influx, kafka, ..self.clone() }
    }
}
