//! All that `run` says on standard error: progress on a terminal, bad records, and the closing account.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Read;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::anyhow;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use surmise_engine::{Overrun, Statement};
use surmise_event::StreamId;
use surmise_format::DecodeError;

use crate::failure::{Failure, counted, tell};
use crate::program::Program;

pub(super) struct Report {
    /// Draws nothing unless standard error is a terminal.
    bar: ProgressBar,
    bytes_to_read: u64,
    /// Those that any attempt finds, and those that show only once the times have been read first.
    bad_records: [AtomicU64; 2],
    /// How many of each an earlier attempt has told of.
    already_told: [u64; 2],
    suspended: AtomicU64,
}

fn bar(action: &'static str, bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {bytes}/{total_bytes}, {eta} left")
        .expect("the template is sound");
    ProgressBar::new(bytes).with_style(style).with_prefix(action).with_finish(ProgressFinish::AndClear)
}

impl Report {
    pub(super) fn new() -> Self {
        Self {
            bar: bar("matching", 0),
            bytes_to_read: 0,
            bad_records: Default::default(),
            already_told: [0; 2],
            suspended: AtomicU64::new(0),
        }
    }

    /// Shows the progress of a file's first pass.
    pub(super) fn scanning<R: Read>(&self, file: R, bytes: u64) -> impl Read + use<R> {
        bar("checking the order", bytes).wrap_read(file)
    }

    /// Adds a file to the progress of the whole run.
    pub(super) fn reading<R: Read>(&mut self, file: R, bytes: u64) -> impl Read + use<R> {
        self.bytes_to_read += bytes;
        self.bar.set_length(self.bytes_to_read);
        self.bar.wrap_read(file)
    }

    /// Does something that may write to the terminal, without tearing the progress bar.
    pub(super) fn aside<T>(&self, write: impl FnOnce() -> T) -> T {
        if self.bytes_to_read == 0 { write() } else { self.bar.suspend(write) }
    }

    pub(super) fn warn(&self, warning: impl Display) {
        self.aside(|| tell(format_args!("warning: {warning}")));
    }

    pub(super) fn bad_record(&self, file: &str, line: u64, cause: impl Display) {
        self.bad_record_of_kind(0, file, line, cause);
    }

    pub(super) fn undecodable(&self, file: &str, line: u64, cause: &DecodeError) {
        self.bad_record_of_kind(usize::from(*cause == DecodeError::TimeChanged), file, line, cause);
    }

    fn bad_record_of_kind(&self, kind: usize, file: &str, line: u64, cause: impl Display) {
        if self.bad_records[kind].fetch_add(1, Ordering::Relaxed) >= self.already_told[kind] {
            self.aside(|| tell(format_args!("{file}:{line}: {cause}")));
        }
    }

    /// For an input that is to be read again.
    pub(super) fn start_over(&mut self) {
        for (told, found) in self.already_told.iter_mut().zip(&mut self.bad_records) {
            *told = std::mem::take(found.get_mut()).max(*told);
        }
        self.bytes_to_read = 0;
        self.bar.reset();
    }

    pub(super) fn suspended(&self, statement: &Statement, overrun: Overrun) {
        self.suspended.fetch_add(1, Ordering::Relaxed);
        self.aside(|| tell(format_args!("`{}` is suspended: {overrun}", statement.name())));
    }

    pub(super) fn finish(self, program: &Program, null_keys: &BTreeMap<StreamId, u64>) -> Result<(), Failure> {
        drop(self.bar);
        for (statement, count) in
            program.0.added.iter().filter_map(|statement| Some((statement, *null_keys.get(&statement.id)?)))
        {
            tell(format_args!(
                "note: {} of `{}` had a null in a key, and took no part under that key",
                counted(count, "event"),
                statement.name()
            ));
        }
        let troubles = [
            (self.bad_records.map(AtomicU64::into_inner).iter().sum(), "bad record"),
            (self.suspended.into_inner(), "suspended statement"),
        ];
        let troubles: Vec<_> =
            troubles.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count, noun)).collect();
        if troubles.is_empty() {
            Ok(())
        } else {
            Err(Failure::Incomplete(anyhow!("{}; the rest was processed", troubles.join(" and "))))
        }
    }
}
