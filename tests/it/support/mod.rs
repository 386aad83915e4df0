//! The helpers that the tests in `it` and `cluster` share. This file runs the binary in a scratch directory, and waits
//! for conditions.

mod authority;
mod every_kind;
mod example;
mod fixture;
mod gauges;
mod killed_fixture;
mod live_case;
mod payloads;
mod receiver;
mod server;
mod tutorial;
mod two_teams;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::thread::sleep;
use std::time::{Duration, Instant};

pub(crate) use authority::with_system_authority;
pub(crate) use every_kind::EveryKind;
pub(crate) use example::ExampleRows;
pub(crate) use fixture::Fixture;
pub(crate) use gauges::Gauges;
pub(crate) use killed_fixture::{Kill, KilledFixture};
pub(crate) use live_case::LiveCase;
pub(crate) use payloads::{ORDER_COLUMNS, RecordedMessage, Registry, SCHEMA_DIR};
pub(crate) use receiver::{Call, Receiver};
use serde_json::Value;
pub(crate) use server::{Reply, Server};
#[allow(unused_imports, reason = "only the tests in `cluster` follow a guide")]
pub(crate) use tutorial::{follow_page, follow_tutorial};
pub(crate) use two_teams::TwoTeams;

/// A command for the binary under test, without any `SURMISE_*` variable of the caller's environment.
pub(crate) fn surmise() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_surmise"));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("SURMISE_")) {
        command.env_remove(name);
    }
    command
}

/// A temporary directory in which commands run. It is removed when it is dropped.
pub(crate) struct Scratch(tempfile::TempDir);

/// The exit status and the output of a command that has ended.
pub(crate) struct Finished {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Finished {
    /// Parses the standard output as JSON Lines.
    pub(crate) fn rows(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Asserts that the command ended with this status, and that its standard error contains `cause`.
    #[track_caller]
    pub(crate) fn assert_exit(&self, status: i32, cause: &str) {
        assert!(self.status == Some(status) && self.stderr.contains(cause), "{:?}: {}", self.status, self.stderr);
    }
}

impl Scratch {
    /// Creates a directory with these files, given as pairs of name and text.
    pub(crate) fn with(files: &[(&str, &str)]) -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            fs::write(scratch.join(name), text).unwrap();
        }
        scratch
    }

    pub(crate) fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// A command that runs the binary in this directory.
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = surmise();
        command.current_dir(self.0.path()).args(arguments);
        command
    }

    /// Runs the binary in this directory, and waits for it to end.
    pub(crate) fn run(&self, arguments: &[&str]) -> Finished {
        self.command(arguments).output().unwrap().into()
    }
}

/// Polls `attempt` until it returns a value. The timeout is long, so it only ends a test that has failed.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(20));
    }
}

/// A JSON array with one field of each row's `data`.
pub(crate) fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row["data"][name].clone()).collect()
}
