//! Makes JSON Lines of arrays, and of objects that are spread over lines, as they stream by.
//! A value stays on the line where it began, unless an earlier one has taken that line.

use std::io::{self, BufRead, Read};

use crate::unpack::invalid;

pub(crate) struct Flattened<R> {
    input: R,
    state: State,
}

#[derive(Default)]
struct State {
    in_array: bool,
    in_value: bool,
    in_text: bool,
    after_backslash: bool,
    depth: usize,
    /// The line ends that were read, less those written.
    owed: i64,
}

/// What becomes of the byte at hand.
enum Step {
    Drop,
    Become(u8),
    /// A line end is written first.
    Wait,
}

impl State {
    fn step(&mut self, byte: u8) -> Step {
        if !self.in_value {
            match byte {
                b'\n' => self.owed += 1,
                b' ' | b'\t' | b'\r' | b',' => {}
                b'[' if !self.in_array => self.in_array = true,
                b']' if self.in_array => self.in_array = false,
                _ if self.owed > 0 => return self.end_line(),
                _ => self.in_value = true,
            }
            if !self.in_value {
                return Step::Drop;
            }
        } else if self.depth == 0
            && !self.in_text
            && (matches!(byte, b',' | b'{' | b'\n') || byte == b']' && self.in_array)
        {
            self.in_value = false;
            return self.end_line();
        }
        match byte {
            b'\n' => {
                self.owed += 1;
                // No text may hold a line end, and a tab keeps that a mistake.
                return Step::Become(b'\t');
            }
            _ if self.after_backslash => self.after_backslash = false,
            b'\\' if self.in_text => self.after_backslash = true,
            b'"' => self.in_text = !self.in_text,
            b'{' | b'[' if !self.in_text => self.depth += 1,
            b'}' | b']' if !self.in_text => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        Step::Become(byte)
    }

    fn end_line(&mut self) -> Step {
        self.owed -= 1;
        Step::Wait
    }
}

impl<R: BufRead> Flattened<R> {
    pub(crate) fn new(input: R) -> Self {
        Self { input, state: State::default() }
    }
}

impl<R: BufRead> Read for Flattened<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut written = 0;
        while written == 0 && !out.is_empty() {
            let (piece, mut taken) = (self.input.fill_buf()?, 0);
            if piece.is_empty() {
                let cut_short =
                    || invalid("the JSON array is never closed: the input is cut short, or lacks a bracket");
                return if self.state.in_array { Err(cut_short()) } else { Ok(0) };
            }
            while taken < piece.len() && written < out.len() {
                match self.state.step(piece[taken]) {
                    Step::Drop => taken += 1,
                    Step::Become(byte) => (out[written], written, taken) = (byte, written + 1, taken + 1),
                    Step::Wait => (out[written], written) = (b'\n', written + 1),
                }
            }
            self.input.consume(taken);
        }
        Ok(written)
    }
}
