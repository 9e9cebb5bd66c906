//! Reads the settings file, and the files that hold secrets. No error repeats what they contain.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::{Map, Value};

const MAX_SETTINGS_KIB: u64 = 16 << 10;
const MAX_SECRET_KIB: u64 = 64;

fn read_text(path: &Path, max_kib: u64) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(max_kib << 10).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 == max_kib << 10 {
        return Err(format!("it is larger than {}", indicatif::HumanBytes(max_kib << 10)));
    }
    let text = str::from_utf8(&bytes).map_err(|_| "it is not UTF-8 text; save it as that")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub fn read_toml(path: &Path) -> Result<Map<String, Value>, String> {
    parse_toml(&read_text(path, MAX_SETTINGS_KIB)?)
}

fn parse_toml(text: &str) -> Result<Map<String, Value>, String> {
    // The parser's own display quotes the line, which may hold a secret.
    toml::from_str(text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = before.filter(|byte| *byte == b'\n').count();
        let hint = match text.lines().nth(line).unwrap_or_default() {
            it if it.contains(['\u{a0}', '“', '”']) => {
                "; it has a no-break space or a curly quote, as copied from a web page"
            }
            it if it.trim_start().starts_with("```") => "; it is a Markdown code fence, so remove it",
            _ => "",
        };
        format!("line {}: {}{hint}", line + 1, error.message())
    })
}

/// Without the line end that editors and `echo` add.
pub fn read_secret(path: &Path) -> Result<String, String> {
    match read_text(path, MAX_SECRET_KIB)?.trim_end_matches(['\r', '\n']) {
        "" => Err("it is empty".to_owned()),
        secret => Ok(secret.to_owned()),
    }
}
