//! What every section is given.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

use crate::workload::{Kind, Workload};

pub(crate) struct Bench {
    /// The binary to measure.
    pub(crate) surmise: PathBuf,
    pub(crate) data: Option<PathBuf>,
    pub(crate) quick: bool,
    /// Empty for all.
    pub(crate) workloads: Vec<Kind>,
    pub(crate) rounds: Option<usize>,
    pub(crate) scratch: TempDir,
}

impl Bench {
    pub(crate) fn wants(&self, kind: Kind) -> bool {
        self.workloads.is_empty() || self.workloads.contains(&kind)
    }

    pub(crate) fn full_or_quick<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    /// Enough for the start-up of `surmise run` not to matter.
    pub(crate) fn events(&self) -> usize {
        self.full_or_quick(3_000_000, 20_000)
    }

    pub(crate) fn rounds(&self, usual: usize) -> usize {
        self.rounds.unwrap_or(self.full_or_quick(usual, 1))
    }

    /// A place for a file or folder, which goes when the command ends.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub(crate) fn program(&self, workload: &Workload) -> Result<PathBuf> {
        let Workload { kind, count, within_ms, completes, uncertain } = workload;
        self.once(&format!("{kind}-{count}-{within_ms}-{completes}-{uncertain}.cepsl"), |path| {
            workload.write_program(path)
        })
    }

    pub(crate) fn quotes(&self, workload: &Workload, events: usize) -> Result<PathBuf> {
        self.once(&format!("quotes-{events}-{}.jsonl", workload.uncertain), |path| workload.write_quotes(path, events))
    }

    fn once(&self, name: &str, write: impl FnOnce(&PathBuf) -> Result<()>) -> Result<PathBuf> {
        let path = self.path(name);
        if !path.exists() {
            write(&path)?;
            // Or the kernel would write it out in the middle of a measurement.
            fs::File::open(&path)?.sync_all()?;
        }
        Ok(path)
    }
}
