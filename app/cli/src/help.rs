//! What `--help` has beyond clap's own: the commands grouped by task, and examples.

use clap::Command;

pub const GROUPS: &[(&str, &[&str])] = &[
    ("Try it", &["demo", "fabric"]),
    ("Run it", &["run", "reporter", "translator", "collector", "alerts", "resend", "backup"]),
    ("Ask it", &["flows", "events", "why", "incidents", "path", "stats", "top", "lookup", "entries"]),
    ("Keep packets", &["watch", "packets", "incident-files"]),
    ("Work with captures", &["open", "replay", "decode"]),
    ("Diagnose", &["status", "doctor", "probe"]),
    ("Measure", &["bench", "compare", "baseline"]),
    ("Set up", &["config", "inventory", "thresholds", "completions"]),
];

pub const EXAMPLES: &str = include_str!("examples.txt");
/// The top-level help shows the first example of each.
const FIRST_STEPS: [&str; 6] = ["demo", "run", "events", "why", "doctor", "replay"];

/// `path` is such as `hopscope watch add`.
pub fn examples_of(path: &str) -> Vec<&'static str> {
    if path == "hopscope" {
        return FIRST_STEPS.map(|name| examples_of(&format!("{path} {name}"))[0]).into();
    }
    let is_of_path = |line: &&str| format!("{line} ").starts_with(&format!("{path} "));
    EXAMPLES.lines().filter(is_of_path).collect()
}

pub(crate) fn add_to(root: Command) -> Command {
    let (heading, literal) = (*root.get_styles().get_header(), *root.get_styles().get_literal());
    // clap lists subcommands under a single heading.
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (task, names) in GROUPS {
        template += &format!("\n{heading}{task}:{heading:#}\n");
        for command in names.iter().filter_map(|name| root.find_subcommand(name)) {
            let (name, about) = (command.get_name(), command.get_about().cloned().unwrap_or_default());
            template += &format!("  {literal}{name:<16}{literal:#}{about}\n");
        }
    }
    template += &format!("\n{heading}Options:{heading:#}\n{{options}}{{after-help}}\n");
    template += "\n`hopscope COMMAND --help` describes a command and its flags.";
    add_examples(root.help_template(template).mut_subcommands(show_description), "hopscope")
}

/// A sentence to a line. As a `long_about`, it would make clap spread each flag over three lines.
fn show_description(command: Command) -> Command {
    match command.get_long_about().map(ToString::to_string) {
        Some(text) => command.about(text.replace(". ", ".\n")).long_about(None),
        None => command,
    }
}

fn add_examples(command: Command, path: &str) -> Command {
    let heading = *command.get_styles().get_header();
    command
        .after_help(format!("{heading}Examples:{heading:#}\n  {}", examples_of(path).join("\n  ")))
        .mut_subcommands(|inner| {
            let path = format!("{path} {}", inner.get_name());
            add_examples(inner, &path)
        })
}
