//! One process of a cluster, and ways to signal it in the middle of a commit.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::support::{Scratch, Server};

const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout of other waits. It is long, so it only ends a test that has failed.
const TIMEOUT: Duration = Duration::from_secs(90);

/// Runs a node, asserts that it exits with status 2 and an error that contains `cause`, and returns its log.
#[track_caller]
pub(crate) fn assert_start_refused(mut command: Command, cause: &str) -> String {
    let scratch = Scratch::with(&[]);
    let mut node = command.stdout(Stdio::null()).stderr(File::create(scratch.join("log")).unwrap()).spawn().unwrap();
    let deadline = Instant::now() + TIMEOUT;
    while node.try_wait().unwrap().is_none() && Instant::now() < deadline {
        sleep(Duration::from_millis(20));
    }
    _ = node.kill();
    let status = node.wait().unwrap();
    let log = fs::read_to_string(scratch.join("log")).unwrap();
    let error = log.lines().find(|line| line.starts_with("error:")).unwrap_or("no error");
    assert!(status.code() == Some(2) && error.contains(cause), "{status}: {error}");
    log
}

/// A running node, which has the HTTP client of a `Server`. Dropping it kills the process with SIGKILL.
pub(crate) struct Node {
    pub(crate) name: String,
    server: Server,
    log: PathBuf,
}

impl Deref for Node {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Node {
    pub(super) fn start(name: &str, command: Command, log: PathBuf) -> Self {
        Self { name: name.to_owned(), server: Server::listening(command, log.clone()), log }
    }

    /// Sends SIGTERM, and returns the exit status.
    #[track_caller]
    pub(crate) fn stop(self) -> i32 {
        let asked = Instant::now();
        let status = self.server.stop();
        assert!(asked.elapsed() < STOP_TIMEOUT, "{} took {:?} to stop", self.name, asked.elapsed());
        status.unwrap_or_else(|| panic!("{} died of a signal as it stopped", self.name))
    }

    /// Sends the signal as soon as the node begins a commit.
    pub(crate) fn signal_in_commit(&self, signal: Signal) {
        self.signal_on_line(signal, &["committing"]);
    }

    /// Sends the signal as soon as the node begins a commit that holds a snapshot.
    pub(crate) fn signal_in_snapshot(&self, signal: Signal) {
        self.signal_on_line(signal, &["committing", "has_snapshot=true"]);
    }

    /// Sends the signal as soon as the node logs a line with all these words. A commit takes milliseconds, so this
    /// polls much more often than `eventually` does.
    pub(crate) fn signal_on_line(&self, signal: Signal, words: &[&str]) {
        let mut log = BufReader::new(File::open(&self.log).unwrap());
        let mut line = String::new();
        log.seek(SeekFrom::End(0)).unwrap();
        let deadline = Instant::now() + TIMEOUT;
        while !words.iter().all(|word| line.contains(word)) {
            assert!(Instant::now() < deadline, "gave up waiting for {} to log {words:?}", self.name);
            if line.ends_with('\n') {
                line.clear();
            }
            if log.read_line(&mut line).unwrap() == 0 {
                sleep(Duration::from_micros(100));
            }
        }
        self.signal(signal);
    }
}
