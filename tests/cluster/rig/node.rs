//! One process of a cluster.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::support::{Scratch, Server};

const STOP_LIMIT: Duration = Duration::from_secs(30);
/// Only ends a test that has failed.
const PATIENCE: Duration = Duration::from_secs(90);

/// Runs a node that must refuse to start, and returns its log.
#[track_caller]
pub(crate) fn refusal_of(mut command: Command, cause: &str) -> String {
    let scratch = Scratch::with(&[]);
    let mut node = command.stdout(Stdio::null()).stderr(File::create(scratch.join("log")).unwrap()).spawn().unwrap();
    let give_up = Instant::now() + PATIENCE;
    while node.try_wait().unwrap().is_none() && Instant::now() < give_up {
        sleep(Duration::from_millis(20));
    }
    _ = node.kill();
    let (status, log) = (node.wait().unwrap(), fs::read_to_string(scratch.join("log")).unwrap());
    let error = log.lines().find(|line| line.starts_with("error:")).unwrap_or("no error");
    assert!(status.code() == Some(2) && error.contains(cause), "{status}: {error}");
    log
}

/// Dropping it is `kill -9`.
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
        assert!(asked.elapsed() < STOP_LIMIT, "{} took {:?} to stop", self.name, asked.elapsed());
        status.unwrap_or_else(|| panic!("{} died of a signal as it stopped", self.name))
    }

    pub(crate) fn signal_in_commit(&self, signal: Signal) {
        self.signal_on_line(signal, &["committing"]);
    }

    pub(crate) fn signal_in_snapshot(&self, signal: Signal) {
        self.signal_on_line(signal, &["committing", "has_snapshot=true"]);
    }

    /// A commit takes milliseconds, so this watches the log much more closely than `eventually` would.
    fn signal_on_line(&self, signal: Signal, words: &[&str]) {
        let (mut log, mut line) = (BufReader::new(File::open(&self.log).unwrap()), String::new());
        log.seek(SeekFrom::End(0)).unwrap();
        let give_up = Instant::now() + PATIENCE;
        while !words.iter().all(|word| line.contains(word)) {
            assert!(Instant::now() < give_up, "gave up waiting for {} to log {words:?}", self.name);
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
