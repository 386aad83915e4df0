//! Rewrites a JSON array, or objects that are spread over several lines, as JSON Lines while they are read. A value
//! stays on the line where it began, so that errors name the right line, unless an earlier value has taken that line.

use std::io::{self, BufRead, Read};

use crate::unpack::invalid_data;

/// A reader that gives its JSON input with each value on one line.
pub(crate) struct Flattener<R> {
    input: R,
    state: State,
}

/// Where the last byte stands in the JSON syntax.
#[derive(Default)]
struct State {
    /// Whether the outer array, whose items are the records, is open.
    in_array: bool,
    /// Whether a record has begun and not yet ended.
    in_value: bool,
    in_string: bool,
    after_backslash: bool,
    /// How many brackets and braces are open within the record.
    depth: usize,
    /// The line ends that were read, less those written. It is negative once several records have shared a line.
    pending_line_ends: i64,
}

/// What to do for the current input byte.
enum Action {
    Skip,
    /// Consume the byte, and write this one in its place.
    Write(u8),
    /// Write a line end, and then look at the same byte again.
    WriteLineEnd,
}

impl State {
    fn next_action(&mut self, byte: u8) -> Action {
        if !self.in_value {
            match byte {
                b'\n' => self.pending_line_ends += 1,
                b' ' | b'\t' | b'\r' | b',' => {}
                b'[' if !self.in_array => self.in_array = true,
                b']' if self.in_array => self.in_array = false,
                _ if self.pending_line_ends > 0 => return self.end_line(),
                _ => self.in_value = true,
            }
            if !self.in_value {
                return Action::Skip;
            }
        } else if self.depth == 0
            && !self.in_string
            && (matches!(byte, b',' | b'{' | b'\n') || byte == b']' && self.in_array)
        {
            self.in_value = false;
            return self.end_line();
        }
        match byte {
            b'\n' => {
                self.pending_line_ends += 1;
                // A tab is valid spacing between tokens. Inside a string it is as invalid as the line end was.
                return Action::Write(b'\t');
            }
            _ if self.after_backslash => self.after_backslash = false,
            b'\\' if self.in_string => self.after_backslash = true,
            b'"' => self.in_string = !self.in_string,
            b'{' | b'[' if !self.in_string => self.depth += 1,
            b'}' | b']' if !self.in_string => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        Action::Write(byte)
    }

    fn end_line(&mut self) -> Action {
        self.pending_line_ends -= 1;
        Action::WriteLineEnd
    }
}

impl<R: BufRead> Flattener<R> {
    pub(crate) fn new(input: R) -> Self {
        Self { input, state: State::default() }
    }
}

impl<R: BufRead> Read for Flattener<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut written = 0;
        while written == 0 && !out.is_empty() {
            let buffer = self.input.fill_buf()?;
            let mut consumed = 0;
            if buffer.is_empty() {
                let cut_short =
                    || invalid_data("the JSON array is never closed: the input is cut short, or lacks a bracket");
                return if self.state.in_array { Err(cut_short()) } else { Ok(0) };
            }
            while consumed < buffer.len() && written < out.len() {
                match self.state.next_action(buffer[consumed]) {
                    Action::Skip => consumed += 1,
                    Action::Write(byte) => {
                        out[written] = byte;
                        written += 1;
                        consumed += 1;
                    }
                    Action::WriteLineEnd => {
                        out[written] = b'\n';
                        written += 1;
                    }
                }
            }
            self.input.consume(consumed);
        }
        Ok(written)
    }
}
