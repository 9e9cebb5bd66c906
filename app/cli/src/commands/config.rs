//! `hopscope config check` and `config show`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use hopscope_model::{Filters, LinkKey, Listing};
use hopscope_runtime::preflight::{self, Role};
use hopscope_settings::{Config, InForce, Sources, invalid_input};
use serde_json::json;

use crate::flags::filters::{self, FilterFlags};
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
    ///
    /// With --node it prints the thresholds at that switch, port or queue, and which override decides each.
    #[command(args = filters::flags(Listing::Thresholds), mut_arg("node", |node| node.help("A switch, by its ID or name")))]
    Show {
        /// A TOML file of settings [default: that of --config]
        file: Option<PathBuf>,
        #[command(flatten)]
        place: FilterFlags,
    },
}

impl Command {
    pub fn adjust(&self, sources: &mut Sources) {
        let (Self::Check { file, .. } | Self::Show { file, .. }) = self;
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
            Self::Show { ref place, .. } => {
                let place = place.parse(&config, false)?;
                if !place.parameters().is_empty() {
                    return show_thresholds(&place, &config, printer);
                }
                // As for `run`.
                config.recorder.enabled.get_or_insert(true);
                let settings = config.without_secrets();
                printer.line(&settings, toml::to_string(&settings)?.trim_end())?;
            }
        }
        Ok(())
    }
}

fn show_thresholds(place: &Filters, config: &Config, mut printer: Printer) -> Result<()> {
    let node = place.node.ok_or_else(|| invalid_input("--node: a port or a queue needs it"))?;
    for line in config.thresholds_at(LinkKey::new(node.id, place.egress_port), place.queue_id)? {
        let InForce { key, value, given_as, source, chosen_by } = &line;
        let given_as = given_as.map_or(String::new(), |depth| format!("{depth} in "));
        let chosen_by = chosen_by.as_ref().map(toml::to_string).transpose()?;
        let chosen_by =
            chosen_by.map_or(String::new(), |keys| format!(": {}", keys.trim_end().replace('\n', ", ")));
        printer
            .line(&line, &format!("{:<28}  # {given_as}{source}{chosen_by}", format!("{key} = {value}")))?;
    }
    Ok(())
}
