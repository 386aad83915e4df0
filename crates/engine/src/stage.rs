//! Runs the statements of one timeline: it holds their events until the mark passes, and then feeds them in order.
//! No statement here reads another, so each one's deadlines need be ordered only against its own events.

use std::collections::BTreeSet;

use foldhash::HashMap;
use surmise_event::{StreamId, Timestamp};
use surmise_matcher::{Budget, Match, Matcher, Overrun, Shard};

use crate::inbox::Inbox;
use crate::operator::{Memory, Operators};

pub(crate) struct Stage {
    pub(crate) inbox: Inbox,
    pub(crate) matcher: Matcher,
    pub(crate) alarms: Alarms,
    pub(crate) statements: usize,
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

    fn due_before(&self, mark: Timestamp) -> Option<StreamId> {
        self.by_time.first().filter(|(due, _)| *due < mark.micros()).map(|(_, statement)| *statement)
    }
}

impl Stage {
    pub(crate) fn new(shard: Shard, budget: Budget) -> Self {
        Self { inbox: Inbox::default(), matcher: Matcher::new(shard, budget), alarms: Alarms::default(), statements: 0 }
    }

    /// Does all that comes before `mark`. Returns the statements that passed their budget.
    pub(crate) fn advance(
        &mut self,
        mark: Timestamp,
        budget: Budget,
        operators: &mut Operators,
    ) -> Vec<(StreamId, Overrun)> {
        let mut overruns = Vec::new();
        let mut take = |found: Match<'_>| {
            let statement = found.tag.statement;
            if overruns.iter().all(|(id, _)| *id != statement)
                && let Some(memory) = operators.take(found)
            {
                self.alarms.set(statement, memory.next_due());
                overruns.extend((memory.held() > budget.runs).then_some((statement, Overrun::Runs(budget.runs))));
            }
        };
        while let Some(event) = self.inbox.pop_before(mark) {
            self.matcher.push(&event, &mut take);
        }
        self.matcher.advance(mark, &mut take);
        overruns.iter().for_each(|(statement, _)| self.alarms.set(*statement, None));
        while let Some(statement) = self.alarms.due_before(mark) {
            self.alarms.set(statement, operators.advance(statement, mark).and_then(Memory::next_due));
        }
        self.inbox.shrink_if_sparse();
        overruns.extend(self.matcher.take_overruns().into_iter().map(|(tag, overrun)| (tag.statement, overrun)));
        overruns
    }
}
