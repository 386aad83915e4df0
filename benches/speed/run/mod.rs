//! The sections that measure `surmise run` under different conditions, and the code that they share to run and time it.

pub(crate) mod cores;
pub(crate) mod decoding;
pub(crate) mod hot_key;
pub(crate) mod instances;
pub(crate) mod model;
pub(crate) mod probabilities;
pub(crate) mod subscriptions;
pub(crate) mod text;
pub(crate) mod window;

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::bench::Bench;
use crate::figures::median;
use crate::usage::{self, Usage};
use crate::workload::{Kind, Workload};

/// Each workload at its default size.
const DEFAULT_WORKLOADS: [Workload; 6] = [
    Workload::new(Kind::Sequence),
    Workload::new(Kind::Rebound),
    Workload::new(Kind::Many),
    Workload::new(Kind::Ranges),
    Workload::new(Kind::Filters),
    Workload::new(Kind::Window),
];

/// A command line of `surmise run`: a program, and a file with `events` events for one of its streams.
pub(crate) struct Run<'a> {
    bench: &'a Bench,
    program: PathBuf,
    stream: &'static str,
    file: PathBuf,
    events: usize,
}

/// The statistics that `--stats` prints.
#[derive(Deserialize)]
struct Stats {
    events: f64,
    rows: f64,
    runs_started: f64,
    load_seconds: f64,
    run_cpu_seconds: f64,
}

/// What was measured in one execution of a `Run`.
pub(crate) struct Outcome {
    usage: Usage,
    stats: Stats,
}

impl Outcome {
    /// The CPU time of the whole process, per event.
    pub(crate) fn nanos_per_event(&self) -> f64 {
        self.usage.cpu_seconds * 1e9 / self.stats.events
    }

    /// The CPU time per event, without that of loading the program.
    pub(crate) fn nanos_per_event_once_loaded(&self) -> f64 {
        self.stats.run_cpu_seconds * 1e9 / self.stats.events
    }
}

impl<'a> Run<'a> {
    pub(crate) fn of(bench: &'a Bench, workload: &Workload, events: usize) -> Result<Self> {
        Ok(Self::new(bench, bench.program(workload)?, "quotes", bench.quotes(workload, events)?, events))
    }

    pub(crate) fn new(bench: &'a Bench, program: PathBuf, stream: &'static str, file: PathBuf, events: usize) -> Self {
        Self { bench, program, stream, file, events }
    }

    /// Runs the command with `--threads 1`, and writes its output to the file `rows`.
    pub(crate) fn on_one_thread(&self, rows: &Path) -> Result<Outcome> {
        self.execute(&[], &["--threads", "1"], rows)
    }

    /// Runs the command with a second, empty input file, which makes it scan the events' times before it processes
    /// them.
    fn in_two_passes(&self, rows: &Path) -> Result<Outcome> {
        let empty = self.bench.path("empty.jsonl");
        File::create(&empty)?;
        self.execute(&[], &["--threads", "1", &format!("{}={}", self.stream, empty.display())], rows)
    }

    /// Runs the command on these cores only. `cores` is a list in the syntax of `taskset`.
    fn on_cores(&self, cores: &str, rows: &Path) -> Result<Outcome> {
        self.execute(&["taskset", "--cpu-list", cores], &[], rows)
    }

    /// Runs the command to its end, and checks that it took every event. `launcher` goes before the binary.
    fn execute(&self, launcher: &[&str], flags: &[&str], rows: &Path) -> Result<Outcome> {
        let mut input = OsString::from(format!("{}=", self.stream));
        input.push(&self.file);
        let mut command: Vec<_> = launcher.iter().map(OsString::from).collect();
        command.extend([self.bench.surmise.clone().into(), "run".into(), "--stats".into()]);
        command.extend([self.program.clone().into(), input].into_iter().chain(flags.iter().map(OsString::from)));
        let (usage, errors) = usage::measure(&command, File::create(rows)?)?;
        let stats: Stats = serde_json::from_str(errors.lines().last().unwrap_or_default())
            .with_context(|| format!("`surmise run --stats` ended with no statistics:\n{errors}"))?;
        ensure!(
            stats.events == self.events as f64,
            "Surmise took {} of {} events:\n{errors}",
            stats.events,
            self.events
        );
        Ok(Outcome { usage, stats })
    }
}

/// One command's outcome in each round.
struct RoundOutcomes(Vec<Outcome>);

impl RoundOutcomes {
    fn values_of(&self, figure: impl Fn(&Outcome) -> f64) -> Vec<f64> {
        self.0.iter().map(figure).collect()
    }

    fn median(&self, figure: impl Fn(&Outcome) -> f64) -> f64 {
        median(self.values_of(figure))
    }

    /// How many times greater the figure is in these rounds than in those of `base`.
    fn ratio_to(&self, base: &Self, figure: impl Fn(&Outcome) -> f64) -> f64 {
        crate::figures::ratio(&self.values_of(&figure), &base.values_of(&figure))
    }
}

/// Runs each candidate once in each round, so that a slow spell of the machine affects them all alike.
fn run_interleaved<T>(
    rounds: usize,
    candidates: &[T],
    run_once: impl Fn(&T) -> Result<Outcome>,
) -> Result<Vec<RoundOutcomes>> {
    let mut outcomes: Vec<_> = candidates.iter().map(|_| RoundOutcomes(Vec::new())).collect();
    for _ in 0..rounds {
        for (candidate, outcomes) in candidates.iter().zip(&mut outcomes) {
            outcomes.0.push(run_once(candidate)?);
        }
    }
    Ok(outcomes)
}

/// Runs the workloads on one thread, for `rounds` rounds by default. Returns the outcomes in the same order.
fn run_workloads_interleaved(bench: &Bench, rounds: usize, workloads: &[Workload]) -> Result<Vec<RoundOutcomes>> {
    let runs: Vec<_> =
        workloads.iter().map(|workload| Run::of(bench, workload, bench.events())).collect::<Result<_>>()?;
    run_interleaved(bench.rounds(rounds), &runs, |run| run.on_one_thread(&bench.path("rows.jsonl")))
}
