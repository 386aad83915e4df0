//! One key of a `MATCH_RECOGNIZE`: its rows, and the search for its next match.

use serde::{Deserialize, Serialize};
use surmise_event::{Event, Timestamp};
use surmise_lang::plan::RowsPerMatch;

use crate::output::{RecognizedRow, emit_unmatched};
use crate::reading::Reader;
use crate::recognizer::{Context, MAX_STEPS_AT_ONCE, Shared, TooAmbiguous};
use crate::rows::Rows;
use crate::search::{Outcome, Search};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Partition {
    rows: Rows,
    pub(crate) search: Search,
    matches: i64,
    /// Every row before this one is in a match, or is known to be in none.
    settled_until: u64,
    last_time: Option<Timestamp>,
    /// The time of the one timer of this key that is not stale.
    pub(crate) timer: Option<i64>,
}

impl Partition {
    pub(crate) fn push(&mut self, event: &Event) {
        self.last_time = Some(event.time());
        self.rows.push(event.clone());
    }

    pub(crate) fn state_size(&self) -> usize {
        1 + self.rows.len() + self.search.state_size()
    }

    /// Whether a new partition would give the same rows from here on.
    pub(crate) fn is_blank(&self, context: &Context<'_>) -> bool {
        self.rows.end() == 0 || self.rows.len() == 0 && !context.plan.remembers_partitions
    }

    pub(crate) fn reset(&mut self) {
        self.rows.reset();
        self.search.restart(0);
        (self.matches, self.settled_until, self.last_time, self.timer) = (0, 0, None, None);
    }

    /// When `FORGET AFTER` ends the partition, unless another row comes first.
    pub(crate) fn expiry(&self, context: &Context<'_>) -> Option<Timestamp> {
        Some(self.last_time?.plus(context.forget_after?))
    }

    /// The next time after `now` at which the passing of time changes something.
    pub(crate) fn next_due(&self, context: &Context<'_>, now: Timestamp) -> Option<Timestamp> {
        let deadline = self.search.deadline(context, &self.rows).filter(|&deadline| deadline > now);
        deadline.into_iter().chain(self.expiry(context)).min()
    }

    /// Emits all that the partition's end decides, and begins a new partition.
    pub(crate) fn end(
        &mut self,
        context: &Context<'_>,
        now: Timestamp,
        shared: &mut Shared,
        emit: &mut dyn FnMut(RecognizedRow<'_>),
    ) -> Result<(), TooAmbiguous> {
        self.rows.has_ended = true;
        self.settle(context, now, shared, emit)?;
        self.reset();
        Ok(())
    }

    /// Emits all that is decided, given that no row which has yet to come is before `now`.
    pub(crate) fn settle(
        &mut self,
        context: &Context<'_>,
        now: Timestamp,
        shared: &mut Shared,
        emit: &mut dyn FnMut(RecognizedRow<'_>),
    ) -> Result<(), TooAmbiguous> {
        let plan = context.plan;
        loop {
            let match_number = self.matches + 1;
            let outcome = self.search.proceed(context, (&mut self.rows, match_number), now, shared)?;
            if plan.rows_per_match == RowsPerMatch::AllAndUnmatched {
                for row in self.settled_until..self.search.earliest_start() {
                    emit_unmatched(context, self.rows.at(row), emit);
                    self.settled_until = row + 1;
                }
            }
            let Outcome::Found(start) = outcome else { break };
            let reader = Reader { context, rows: &self.rows, match_number };
            let Shared { matched, steps, stalled_skips, .. } = shared;
            matched.set(&reader, start, self.search.best_path());
            *steps += matched.len();
            if *steps > MAX_STEPS_AT_ONCE {
                return Err(TooAmbiguous);
            }
            if matched.emit(&reader, emit).is_err() {
                break;
            }
            let skipped = matched.skipped(plan.skip);
            *stalled_skips += u64::from(skipped.is_none());
            self.matches = match_number;
            self.settled_until = self.settled_until.max(start + matched.len().max(1) as u64);
            self.search.restart(start + skipped.unwrap_or(1) as u64);
        }
        self.rows.drop_before(self.search.earliest_start().saturating_sub(plan.lookbehind.into()));
        Ok(())
    }
}
