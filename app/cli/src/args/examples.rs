//! The examples at the end of each `--help`.

const EXAMPLES: &str = include_str!("examples.txt");
/// The top-level help shows the first example of each.
const FIRST_STEPS: [&str; 6] = ["demo", "run", "events", "why", "doctor", "replay"];

/// `path` is such as `hopscope watch add`.
fn examples_of(path: &str) -> Vec<&'static str> {
    if path == "hopscope" {
        return FIRST_STEPS.map(|name| examples_of(&format!("{path} {name}"))[0]).into();
    }
    let is_of_path = |line: &&str| format!("{line} ").starts_with(&format!("{path} "));
    EXAMPLES.lines().filter(is_of_path).collect()
}

pub fn add_to(command: clap::Command, path: &str) -> clap::Command {
    let heading = *command.get_styles().get_header();
    command
        .after_help(format!("{heading}Examples:{heading:#}\n  {}", examples_of(path).join("\n  ")))
        .mut_subcommands(|inner| {
            let path = format!("{path} {}", inner.get_name());
            add_to(inner, &path)
        })
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::args::Arguments;
    use hopscope_settings::Sources;

    #[test]
    fn every_command_has_an_example() {
        let mut commands = vec![("hopscope".to_owned(), Arguments::command())];
        while let Some((path, command)) = commands.pop() {
            assert!(!examples_of(&path).is_empty(), "examples.txt has nothing for `{path}`");
            let inner = command.get_subcommands();
            commands.extend(inner.map(|inner| (format!("{path} {}", inner.get_name()), inner.clone())));
        }
    }

    #[test]
    fn every_example_parses_and_its_settings_are_valid() {
        for line in EXAMPLES.lines() {
            let words = line.split_whitespace().take_while(|word| !["#", ">"].contains(word));
            let arguments =
                Arguments::try_parse_from(words).unwrap_or_else(|error| panic!("{line}: {error}"));
            let sources = Sources { capture: None, file: None, ..arguments.sources() };
            sources.load().unwrap_or_else(|error| panic!("{line}: {error}"));
        }
    }
}
