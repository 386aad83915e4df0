//! `surmise run` beside other engines, on the same quotes and with the same rows.

mod harness;
mod rows;

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};

use crate::bench::Bench;
use crate::figures::{at_least, grouped, median, ratios, rounded, spread};
use crate::report::{Plot, Report, Table};
use crate::run::Run;
use crate::workload::{Kind, Workload};
use harness::{Harness, Peer};

/// A JVM is warm from the first pass in which its compiler works for less than this share of the CPU time.
const WARM_SHARE: f64 = 0.1;
const MOST_COLD_PASSES: usize = 5;

struct Contest {
    workload: Workload,
    peer: Peer,
    /// The peer reads only this many of the quotes, which takes it a few seconds.
    events: usize,
    least_ratio: f64,
}

const fn contest(workload: Workload, peer: Peer, events: usize, least_ratio: f64) -> Contest {
    Contest { workload, peer, events, least_ratio }
}

const CONTESTS: [Contest; 13] = [
    contest(Workload::new(Kind::Sequence), Peer::Flink, 200_000, 25.0),
    contest(Workload::new(Kind::Rebound), Peer::Flink, 400_000, 12.0),
    contest(Workload::sized(Kind::Many, 1_000), Peer::Flink, 200_000, 50.0),
    contest(Workload::sized(Kind::Many, 1_000), Peer::Esper, 200_000, 1.0),
    contest(Workload::sized(Kind::Ranges, 100), Peer::Flink, 500_000, 10.0),
    contest(Workload::sized(Kind::Filters, 1_000), Peer::Ruler, 200_000, 1.0),
    contest(Workload::sized(Kind::Filters, 1_000), Peer::ATree, 50_000, 1.0),
    contest(Workload::sized(Kind::Filters, 10_000), Peer::Ruler, 50_000, 1.0),
    contest(Workload::sized(Kind::Filters, 10_000), Peer::ATree, 5_000, 1.0),
    contest(Workload::window(50), Peer::Flink, 400_000, 1.0),
    contest(Workload::window(100), Peer::Flink, 100_000, 1.0),
    contest(Workload::window(200), Peer::Flink, 20_000, 1.0),
    contest(Workload::window_with_rows(), Peer::Flink, 200_000, 1.0),
];

/// Each round's events per CPU-second.
#[derive(Default)]
struct Score {
    ours: Vec<f64>,
    theirs: Vec<f64>,
    rows: usize,
    version: String,
}

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let mut table = Table::new(&[
        "Workload",
        "Peer",
        "Its events",
        "Equal rows",
        "Its rate",
        "Surmise's rate",
        "Ratio (range)",
        "Target",
    ]);
    let mut versions = Table::new(&["Peer", "Version"]);
    let mut plot = Plot::bars("Surmise's events per CPU-second, as a multiple of the peer's");
    let (mut harnesses, mut named) = (BTreeMap::new(), BTreeMap::new());
    for contest @ Contest { workload, peer, .. } in CONTESTS.iter().filter(|contest| bench.wants(contest.workload.kind))
    {
        let events = bench.full_or_quick(contest.events, contest.events / 50);
        let mut cells = vec![workload.to_string(), peer.to_string()];
        let harness = harnesses.entry(peer).or_insert_with(|| warn(*peer, peer.build()));
        let score = harness.as_ref().map(|harness| hold(bench, contest, events, harness));
        match score.transpose().with_context(|| format!("in {workload} against {peer}"))? {
            None => cells.push("**could not be built**".into()),
            Some(None) => cells.push("**could not be run**".into()),
            Some(Some(Score { ours, theirs, rows, version })) => {
                let each_round = ratios(&ours, &theirs);
                let ratio = median(each_round.iter().copied());
                cells.extend([
                    grouped(events as f64),
                    grouped(rows as f64),
                    rounded(median(theirs)),
                    rounded(median(ours)),
                ]);
                cells.push(format!("**{}** ({})", rounded(ratio), spread(&each_round)));
                cells.push(at_least(contest.least_ratio, ratio));
                // Where a peer's cost explodes, its bar would flatten the rest.
                if !matches!(workload.kind, Kind::Window | Kind::Filters) {
                    plot.bar(workload.kind, &format!("{workload}: {peer}"), ratio);
                }
                named.insert(peer, version);
            }
        }
        table.row(workload.kind, cells);
    }
    named.into_iter().for_each(|(peer, version)| versions.row(peer, [peer.to_string(), version]));
    Ok(Report::default().table("peers", table).table("peer-versions", versions).plot("peers-plot", plot))
}

/// `None` if the peer fails. It is an error if Surmise does, or if their rows differ.
fn hold(bench: &Bench, contest: &Contest, events: usize, harness: &Harness) -> Result<Option<Score>> {
    let Contest { workload, peer, .. } = contest;
    let [constants, our_rows, their_rows] =
        ["constants.jsonl", "rows.jsonl", "peer-rows.jsonl"].map(|name| bench.path(name));
    workload.write_constants(&constants)?;
    Run::of(bench, workload, events)?.on_one_thread(&our_rows)?;
    let (expected, run) = (fs::read_to_string(&our_rows)?, Run::of(bench, workload, bench.events())?);

    let Some(mut running) = warn(*peer, harness.start(&constants, &bench.quotes(workload, events)?, &their_rows))
    else {
        return Ok(None);
    };
    let mut cold_passes_left = bench.full_or_quick(MOST_COLD_PASSES, 0);
    let mut score = Score::default();
    while score.ours.len() < bench.rounds(3) {
        let Some(pass) = warn(*peer, running.pass()) else { return Ok(None) };
        eprintln!("    {peer} took {:.2} s, and compiled for {:.2} s", pass.cpu_seconds, pass.compiling_seconds);
        if cold_passes_left > 0 && pass.compiling_seconds > WARM_SHARE * pass.cpu_seconds {
            cold_passes_left -= 1;
            continue;
        }
        cold_passes_left = 0;
        score.ours.push(1e9 / run.on_one_thread(&our_rows)?.nanos_per_event());
        ensure!(pass.events == events, "the peer read {} of {events} events", pass.events);
        score.theirs.push(events as f64 / pass.cpu_seconds);
        score.rows = rows::agree(&expected, &fs::read_to_string(&their_rows)?)?;
        ensure!(score.rows > 0 || workload.kind == Kind::Window, "neither side gave a row");
        score.version = pass.version;
    }
    Ok(Some(score))
}

fn warn<T>(peer: Peer, result: Result<T>) -> Option<T> {
    result.inspect_err(|error| eprintln!("warning: {peer} failed: {error:#}")).ok()
}
