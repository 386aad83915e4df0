//! Why a command failed, and the exit status that says so.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

pub(crate) enum Failure {
    /// Status 2: the program, the arguments or the settings are wrong, and nothing was done.
    Refused(anyhow::Error),
    /// Status 1: the work was begun, and not all of it was done.
    Incomplete(anyhow::Error),
    /// Whoever read the output has had enough, as `head` does.
    OutputClosed,
}

impl Failure {
    pub(crate) fn of_output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => Self::Incomplete(anyhow::Error::new(error).context("cannot write the output")),
        }
    }

    /// A refusal is no longer the whole truth once some of the work is done.
    pub(crate) fn after_some(self, is_begun: bool) -> Self {
        match self {
            Self::Refused(error) if is_begun => Self::Incomplete(error),
            other => other,
        }
    }

    pub(crate) fn report(self) -> ExitCode {
        let (error, status) = match self {
            Self::Refused(error) => (error, 2),
            Self::Incomplete(error) => (error, 1),
            Self::OutputClosed => return ExitCode::SUCCESS,
        };
        tell(format_args!("error: {error:#}"));
        ExitCode::from(status)
    }
}

/// Writes a line to standard error. If that is closed there is nobody to tell, and no cause to panic.
pub(crate) fn tell(line: impl std::fmt::Display) {
    _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Whether what goes to standard error may be coloured.
pub(crate) fn wants_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()
}

/// `1 record`, `2 records`.
pub(crate) fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}
