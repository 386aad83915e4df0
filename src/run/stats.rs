//! The counts and times that `surmise run --stats` reports.

use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use surmise_runtime::parallel::{Phase, Summary};

/// The time that some work took: by the clock, and as the user and system time of all threads.
#[derive(Clone, Copy, Default)]
struct Elapsed {
    wall: Duration,
    cpu: Duration,
}

/// Adds up the time of each phase. Checking the program counts as loading, and opening the inputs as processing.
pub(super) struct Stopwatch {
    phase: Phase,
    /// The clock and the process's CPU time when `phase` began.
    wall_start: Instant,
    cpu_start: Duration,
    loading: Elapsed,
    processing: Elapsed,
}

fn cpu_time() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_SELF).map(|usage| usage.user_time() + usage.system_time());
    Duration::from_micros(usage.map_or(0, |time| time.num_microseconds() as u64))
}

impl Stopwatch {
    pub(super) fn start(phase: Phase) -> Self {
        let zero = Elapsed::default();
        Self { phase, wall_start: Instant::now(), cpu_start: cpu_time(), loading: zero, processing: zero }
    }

    pub(super) fn switch_to(&mut self, phase: Phase) {
        let wall = Instant::now();
        let cpu = cpu_time();
        let total = match self.phase {
            Phase::Loading => &mut self.loading,
            Phase::Processing => &mut self.processing,
        };
        total.wall += wall - self.wall_start;
        total.cpu += cpu.saturating_sub(self.cpu_start);
        self.phase = phase;
        self.wall_start = wall;
        self.cpu_start = cpu;
    }

    /// Ends the last phase, and returns the line of `--stats`.
    pub(super) fn into_stats(mut self, statements: usize, summary: &Summary) -> serde_json::Value {
        self.switch_to(self.phase);
        serde_json::json!({
            "statements": statements,
            "load_seconds": self.loading.wall.as_secs_f64(),
            "load_cpu_seconds": self.loading.cpu.as_secs_f64(),
            "events": summary.events,
            "rows": summary.rows,
            "run_seconds": self.processing.wall.as_secs_f64(),
            "run_cpu_seconds": self.processing.cpu.as_secs_f64(),
            "runs_started": summary.runs_started,
            "threads": summary.threads,
        })
    }
}
