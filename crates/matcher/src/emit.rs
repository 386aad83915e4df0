//! Chooses among the matches that share an end, as `EMIT` asks.

use std::cmp::Ordering;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use surmise_event::Key;
use surmise_lang::plan::Emit;

use crate::automaton::Automaton;
use crate::subscription::SubscriberKey;
use crate::trail::Trail;

/// The runs that compete for one row. Under `FIRST` and `DISJOINT`, that row ends them all.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Family {
    Start(SubscriberKey, u64),
    Key(SubscriberKey, Key),
}

impl Family {
    pub(crate) fn of(emit: Emit, subscriber: SubscriberKey, key: &Key, start: u64) -> Self {
        if emit == Emit::First { Self::Start(subscriber, start) } else { Self::Key(subscriber, key.clone()) }
    }
}

/// Orders two trails, each with the number of its first event. `Less` is preferred.
pub(crate) fn preference(emit: Emit, (a_start, a): (u64, &Trail), (b_start, b): (u64, &Trail)) -> Ordering {
    if emit == Emit::Latest { b_start.cmp(&a_start) } else { a_start.cmp(&b_start) }.then_with(|| a.tie_break(b))
}

pub(crate) struct Finished {
    pub(crate) subscriber: SubscriberKey,
    pub(crate) trail: Trail,
    /// Where the pattern is searched: the other trails of the key that end here.
    pub(crate) rivals: Vec<Trail>,
    pub(crate) start: u64,
    /// `None` under `EMIT ALL`, where nothing competes.
    pub(crate) family: Option<Family>,
}

/// The matches of the end at hand that are still to be emitted.
#[derive(Default)]
pub(crate) struct Finishers {
    chosen: Vec<Finished>,
    by_family: HashMap<Family, usize>,
}

impl Finishers {
    #[inline]
    pub(crate) fn offer(
        &mut self,
        automaton: &Automaton,
        subscriber: SubscriberKey,
        key: &Key,
        start: u64,
        trail: Trail,
    ) {
        let emit = automaton.pattern.emit;
        let family = match emit {
            Emit::All => None,
            _ if automaton.searches() => Some(Family::Key(subscriber, key.clone())),
            _ => Some(Family::of(emit, subscriber, key, start)),
        };
        let place = family.clone().map(|family| self.by_family.entry(family));
        let finished = Finished { subscriber, trail, rivals: Vec::new(), start, family };
        match place {
            Some(Entry::Occupied(place)) => {
                let rival = &mut self.chosen[*place.get()];
                if automaton.searches() {
                    rival.rivals.push(finished.trail);
                } else if preference(emit, (start, &finished.trail), (rival.start, &rival.trail)).is_lt() {
                    *rival = finished;
                }
            }
            Some(Entry::Vacant(place)) => {
                place.insert(self.chosen.len());
                self.chosen.push(finished);
            }
            None => self.chosen.push(finished),
        }
    }

    /// Call until it gives `None`, with no offer between.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<Finished> {
        let finished = self.chosen.pop()?;
        if let Some(family) = &finished.family {
            self.by_family.remove(family);
        }
        Some(finished)
    }
}
