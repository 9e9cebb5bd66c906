//! Flags that several commands share, each short for a setting.

use clap::Args;

/// A setting's key, the flag that stands for it, and the flag's value.
pub type FlagSetting<'a> = (&'static str, &'static str, &'a Option<String>);

#[derive(Args)]
pub struct Http {
    /// Where the HTTP API listens [default: 127.0.0.1:7470]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
}

#[derive(Args)]
pub struct Peer {
    /// The collector's control address [default: 127.0.0.1:7471]
    #[arg(long, value_name = "HOST:PORT")]
    collector: Option<String>,
    /// Serve /healthz, /metrics and this role's ledger here
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
}

#[derive(Args)]
pub struct Export {
    /// Where the journal is kept [default: hopscope-data; for baseline, hopscope-baseline; for demo and replay, a temporary folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Export to InfluxDB
    #[arg(long, value_name = "URL")]
    influx: Option<String>,
    /// Export to Kafka
    #[arg(long, value_name = "HOST:PORT")]
    kafka: Option<String>,
}

#[derive(Args)]
pub struct Format {
    /// What the senders run: auto, spec, onos, sdfabric, geant, noviflow, intcollector or bmv2 [default: auto]
    #[arg(long, value_name = "NAME")]
    dialect: Option<String>,
    /// What the switches' clocks count: ns, us (as bmv2 does) or ms [default: learned from each sender's clock]
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<String>,
}

#[derive(Args)]
pub struct Intake {
    /// Where reports arrive [default: 0.0.0.0:54321]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Also read INT, IOAM and reports from the packets on this interface, such as a mirror port
    #[arg(long, short, value_name = "NAME")]
    interface: Option<String>,
    /// Take the reports from this interface through AF_XDP, which is faster and needs root
    #[arg(long, value_name = "NAME")]
    xdp: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct CaptureOptions {
    /// Read only the reports sent to this UDP port; may be repeated [default: found from the traffic]
    #[arg(long = "report-port", value_name = "PORT")]
    pub ports: Vec<u16>,
    #[command(flatten)]
    format: Format,
}

impl Format {
    pub fn settings(&self) -> Vec<FlagSetting<'_>> {
        vec![
            ("reporter.dialect", "--dialect", &self.dialect),
            ("reporter.time_unit", "--time-unit", &self.time_unit),
        ]
    }
}

impl Intake {
    pub fn settings(&self) -> Vec<FlagSetting<'_>> {
        [
            self.format.settings(),
            vec![
                ("reporter.listen", "--listen", &self.listen),
                ("reporter.interface", "--interface", &self.interface),
                ("reporter.xdp", "--xdp", &self.xdp),
            ],
        ]
        .concat()
    }
}

impl CaptureOptions {
    pub fn settings(&self) -> Vec<FlagSetting<'_>> {
        self.format.settings()
    }
}

impl Http {
    pub fn settings(&self) -> Vec<FlagSetting<'_>> {
        vec![("http.listen", "--http", &self.http)]
    }
}

impl Peer {
    pub fn settings(&self) -> Vec<FlagSetting<'_>> {
        vec![("control.collector", "--collector", &self.collector), ("http.listen", "--http", &self.http)]
    }
}

impl Export {
    pub fn settings(&self) -> Vec<FlagSetting<'_>> {
        vec![
            ("data_dir", "--data-dir", &self.data_dir),
            ("influx.url", "--influx", &self.influx),
            ("kafka.brokers", "--kafka", &self.kafka),
        ]
    }
}
