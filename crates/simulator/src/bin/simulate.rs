//! Runs a range of the simulator's seeds on all cores, and stops at the first that fails.

use std::num::NonZero;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use clap::Parser;
use parking_lot::Mutex;
use surmise_simulator::{Tally, simulate};

#[derive(Parser)]
struct Arguments {
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// How many seeds to run.
    #[arg(long, default_value_t = 100_000)]
    seeds: u64,
}

fn main() -> ExitCode {
    let Arguments { first, seeds } = Arguments::parse();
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
