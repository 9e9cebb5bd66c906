//! The commands of the XDP baseline.

use anyhow::Result;
use clap::Subcommand;

use crate::args::{Compare, Export, FlagSetting, Format, Http};
use crate::output::{Style, print_ledger};
use hopscope_runtime::{Reloader, roles};
use hopscope_settings::Config;

#[derive(Subcommand)]
pub enum Command {
    /// Run the conventional collector that DTA is compared with: INT reports in by XDP, events out; needs root
    Baseline {
        /// The network interface that reports arrive on
        #[arg(long, value_name = "NAME")]
        interface: Option<String>,
        /// Where reports are addressed [default: 0.0.0.0:54321]
        #[arg(long, value_name = "ADDR")]
        listen: Option<String>,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        http: Http,
        #[command(flatten)]
        export: Export,
    },
    /// Measure the DTA pipeline against the XDP baseline, on the same traffic; needs root
    Compare(Compare),
}

impl Command {
    pub fn flag_settings(&self) -> Vec<FlagSetting<'_>> {
        match self {
            Self::Baseline { interface, listen, format, http, export } => {
                let own = vec![
                    ("baseline.interface", "--interface", interface),
                    ("reporter.listen", "--listen", listen),
                ];
                [own, format.settings(), http.settings(), export.settings()].concat()
            }
            Self::Compare(compare) => compare.capture.settings(),
        }
    }

    pub fn run(
        self,
        config: &Config,
        reloader: impl FnOnce() -> Result<Reloader>,
        style: Style,
    ) -> Result<()> {
        match self {
            Self::Baseline { .. } => print_ledger(roles::baseline(config, reloader()?), style),
            Self::Compare(arguments) => super::bench::compare(arguments, config, style),
        }
    }
}
