//! Gives rows their lineage. A match or a join's pair brings its own events. For the other kinds of statement, the
//! tracer keeps the latest events of each key.
//!
//! Invariant: the tracer holds no more than about `max_bytes`. The keys that have gone longest without an event are
//! forgotten first.

use std::collections::VecDeque;

use foldhash::HashMap;
use surmise_event::{Key, StreamId, Timestamp, Version};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Bounds, Output, Query};

use super::{Basis, Lineage, TracedEvent};
use crate::catalog::Statement;
use crate::operator::{MatchedEvent, key_of};
use crate::row::RowDraft;

const MAX_EVENTS_PER_KEY: usize = 20;
const MAX_EVENTS_PER_MATCH: usize = 100;
const KEY_OVERHEAD_BYTES: usize = 192;

/// The latest events of one key of one statement, oldest first.
struct RecentEvents {
    events: VecDeque<TracedEvent>,
    /// Events of the key up to this time may be missing. `None` if no event is missing.
    missing_until: Option<Timestamp>,
}

/// The keys that last had an event in one period. A period ends when its keys fill half of the tracer's memory.
#[derive(Default)]
struct Generation {
    keys: HashMap<(StreamId, Version, Key), RecentEvents>,
    bytes: usize,
    /// The latest time of any event that was recorded in the period.
    latest: Option<Timestamp>,
}

/// The caller passes each event to `record` before the statement processes it, and calls `lineage` for each row.
#[derive(Default)]
pub(crate) struct Tracer {
    pub(crate) max_bytes: usize,
    /// An event moves its key to the young generation. When that is full it becomes the old one, and the keys of the
    /// previous old one are forgotten.
    young: Generation,
    old: Generation,
    /// No event of a forgotten key is later than this time.
    pub(crate) forgotten_until: Option<Timestamp>,
    /// The size of the lineages that have yet to be published. It is limited, because one event can give millions of
    /// rows.
    pub(crate) pending_bytes: usize,
}

impl Tracer {
    pub(crate) fn new(max_bytes: usize) -> Self {
        Self { max_bytes, ..Self::default() }
    }

    /// Keeps an event among its key's latest. The rows of a join and of a `MATCH_RECOGNIZE` bring their own.
    pub(crate) fn record(&mut self, statement: &Statement, matched: &MatchedEvent) {
        let Some(query) = statement.query() else { return };
        if matches!(query.template.output, Output::Join(_) | Output::Recognition(_)) {
            return;
        }
        if self.young.bytes > self.max_bytes / 2 {
            let forgotten = std::mem::replace(&mut self.old, std::mem::take(&mut self.young));
            self.forgotten_until = self.forgotten_until.max(forgotten.latest.filter(|_| !forgotten.keys.is_empty()));
        }
        let Generation { keys, bytes, latest } = &mut self.young;
        let recent = keys.entry((statement.id, statement.version, key_of(query, matched))).or_insert_with_key(|key| {
            let empty = RecentEvents { events: VecDeque::new(), missing_until: self.forgotten_until };
            let recent = self.old.keys.remove(key).unwrap_or(empty);
            *bytes += KEY_OVERHEAD_BYTES + recent.events.iter().map(|traced| traced.bytes as usize).sum::<usize>();
            recent
        });
        if recent.events.len() == MAX_EVENTS_PER_KEY
            && let Some(oldest) = recent.events.pop_front()
        {
            *bytes -= oldest.bytes as usize;
            recent.missing_until = Some(oldest.event.time());
        }
        let traced = TracedEvent::new(matched.pattern, matched.member, &matched.event);
        *bytes += traced.bytes as usize;
        *latest = (*latest).max(Some(traced.event.time()));
        recent.events.push_back(traced);
    }

    /// Builds the lineage of a row. Returns `None` once the unpublished lineages have reached the memory limit.
    pub(crate) fn lineage(&mut self, statement: &Statement, draft: &RowDraft<'_>) -> Option<Box<Lineage>> {
        let query = statement.query().filter(|_| self.pending_bytes < self.max_bytes)?;
        let lineage = match &draft.basis {
            Basis::Bound(events) => {
                let (last, others) = events.split_last()?;
                let traced = |(index, event): &(usize, _)| match query.template.output {
                    Output::Join(_) => TracedEvent::new(*index, 0, event),
                    _ => TracedEvent::new(0, *index, event),
                };
                let listed = others.iter().take(MAX_EVENTS_PER_MATCH - 1).chain([last]).map(traced).collect();
                Lineage { events: listed, is_partial: events.len() > MAX_EVENTS_PER_MATCH, left_out: Vec::new() }
            }
            Basis::Since(start) => self.lineage_since(*start, statement, query, draft),
            Basis::Step(left_out) => Lineage {
                left_out: left_out.to_vec(),
                ..self.lineage_since(Timestamp::BEGINNING, statement, query, draft)
            },
        };
        self.pending_bytes += size_of_val(&lineage.events[..]);
        Some(Box::new(lineage))
    }

    /// The recorded events of the row's key from `start` on. For a window, only the events inside the window.
    fn lineage_since(&self, start: Timestamp, statement: &Statement, query: &Query, draft: &RowDraft<'_>) -> Lineage {
        let key = (statement.id, statement.version, Key::from(draft.key));
        let recent = self.young.keys.get(&key).or_else(|| self.old.keys.get(&key));
        let all = recent.into_iter().flat_map(|recent| &recent.events);
        let mut events: Vec<_> = all.filter(|traced| traced.event.time() >= start).cloned().collect();
        let mut is_partial = recent.map_or(self.forgotten_until, |recent| recent.missing_until) >= Some(start);
        let window_bounds = match &query.template.output {
            Output::Windows(window) => Some(&window.bounds),
            _ => None,
        };
        match window_bounds {
            // Pattern 0 matches the window's contents. Of the opening events, only those at this window's start belong
            // to it.
            Some(Bounds::During(_)) => events.retain(|traced| traced.pattern == 0 || traced.event.time() == start),
            // The last event ended this window and belongs to the next. The first events may belong to the previous
            // window, if that ended at the instant when this one started.
            Some(Bounds::State(expr)) => {
                events.pop();
                let state = |traced: &TracedEvent| expr.value(&Scope::of(&traced.event, &query.constants));
                let before = events.iter().rposition(|traced| Some(state(traced)) != events.last().map(state));
                is_partial &= before.is_none();
                events.drain(..before.map_or(0, |index| index + 1));
            }
            Some(&Bounds::Rows(count)) if events.len() >= count as usize => {
                events.drain(..events.len() - count as usize);
                is_partial = false;
            }
            _ => {}
        }
        Lineage { events, is_partial, left_out: Vec::new() }
    }
}
