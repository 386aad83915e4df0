//! Reads a whole text that a person wrote: a program, or a file of settings.

use std::io::{self, Read};

use crate::as_utf8;

/// Reads UTF-8, or UTF-16 with a byte-order mark. Anything else is an `InvalidData` error that names the line.
pub fn read_text(input: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    as_utf8(input).read_to_end(&mut bytes)?;
    String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
        io::Error::new(io::ErrorKind::InvalidData, format!("line {line} is not UTF-8 text"))
    })
}
