//! All keys' windows of one statement, and the rows that they give.
//! A key is forgotten when its last window closes. Only `ROWS` and `STATE` have no such moment.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Event, Key, Origin, Timestamp, Value};
use surmise_lang::expr::{Expr, Scope};
use surmise_lang::plan::{Bounds, Window, WindowSlot};
use surmise_prob::reported;

use crate::lane::{Closed, Lane};

/// The statement that the windows belong to.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub window: &'a Window,
    pub constants: &'a [Value],
    pub confidence: f64,
}

#[derive(Debug)]
pub struct WindowRow<'a> {
    pub key: &'a Key,
    pub start: Timestamp,
    pub time: Timestamp,
    pub origin: Origin,
    pub probability: f64,
    pub data: Vec<Value>,
}

impl Context<'_> {
    /// Where `HAVING` tests an uncertain count: the count from which it treats all alike.
    pub(crate) fn count_ceiling(&self) -> Option<u64> {
        let having = self.window.having.as_ref().filter(|_| self.window.uncertain)?;
        let mut highest: f64 = 0.0;
        having.walk(&mut |part| {
            if part.is_constant() {
                highest = highest.max(
                    part.value(&Scope { constants: self.constants, ..Scope::default() }).position().unwrap_or(0.0),
                );
            }
        });
        Some((highest as u64).saturating_add(1))
    }

    fn row<'k>(&self, key: &'k Key, origin: Origin, closed: Closed<'_>) -> Option<WindowRow<'k>> {
        let start = Timestamp::clamped(closed.start);
        let time = Timestamp::clamped(closed.end);
        let (results, chances) = closed.contents.results(self.window, time);
        let value = |slot: &WindowSlot| match *slot {
            WindowSlot::Key(index) => key[index].clone(),
            WindowSlot::Start => Value::Timestamp(start),
            WindowSlot::End => Value::Timestamp(time),
            WindowSlot::State => closed.state.clone(),
            WindowSlot::Aggregate(index) => results[index].clone(),
        };
        let slots: Vec<_> = self.window.slots.iter().map(value).collect();
        let scope = Scope { constants: self.constants, slots: &slots, ..Scope::default() };
        let chance = match (&self.window.having, chances) {
            (None, _) => 1.0,
            (Some(having), None) => f64::from(u8::from(having.holds(&scope))),
            (Some(having), Some(chances)) => {
                // Such a `HAVING` reads no slot but the count's.
                let mut counts = slots.clone();
                chances.chance(|count| {
                    counts.fill(Value::Int(count as i64));
                    having.holds(&Scope { slots: &counts, ..scope })
                })
            }
        };
        let probability = reported(chance * closed.chance);
        let data = || self.window.items.iter().map(|item: &Expr| item.value(&scope)).collect();
        (probability >= self.confidence).then(|| WindowRow { key, start, time, origin, probability, data: data() })
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Keyed {
    lane: Lane,
    /// The timer that counts. It may be early, and is then set again.
    armed: Option<i64>,
}

/// The earliest is at the top.
#[derive(Debug, Serialize, Deserialize)]
struct Timer {
    due: i64,
    key: Key,
}

impl Ord for Timer {
    fn cmp(&self, other: &Self) -> Ordering {
        other.due.cmp(&self.due)
    }
}

impl PartialOrd for Timer {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Timer {
    fn eq(&self, other: &Self) -> bool {
        self.due == other.due
    }
}

impl Eq for Timer {}

type Rows<'a> = &'a mut dyn FnMut(WindowRow<'_>);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Windows {
    lanes: HashMap<Key, Keyed>,
    timers: BinaryHeap<Timer>,
    held: usize,
}

impl Windows {
    /// Takes an event that passed `WHERE` with this chance. Events must come in order.
    pub fn add(&mut self, context: &Context<'_>, key: &Key, event: &Event, chance: f64, rows: Rows<'_>) {
        self.advance(context, event.time(), rows);
        self.change(context, key, |lane| {
            lane.add(event, chance, context, &mut |closed| {
                context.row(key, event.order().origin, closed).into_iter().for_each(&mut *rows)
            });
        });
    }

    /// Takes an event of the stream that opens `DURING` windows.
    pub fn open(&mut self, context: &Context<'_>, key: &Key, event: &Event, rows: Rows<'_>) {
        self.advance(context, event.time(), rows);
        if let Bounds::During(length) = &context.window.bounds
            && let Value::Duration(length) = length.value(&Scope::of(event, context.constants))
            && length > Duration::ZERO
        {
            self.change(context, key, |lane| lane.open(event, event.probability(), length));
        }
    }

    /// Says that every event before `mark` has been given.
    pub fn advance(&mut self, context: &Context<'_>, mark: Timestamp, rows: Rows<'_>) {
        while self.timers.peek().is_some_and(|timer| timer.due < mark.micros())
            && let Some(Timer { due, key }) = self.timers.pop()
        {
            if self.lanes.get_mut(&key).and_then(|keyed| keyed.armed.take_if(|armed| *armed == due)).is_none() {
                continue;
            }
            self.change(context, &key, |lane| {
                if lane.due(&context.window.bounds) == Some(due) {
                    let mut close = |closed: Closed<'_>| {
                        context.row(&key, Origin::DEADLINE, closed).into_iter().for_each(&mut *rows)
                    };
                    lane.expire(due, &context.window.bounds, &mut close);
                }
            });
            if surmise_event::is_sparse(self.lanes.len(), self.lanes.capacity()) {
                self.lanes.shrink_to_fit();
                self.timers.shrink_to_fit();
            }
        }
    }

    fn change(&mut self, context: &Context<'_>, key: &Key, change: impl FnOnce(&mut Lane)) {
        let keyed = self.lanes.entry(key.clone()).or_default();
        self.held -= keyed.lane.held();
        change(&mut keyed.lane);
        self.held += keyed.lane.held();
        match keyed.lane.due(&context.window.bounds) {
            Some(due) if keyed.armed.is_none_or(|armed| due < armed) => {
                keyed.armed = Some(due);
                self.timers.push(Timer { due, key: key.clone() });
            }
            None if matches!(keyed.lane, Lane::Empty) => drop(self.lanes.remove(key)),
            _ => {}
        }
    }

    /// `advance` has nothing to do until its mark is past this many microseconds from the epoch.
    pub fn next_due(&self) -> Option<i64> {
        self.timers.peek().map(|timer| timer.due)
    }

    /// How many keys, panes, open windows and listed values it holds.
    pub fn held(&self) -> usize {
        self.held
    }
}
