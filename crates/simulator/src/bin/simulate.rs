//! Runs a range of the simulator's seeds on all cores, and stops at the first that fails.

use std::num::NonZero;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use clap::Parser;
use parking_lot::Mutex;
use surmise_simulator::{Producers, Tally, Timeliness, measure, simulate, simulate_changes, simulate_producers};

#[derive(Parser)]
struct Arguments {
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// How many seeds to run.
    #[arg(long, default_value_t = 100_000)]
    seeds: u64,
    /// Run ordinary producers on streams whose time is learned, which takes far longer for each seed.
    #[arg(long)]
    producers: bool,
    /// Replace, pause and resume statements, and start some in the past.
    #[arg(long, conflicts_with_all = ["producers", "time_table"])]
    changes: bool,
    /// Print a table of the producers' late events and delays, with learned and with fixed settings.
    #[arg(long, conflicts_with = "producers")]
    time_table: bool,
}

const SETTINGS: [&str; 3] = ["", "WITH (lateness = 1s, idle = 1s)", "WITH (lateness = 1m, idle = 1m)"];

/// The share of events that are late, and the median delay of the others.
fn table_cells(kind: Producers, options: &str, seeds: Range<u64>) -> Result<String, String> {
    let mut all = Timeliness::default();
    for seed in seeds {
        let Timeliness { events, late, delays } = measure(kind, options, seed)?;
        all.events += events;
        all.late += late;
        all.delays.extend(delays);
    }
    all.delays.sort_by(f64::total_cmp);
    let median = all.delays.get(all.delays.len() / 2).ok_or("no event was seen")?;
    let share =
        if all.late == 0 { "0".to_owned() } else { format!("{:.2}%", 100.0 * all.late as f64 / all.events as f64) };
    Ok(format!("{share} | {median:.1} s"))
}

fn print_time_table(seeds: Range<u64>) -> Result<(), String> {
    println!(
        "| Producers | Late, learned | Delay | Late, 1 s | Delay | Late, 1 m | Delay |\n|---|---|---|---|---|---|---|"
    );
    for kind in Producers::ORDINARY.into_iter().chain([Producers::Straggling]) {
        let cells = SETTINGS.iter().map(|options| table_cells(kind, options, seeds.clone()));
        println!("| {kind:?} | {} |", cells.collect::<Result<Vec<_>, _>>()?.join(" | "));
    }
    Ok(())
}

fn main() -> ExitCode {
    let Arguments { first, seeds, producers, changes, time_table } = Arguments::parse();
    if time_table {
        let printed = print_time_table(first..first.saturating_add(seeds)).inspect_err(|cause| println!("{cause}"));
        return if printed.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    let simulate = match (producers, changes) {
        (true, _) => simulate_producers,
        (_, true) => simulate_changes,
        _ => simulate,
    };
    let taken = AtomicU64::new(0);
    let total = Mutex::new(Tally::default());
    let failure = OnceLock::new();
    let run_seeds = || {
        while let Some(index) = Some(taken.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < seeds)
            && failure.get().is_none()
        {
            let seed = first.wrapping_add(index);
            match simulate(seed) {
                Ok(tally) => total.lock().add(&tally),
                Err(cause) => _ = failure.set(format!("seed {seed} fails: {cause}")),
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(run_seeds);
        }
    });
    match failure.get() {
        Some(failure) => {
            println!("{failure}");
            ExitCode::FAILURE
        }
        None => {
            println!("{seeds} seeds pass: {}", total.lock());
            ExitCode::SUCCESS
        }
    }
}
