//! The settings and the scratch files that all sections of the benchmark share.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

use crate::workload::{Kind, Workload};

/// The command line's options, and a scratch directory. `main` passes it to each section's `measure`.
pub(crate) struct Bench {
    /// The binary to measure.
    pub(crate) surmise: PathBuf,
    /// The folder with the public data sets, if one was given.
    pub(crate) data: Option<PathBuf>,
    /// Whether to run everything at a small size.
    pub(crate) quick: bool,
    /// The workloads to measure. An empty list means all of them.
    pub(crate) workloads: Vec<Kind>,
    /// Overrides each section's default number of rounds.
    pub(crate) rounds: Option<usize>,
    pub(crate) scratch: TempDir,
}

impl Bench {
    /// Whether this workload is to be measured.
    pub(crate) fn wants(&self, kind: Kind) -> bool {
        self.workloads.is_empty() || self.workloads.contains(&kind)
    }

    pub(crate) fn full_or_quick<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    /// The number of events in a run, which is large enough for the start-up of `surmise run` not to matter.
    pub(crate) fn events(&self) -> usize {
        self.full_or_quick(3_000_000, 20_000)
    }

    /// The number of rounds over which to take a median.
    pub(crate) fn rounds(&self, default: usize) -> usize {
        self.rounds.unwrap_or(self.full_or_quick(default, 1))
    }

    /// A path in the scratch directory, which is removed when the benchmark ends.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Writes the workload's program if it has not been written yet, and returns its path.
    pub(crate) fn program(&self, workload: &Workload) -> Result<PathBuf> {
        let Workload { kind, count, within_ms, completes, uncertain } = workload;
        self.write_once(&format!("{kind}-{count}-{within_ms}-{completes}-{uncertain}.cepsl"), |path| {
            workload.write_program(path)
        })
    }

    /// Writes the workload's first `events` quotes if they have not been written yet, and returns their path.
    pub(crate) fn quotes(&self, workload: &Workload, events: usize) -> Result<PathBuf> {
        self.write_once(&format!("quotes-{events}-{}.jsonl", workload.uncertain), |path| {
            workload.write_quotes(path, events)
        })
    }

    /// Has `write` make the scratch file of this name unless it exists, and returns its path.
    pub(crate) fn write_once(&self, name: &str, write: impl FnOnce(&PathBuf) -> Result<()>) -> Result<PathBuf> {
        let path = self.path(name);
        if !path.exists() {
            write(&path)?;
            // Without a sync, the kernel would write the file out in the middle of a measurement.
            fs::File::open(&path)?.sync_all()?;
        }
        Ok(path)
    }
}
