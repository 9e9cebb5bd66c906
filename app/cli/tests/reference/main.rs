//! Checks the help, and writes the pages that are derived from the commands and the filters.

mod commands;
mod filters;

use clap::{Command, CommandFactory, FromArgMatches};
use hopscope::{Arguments, help};
use hopscope_settings::Sources;

fn assert_current(path: &str, text: &str) {
    expect_test::expect_file![format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))].assert_eq(text);
}

/// The command and all below it, each with a path such as `hopscope watch add`.
fn walk<'a>(command: &'a Command, path: &str) -> Vec<(String, &'a Command)> {
    let inner = command.get_subcommands().filter(|inner| inner.get_name() != "help");
    let below = inner.flat_map(|inner| walk(inner, &format!("{path} {}", inner.get_name())));
    [(path.to_owned(), command)].into_iter().chain(below).collect()
}

#[test]
fn every_command_is_in_one_group() {
    let root = Arguments::command();
    let mut names = Vec::from_iter(root.get_subcommands().map(Command::get_name));
    let mut grouped = Vec::from_iter(help::GROUPS.iter().flat_map(|(_, names)| names.iter().copied()));
    names.sort_unstable();
    grouped.sort_unstable();
    assert_eq!(grouped, names);
}

#[test]
fn every_command_has_an_example_and_describes_each_flag() {
    Arguments::command().debug_assert();
    for (path, command) in walk(&Arguments::command(), "hopscope") {
        assert!(command.get_about().is_some(), "`{path}` has no description");
        assert!(!help::examples_of(&path).is_empty(), "examples.txt has nothing for `{path}`");
        for flag in command.get_arguments() {
            assert!(flag.get_help().is_some(), "`{path}` does not describe {}", flag.get_id());
        }
    }
}

#[test]
fn every_example_parses_and_its_settings_are_valid() {
    for line in help::EXAMPLES.lines() {
        let words = line.split_whitespace().take_while(|word| !["#", ">"].contains(word));
        let matches = Arguments::command()
            .try_get_matches_from(words)
            .unwrap_or_else(|error| panic!("{line}: {error}"));
        let sources = Arguments::from_arg_matches(&matches).unwrap().sources(&matches);
        Sources { capture: None, file: None, ..sources }
            .load()
            .unwrap_or_else(|error| panic!("{line}: {error}"));
    }
}
