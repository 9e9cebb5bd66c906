//! The commands that run until they are stopped.

use anyhow::Result;
use clap::Subcommand;
use hopscope_runtime::{Reloader, roles};
use hopscope_settings::{Config, Sources};

use crate::flags::settings::{REPORTS, export, flag, format, http, intake, listen, peer, simulation};
use crate::output::{Style, print_ledger, print_ready};

#[derive(Subcommand)]
pub enum Role {
    /// Run the whole appliance on a simulated network
    ///
    /// It needs no switch and no privileges, and prints the address of its console.
    #[command(arg = http(), args = simulation(), args = export("a temporary folder"))]
    Demo,
    /// Run the whole appliance on live reports
    ///
    /// The reporter, the translator and the collector run in one process. SIGINT or SIGTERM makes it finish its
    /// work and print its ledger. SIGHUP makes it reload its thresholds, its inventory and its alert rules.
    #[command(arg = http(), args = intake(), args = export("hopscope-data"))]
    Run,
    /// Run only the reporter: INT reports in, DTA out
    ///
    /// On one host the defaults of the three roles fit together, and they can start in any order.
    #[command(arg = flag("translator", "HOST:PORT", "reporter.translator", "Send DTA to this address [default: 127.0.0.1:40040]"))]
    #[command(args = peer(), args = intake())]
    Reporter,
    /// Run only the translator: DTA in, RoCEv2 out
    #[command(arg = flag("listen", "ADDR", "translator.listen", "Receive DTA on this UDP address [default: 127.0.0.1:40040]"))]
    #[command(args = peer())]
    Translator,
    /// Run only the collector: RoCEv2 in, events out
    ///
    /// A collector has one translator and up to 500 reporters.
    #[command(arg = flag("control", "ADDR", "control.listen", "Accept translators and reporters here [default: 127.0.0.1:7471]"))]
    #[command(arg = http(), args = export("hopscope-data"))]
    Collector,
    /// Run the XDP collector that DTA is compared with
    ///
    /// It is a conventional collector: it takes INT reports in by XDP, and puts events out. It needs root.
    #[command(arg = flag("interface", "NAME", "baseline.interface", "The network interface that reports arrive on").help_heading(REPORTS))]
    #[command(arg = listen("Take the reports that are sent to this UDP address").help_heading(REPORTS))]
    #[command(arg = http(), args = format(), args = export("hopscope-baseline"))]
    Baseline,
}

impl Role {
    pub fn adjust(&self, sources: &mut Sources) {
        // The flight recorder is on by default where reports are gone unless they are recorded.
        sources.is_live = !matches!(self, Self::Translator | Self::Baseline);
        if let Self::Demo = self {
            sources.assignments.insert(0, "inventory.simulated=true".into());
        }
    }

    pub fn run(self, config: &Config, reloader: Reloader, style: Style) -> Result<()> {
        let on_ready = |switches, url: &str| {
            print_ready(&format!("watching a simulated network of {switches} switches"), url, style)
        };
        let ledger = match self {
            Self::Demo => roles::demo(config, reloader, on_ready),
            Self::Run => roles::run(config, reloader),
            Self::Reporter => roles::reporter(config, reloader),
            Self::Translator => roles::translator(config, reloader),
            Self::Collector => roles::collector(config, reloader),
            Self::Baseline => roles::baseline(config, reloader),
        };
        print_ledger(ledger, style)
    }
}
