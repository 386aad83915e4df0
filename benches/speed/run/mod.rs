//! The sections that measure `surmise run` against itself.

pub(crate) mod cores;
pub(crate) mod decoding;
pub(crate) mod hot_key;
pub(crate) mod instances;
pub(crate) mod model;
pub(crate) mod probabilities;
pub(crate) mod subscriptions;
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

/// Each workload at its usual size.
const ONE_OF_EACH: [Workload; 6] = [
    Workload::new(Kind::Sequence),
    Workload::new(Kind::Rebound),
    Workload::new(Kind::Many),
    Workload::new(Kind::Ranges),
    Workload::new(Kind::Filters),
    Workload::new(Kind::Window),
];

/// A command line of `surmise run`.
pub(crate) struct Run<'a> {
    bench: &'a Bench,
    program: PathBuf,
    quotes: PathBuf,
    events: usize,
}

/// What `--stats` says.
#[derive(Deserialize)]
struct Stats {
    events: f64,
    rows: f64,
    runs_started: f64,
    load_seconds: f64,
    run_cpu_seconds: f64,
}

pub(crate) struct Outcome {
    usage: Usage,
    stats: Stats,
}

impl Outcome {
    /// CPU time of the whole process.
    pub(crate) fn nanos_per_event(&self) -> f64 {
        self.usage.cpu_seconds * 1e9 / self.stats.events
    }

    fn nanos_per_event_once_loaded(&self) -> f64 {
        self.stats.run_cpu_seconds * 1e9 / self.stats.events
    }
}

impl<'a> Run<'a> {
    pub(crate) fn of(bench: &'a Bench, workload: &Workload, events: usize) -> Result<Self> {
        Ok(Self { bench, program: bench.program(workload)?, quotes: bench.quotes(workload, events)?, events })
    }

    pub(crate) fn on_one_thread(&self, rows: &Path) -> Result<Outcome> {
        self.start(&[], &["--threads", "1"], rows)
    }

    /// With a second file, even an empty one, the times are read first.
    fn in_two_passes(&self, rows: &Path) -> Result<Outcome> {
        let empty = self.bench.path("empty.jsonl");
        File::create(&empty)?;
        self.start(&[], &["--threads", "1", &format!("quotes={}", empty.display())], rows)
    }

    /// `cores` is a list as `taskset` takes it.
    fn on_cores(&self, cores: &str, rows: &Path) -> Result<Outcome> {
        self.start(&["taskset", "--cpu-list", cores], &[], rows)
    }

    fn start(&self, launcher: &[&str], flags: &[&str], rows: &Path) -> Result<Outcome> {
        let mut input = OsString::from("quotes=");
        input.push(&self.quotes);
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
struct Rounds(Vec<Outcome>);

impl Rounds {
    fn each(&self, figure: impl Fn(&Outcome) -> f64) -> Vec<f64> {
        self.0.iter().map(figure).collect()
    }

    fn median(&self, figure: impl Fn(&Outcome) -> f64) -> f64 {
        median(self.each(figure))
    }

    /// How many times greater the figure is here than in `base`.
    fn against(&self, base: &Self, figure: impl Fn(&Outcome) -> f64) -> f64 {
        crate::figures::ratio(&self.each(&figure), &base.each(&figure))
    }
}

/// Gives each contender one turn in each round, so that a slow spell of the machine falls on them all.
fn in_turns<T>(rounds: usize, contenders: &[T], turn: impl Fn(&T) -> Result<Outcome>) -> Result<Vec<Rounds>> {
    let mut outcomes: Vec<_> = contenders.iter().map(|_| Rounds(Vec::new())).collect();
    for _ in 0..rounds {
        for (contender, outcomes) in contenders.iter().zip(&mut outcomes) {
            outcomes.0.push(turn(contender)?);
        }
    }
    Ok(outcomes)
}

fn workloads_in_turns(bench: &Bench, rounds: usize, workloads: &[Workload]) -> Result<Vec<Rounds>> {
    let runs: Vec<_> =
        workloads.iter().map(|workload| Run::of(bench, workload, bench.events())).collect::<Result<_>>()?;
    in_turns(bench.rounds(rounds), &runs, |run| run.on_one_thread(&bench.path("rows.jsonl")))
}
