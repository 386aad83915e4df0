//! What a run tells its caller while it goes on. A restart reads the inputs again, but repeats no notice.

use std::fmt::Display;
use std::fs::File;
use std::io::{Read, Take};
use std::sync::atomic::{AtomicU64, Ordering};

use surmise_engine::{Overrun, Statement};
use surmise_format::DecodeError;

/// Something that the user should know, and that does not end the run. `input` is an input's label.
pub enum Notice<'a> {
    /// An input does not look as its stream's declaration says, as when no record has some column.
    Warning { input: &'a str, text: &'a str },
    /// A file feeds this stream, which has no time column, so its records are timed a microsecond apart.
    NoTimeColumn(&'a Statement),
    /// A statement reads this source stream, which has no input.
    NoInput(&'a Statement),
    /// A record is malformed, has a bad value, or is late or too far ahead.
    BadRecord { input: &'a str, line: u64, cause: &'a dyn Display },
    /// A statement has exceeded its budget, and has stopped.
    Suspended(&'a Statement, Overrun),
}

/// What a run is spending its time on. Each attempt has both phases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Installing the program in the engines.
    Loading,
    /// Prescanning and processing the inputs.
    Processing,
}

/// Follows a run. Any of the run's threads may call it.
pub trait Observer: Sync {
    fn notify(&self, notice: Notice<'_>);

    fn begin_phase(&self, phase: Phase);

    /// Returns the reader through which a file is prescanned, so that the observer can follow the progress.
    fn track_prescan(&self, file: Take<File>) -> Box<dyn Read + Send>;

    /// Returns the reader through which a file's events are read. An attempt reads all its files side by side.
    fn track_read(&self, file: Take<File>) -> Box<dyn Read + Send>;

    /// Says that the attempt has been given up, and that `track_read` will be called again for every file.
    fn restart(&self);
}

/// Counts a run's problems, and passes each to the observer once. The threads share one report.
pub(super) struct Report<'a> {
    pub(super) observer: &'a dyn Observer,
    /// The bad records of this attempt, in two kinds. Kind 0 is found by any attempt. Kind 1 is a record whose time has
    /// changed since the prescan, which a speculative attempt cannot find.
    bad_records: [AtomicU64; 2],
    /// How many of each kind an earlier attempt has reported. That many are not reported again.
    already_reported: [u64; 2],
    suspended: AtomicU64,
}

impl<'a> Report<'a> {
    pub(super) fn new(observer: &'a dyn Observer) -> Self {
        Self { observer, bad_records: Default::default(), already_reported: [0; 2], suspended: AtomicU64::new(0) }
    }

    pub(super) fn warn(&self, input: &str, text: &str) {
        self.observer.notify(Notice::Warning { input, text });
    }

    pub(super) fn bad_record(&self, input: &str, line: u64, cause: impl Display) {
        self.bad_record_of_kind(0, input, line, &cause);
    }

    pub(super) fn undecodable(&self, input: &str, line: u64, cause: &DecodeError) {
        self.bad_record_of_kind(usize::from(*cause == DecodeError::TimeChanged), input, line, cause);
    }

    fn bad_record_of_kind(&self, kind: usize, input: &str, line: u64, cause: &dyn Display) {
        if self.bad_records[kind].fetch_add(1, Ordering::Relaxed) >= self.already_reported[kind] {
            self.observer.notify(Notice::BadRecord { input, line, cause });
        }
    }

    pub(super) fn suspended(&self, statement: &Statement, overrun: Overrun) {
        self.suspended.fetch_add(1, Ordering::Relaxed);
        self.observer.notify(Notice::Suspended(statement, overrun));
    }

    /// Prepares for the inputs to be read again from the start.
    pub(super) fn restart(&mut self) {
        for (reported, found) in self.already_reported.iter_mut().zip(&mut self.bad_records) {
            *reported = std::mem::take(found.get_mut()).max(*reported);
        }
        self.observer.restart();
    }

    pub(super) fn bad_record_count(&self) -> u64 {
        self.bad_records.iter().map(|count| count.load(Ordering::Relaxed)).sum()
    }

    pub(super) fn suspended_count(&self) -> u64 {
        self.suspended.load(Ordering::Relaxed)
    }
}
