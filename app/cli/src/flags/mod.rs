//! The flags that several commands share.

pub mod filters;
pub mod settings;

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use hopscope_model::Filters;
use hopscope_query::Source;
use hopscope_settings::Config;

use self::filters::FilterFlags;

#[derive(Args)]
#[command(args = settings::format())]
pub struct CaptureFlags {
    /// Read only the reports sent to this UDP port; may be repeated [default: found from the traffic]
    #[arg(long = "report-port", value_name = "PORT", help_heading = settings::REPORTS)]
    pub ports: Vec<u16>,
}

#[derive(Args)]
#[command(arg = settings::url().conflicts_with(settings::CAPTURE))]
pub struct SourceFlags {
    /// Ask this capture, data directory or backup instead of an appliance; its end counts as now. Repeat it to merge captures
    #[arg(id = settings::CAPTURE, long = "from", value_name = "PATH")]
    from: Vec<PathBuf>,
    #[command(flatten)]
    capture: CaptureFlags,
}

impl SourceFlags {
    pub fn is_appliance(&self) -> bool {
        self.from.is_empty()
    }

    pub fn open<'a>(&'a self, config: &'a Config) -> Result<Box<dyn Source + 'a>> {
        hopscope_query::open(&self.from, &self.capture.ports, config)
    }
}

/// The command adds the flags of its filters, with [`filters::flags`].
#[derive(Args)]
pub struct Query {
    /// Print at most this many lines
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    limit: u32,
    #[command(flatten)]
    filters: FilterFlags,
    #[command(flatten)]
    source: SourceFlags,
}

impl Query {
    pub fn is_appliance(&self) -> bool {
        self.source.is_appliance()
    }

    pub fn limit(&self) -> usize {
        self.limit as usize
    }

    pub fn open<'a>(&'a self, config: &'a Config) -> Result<(Filters, Box<dyn Source + 'a>)> {
        let (filters, mut source) =
            (self.filters.parse(config, self.source.is_appliance())?, self.source.open(config)?);
        Ok((self.filters.with_times(filters, || source.now())?, source))
    }
}
