//! The queries of declared stores and lists.

use anyhow::Result;
use clap::Subcommand;

use crate::args::FlagSetting;
use crate::config::Config;
use crate::output::Style;

#[derive(Subcommand)]
pub enum Command {}

impl Command {
    pub fn flag_settings(&self) -> Vec<FlagSetting<'_>> {
        match *self {}
    }

    pub fn run(self, _config: &Config, _style: Style) -> Result<()> {
        match self {}
    }
}
