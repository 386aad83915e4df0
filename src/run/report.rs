//! All that `surmise run` says on standard error: progress on a terminal, warnings, bad records, and the final summary.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Read;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::anyhow;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use surmise_engine::{Overrun, Statement};
use surmise_event::StreamId;
use surmise_format::DecodeError;

use crate::failure::{Failure, count_noun, print_stderr};
use crate::program::Program;

/// The threads share one report. `restart` is called between attempts, and `finish` at the end.
pub(super) struct Report {
    /// Draws nothing unless standard error is a terminal.
    bar: ProgressBar,
    bytes_to_read: u64,
    /// The bad records of this attempt, in two kinds. Kind 0 is found by any attempt. Kind 1 is a record whose time has
    /// changed since the prescan, which a speculative attempt cannot find.
    bad_records: [AtomicU64; 2],
    /// How many of each kind an earlier attempt has reported. That many are not reported again.
    already_reported: [u64; 2],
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
            already_reported: [0; 2],
            suspended: AtomicU64::new(0),
        }
    }

    /// Wraps a file so that reading it shows the progress of a prescan.
    pub(super) fn track_prescan<R: Read>(&self, file: R, bytes: u64) -> impl Read + use<R> {
        bar("checking the order", bytes).wrap_read(file)
    }

    /// Wraps a file so that reading it counts in the progress of the whole run.
    pub(super) fn track_read<R: Read>(&mut self, file: R, bytes: u64) -> impl Read + use<R> {
        self.bytes_to_read += bytes;
        self.bar.set_length(self.bytes_to_read);
        self.bar.wrap_read(file)
    }

    /// Hides the progress bar while `write` runs, so that its output does not tear the bar.
    pub(super) fn without_progress_bar<T>(&self, write: impl FnOnce() -> T) -> T {
        if self.bytes_to_read == 0 { write() } else { self.bar.suspend(write) }
    }

    pub(super) fn warn(&self, warning: impl Display) {
        self.without_progress_bar(|| print_stderr(format_args!("warning: {warning}")));
    }

    pub(super) fn bad_record(&self, file: &str, line: u64, cause: impl Display) {
        self.bad_record_of_kind(0, file, line, cause);
    }

    pub(super) fn undecodable(&self, file: &str, line: u64, cause: &DecodeError) {
        self.bad_record_of_kind(usize::from(*cause == DecodeError::TimeChanged), file, line, cause);
    }

    fn bad_record_of_kind(&self, kind: usize, file: &str, line: u64, cause: impl Display) {
        if self.bad_records[kind].fetch_add(1, Ordering::Relaxed) >= self.already_reported[kind] {
            self.without_progress_bar(|| print_stderr(format_args!("{file}:{line}: {cause}")));
        }
    }

    /// Prepares for the inputs to be read again from the start.
    pub(super) fn restart(&mut self) {
        for (reported, found) in self.already_reported.iter_mut().zip(&mut self.bad_records) {
            *reported = std::mem::take(found.get_mut()).max(*reported);
        }
        self.bytes_to_read = 0;
        self.bar.reset();
    }

    pub(super) fn suspended(&self, statement: &Statement, overrun: Overrun) {
        self.suspended.fetch_add(1, Ordering::Relaxed);
        self.without_progress_bar(|| print_stderr(format_args!("`{}` is suspended: {overrun}", statement.name())));
    }

    /// Notes the events with null keys, and fails if there was a bad record or a suspended statement.
    pub(super) fn finish(self, program: &Program, null_keys: &BTreeMap<StreamId, u64>) -> Result<(), Failure> {
        drop(self.bar);
        for (statement, count) in
            program.change.added.iter().filter_map(|statement| Some((statement, *null_keys.get(&statement.id)?)))
        {
            print_stderr(format_args!(
                "note: {} of `{}` had a null in a key, and took no part under that key",
                count_noun(count, "event"),
                statement.name()
            ));
        }
        let problems = [
            (self.bad_records.map(AtomicU64::into_inner).iter().sum(), "bad record"),
            (self.suspended.into_inner(), "suspended statement"),
        ];
        let problems: Vec<_> =
            problems.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| count_noun(count, noun)).collect();
        if problems.is_empty() {
            Ok(())
        } else {
            Err(Failure::Incomplete(anyhow!("{}; the rest was processed", problems.join(" and "))))
        }
    }
}
