//! Remembers each key's latest events, of the statements that keep none themselves, and gives rows their lineage.
//! Invariant: it holds about `most_bytes` at most. The keys that have long had no event are forgotten first.

use std::collections::VecDeque;

use foldhash::HashMap;
use surmise_event::{Key, StreamId, Timestamp, Version};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Bounds, Output, Query};

use super::{Basis, Clue, Lineage};
use crate::catalog::Statement;
use crate::operator::{Found, key_of};
use crate::row::Draft;

const MOST_OF_A_KEY: usize = 20;
const MOST_OF_A_MATCH: usize = 100;
const BYTES_OF_A_KEY: usize = 192;

struct Recent {
    clues: VecDeque<Clue>,
    /// No event that it has let go, or never had, is later.
    lacks_until: Option<Timestamp>,
}

#[derive(Default)]
struct Generation {
    keys: HashMap<(StreamId, Version, Key), Recent>,
    bytes: usize,
    latest: Option<Timestamp>,
}

#[derive(Default)]
pub(crate) struct Tracer {
    most_bytes: usize,
    young: Generation,
    old: Generation,
    /// No event of a forgotten key is later.
    pub(crate) forgotten_until: Option<Timestamp>,
    /// Of the lineages that have yet to be published. One event can give millions.
    pub(crate) fresh_bytes: usize,
}

impl Tracer {
    pub(crate) fn new(most_bytes: usize) -> Self {
        Self { most_bytes, ..Self::default() }
    }

    /// To be called before the statement takes the event.
    pub(crate) fn note(&mut self, statement: &Statement, found: &Found) {
        let Some(query) = statement.query().filter(|it| !matches!(it.template.output, Output::Join(_))) else { return };
        if self.young.bytes > self.most_bytes / 2 {
            let forgotten = std::mem::replace(&mut self.old, std::mem::take(&mut self.young));
            self.forgotten_until = self.forgotten_until.max(forgotten.latest.filter(|_| !forgotten.keys.is_empty()));
        }
        let Generation { keys, bytes, latest } = &mut self.young;
        let recent = keys.entry((statement.id, statement.version, key_of(query, found))).or_insert_with_key(|key| {
            let fresh = Recent { clues: VecDeque::new(), lacks_until: self.forgotten_until };
            let recent = self.old.keys.remove(key).unwrap_or(fresh);
            *bytes += BYTES_OF_A_KEY + recent.clues.iter().map(|clue| clue.bytes as usize).sum::<usize>();
            recent
        });
        if recent.clues.len() == MOST_OF_A_KEY
            && let Some(oldest) = recent.clues.pop_front()
        {
            *bytes -= oldest.bytes as usize;
            recent.lacks_until = Some(oldest.event.time());
        }
        let clue = Clue::new(found.pattern, found.member, &found.event);
        (*bytes, *latest) = (*bytes + clue.bytes as usize, (*latest).max(Some(clue.event.time())));
        recent.clues.push_back(clue);
    }

    pub(crate) fn lineage(&mut self, statement: &Statement, draft: &Draft<'_>) -> Option<Box<Lineage>> {
        let query = statement.query().filter(|_| self.fresh_bytes < self.most_bytes)?;
        let lineage = match &draft.basis {
            Basis::Bound(events) => {
                let (last, others) = events.split_last()?;
                let clue = |(place, event): &(usize, _)| match query.template.output {
                    Output::Join(_) => Clue::new(*place, 0, event),
                    _ => Clue::new(0, *place, event),
                };
                let clues = others.iter().take(MOST_OF_A_MATCH - 1).chain([last]).map(clue).collect();
                Lineage { clues, is_partial: events.len() > MOST_OF_A_MATCH }
            }
            Basis::Since(start) => self.since(*start, statement, query, draft),
        };
        self.fresh_bytes += size_of_val(&lineage.clues[..]);
        Some(Box::new(lineage))
    }

    fn since(&self, start: Timestamp, statement: &Statement, query: &Query, draft: &Draft<'_>) -> Lineage {
        let key = (statement.id, statement.version, Key::from(draft.key));
        let recent = self.young.keys.get(&key).or_else(|| self.old.keys.get(&key));
        let all = recent.into_iter().flat_map(|recent| &recent.clues);
        let mut clues: Vec<_> = all.filter(|clue| clue.event.time() >= start).cloned().collect();
        let mut is_partial = recent.map_or(self.forgotten_until, |recent| recent.lacks_until) >= Some(start);
        match if let Output::Windows(window) = &query.template.output { Some(&window.bounds) } else { None } {
            // The events that open other windows are not in this one.
            Some(Bounds::During(_)) => clues.retain(|clue| clue.pattern == 0 || clue.event.time() == start),
            // The event that ends it is the first of the next, and the one before may have ended at its start.
            Some(Bounds::State(expr)) => {
                clues.pop();
                let state = |clue: &Clue| expr.value(&Scope::of(&clue.event, &query.constants));
                let before = clues.iter().rposition(|clue| Some(state(clue)) != clues.last().map(state));
                is_partial &= before.is_none();
                clues.drain(..before.map_or(0, |place| place + 1));
            }
            Some(&Bounds::Rows(count)) if clues.len() >= count as usize => {
                clues.drain(..clues.len() - count as usize);
                is_partial = false;
            }
            _ => {}
        }
        Lineage { clues, is_partial }
    }
}
