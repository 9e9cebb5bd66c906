//! Builds the settings from the defaults, an incident file, the file, the environment, `--set` and flags, in that order.

use std::path::PathBuf;

use anyhow::Result;

use crate::invalid_input;
use crate::keys::{fold, is_secret};
use crate::layers::Layers;
use crate::{Config, files, incident};

/// Kept, so that a running process can read them again.
#[derive(Clone)]
pub struct Sources {
    pub capture: Option<PathBuf>,
    pub file: Option<PathBuf>,
    pub assignments: Vec<String>,
    /// A setting's key, the flag that stands for it, and the flag's value.
    pub flags: Vec<(&'static str, &'static str, String)>,
    /// The reports are gone unless they are recorded.
    pub is_live: bool,
    /// If not, `[alerts]`, `[influx]` and `[kafka]` may name files that only another host has.
    pub uses_sinks: bool,
}

impl Sources {
    /// The keys that `--set` names.
    pub fn assigned_keys(&self) -> impl Iterator<Item = String> {
        self.assignments.iter().filter_map(|assignment| Some(fold(assignment.split_once('=')?.0)))
    }

    pub fn load(&self) -> Result<Config> {
        let mut layers = Layers::new(self.uses_sinks);
        if let Some(path) = &self.capture {
            let outcome = incident::settings_of(path).and_then(|table| layers.merge(table));
            outcome.map_err(|cause| invalid_input(format!("{}: {cause}", path.display())))?;
        }
        if let Some(path) = &self.file {
            let outcome = files::read_toml(path).and_then(|table| layers.merge(table));
            outcome.map_err(|cause| invalid_input(format!("{}: {cause}", path.display())))?;
        }
        for (name, text) in std::env::vars_os() {
            let (name, text) = (name.to_string_lossy(), text.to_string_lossy());
            // Compose files pass an unset variable on as an empty one.
            if !text.is_empty()
                && let Some(key) = layers.keys.of_variable(&name)
            {
                layers
                    .set_from_text(&key, &text)
                    .map_err(|cause| invalid_input(format!("{name}: {cause}")))?;
            }
        }
        for assignment in &self.assignments {
            // What follows a secret's key is the secret, which may itself end in `=`.
            let word = assignment.trim().split([':', ' ', '=']).next().unwrap_or_default();
            let (key, text) = assignment
                .split_once('=')
                .filter(|(key, _)| key.trim() == word || !is_secret(&fold(word)))
                .ok_or_else(|| invalid_input(format!("--set {word}: write it as key=value")))?;
            layers
                .set_from_text(key.trim(), text.trim())
                .map_err(|cause| invalid_input(format!("--set {cause}")))?;
        }
        for (key, flag, text) in &self.flags {
            layers.set_from_text(key, text).map_err(|cause| invalid_input(format!("{flag}: {cause}")))?;
        }
        let mut config = layers.finish().map_err(invalid_input)?;
        config.check().map_err(invalid_input)?;
        if self.uses_sinks {
            config.check_sinks().map_err(invalid_input)?;
        }
        config.recorder.enabled.get_or_insert(self.is_live);
        Ok(config)
    }
}
