//! Writes the files that are derived from the routes, the event and the ledger. Each test fails when its file is
//! stale, and `make reference` rewrites them all.

mod event;
mod http_api;
mod ledger;
mod python;
mod schema;

fn assert_current(path: &str, text: &str) {
    expect_test::expect_file![format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))].assert_eq(text);
}

fn assert_current_json(path: &str, value: &impl serde::Serialize) {
    assert_current(path, &(serde_json::to_string_pretty(value).unwrap() + "\n"));
}

/// A Markdown page of these paragraphs, tables and headings.
fn page(title: &str, source: &str, blocks: Vec<String>) -> String {
    let blocks = Vec::from_iter(blocks.iter().map(|block| block.trim()).filter(|block| !block.is_empty()));
    format!(
        "# {title}\n\n<!-- `make reference` writes this page from {source}. -->\n\n{}\n",
        blocks.join("\n\n")
    )
}

/// Nothing, if there are no rows.
fn table<const N: usize>(heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: String =
        rows.into_iter().map(|row| format!("| {} |\n", row.join(" | ").replace('\n', " "))).collect();
    if rows.is_empty() { rows } else { format!("| {} |\n{}|\n{rows}", heads.join(" | "), "|---".repeat(N)) }
}

fn quoted<'a>(names: impl IntoIterator<Item = &'a str>, separator: &str) -> String {
    Vec::from_iter(names.into_iter().map(|name| format!("`{name}`"))).join(separator)
}
