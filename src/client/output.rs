//! Writes the client commands' lines and tables to standard output.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::terminal::{TableAligner, escape_controls};

/// Writes a line. Unlike `println!`, it does not panic when the output is closed.
pub(super) fn print(line: impl std::fmt::Display) -> Result<(), Failure> {
    writeln!(io::stdout(), "{line}").map_err(Failure::from_output_error)
}

/// A field of a response as text for people: as in JSON, but with no quotes around text and with `-` for null.
pub(super) fn display(field: impl Serialize) -> String {
    match json!(field) {
        Value::Null => "-".to_owned(),
        Value::String(text) => escape_controls(&text),
        other => escape_controls(&other.to_string()),
    }
}

/// Writes aligned columns under a header in capitals. The cells of `lines` come from [`display`].
pub(super) fn print_table<const N: usize>(
    header: [&str; N],
    lines: impl Iterator<Item = [String; N]>,
) -> Result<(), Failure> {
    let lines = [header.map(str::to_uppercase)].into_iter().chain(lines);
    let tab_separated: String = lines.map(|cells| cells.join("\t") + "\n").collect();
    io::stdout().write_all(TableAligner::default().align(&tab_separated).as_bytes()).map_err(Failure::from_output_error)
}
