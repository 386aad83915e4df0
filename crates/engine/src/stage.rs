//! Runs the statements of one timeline: it holds their events until the mark passes, and then feeds them in order.
//! No statement here reads another, so each one's deadlines need be ordered only against its own events.

use std::collections::BTreeSet;

use foldhash::HashMap;
use smallvec::SmallVec;
use surmise_event::{Event, EventRef, Header, Order, Origin, StreamId, Timestamp};
use surmise_matcher::{Budget, MOST_AHEAD, Match, Matcher, Overrun, Preview, Shard, Upcoming};

use crate::inbox::Inbox;
use crate::operator::{Memory, Operators};
use crate::rank::Ranks;

/// A stage pauses once it has made this many rows, or about this many bytes of them. A stored position counts slices,
/// so these are part of its format.
pub(crate) const ROWS_IN_A_SLICE: usize = 10_000;
pub(crate) const BYTES_IN_A_SLICE: u64 = 8 << 20;

pub(crate) struct Stage {
    pub(crate) inbox: Inbox,
    pub(crate) matcher: Matcher,
    pub(crate) alarms: Alarms,
    pub(crate) statements: usize,
    /// Whether some of its events are the rows of other statements.
    pub(crate) reads_rows: bool,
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
            None if self.by_time.is_empty() => return,
            None => self.by_statement.remove(&statement),
        };
        if old != due {
            if let Some(old) = old {
                self.by_time.remove(&(old, statement));
            }
            self.by_time.extend(due.map(|due| (due, statement)));
        }
    }

    #[inline]
    fn first(&self) -> Option<(i64, StreamId)> {
        self.by_time.first().copied()
    }
}

pub(crate) type Overruns = Vec<(StreamId, Overrun)>;

impl Stage {
    pub(crate) fn new(shard: Shard, budget: Budget, mark: Timestamp, reads_rows: bool, ranks: Ranks) -> Self {
        Self {
            inbox: Inbox::new(ranks),
            matcher: Matcher::new(shard, budget),
            alarms: Alarms::default(),
            statements: 0,
            reads_rows,
            mark,
        }
    }

    #[inline]
    pub(crate) fn is_in_time(&self, event: &Header) -> bool {
        !event.late && event.order.time >= self.mark
    }

    /// Does what comes before `until`, or one slice of it. Returns the time before which all is done if it paused,
    /// and the statements that passed their budget.
    pub(crate) fn advance(
        &mut self,
        until: Timestamp,
        budget: Budget,
        operators: &mut Operators,
    ) -> (Option<Timestamp>, Overruns) {
        let (stream, mut overruns) = (StreamId(0), Overruns::new());
        let limit = Order { time: until, stream, origin: Origin { source: stream, partition: 0, offset: 0 }, tie: 0 };
        let paused_at = self.work(&limit, budget, operators, &mut overruns);
        self.inbox.shrink_if_sparse();
        self.add_overruns(&mut overruns);
        (paused_at, overruns)
    }

    /// For an event that no other can still come before. It waits only if more than a slice is to be done first.
    #[inline(always)]
    pub(crate) fn take_now<'a, I: Iterator<Item = Upcoming<'a>>>(
        &mut self,
        event: &EventRef<'a>,
        (preview, upcoming): (&mut Preview<'a>, impl FnOnce() -> I),
        budget: Budget,
        operators: &mut Operators,
        overruns: &mut Overruns,
    ) {
        let paused_at = match self.inbox.len() {
            0 => self.pass_time(event.time(), budget, operators, overruns),
            _ => self.work(event.order(), budget, operators, overruns),
        };
        match paused_at {
            None => {
                self.matcher.push(event, preview, upcoming, &mut taker(&mut self.alarms, overruns, budget, operators))
            }
            Some(_) => self.inbox.push(event.keep()),
        }
        self.add_overruns(overruns);
    }

    #[inline]
    fn add_overruns(&mut self, overruns: &mut Overruns) {
        while let Some((tag, overrun)) = self.matcher.take_overrun() {
            overruns.push((tag.statement, overrun));
        }
    }

    /// Lets the deadlines and alarms before `until` pass. Returns the time before which all is done if it paused.
    #[inline(always)]
    fn pass_time(
        &mut self,
        until: Timestamp,
        budget: Budget,
        operators: &mut Operators,
        overruns: &mut Overruns,
    ) -> Option<Timestamp> {
        loop {
            let deadline = self.matcher.next_deadline().micros();
            let due = self.alarms.first().map_or(deadline, |(due, _)| due.min(deadline));
            if due >= until.micros() {
                return None;
            }
            let after = Timestamp::just_after(due);
            self.matcher.advance(after, &mut taker(&mut self.alarms, overruns, budget, operators));
            while let Some((_, statement)) = self.alarms.first().filter(|(first, _)| *first <= due) {
                self.alarms.set(statement, operators.advance(statement, after).and_then(Memory::next_due));
            }
            if operators.is_full() {
                return Some(after);
            }
        }
    }

    /// Does what comes before `limit`. Returns as `pass_time` does.
    fn work(
        &mut self,
        limit: &Order,
        budget: Budget,
        operators: &mut Operators,
        overruns: &mut Overruns,
    ) -> Option<Timestamp> {
        let mut events = SmallVec::<[Event; MOST_AHEAD]>::new();
        let paused_at = loop {
            events.clear();
            events.extend(std::iter::from_fn(|| self.inbox.pop_before(limit)).take(MOST_AHEAD));
            if events.is_empty() {
                break self.pass_time(limit.time, budget, operators, overruns);
            }
            let (mut preview, mut left, mut paused_at) = (Preview::default(), &events[..], None);
            while let ([event, rest @ ..], None) = (left, paused_at) {
                paused_at = self.pass_time(event.time(), budget, operators, overruns);
                if paused_at.is_none() {
                    let kind = |event: &Event| (event.stream(), event.header().version);
                    let alike = rest.iter().take_while(|later| kind(later) == kind(event));
                    let upcoming = || alike.map(|later| (later.time(), later.values()));
                    self.matcher.push(
                        &event.lend(),
                        &mut preview,
                        upcoming,
                        &mut taker(&mut self.alarms, overruns, budget, operators),
                    );
                    (left, paused_at) = (rest, operators.is_full().then_some(event.time()));
                }
            }
            if paused_at.is_some() {
                left.iter().for_each(|event| self.inbox.push(event.clone()));
                break paused_at;
            }
        };
        self.mark = self.mark.max(paused_at.unwrap_or(limit.time));
        paused_at
    }
}

/// Hands matches to their statements, until one holds more than its budget.
#[inline]
fn taker(
    alarms: &mut Alarms,
    overruns: &mut Overruns,
    budget: Budget,
    operators: &mut Operators,
) -> impl FnMut(Match<'_>) {
    move |found| {
        let statement = found.tag.statement;
        if overruns.iter().all(|(id, _)| *id != statement)
            && let Some((memory, allowance)) = operators.take(found, &|_| false)
        {
            let budget = budget.within(allowance);
            let is_over = memory.held() > budget.runs;
            alarms.set(statement, memory.next_due().filter(|_| !is_over));
            overruns.extend(is_over.then_some((statement, Overrun::Runs(budget.runs))));
        }
    }
}
