//! The events that one `JOIN` holds, and the pairs that an arriving event makes with them.
//! A key's events are in order of detection, so its satisfied and probing ranges are found by bisection. The
//! probing ranges are as wide as the delays, however long the window is.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Event, EventDelay, Key, Timestamp, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Join, Member, Output, Query};
use surmise_prob::{Formula, least_reaching, reported};

use crate::ranges::Prospects;

#[derive(Debug)]
pub struct Pair<'a> {
    /// In the order of the sides.
    pub events: [&'a Event; 2],
    pub probability: f64,
}

/// The work done since it was made or restored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Pairs in a satisfied range, whose times need no look.
    pub satisfied: u64,
    /// Pairs in a probing range.
    pub probed: u64,
    /// Those of them that their pair of families did not rule out, so that their delays were compared.
    pub compared: u64,
}

#[derive(Debug, Serialize, Deserialize)]
struct Held {
    serial: u64,
    time: i64,
    delay: EventDelay,
    /// That it happened and passed its own condition.
    chance: f64,
    event: Event,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Joiner {
    buffers: HashMap<Key, [VecDeque<Held>; 2]>,
    /// The side and key of each held event, by the last instant at which it can find a partner, and by its serial.
    expiries: BTreeMap<(i64, u64), (usize, Key)>,
    taken: u64,
    #[serde(skip)]
    prospects: Option<Box<[Prospects; 2]>>,
    #[serde(skip)]
    slots: Vec<Value>,
    #[serde(skip)]
    tally: Tally,
}

impl Joiner {
    /// Takes an event of one side, with the chance that it happened and passed that side's pattern.
    pub fn take(
        &mut self,
        query: &Query,
        key: &Key,
        side: usize,
        (event, chance): (&Event, f64),
        pairs: &mut dyn FnMut(Pair<'_>),
    ) {
        self.advance(event.time());
        let Output::Join(join) = &query.template.output else { return };
        let members = [0, 1].map(|side| &query.template.patterns[side].members[0]);
        let (own, other) = (members[side].delay(), members[1 - side].delay());
        // An event with no delay was a dead letter.
        let Ok(delay) = own.of(event.values()) else { return };
        let (time, window) = (event.time().micros(), query.within.micros());
        let prospects = &mut self.prospects.get_or_insert_with(|| {
            let of = |side: usize| {
                Prospects::new(members[side].delay(), members[1 - side].delay(), window, query.confidence)
            };
            Box::new([of(0), of(1)])
        })[side];
        let (retention, ranges) = (prospects.retention(&delay), prospects.ranges(own, other, &delay));
        for held in
            self.buffers.get(key).into_iter().flat_map(|sides| at_gaps(&sides[1 - side], time, &ranges.possible))
        {
            let (gap, mut probability) = (time - held.time, chance * held.chance);
            let is_satisfied = ranges.satisfied.contains(&gap);
            *if is_satisfied { &mut self.tally.satisfied } else { &mut self.tally.probed } += 1;
            if !is_satisfied && !ranges.admits(&held.delay, gap) || gap == 0 && held.event.order() == event.order() {
                continue;
            }
            let events = if side == 0 { [event, &held.event] } else { [&held.event, event] };
            probability *= chance_of_condition(join, members[1], &query.constants, events, &mut self.slots);
            if !is_satisfied && probability > 0.0 {
                self.tally.compared += 1;
                let needed = least_reaching(query.confidence) / probability;
                probability *= other.shape(&held.delay).within(own.shape(&delay), gap, window, needed).unwrap_or(0.0);
            }
            if reported(probability) >= query.confidence {
                pairs(Pair { events, probability: reported(probability) });
            }
        }
        if retention >= 0 {
            self.taken += 1;
            self.expiries.insert((time + retention, self.taken), (side, key.clone()));
            self.buffers.entry(key.clone()).or_default()[side].push_back(Held {
                serial: self.taken,
                time,
                delay,
                chance,
                event: event.clone(),
            });
        }
    }

    /// Drops the events that nothing from `mark` on can pair with.
    pub fn advance(&mut self, mark: Timestamp) {
        while let Some(first) = self.expiries.first_entry().filter(|first| first.key().0 < mark.micros()) {
            let ((_, serial), (side, key)) = first.remove_entry();
            let Some(sides) = self.buffers.get_mut(&key) else { continue };
            sides[side].remove(sides[side].partition_point(|held| held.serial < serial));
            shrink_if_sparse(&mut sides[side]);
            if sides.iter().all(VecDeque::is_empty) {
                self.buffers.remove(&key);
                crate::shrink_if_sparse(&mut self.buffers);
            }
        }
    }

    /// `advance` has nothing to do until its mark is past this many microseconds from the epoch.
    pub fn next_due(&self) -> Option<i64> {
        self.expiries.first_key_value().map(|(&(last, _), _)| last)
    }

    /// How many events it holds.
    pub fn held(&self) -> usize {
        self.expiries.len()
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }
}

fn at_gaps<'a>(
    buffer: &'a VecDeque<Held>,
    now: i64,
    gaps: &RangeInclusive<i64>,
) -> impl Iterator<Item = &'a Held> + use<'a> {
    let start = buffer.partition_point(|held| now - held.time > *gaps.end());
    let end = buffer.partition_point(|held| now - held.time >= *gaps.start());
    buffer.range(start..end.max(start))
}

#[inline]
fn chance_of_condition(
    join: &Join,
    second: &Member,
    constants: &[Value],
    events: [&Event; 2],
    slots: &mut Vec<Value>,
) -> f64 {
    if join.condition.is_empty() {
        return 1.0;
    }
    join.readings.over(&[(0, events[0].clone())], constants, slots);
    let scope = Scope { slots, ..Scope::of(events[1], constants) };
    Formula::all(join.condition.iter().map(|part| part.formula(&second.input.schema, &scope))).chance()
}

fn shrink_if_sparse<T>(queue: &mut VecDeque<T>) {
    if queue.capacity() > 16 * queue.len() + 64 {
        queue.shrink_to(2 * queue.len());
    }
}
