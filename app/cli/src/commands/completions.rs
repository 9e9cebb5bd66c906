//! `hopscope completions`.

use std::io::Write;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::Arguments;

pub fn completions(shell: Shell) -> anyhow::Result<()> {
    // The generator panics if its output closes.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "hopscope", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
