//! docs/reference/commands.md.

use clap::{Arg, Command, CommandFactory};
use hopscope::{Arguments, help};
use hopscope_model::FILTERS;

use crate::{assert_current, walk};

const HEAD: &str = "\
# Commands

<!-- `make reference` writes this page from app/cli/src. -->

`hopscope COMMAND --help` prints the same descriptions. Results go to standard output. Logs and progress go to
standard error.

| Exit status | Meaning |
|---|---|
| 0 | The command did its work, or the reader of its output closed the pipe. |
| 1 | The work failed. A query also exits 1 if one of several collectors gave no answer. |
| 2 | An argument, a setting or an input file cannot be used. |

The commands that run until they are stopped finish their work on SIGINT or SIGTERM, and print their ledger. SIGHUP
makes them reload their thresholds, except for `open`.

The commands that take `--url` ask a running appliance. Those that also take `--from` can ask a capture instead.
[Filters](filters.md) narrow their answers. A flag that names a [setting](settings.md) is short for that setting.
";

fn spelling(flag: &Arg) -> String {
    let short = flag.get_short().map_or(String::new(), |letter| format!("-{letter}, "));
    format!("`{short}{flag}`")
}

fn description(flag: &Arg) -> String {
    let mut text = flag.get_help().unwrap().to_string();
    if flag.get_action().takes_values() {
        text.extend(flag.get_default_values().iter().map(|value| format!(" [default: {}]", value.display())));
        text.extend(flag.get_env().map(|name| format!(" [variable: {}]", name.display())));
        text.extend(flag.get_possible_values().iter().map(|value| match value.get_help() {
            Some(help) => format!("<br>`{}`: {help}", value.get_name()),
            None => format!("<br>`{}`", value.get_name()),
        }));
    }
    text
}

/// Whether filters.md says all that there is to say of it.
fn is_plain_filter(flag: &Arg) -> bool {
    FILTERS.iter().any(|filter| flag.get_help().unwrap().to_string() == filter.help)
}

fn table<'a>(flags: impl Iterator<Item = &'a Arg>) -> String {
    let mut flags = Vec::from_iter(
        flags.filter(|flag| !flag.is_hide_set() && !["help", "version"].contains(&flag.get_id().as_str())),
    );
    flags.sort_by_key(|flag| (!flag.is_positional(), flag.get_help_heading(), flag.get_display_order()));
    let (filters, others): (Vec<_>, Vec<_>) = flags.into_iter().partition(|flag| is_plain_filter(flag));
    let mut rows = String::from_iter(
        others.iter().map(|flag| format!("| {} | {} |\n", spelling(flag), description(flag))),
    );
    if !filters.is_empty() {
        let names = Vec::from_iter(filters.iter().map(|flag| format!("`--{}`", flag.get_long().unwrap())));
        rows += &format!("| [Filters](filters.md) | {} |\n", names.join(", "));
    }
    if rows.is_empty() { rows } else { format!("\n| Argument | Meaning |\n|---|---|\n{rows}") }
}

fn section(root: &Command, path: &str, command: &Command) -> String {
    let about = command.get_long_about().or(command.get_about()).unwrap().to_string();
    let about =
        Vec::from_iter(about.split("\n\n").map(|text| format!("{}.", text.trim_end_matches('.')))).join(" ");
    let is_own = |flag: &&Arg| root.get_arguments().all(|global| global.get_id() != flag.get_id());
    let mut text = format!("\n### {path}\n\n{about}\n{}", table(command.get_arguments().filter(is_own)));
    if !command.is_subcommand_required_set() {
        text += &format!("\n```sh\n{}\n```\n", help::examples_of(path).join("\n"));
    }
    text
}

#[test]
fn reference_commands() {
    let mut root = Arguments::command();
    root.build();
    let mut text = format!("{HEAD}\n| Task | Commands |\n|---|---|\n");
    for (task, names) in help::GROUPS {
        let links = Vec::from_iter(names.iter().map(|name| format!("[`{name}`](#hopscope-{name})")));
        text += &format!("| {task} | {} |\n", links.join(", "));
    }
    text += &format!("\n## Flags of every command\n{}", table(root.get_arguments()));
    for (task, names) in help::GROUPS {
        text += &format!("\n## {task}\n");
        for name in *names {
            let commands = walk(root.find_subcommand(name).unwrap(), &format!("hopscope {name}"));
            text.extend(commands.iter().map(|(path, command)| section(&root, path, command)));
        }
    }
    assert_current("docs/reference/commands.md", &text);
}
