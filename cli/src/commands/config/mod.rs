//! `hopscope config check` and `config show`.

mod host;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Subcommand, ValueEnum};
use serde_json::json;

use crate::config::Config;
use crate::failure::unusable;
use crate::output::{Printer, Style};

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

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Role {
    Run,
    Reporter,
    Translator,
    Collector,
    Baseline,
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
                check_doors(role, &config).map_err(unusable)?;
                host::check(role.unwrap_or(Role::Run), &config)?;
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

fn check_doors(role: Option<Role>, config: &Config) -> Result<(), String> {
    let concerns = |other| role.is_none_or(|role| role == other);
    config.check_http_door()?;
    if concerns(Role::Collector) {
        config.check_control_door()?;
    }
    if concerns(Role::Translator) || concerns(Role::Run) && config.collector.declares_any() {
        config.check_dta_door()?;
    }
    Ok(())
}
