//! The commands of the XDP baseline.

mod compare;
mod setup;

use anyhow::Result;
use clap::Subcommand;
pub use setup::checked_setup;

use crate::args::{Export, FlagSetting, Format, Http};
use crate::config::Config;
use crate::live::Reloader;
use crate::output::Style;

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
    Compare(compare::Arguments),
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
            Self::Baseline { .. } => crate::live::baseline(config, reloader()?, style),
            Self::Compare(arguments) => compare::run(&arguments, config, style),
        }
    }
}
