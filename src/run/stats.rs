//! The counts and times that `surmise run --stats` reports.

use std::ops::Add;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// The time that some work took: by the clock, and as the user and system time of all threads.
#[derive(Clone, Copy, Default)]
pub(super) struct Elapsed {
    wall: Duration,
    cpu: Duration,
}

impl Elapsed {
    /// Does the work, and returns the time that it took and its result.
    pub(super) fn measure<T>(work: impl FnOnce() -> T) -> (Self, T) {
        let cpu = || {
            let usage = getrusage(UsageWho::RUSAGE_SELF).map(|usage| usage.user_time() + usage.system_time());
            Duration::from_micros(usage.map_or(0, |time| time.num_microseconds() as u64))
        };
        let start = Instant::now();
        let cpu_before = cpu();
        let result = work();
        (Self { wall: start.elapsed(), cpu: cpu().saturating_sub(cpu_before) }, result)
    }
}

impl Add for Elapsed {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { wall: self.wall + other.wall, cpu: self.cpu + other.cpu }
    }
}

pub(super) struct Stats {
    pub(super) statements: usize,
    /// The time to check the program and install it in the engines.
    pub(super) loading: Elapsed,
    /// The time to prescan and process the inputs.
    pub(super) running: Elapsed,
    pub(super) events: u64,
    pub(super) rows: u64,
    /// How many events the patterns' first steps have bound.
    pub(super) runs_started: u64,
    pub(super) threads: usize,
}

impl Stats {
    pub(super) fn json(&self) -> serde_json::Value {
        serde_json::json!({
            "statements": self.statements,
            "load_seconds": self.loading.wall.as_secs_f64(),
            "load_cpu_seconds": self.loading.cpu.as_secs_f64(),
            "events": self.events,
            "rows": self.rows,
            "run_seconds": self.running.wall.as_secs_f64(),
            "run_cpu_seconds": self.running.cpu.as_secs_f64(),
            "runs_started": self.runs_started,
            "threads": self.threads,
        })
    }
}
