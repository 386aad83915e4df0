//! The limits on a statement, and the ways in which it can pass them.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use surmise_lang::plan::StatementBudget;

use crate::meter::Activity;

/// What one statement may cost before it is suspended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    /// The most state that it may hold at once, counted in partial matches, windows, keys and listed values.
    pub runs: usize,
    /// The most rows that it may give for one event or one deadline.
    pub rows: usize,
}

impl Budget {
    /// The lower of this budget and a statement's own, in each limit.
    #[inline]
    pub fn limited_by(self, own: StatementBudget) -> Self {
        Self { runs: self.runs.min(own.runs as usize), rows: self.rows.min(own.rows as usize) }
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self { runs: 5_000_000, rows: 2_000_000 }
    }
}

/// The limit that a statement has passed. Suspensions store it, so the variants must keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Overrun {
    #[error(
        "it held more than {0} partial matches, windows, keys or listed values; narrow its conditions, its keys or the time that it waits"
    )]
    Runs(usize),
    #[error("one event or deadline would have given it more than {0} rows; choose among them with EMIT")]
    Rows(usize),
    #[error(
        "it held about {} and its owner's statements {}, the most on a node that had used {} of its {}; narrow its conditions, its keys or the time that it waits",
        ByteSize(*held), ByteSize(*owner_held), ByteSize(*resident), ByteSize(*limit)
    )]
    Memory { held: u64, owner_held: u64, resident: u64, limit: u64 },
    #[error(
        "one event or deadline would have given it more rows or state than its node had room for, which was {}; select less, hold less, or choose among its matches with EMIT",
        ByteSize(*.0)
    )]
    Burst(u64),
    #[error(
        "it, with its owner's other statements, took {percent}% of a cell's time, {micros_per_event} µs for each event, while others waited. Most of its time went on {}",
        activity.advice()
    )]
    Work { percent: u8, micros_per_event: u64, activity: Activity },
    #[error("a cell died twice at the same place while running it")]
    Crash,
    #[error(
        "its owner wrote {} of rows in {minutes} minutes to a Kafka partition that keeps {}, and that has the rows of others",
        ByteSize(*written), ByteSize(*kept)
    )]
    Output { written: u64, minutes: u64, kept: u64 },
    #[error("it was too slow to finish its events before it was paused or deleted")]
    Withdrawn,
    #[error(
        "for one key, its MATCH_RECOGNIZE had more than {threads} ways to match at once, or took more than {steps} steps for one event; shorten its WITHIN, or give its variables conditions that fewer rows satisfy"
    )]
    Ambiguity { threads: usize, steps: usize },
}

impl Overrun {
    /// Whether it rests on a measurement, so that a replay would not find it at the same event.
    pub fn is_measured(self) -> bool {
        !matches!(self, Self::Runs(_) | Self::Rows(_) | Self::Ambiguity { .. })
    }
}
