//! `hopscope config check` and `config show`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use hopscope_runtime::preflight::{self, Role};
use hopscope_settings::{Config, Sources};
use serde_json::json;

use crate::output::{Printer, Style};

/// Check the settings, or print them
#[derive(Subcommand)]
pub enum Command {
    /// Say whether a start would accept the settings, without opening a port or writing a file
    Check {
        /// A TOML file of settings [default: that of --config]
        file: Option<PathBuf>,
        /// The command that this host will run [default: run, and what can be said of the other roles from here]
        #[arg(long = "for", value_name = "COMMAND")]
        role: Option<Role>,
    },
    /// Print the settings that result from the defaults, the file, the environment and --set, without secrets
    Show {
        /// A TOML file of settings [default: that of --config]
        file: Option<PathBuf>,
    },
}

impl Command {
    pub fn adjust(&self, sources: &mut Sources) {
        let (Self::Check { file, .. } | Self::Show { file }) = self;
        sources.file = file.clone().or(sources.file.take());
        sources.uses_sinks =
            !matches!(self, Self::Check { role: Some(Role::Reporter | Role::Translator), .. });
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
