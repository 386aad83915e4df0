//! Makes a whole script from one seed: statements, events in a shuffled order, marks, and changes on the way.

mod alerting;
mod condition;
mod repeats;
mod statement;

use std::fmt::{self, Display, Formatter};

use fastrand::Rng;
use surmise_event::{Timestamp, Value};

use crate::model::{SECOND, Stream, Subscription};

const WORDS: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Profile {
    /// A few statements of any form, over a few events.
    Mixed,
    /// Long patterns, mostly of `THEN ANY`, whose runs merge and compete under `EMIT`.
    Chain,
    /// Statements that read one another.
    Layered,
    /// One key with long deadlines and rare later steps, so that many runs wait at once.
    HotKey,
    /// Many statements that differ only in their constants.
    Crowd,
    /// As `Mixed`, with the forms for alerting.
    Alerting,
    /// Long repetitions on one key, whose starts overlap and expire, and many `DURING` windows at once.
    Repeats,
}

impl Profile {
    /// Numbers in events and conditions are below this.
    fn range(self) -> i64 {
        match self {
            Self::Mixed | Self::Chain | Self::Layered | Self::Alerting | Self::Repeats => 5,
            Self::HotKey => 40,
            Self::Crowd => 24,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Published {
    pub(crate) stream: String,
    pub(crate) time: i64,
    pub(crate) partition: u32,
    pub(crate) offset: u64,
    pub(crate) probability: f64,
    pub(crate) values: Vec<Value>,
    /// Stamped by a dispatcher that had not yet heard of the newest statement.
    pub(crate) is_stale: bool,
    pub(crate) is_late: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// Or replace.
    Create(Box<Subscription>),
    Delete(String),
    Push(Published),
    Advance(Vec<(String, i64)>),
}

#[derive(Clone)]
pub(crate) struct Script {
    pub(crate) sources: Vec<Stream>,
    pub(crate) actions: Vec<Action>,
}

struct Author {
    rng: Rng,
    profile: Profile,
    sources: Vec<Stream>,
    live: Vec<Subscription>,
    /// The seeds of the forms that statements are made in.
    forms: Vec<u64>,
    actions: Vec<Action>,
}

impl Script {
    pub(crate) fn new(seed: u64, profile: Profile) -> Self {
        let mut rng = Rng::with_seed(seed);
        let has_doubt = rng.u8(..5) < 2;
        let max_sources = if profile == Profile::Repeats { 2 } else { 3 };
        let sources = (0..rng.usize(1..=max_sources)).map(|number| Stream {
            name: format!("s{number}"),
            is_uncertain: has_doubt && rng.bool(),
            is_noisy: has_doubt && rng.bool(),
        });
        let sources = sources.collect();
        let (statements, forms, events) = match profile {
            Profile::Mixed | Profile::Alerting => (6, 12, 60),
            Profile::Chain => (4, 12, 50),
            Profile::Layered => (7, 100, 50),
            Profile::HotKey => (3, 3, 250),
            Profile::Repeats => (3, 12, 70),
            Profile::Crowd => (70, 2, 80),
        };
        let forms = (0..forms).map(|_| rng.u64(..)).collect();
        let mut author = Author { rng, profile, sources, live: Vec::new(), forms, actions: Vec::new() };
        (0..statements).for_each(|_| author.create());
        author.publish(events);
        Self { sources: author.sources, actions: author.actions }
    }
}

impl Author {
    fn create(&mut self) {
        self.define(format!("q{}", self.actions.len()), self.live.len());
    }

    /// It may read only the statements before `place`, which rules out cycles.
    fn define(&mut self, name: String, place: usize) {
        let mut streams = self.sources.clone();
        if self.profile == Profile::Layered {
            streams.extend(self.live[..place].iter().map(Subscription::as_stream));
            streams = self.rng.choose_multiple(streams, 2);
        }
        let form = Rng::with_seed(*self.rng.choice(&self.forms).unwrap());
        // Few enough seeds that some statements share all their constants.
        let constants = Rng::with_seed(self.forms[0].wrapping_add(self.rng.u64(..100)));
        self.put(place, statement::Writer { form, constants, profile: self.profile, streams }.subscription(name));
    }

    fn put(&mut self, place: usize, subscription: Subscription) {
        self.actions.push(Action::Create(Box::new(subscription.clone())));
        self.live.splice(place..self.live.len().min(place + 1), [subscription]);
    }

    fn change(&mut self) {
        let Some(place) = self.rng.choice(0..self.live.len()) else { return self.create() };
        let old = self.live[place].clone();
        let is_read = self.live.iter().any(|other| other.reads(&old.name));
        match self.rng.u8(..3) {
            0 if !is_read => self.actions.push(Action::Delete(self.live.remove(place).name)),
            1 if !is_read && self.profile != Profile::HotKey => self.define(old.name, place),
            // Its columns and sources stay, as they must while it has readers.
            0 | 1 => {
                let confidence = Some(0.2 + self.rng.f64() / 4.0);
                self.put(place, Subscription { confidence, ..old });
            }
            _ => self.create(),
        }
    }

    fn publish(&mut self, count: u64) {
        let (mut time, disorder) = (self.rng.i64(-20..20) * SECOND, self.rng.i64(1..6) * SECOND);
        let mut events = Vec::new();
        for offset in 0..count {
            time += self.rng.choice([0, 0, 0, 1, 1, 1, 2, 3]).unwrap() * SECOND;
            // A microsecond either way puts an event just past a deadline, or just inside a window.
            let nudge = if self.rng.u8(..8) == 0 { self.rng.i64(-1..=1) } else { 0 };
            events.push((time + self.rng.i64(0..disorder), self.event(time + nudge, offset)));
        }
        events.sort_by_key(|(arrival, _)| *arrival);
        let changes = self.rng.choice([0, 4, self.live.len() as u64]).unwrap();
        let mut has_changed = false;
        for (place, (_, event)) in events.iter().enumerate() {
            if self.rng.u64(..count) < changes {
                self.change();
                has_changed = true;
            }
            let is_stale = has_changed && self.rng.u8(..10) == 0;
            let is_late = self.rng.u8(..40) == 0;
            self.actions.push(Action::Push(Published { is_stale, is_late, ..event.clone() }));
            let mut marks = Vec::new();
            for Stream { name, .. } in &self.sources {
                let to_come = events[place + 1..].iter().filter(|(_, event)| event.stream == *name);
                let earliest = to_come.map(|(_, event)| event.time).min().unwrap_or(time);
                let slack = self.rng.choice([0, 0, SECOND - 1, SECOND]).unwrap();
                marks.extend((self.rng.u8(..3) == 0).then(|| (name.clone(), earliest - slack)));
            }
            self.actions.extend((!marks.is_empty()).then_some(Action::Advance(marks)));
        }
        self.actions.push(Action::Advance(self.sources.iter().map(|source| (source.name.clone(), i64::MAX)).collect()));
    }

    fn event(&mut self, time: i64, offset: u64) -> Published {
        let (rng, range) = (&mut self.rng, self.profile.range());
        let source = rng.choice(&self.sources).unwrap();
        let is_hot = matches!(self.profile, Profile::HotKey | Profile::Repeats) && rng.u8(..10) > 0 || rng.u8(..3) == 0;
        let half = |rng: &mut Rng| Value::Float(rng.i64(-1..2 * range) as f64 / 2.0);
        let values = [
            Value::Text(WORDS[if is_hot { 0 } else { rng.usize(..3) }].into()),
            Value::Int(if is_hot { 0 } else { rng.i64(0..2) }),
            Value::Int(rng.i64(0..range)),
            half(rng),
            Value::Int(offset as i64),
            half(rng),
            half(rng),
            Value::Float(rng.choice([0.0, 0.3, 0.5]).unwrap() * range as f64),
        ];
        let mut values: Vec<_> = values.map(|value| if rng.u8(..16) == 0 { Value::Null } else { value }).into();
        // A long run outlives only slight doubts.
        let chances = match self.profile {
            Profile::Repeats => [1.0, 1.0, 1.0, 1.0, 1.0, 0.97, 0.6],
            _ => [1.0, 1.0, 0.9, 0.75, 0.5, 0.2, 0.0],
        };
        let probability = if source.is_uncertain { rng.choice(chances).unwrap() } else { 1.0 };
        values.extend([Value::Float(probability), Value::Timestamp(Timestamp::clamped(time))]);
        let (stream, partition) = (source.name.clone(), rng.u32(..2));
        Published { stream, time, partition, offset, probability, values, is_stale: false, is_late: false }
    }
}

impl Display for Script {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.sources.iter().try_for_each(|source| writeln!(f, "{}", source.declaration()))?;
        self.actions.iter().try_for_each(|action| match action {
            Action::Create(subscription) => writeln!(f, "{subscription}"),
            Action::Delete(name) => writeln!(f, "-- delete {name}"),
            Action::Advance(marks) => writeln!(f, "-- marks {marks:?}"),
            Action::Push(Published { stream, time, partition, values, is_stale, is_late, .. }) => {
                let flags = [(is_stale, " stale"), (is_late, " late")].map(|(is, flag)| if *is { flag } else { "" });
                let values = Value::List(values[..values.len() - 1].into());
                writeln!(f, "-- {stream}/{partition} at {time}: {values}{}", flags.concat())
            }
        })
    }
}
