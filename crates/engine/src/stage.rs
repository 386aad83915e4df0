//! Runs the statements of one timeline: it holds their events until the mark passes, and then feeds them in order.
//! No statement here reads another, so each one's deadlines need be ordered only against its own events.

use std::collections::BTreeSet;

use foldhash::HashMap;
use surmise_event::{StreamId, Timestamp};
use surmise_matcher::{Budget, Match, Matcher, Overrun, Shard};

use crate::inbox::Inbox;
use crate::operator::{Memory, Operators};

/// A stage pauses once it has made this many rows. A stored position counts slices, so this is part of its format.
const ROWS_IN_A_SLICE: usize = 10_000;

pub(crate) struct Stage {
    pub(crate) inbox: Inbox,
    pub(crate) matcher: Matcher,
    pub(crate) alarms: Alarms,
    pub(crate) statements: usize,
    /// All before this is done, so an earlier event is too late for it.
    pub(crate) mark: Timestamp,
}

/// When each statement's memory next needs to hear the time.
#[derive(Default)]
pub(crate) struct Alarms {
    by_time: BTreeSet<(i64, StreamId)>,
    by_statement: HashMap<StreamId, i64>,
}

impl Alarms {
    pub(crate) fn set(&mut self, statement: StreamId, due: Option<i64>) {
        let old = match due {
            Some(due) => self.by_statement.insert(statement, due),
            None => self.by_statement.remove(&statement),
        };
        if old != due {
            if let Some(old) = old {
                self.by_time.remove(&(old, statement));
            }
            self.by_time.extend(due.map(|due| (due, statement)));
        }
    }

    fn first(&self) -> Option<(i64, StreamId)> {
        self.by_time.first().copied()
    }
}

type Overruns = Vec<(StreamId, Overrun)>;

impl Stage {
    pub(crate) fn new(shard: Shard, budget: Budget, mark: Timestamp) -> Self {
        Self {
            inbox: Inbox::default(),
            matcher: Matcher::new(shard, budget),
            alarms: Alarms::default(),
            statements: 0,
            mark,
        }
    }

    /// Does what comes before `until`, or one slice of it. Returns the time before which all is done if it paused,
    /// and the statements that passed their budget.
    pub(crate) fn advance(
        &mut self,
        until: Timestamp,
        budget: Budget,
        operators: &mut Operators,
    ) -> (Option<Timestamp>, Overruns) {
        let (mut overruns, mut paused_at) = (Overruns::new(), None);
        while paused_at.is_none() {
            let next_event = self.inbox.next_time().map_or(until, |time| time.min(until));
            let timers = [self.matcher.next_deadline().map(Timestamp::micros), self.alarms.first().map(|(due, _)| due)];
            let done_before = match timers.into_iter().flatten().min().filter(|&due| due < next_event.micros()) {
                Some(due) => {
                    let after = Timestamp::just_after(due);
                    self.matcher.advance(after, &mut taker(&mut self.alarms, &mut overruns, budget, operators));
                    while let Some((_, statement)) = self.alarms.first().filter(|(first, _)| *first <= due) {
                        self.alarms.set(statement, operators.advance(statement, after).and_then(Memory::next_due));
                    }
                    after
                }
                None => {
                    let Some(event) = self.inbox.pop_before(until) else { break };
                    self.matcher.push(&event, &mut taker(&mut self.alarms, &mut overruns, budget, operators));
                    next_event
                }
            };
            paused_at = (operators.fresh.len() >= ROWS_IN_A_SLICE).then_some(done_before);
        }
        self.mark = self.mark.max(paused_at.unwrap_or(until));
        self.inbox.shrink_if_sparse();
        overruns.extend(self.matcher.take_overruns().into_iter().map(|(tag, overrun)| (tag.statement, overrun)));
        (paused_at, overruns)
    }
}

/// Hands matches to their statements, until one holds more than its budget.
fn taker(
    alarms: &mut Alarms,
    overruns: &mut Overruns,
    budget: Budget,
    operators: &mut Operators,
) -> impl FnMut(Match<'_>) {
    move |found| {
        let statement = found.tag.statement;
        if overruns.iter().all(|(id, _)| *id != statement)
            && let Some(memory) = operators.take(found, &|_| false)
        {
            let is_over = memory.held() > budget.runs;
            alarms.set(statement, memory.next_due().filter(|_| !is_over));
            overruns.extend(is_over.then_some((statement, Overrun::Runs(budget.runs))));
        }
    }
}
