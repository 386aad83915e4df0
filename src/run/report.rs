//! All that `surmise run` says on standard error: progress on a terminal, warnings, bad records, and the final summary.

use std::fs::File;
use std::io::{Read, Take};

use anyhow::anyhow;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;
use surmise_runtime::parallel::{Notice, Observer, Phase, Summary};

use super::stats::Stopwatch;
use crate::failure::{Failure, count_noun, print_stderr};
use crate::program::Program;

/// Shows a run's progress and notices, and times its phases.
pub(super) struct Report {
    /// Draws nothing unless standard error is a terminal. Its length is the size of all files.
    bar: ProgressBar,
    stopwatch: Mutex<Stopwatch>,
}

fn bar(action: &'static str, bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {bytes}/{total_bytes}, {eta} left")
        .expect("the template is sound");
    ProgressBar::new(bytes).with_style(style).with_prefix(action).with_finish(ProgressFinish::AndClear)
}

impl Report {
    pub(super) fn new(stopwatch: Stopwatch) -> Self {
        Self { bar: bar("matching", 0), stopwatch: Mutex::new(stopwatch) }
    }

    /// Hides the progress bar while `write` runs, so that its output does not tear the bar.
    pub(super) fn without_progress_bar<T>(&self, write: impl FnOnce() -> T) -> T {
        if self.bar.length() == Some(0) { write() } else { self.bar.suspend(write) }
    }

    /// The progress bar, for a run that counts records and not bytes.
    pub(super) fn records_bar(&self) -> &ProgressBar {
        self.bar.set_style(
            ProgressStyle::with_template("{prefix} {wide_bar} {percent}%, {eta} left").expect("the template is sound"),
        );
        &self.bar
    }

    /// Removes the progress bar, and returns the stopwatch.
    pub(super) fn finish(self) -> Stopwatch {
        self.stopwatch.into_inner()
    }
}

impl Observer for Report {
    fn notify(&self, notice: Notice<'_>) {
        let line = match notice {
            Notice::Warning { input, text } => format!("warning: {input}: {text}"),
            Notice::NoTimeColumn(stream) => format!(
                "warning: `{}` has no TIMESTAMP column, so its records are timed a microsecond apart",
                stream.name()
            ),
            Notice::NoInput(stream) => {
                format!("warning: no file is given for `{}`, so it has no events", stream.name())
            }
            Notice::BadRecord { input, line, cause } => format!("{input}:{line}: {cause}"),
            Notice::Suspended(statement, overrun) => format!("`{}` is suspended: {overrun}", statement.name()),
        };
        self.without_progress_bar(|| print_stderr(line));
    }

    fn begin_phase(&self, phase: Phase) {
        self.stopwatch.lock().switch_to(phase);
    }

    fn track_prescan(&self, file: Take<File>) -> Box<dyn Read + Send> {
        Box::new(bar("checking the order", file.limit()).wrap_read(file))
    }

    fn track_read(&self, file: Take<File>) -> Box<dyn Read + Send> {
        self.bar.inc_length(file.limit());
        Box::new(self.bar.wrap_read(file))
    }

    fn restart(&self) {
        self.bar.set_length(0);
        self.bar.reset();
    }
}

/// Notes null keys and stalled skips, and fails if there was a bad record or a suspended statement.
pub(super) fn conclude(program: &Program, summary: &Summary) -> Result<(), Failure> {
    for statement in &program.change.added {
        if let Some(&count) = summary.null_keys.get(&statement.id) {
            print_stderr(format_args!(
                "note: {} of `{}` had a null in a key, and took no part under that key",
                count_noun(count, "event"),
                statement.name()
            ));
        }
        if let Some(&count) = summary.stalled_skips.get(&statement.id) {
            print_stderr(format_args!(
                "note: {} of `{}` named no row after the match's first, and went to the next row",
                count_noun(count, "skip"),
                statement.name()
            ));
        }
    }
    let problems = [(summary.bad_records, "bad record"), (summary.suspended_statements, "suspended statement")];
    let problems: Vec<_> =
        problems.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| count_noun(count, noun)).collect();
    if problems.is_empty() {
        Ok(())
    } else {
        Err(Failure::Incomplete(anyhow!("{}; the rest was processed", problems.join(" and "))))
    }
}
