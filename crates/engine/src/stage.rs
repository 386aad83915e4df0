//! A stage runs the order-dependent statements of one timeline. It buffers their events until the watermark passes, and
//! then feeds the events in order to its matcher, whose matches go to the statements' operators.
//!
//! No statement of a stage reads another, so a statement's deadlines need to be ordered only against its own events.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;
use surmise_event::{Event, EventRef, Header, Order, Origin, StreamId, Timestamp};
use surmise_matcher::{Budget, MAX_PROBE_BATCH, Match, Matcher, Meter, Overrun, ProbeBatch, Shard, UpcomingEvent};

use crate::inbox::Inbox;
use crate::operator::{OperatorState, Operators};
use crate::rank::Ranks;

/// A slice is a bounded piece of work: by default a stage pauses once it has made `MAX_SLICE_ROWS` rows, or about
/// `MAX_SLICE_BYTES` bytes of rows.
pub(crate) const MAX_SLICE_ROWS: usize = 10_000;
pub(crate) const MAX_SLICE_BYTES: u64 = 8 << 20;

/// The buffered events, the matcher and the timers of one timeline. The engine pushes events to `inbox` and calls
/// `advance` for each watermark, or calls `process_in_order` for an event that needs no buffering.
pub(crate) struct Stage {
    pub(crate) inbox: Inbox,
    pub(crate) matcher: Matcher,
    pub(crate) timers: Timers,
    pub(crate) statement_count: usize,
    /// Whether some of the stage's events are the rows of other statements.
    pub(crate) reads_rows: bool,
    /// Everything before this time has been processed, so an earlier event is late.
    pub(crate) watermark: Timestamp,
}

/// One timer for each statement: when its operator state must next be advanced, in microseconds since the epoch.
#[derive(Default)]
pub(crate) struct Timers {
    by_time: BTreeSet<(i64, StreamId)>,
    by_statement: HashMap<StreamId, i64>,
}

impl Timers {
    /// Replaces the statement's timer. `None` cancels it.
    pub(crate) fn set(&mut self, statement: StreamId, due: Option<i64>) {
        let old = match due {
            Some(due) => self.by_statement.insert(statement, due),
            None if self.by_time.is_empty() => return,
            None => self.by_statement.remove(&statement),
        };
        if old != due {
            if let Some(old) = old {
                self.by_time.remove(&(old, statement));
            }
            if let Some(due) = due {
                self.by_time.insert((due, statement));
            }
        }
    }

    #[inline]
    fn first(&self) -> Option<(i64, StreamId)> {
        self.by_time.first().copied()
    }
}

/// The statements that have exceeded their budget, and are to be suspended.
pub(crate) type Overruns = Vec<(StreamId, Overrun)>;

impl Stage {
    pub(crate) fn new(
        shard: Shard,
        budget: Budget,
        watermark: Timestamp,
        reads_rows: bool,
        ranks: Ranks,
        meter: &Arc<Meter>,
    ) -> Self {
        Self {
            inbox: Inbox::new(ranks),
            matcher: Matcher::new(shard, budget, meter.clone()),
            timers: Timers::default(),
            statement_count: 0,
            reads_rows,
            watermark,
        }
    }

    /// The time of the first event or timer that waits for a watermark.
    pub(crate) fn first_due(&self) -> Timestamp {
        let timer = self.timers.first().map_or(Timestamp::END, |(due, _)| Timestamp::clamped(due));
        self.inbox.first_time().min(timer).min(self.matcher.next_deadline())
    }

    #[inline]
    pub(crate) fn is_in_time(&self, event: &Header) -> bool {
        !event.late && event.order.time >= self.watermark
    }

    /// Processes the events and timers before `until`, or one slice of them. Returns the time at which it paused, or
    /// `None` if it finished, and the statements that exceeded their budget. Everything before a pause has been
    /// processed.
    pub(crate) fn advance(
        &mut self,
        until: Timestamp,
        budget: Budget,
        operators: &mut Operators,
    ) -> (Option<Timestamp>, Overruns) {
        let mut overruns = Overruns::new();
        // The limit sorts before every event at `until`.
        let stream = StreamId(0);
        let limit = Order { time: until, stream, origin: Origin { source: stream, partition: 0, offset: 0 }, tie: 0 };
        let paused_at = self.process_buffered(&limit, budget, operators, &mut overruns);
        self.inbox.shrink_if_sparse();
        self.collect_matcher_overruns(&mut overruns);
        (paused_at, overruns)
    }

