//! Builds and drives the programs in benches/peers.
//!
//! Each takes the files of the subscriptions, the quotes and the rows. For each line of its standard input it reads
//! all the quotes afresh, and answers with a line of JSON. So one process stays warm through all the rounds.

use std::fmt;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// A collector that spends no CPU time on short pauses, and a roomy heap that needs no page faults once it runs.
/// Compiler threads stay, so that their time can be told apart.
const JVM_FLAGS: [&str; 6] = [
    "-XX:+UseSerialGC",
    "-Xmn1500m",
    "-Xms2g",
    "-Xmx6g",
    "-XX:+AlwaysPreTouch",
    "-XX:-UseDynamicNumberOfCompilerThreads",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Peer {
    Flink,
    Esper,
    Ruler,
    ATree,
}

impl fmt::Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Flink => "Flink CEP",
            Self::Esper => "Esper",
            Self::Ruler => "Event Ruler",
            Self::ATree => "a-tree",
        })
    }
}

/// How to start a peer that has been built.
pub(super) struct Harness {
    program: PathBuf,
    arguments: Vec<String>,
}

impl Peer {
    pub(super) fn build(self) -> Result<Harness> {
        let folder = Path::new(crate::PROJECT).join("benches/peers");
        match self {
            Self::Flink => with_maven(&folder, "flink"),
            Self::Esper => with_maven(&folder, "esper"),
            Self::Ruler => with_maven(&folder, "ruler"),
            Self::ATree => with_cargo(&folder.join("a-tree")),
        }
    }
}

fn with_maven(folder: &Path, name: &str) -> Result<Harness> {
    succeed(Command::new("mvn").current_dir(folder).args(["-B", "-q", &format!("-Dpeer={name}"), "compile"]))?;
    let built = folder.join("target").join(name);
    let class_path = format!("{}:{}", built.join("classes").display(), fs::read_to_string(built.join("classpath"))?);
    let mut arguments = JVM_FLAGS.map(String::from).to_vec();
    arguments.extend(["-cp".into(), class_path, format!("surmise.peers.{name}.Main")]);
    Ok(Harness { program: "java".into(), arguments })
}

fn with_cargo(folder: &Path) -> Result<Harness> {
    succeed(Command::new("cargo").current_dir(folder).args(["build", "--release", "--locked", "--target-dir=target"]))?;
    Ok(Harness { program: folder.join("target/release/a-tree-peer"), arguments: Vec::new() })
}

fn succeed(command: &mut Command) -> Result<()> {
    let done = command.output().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    ensure!(done.status.success(), "{}", String::from_utf8_lossy(&[done.stdout, done.stderr].concat()));
    Ok(())
}

impl Harness {
    pub(super) fn start(&self, subscriptions: &Path, quotes: &Path, rows: &Path) -> Result<Running> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).args([subscriptions, quotes, rows]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot start {}", self.program.display()))?;
        let answers = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Running { child, answers })
    }
}

pub(super) struct Running {
    child: Child,
    answers: BufReader<ChildStdout>,
}

#[derive(Deserialize)]
pub(super) struct Pass {
    pub(super) version: String,
    pub(super) events: usize,
    /// Of the whole process but a JVM's compiler, from the first event to the last row.
    pub(super) cpu_seconds: f64,
    /// What that compiler took meanwhile.
    #[serde(default)]
    pub(super) compiling_seconds: f64,
}

impl Running {
    pub(super) fn pass(&mut self) -> Result<Pass> {
        writeln!(self.child.stdin.as_ref().expect("it is piped"))?;
        let mut answer = String::new();
        ensure!(self.answers.read_line(&mut answer)? > 0, "it ended without an answer");
        serde_json::from_str(&answer).with_context(|| format!("it answered {answer}"))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
