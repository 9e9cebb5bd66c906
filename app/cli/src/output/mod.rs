//! Results on standard output: tables for people, JSON lines for scripts.
//!
//! Tables are drawn from the JSON form, so an answer looks the same from a file and from an appliance.

mod ledger;
mod names;
mod rows;
pub mod stats;
pub mod storage;
pub mod traffic;

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};

use hopscope_model::ledger::Ledger;
use serde::Serialize;
use serde_json::{Value, json};

pub use names::add_names;
pub use rows::{Table, ends};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Table,
    Json,
}

pub struct Printer {
    out: BufWriter<io::Stdout>,
    style: Style,
    rows: usize,
    /// The sets of paths whose members have been listed.
    sets: HashSet<String>,
}

impl Printer {
    pub fn new(style: Style) -> Self {
        Self { out: BufWriter::with_capacity(1 << 16, io::stdout()), style, rows: 0, sets: HashSet::new() }
    }

    pub fn row(&mut self, table: Table, item: &impl Serialize) -> io::Result<()> {
        self.rows += 1;
        self.either(item, |printer, item| {
            if printer.rows == 1 {
                writeln!(printer.out, "{}", table.heading())?;
            }
            writeln!(printer.out, "{}", table.row(item).trim_end())?;
            if item["flow"].is_object()
                && item["members"].is_array()
                && printer.sets.insert(text(&item["path_set"]))
            {
                rows::members(item).try_for_each(|line| writeln!(printer.out, "    {line}"))?;
            }
            Ok(())
        })
    }

    /// A batch, which the reader gets at once.
    pub fn rows(&mut self, table: Table, items: &[impl Serialize]) -> io::Result<()> {
        items.iter().try_for_each(|item| self.row(table, item))?;
        self.flush()
    }

    pub fn rows_printed(&self) -> usize {
        self.rows
    }

    pub fn ledger(&mut self, statement: &impl Serialize) -> io::Result<()> {
        self.either(statement, |printer, statement| {
            let gap = if printer.rows > 0 { "\n" } else { "" };
            write!(printer.out, "{gap}{}", ledger::render(statement))
        })?;
        self.flush()
    }

    /// `text` for people, `item` for scripts.
    pub fn line(&mut self, item: &impl Serialize, text: &str) -> io::Result<()> {
        self.either(item, |printer, _| writeln!(printer.out, "{text}"))?;
        self.flush()
    }

    fn either(
        &mut self,
        item: &impl Serialize,
        as_table: impl FnOnce(&mut Self, &Value) -> io::Result<()>,
    ) -> io::Result<()> {
        match self.style {
            Style::Table => as_table(self, &serde_json::to_value(item)?),
            Style::Json => {
                serde_json::to_writer(&mut self.out, item)?;
                self.out.write_all(b"\n")
            }
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// A JSON value as bare text. Control characters are left out, as they could steer a terminal.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.replace(char::is_control, ""),
        other => other.to_string(),
    }
}

/// The last ledger of a command that ran until it was stopped.
pub fn print_ledger(ledger: anyhow::Result<Ledger>, style: Style) -> anyhow::Result<()> {
    Ok(Printer::new(style).ledger(&ledger?.statement())?)
}

/// Tells the user where the console is.
pub fn print_ready(what: &str, url: &str, style: Style) -> anyhow::Result<()> {
    let text = format!("hopscope is {what}. Stop it with Ctrl-C.\n\n    {url}\n");
    Ok(Printer::new(style).line(&json!({"type": "ready", "url": url}), &text)?)
}
