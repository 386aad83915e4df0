//! Builds and drives the programs in `benches/peers`, which run the workloads on other engines.
//!
//! Each program takes the paths of the subscriptions, the events and its output. For each line of its standard input it
//! makes one pass over the events, and answers with a line of JSON. So one process stays warm through all the rounds.
//! Flink on Kafka takes topics in place of files.

use std::ffi::OsStr;
use std::fmt;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// These flags choose a collector that spends no CPU time on short pauses, and a large heap that needs no page faults
/// once it runs. The compiler threads are kept alive, so that their CPU time can be subtracted.
const JVM_FLAGS: [&str; 6] = [
    "-XX:+UseSerialGC",
    "-Xmn1500m",
    "-Xms2g",
    "-Xmx6g",
    "-XX:+AlwaysPreTouch",
    "-XX:-UseDynamicNumberOfCompilerThreads",
];

/// An engine that Surmise is compared with.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Peer {
    Flink,
    FlinkOnKafka,
    FlinkSql,
    Esper,
    Ruler,
    ATree,
    Rsigma,
}

impl fmt::Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Flink | Self::FlinkOnKafka => "Flink CEP",
            Self::FlinkSql => "Flink SQL",
            Self::Esper => "Esper",
            Self::Ruler => "Event Ruler",
            Self::ATree => "a-tree",
            Self::Rsigma => "rsigma",
        })
    }
}

/// The command that starts a peer which has been built.
pub(crate) struct Harness {
    program: PathBuf,
    arguments: Vec<String>,
}

impl Peer {
    pub(crate) fn build(self) -> Result<Harness> {
        let folder = Path::new(crate::PROJECT).join("benches/peers");
        match self {
            Self::Flink => build_with_maven(&folder, "flink", "Main"),
            Self::FlinkOnKafka => build_with_maven(&folder, "flink", "KafkaMain"),
            Self::FlinkSql => build_with_maven(&folder, "flink", "SqlMain"),
            Self::Esper => build_with_maven(&folder, "esper", "Main"),
            Self::Ruler => build_with_maven(&folder, "ruler", "Main"),
            Self::ATree => build_with_cargo(&folder, "a-tree"),
            Self::Rsigma => build_with_cargo(&folder, "rsigma"),
        }
    }
}

fn build_with_maven(folder: &Path, name: &str, main_class: &str) -> Result<Harness> {
    run_to_success(Command::new("mvn").current_dir(folder).args(["-B", "-q", &format!("-Dpeer={name}"), "compile"]))?;
    let built = folder.join("target").join(name);
    let class_path = format!("{}:{}", built.join("classes").display(), fs::read_to_string(built.join("classpath"))?);
    let mut arguments = JVM_FLAGS.map(String::from).to_vec();
    arguments.extend(["-cp".into(), class_path, format!("surmise.peers.{name}.{main_class}")]);
    Ok(Harness { program: "java".into(), arguments })
}

fn build_with_cargo(peers: &Path, name: &str) -> Result<Harness> {
    let folder = &peers.join(name);
    run_to_success(Command::new("cargo").current_dir(folder).args([
        "build",
        "--release",
        "--locked",
        "--target-dir=target",
    ]))?;
    Ok(Harness { program: folder.join(format!("target/release/{name}-peer")), arguments: Vec::new() })
}

pub(super) fn run_to_success(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    Ok(())
}

impl Harness {
    pub(crate) fn start(&self, subscriptions: &Path, events: &Path, rows: &Path) -> Result<PeerProcess> {
        self.start_with([subscriptions, events, rows])
    }

    pub(crate) fn start_with(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<PeerProcess> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot start {}", self.program.display()))?;
        let answers = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(PeerProcess { child, answers })
    }
}

/// A running peer. Dropping it kills the process.
pub(crate) struct PeerProcess {
    child: Child,
    answers: BufReader<ChildStdout>,
}

/// What a peer reports after one pass over the events.
#[derive(Deserialize)]
pub(crate) struct PassResult {
    pub(crate) version: String,
    pub(crate) events: usize,
    /// The process's CPU time from the first event to the last row, without that of a JVM's compiler.
    pub(crate) cpu_seconds: f64,
    /// The CPU time of the JVM's compiler during the pass.
    #[serde(default)]
    pub(crate) compiling_seconds: f64,
}

impl PeerProcess {
    /// Has the peer process all the events once, and waits for its report.
    pub(crate) fn pass(&mut self) -> Result<PassResult> {
        writeln!(self.child.stdin.as_ref().expect("it is piped"))?;
        let answer = self.answer()?;
        serde_json::from_str(&answer).with_context(|| format!("it answered {answer}"))
    }

    /// Waits for the peer's next line of output.
    pub(crate) fn answer(&mut self) -> Result<String> {
        let mut answer = String::new();
        ensure!(self.answers.read_line(&mut answer)? > 0, "it ended without an answer");
        Ok(answer)
    }
}

impl Drop for PeerProcess {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