    /// Processes an event that no other can still precede, after the buffered events and timers that come before it. If
    /// those fill a slice, the event is buffered instead. `preview` and `upcoming` are the matcher's look-ahead.
    #[inline(always)]
    pub(crate) fn process_in_order<'a, I: Iterator<Item = UpcomingEvent<'a>>>(
        &mut self,
        event: &EventRef<'a>,
        preview: &mut ProbeBatch<'a>,
        upcoming: impl FnOnce() -> I,
        budget: Budget,
        operators: &mut Operators,
        overruns: &mut Overruns,
    ) {
        let paused_at = match self.inbox.len() {
            0 => self.fire_timers(event.time(), budget, operators, overruns),
            _ => self.process_buffered(event.order(), budget, operators, overruns),
        };
        match paused_at {
            None => self.matcher.push(
                event,
                preview,
                upcoming,
                &mut match_handler(&mut self.timers, overruns, budget, operators),
            ),
            Some(_) => self.inbox.push(event.to_event()),
        }
        self.collect_matcher_overruns(overruns);
    }

    #[inline]
    fn collect_matcher_overruns(&mut self, overruns: &mut Overruns) {
        while let Some((tag, overrun)) = self.matcher.take_overrun() {
            overruns.push((tag.statement, overrun));
        }
    }

    /// Fires the matcher's deadlines and the operators' timers before `until`, in order. Returns the time at which it
    /// paused if the slice became full.
    #[inline(always)]
    fn fire_timers(
        &mut self,
        until: Timestamp,
        budget: Budget,
        operators: &mut Operators,
        overruns: &mut Overruns,
    ) -> Option<Timestamp> {
        loop {
            let deadline = self.matcher.next_deadline().micros();
            let due = self.timers.first().map_or(deadline, |(due, _)| due.min(deadline));
            if due >= until.micros() {
                return None;
            }
            let after = Timestamp::just_after(due);
            self.matcher.advance(after, &mut match_handler(&mut self.timers, overruns, budget, operators));
            while let Some((_, statement)) = self.timers.first().filter(|(first, _)| *first <= due) {
                let size_before = operators.state_size(statement);
                let state = operators.advance(statement, after);
                self.timers.set(statement, state.and_then(OperatorState::next_due));
                overruns.extend(state.and_then(OperatorState::overrun).map(|overrun| (statement, overrun)));
                // What a timer ends is work that earlier events have put off, so it counts as they do.
                let ended = state.map_or(0, |state| size_before.saturating_sub(state.state_size()));
                self.matcher.event_count += 1 + ended as u64;
            }
            if operators.is_slice_full() {
                return Some(after);
            }
        }
    }

    /// Processes the buffered events and the timers before `limit`, in order. Returns the time at which it paused if
    /// the slice became full.
    fn process_buffered(
        &mut self,
        limit: &Order,
        budget: Budget,
        operators: &mut Operators,
        overruns: &mut Overruns,
    ) -> Option<Timestamp> {
        let mut events = SmallVec::<[Event; MAX_PROBE_BATCH]>::new();
        let paused_at = loop {
            // Events leave the inbox in groups, so that the matcher can look ahead.
            events.clear();
            events.extend(std::iter::from_fn(|| self.inbox.pop_before(limit)).take(MAX_PROBE_BATCH));
            if events.is_empty() {
                break self.fire_timers(limit.time, budget, operators, overruns);
            }
            let mut preview = ProbeBatch::default();
            let mut remaining = &events[..];
            let mut paused_at = None;
            while paused_at.is_none()
                && let [event, rest @ ..] = remaining
            {
                paused_at = self.fire_timers(event.time(), budget, operators, overruns);
                if paused_at.is_none() {
                    let kind = |event: &Event| (event.stream(), event.header().version);
                    let same_kind = rest.iter().take_while(|later| kind(later) == kind(event));
                    let upcoming = || same_kind.map(|later| (later.time(), later.values()));
                    self.matcher.push(
                        &event.as_event_ref(),
                        &mut preview,
                        upcoming,
                        &mut match_handler(&mut self.timers, overruns, budget, operators),
                    );
                    remaining = rest;
                    paused_at = operators.is_slice_full().then_some(event.time());
                }
            }
            if paused_at.is_some() {
                for event in remaining {
                    self.inbox.push(event.clone());
                }
                break paused_at;
            }
        };
        self.watermark = self.watermark.max(paused_at.unwrap_or(limit.time));
        paused_at
    }
}

/// Returns the matcher's callback. It passes each match to its statement's operator and updates the statement's timer.
/// A statement whose state exceeds its budget is added to `overruns`, and gets no more matches.
#[inline]
fn match_handler(
    timers: &mut Timers,
    overruns: &mut Overruns,
    budget: Budget,
    operators: &mut Operators,
) -> impl FnMut(Match<'_>) {
    move |matched| {
        let statement = matched.tag.statement;
        if overruns.iter().all(|(id, _)| *id != statement)
            && let Some((state, own_budget)) = operators.process(matched, &|_| false)
        {
            let budget = budget.limited_by(own_budget);
            let overrun = state.overrun().or((state.state_size() > budget.runs).then_some(Overrun::Runs(budget.runs)));
            timers.set(statement, state.next_due().filter(|_| overrun.is_none()));
            overruns.extend(overrun.map(|overrun| (statement, overrun)));
        }
    }
}
