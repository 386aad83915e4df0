//! Compares the speed of `surmise run` with that of other engines, which must give the same rows for the same quotes.

pub(crate) mod harness;
pub(crate) mod rows;
pub(crate) mod sigma;
pub(crate) mod v_shape;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::bench::Bench;
use crate::figures::{at_least, format_range, median, ratios, three_digits, with_commas};
use crate::report::{Plot, Report, Table};
use crate::run::Run;
use crate::workload::{Kind, Workload, write_constants};
use harness::{Harness, PassResult, Peer};

/// A JVM is warm from the first pass in which its compiler works for less than this share of the CPU time.
const WARM_SHARE: f64 = 0.1;
const MAX_COLD_PASSES: usize = 5;

/// Decides from which of a peer's passes on it is warm.
pub(crate) struct WarmUp {
    cold_passes_left: usize,
}

impl WarmUp {
    pub(crate) fn new(bench: &Bench) -> Self {
        Self { cold_passes_left: bench.full_or_quick(MAX_COLD_PASSES, 0) }
    }

    /// Prints the peer's latest pass as progress, and returns whether it counts.
    pub(crate) fn is_over_with(&mut self, pass: &PassResult) -> bool {
        eprintln!("    The peer took {:.2} s, and compiled for {:.2} s", pass.cpu_seconds, pass.compiling_seconds);
        let is_cold = self.cold_passes_left > 0 && pass.compiling_seconds > WARM_SHARE * pass.cpu_seconds;
        self.cold_passes_left = if is_cold { self.cold_passes_left - 1 } else { 0 };
        !is_cold
    }
}

/// One workload, measured on Surmise and on one peer.
struct Comparison {
    workload: Workload,
    peer: Peer,
    /// The peer reads only this many of the quotes, which takes it a few seconds.
    events: usize,
    /// The target: Surmise's rate as a multiple of the peer's.
    min_ratio: f64,
}

const fn comparison(workload: Workload, peer: Peer, events: usize, min_ratio: f64) -> Comparison {
    Comparison { workload, peer, events, min_ratio }
}

const COMPARISONS: [Comparison; 13] = [
    comparison(Workload::new(Kind::Sequence), Peer::Flink, 200_000, 50.0),
    comparison(Workload::new(Kind::Rebound), Peer::Flink, 400_000, 15.0),
    comparison(Workload::sized(Kind::Many, 1_000), Peer::Flink, 200_000, 50.0),
    comparison(Workload::sized(Kind::Many, 1_000), Peer::Esper, 200_000, 1.0),
    comparison(Workload::sized(Kind::Ranges, 100), Peer::Flink, 500_000, 15.0),
    comparison(Workload::sized(Kind::Filters, 1_000), Peer::Ruler, 200_000, 1.0),
    comparison(Workload::sized(Kind::Filters, 1_000), Peer::ATree, 50_000, 1.0),
    comparison(Workload::sized(Kind::Filters, 10_000), Peer::Ruler, 50_000, 1.0),
    comparison(Workload::sized(Kind::Filters, 10_000), Peer::ATree, 5_000, 1.0),
    comparison(Workload::window(50), Peer::Flink, 400_000, 1.0),
    comparison(Workload::window(100), Peer::Flink, 100_000, 1.0),
    comparison(Workload::window(200), Peer::Flink, 20_000, 1.0),
    comparison(Workload::window_with_rows(), Peer::Flink, 200_000, 1.0),
];

