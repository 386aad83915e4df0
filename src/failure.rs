//! How a subcommand reports to the user: its failure and exit status, and messages on standard error.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

/// The error of every subcommand. `main` prints it and exits with its status.
pub(crate) enum Failure {
    /// Status 2: the program, the arguments or the settings are wrong, and nothing was done.
    Refused(anyhow::Error),
    /// Status 1: the work was begun, and not all of it was done.
    Incomplete(anyhow::Error),
    /// Status 0: the reader of standard output has closed it, as `head` does.
    OutputClosed,
}

impl Failure {
    /// Converts an error from writing to standard output.
    pub(crate) fn from_output_error(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => Self::Incomplete(anyhow::Error::new(error).context("cannot write the output")),
        }
    }

    /// Turns `Refused` into `Incomplete` if some of the work has been done, since `Refused` says that none was.
    pub(crate) fn incomplete_if(self, has_done_work: bool) -> Self {
        match self {
            Self::Refused(error) if has_done_work => Self::Incomplete(error),
            other => other,
        }
    }

    /// Prints the error, and returns the exit status.
    pub(crate) fn report(self) -> ExitCode {
        let (error, status) = match self {
            Self::Refused(error) => (error, 2),
            Self::Incomplete(error) => (error, 1),
            Self::OutputClosed => return ExitCode::SUCCESS,
        };
        print_stderr(format_args!("error: {error:#}"));
        ExitCode::from(status)
    }
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub(crate) fn print_stderr(line: impl std::fmt::Display) {
    _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Whether what goes to standard error may be coloured.
pub(crate) fn wants_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()
}

/// Formats a count with its noun: `1 record`, `2 records`.
pub(crate) fn count_noun(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}
