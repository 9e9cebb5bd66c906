//! `hopscope bench` and `compare`.

use anyhow::Result;
use clap::ValueEnum;
use hopscope_bench::{BenchName, Finding, Size};
use hopscope_settings::Config;

use crate::args::{Bench, BenchCommand, Compare};
use crate::output::{Printer, Style};

pub fn bench(Bench { generate, names, reports, rounds }: Bench, config: &Config, style: Style) -> Result<()> {
    if let Some(BenchCommand::Generate { file, workload, reports }) = generate {
        return hopscope_bench::generate(&file, workload, config, reports);
    }
    warn_of_debug_build();
    let by_default = BenchName::value_variants().iter().copied().filter(|name| *name != BenchName::Receive);
    let mut printer = Printer::new(style);
    for name in if names.is_empty() { by_default.collect() } else { names } {
        for Finding { figures, text } in hopscope_bench::run(name, Size { reports, rounds }, config)? {
            printer
                .line(&figures, &format!("{:<10}{text}", figures["bench"].as_str().unwrap_or_default()))?;
        }
    }
    Ok(())
}

pub fn compare(arguments: Compare, config: &Config, style: Style) -> Result<()> {
    warn_of_debug_build();
    let mut printer = Printer::new(style);
    let mut print = |Finding { figures, text }| Ok(printer.line(&figures, &text)?);
    hopscope_bench::compare::run(&arguments.into_options(), config, &mut print)
}

fn warn_of_debug_build() {
    if cfg!(debug_assertions) {
        tracing::warn!("this is a debug build: its speed says nothing of a release build's");
    }
}