/// The result of a comparison. `ours` and `theirs` hold the events per CPU-second of each round.
#[derive(Default)]
struct Score {
    ours: Vec<f64>,
    theirs: Vec<f64>,
    /// The number of rows, on which both engines agree.
    rows: usize,
    /// The peer's version.
    version: String,
}

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let mut table = Table::new(&[
        "Workload",
        "Peer",
        "Events that the peer read",
        "Equal rows",
        "The peer's rate",
        "Surmise's rate",
        "Ratio (range)",
        "Target",
    ]);
    let mut versions = Table::new(&["Peer", "Version"]);
    let mut plot = Plot::bars("Surmise's events per CPU-second, as a multiple of the peer's");
    let mut harnesses = BTreeMap::new();
    let mut peer_versions = BTreeMap::new();
    for comparison @ Comparison { workload, peer, .. } in
        COMPARISONS.iter().filter(|comparison| bench.wants(comparison.workload.kind))
    {
        let events = bench.full_or_quick(comparison.events, comparison.events / 50);
        let mut cells = vec![workload.to_string(), peer.to_string()];
        let harness = harnesses.entry(peer).or_insert_with(|| ok_or_warn(*peer, peer.build()));
        let score = harness.as_ref().map(|harness| run_comparison(bench, comparison, events, harness));
        match score.transpose().with_context(|| format!("in {workload} against {peer}"))? {
            None => cells.push("**could not be built**".into()),
            Some(None) => cells.push("**could not be run**".into()),
            Some(Some(Score { ours, theirs, rows, version })) => {
                let each_round = ratios(&ours, &theirs);
                let ratio = median(each_round.iter().copied());
                cells.extend([
                    with_commas(events as f64),
                    with_commas(rows as f64),
                    three_digits(median(theirs)),
                    three_digits(median(ours)),
                ]);
                cells.push(format!("**{}** ({})", three_digits(ratio), format_range(&each_round)));
                cells.push(at_least(comparison.min_ratio, ratio));
                // In these workloads a peer's cost explodes, and its bar would flatten the rest.
                if !matches!(workload.kind, Kind::Window | Kind::Filters) {
                    plot.bar(workload.kind, &format!("{workload}: {peer}"), ratio);
                }
                peer_versions.insert(peer, version);
            }
        }
        table.row(workload.kind, cells);
    }
    for (peer, version) in peer_versions {
        versions.row(peer, [peer.to_string(), version]);
    }
    Ok(Report::default().table("peers", table).table("peer-versions", versions).plot("peers-plot", plot))
}

fn run_comparison(bench: &Bench, comparison: &Comparison, events: usize, harness: &Harness) -> Result<Option<Score>> {
    let Comparison { workload, peer, .. } = comparison;
    let [constants, our_rows] = ["constants.jsonl", "rows.jsonl"].map(|name| bench.path(name));
    write_constants(&constants, &Vec::from_iter(workload.subscriptions()))?;
    Run::of(bench, workload, events)?.on_one_thread(&our_rows)?;
    let (expected, quotes) = (fs::read_to_string(&our_rows)?, bench.quotes(workload, events)?);
    ensure!(!expected.is_empty() || workload.kind == Kind::Window, "Surmise gave no row");
    let terms = Race { peer: *peer, constants: &constants, quotes: &quotes, events, expected: &expected };
    race(bench, harness, &terms, &Run::of(bench, workload, bench.events())?)
}

/// What a peer is given, and the rows that it must make of that.
struct Race<'a> {
    peer: Peer,
    constants: &'a Path,
    quotes: &'a Path,
    events: usize,
    expected: &'a str,
}

/// Measures both engines in alternation, once the peer is warm. Returns `None` if the peer fails. It is an error if
/// Surmise fails, or if the rows differ.
fn race(bench: &Bench, harness: &Harness, terms: &Race<'_>, run: &Run<'_>) -> Result<Option<Score>> {
    let Race { peer, constants, quotes, events, expected } = *terms;
    let [our_rows, their_rows] = ["rows.jsonl", "peer-rows.jsonl"].map(|name| bench.path(name));
    let Some(mut process) = ok_or_warn(peer, harness.start(constants, quotes, &their_rows)) else { return Ok(None) };
    let mut warm_up = WarmUp::new(bench);
    let mut score = Score::default();
    while score.ours.len() < bench.rounds(3) {
        let Some(pass) = ok_or_warn(peer, process.pass()) else { return Ok(None) };
        if !warm_up.is_over_with(&pass) {
            continue;
        }
        score.ours.push(1e9 / run.on_one_thread(&our_rows)?.nanos_per_event());
        ensure!(pass.events == events, "the peer read {} of {events} events", pass.events);
        score.theirs.push(events as f64 / pass.cpu_seconds);
        score.rows = rows::ensure_same(expected, &fs::read_to_string(&their_rows)?)?;
        score.version = pass.version;
    }
    Ok(Some(score))
}

pub(crate) fn ok_or_warn<T>(peer: Peer, result: Result<T>) -> Option<T> {
    result.inspect_err(|error| eprintln!("warning: {peer} failed: {error:#}")).ok()
}
