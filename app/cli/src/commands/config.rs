//! `hopscope config check` and `config show`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Subcommand;
use hopscope_runtime::preflight::{self, Role};
use serde_json::json;

use crate::output::{Printer, Style};
use hopscope_settings::Config;

#[derive(Subcommand)]
pub enum Command {
    /// Say whether a start would accept the settings, without opening a port or writing a file
    Check {
        /// [default: that of --config]
        file: Option<PathBuf>,
        /// The command that this host will run [default: run, and what can be said of the other roles from here]
        #[arg(long = "for", value_name = "COMMAND")]
        role: Option<Role>,
    },
    /// Print the settings that result from the defaults, the file, the environment and --set, without secrets
    Show {
        /// [default: that of --config]
        file: Option<PathBuf>,
    },
}

impl Command {
    pub fn file(&self) -> Option<&Path> {
        let (Self::Check { file, .. } | Self::Show { file }) = self;
        file.as_deref()
    }

    pub fn uses_sinks(&self) -> bool {
        !matches!(self, Self::Check { role: Some(Role::Reporter | Role::Translator), .. })
    }

    pub fn run(&self, mut config: Config, style: Style) -> Result<()> {
        let mut printer = Printer::new(style);
        match *self {
            Self::Check { role, .. } => {
                preflight::check(role, &config)?;
                printer.line(&json!({"type": "config", "valid": true}), "The settings are valid.")?;
            }
            Self::Show { .. } => {
                // As for `run`.
                config.recorder.enabled.get_or_insert(true);
                let settings = config.without_secrets();
                printer.line(&settings, toml::to_string(&settings)?.trim_end())?;
            }
        }
        Ok(())
    }
}
