//! Generates a whole test script from one seed: statements, events in a shuffled order, watermarks, and catalog changes
//! in between.

mod alerting;
mod condition;
mod repeats;
mod statement;
mod text;

use std::fmt::{self, Display, Formatter};

use fastrand::Rng;
use surmise_event::{Timestamp, Value};

use crate::model::{SECOND, Stream, Subscription};

const WORDS: [&str; 3] = ["a", "b", "c"];

/// The kind of script to generate.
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
    ManySimilar,
    /// As `Mixed`, with the clauses for alerting, such as `FOR`, `LOOKUP` and `THROTTLE`.
    Alerting,
    /// Long repetitions on one key, whose starts overlap and expire, and many `DURING` windows at once.
    Repeats,
    /// Many statements that test text, lists and addresses.
    Text,
    /// As `HotKey`, with such tests in the later steps.
    HotText,
}

impl Profile {
    /// The numbers in events and conditions are below this bound.
    fn number_range(self) -> i64 {
        match self {
            Self::Mixed | Self::Chain | Self::Layered | Self::Alerting | Self::Repeats | Self::Text => 5,
            Self::HotKey | Self::HotText => 40,
            Self::ManySimilar => 24,
        }
    }

    fn has_text(self) -> bool {
        matches!(self, Self::Text | Self::HotText)
    }

    /// Whether many runs wait on one key.
    fn has_hot_key(self) -> bool {
        matches!(self, Self::HotKey | Self::HotText)
    }
}

/// An event to push. Its time is in microseconds.
#[derive(Clone, Debug)]
pub(crate) struct SourceEvent {
    pub(crate) stream: String,
    pub(crate) time: i64,
    pub(crate) partition: u32,
    pub(crate) offset: u64,
    pub(crate) probability: f64,
    pub(crate) values: Vec<Value>,
    /// Whether the event is stamped with the catalog version from before the newest statement, as by a dispatcher that
    /// lags.
    pub(crate) is_stale: bool,
    pub(crate) is_late: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// Creates a subscription, or replaces the one of the same name.
    Create(Box<Subscription>),
    Delete(String),
    Push(SourceEvent),
    /// Sends watermarks: each is a source's name and a time in microseconds.
    Advance(Vec<(String, i64)>),
}

/// The source streams to create, and then the actions to perform in order.
#[derive(Clone)]
pub(crate) struct Script {
    pub(crate) sources: Vec<Stream>,
    pub(crate) actions: Vec<Action>,
}

struct ScriptGenerator {
    rng: Rng,
    profile: Profile,
    sources: Vec<Stream>,
    /// The subscriptions that exist after the actions so far.
    subscriptions: Vec<Subscription>,
    /// The seeds for the structure of statements. With few seeds, many statements differ only in their constants.
    forms: Vec<u64>,
    actions: Vec<Action>,
}

impl Script {
    pub(crate) fn new(seed: u64, profile: Profile) -> Self {
        let mut rng = Rng::with_seed(seed);
        let has_uncertainty = rng.u8(..5) < 2;
        let max_sources = if profile == Profile::Repeats { 2 } else { 3 };
        let sources = (0..rng.usize(1..=max_sources)).map(|number| Stream {
            name: format!("s{number}"),
            is_uncertain: has_uncertainty && rng.bool(),
            is_noisy: has_uncertainty && rng.bool(),
        });
        let sources = sources.collect();
        let (statements, forms, events) = match profile {
            Profile::Mixed | Profile::Alerting => (6, 12, 60),
            Profile::Chain => (4, 12, 50),
            Profile::Layered => (7, 100, 50),
            Profile::HotKey => (3, 3, 250),
            Profile::HotText => (6, 4, 200),
            Profile::Text => (40, 12, 80),
            Profile::Repeats => (3, 12, 70),
            Profile::ManySimilar => (70, 2, 80),
        };
        let forms = (0..forms).map(|_| rng.u64(..)).collect();
        let mut generator =
            ScriptGenerator { rng, profile, sources, subscriptions: Vec::new(), forms, actions: Vec::new() };
        for _ in 0..statements {
            generator.create();
        }
        generator.publish(events);
        Self { sources: generator.sources, actions: generator.actions }
    }
}

impl ScriptGenerator {
    fn create(&mut self) {
        self.define(format!("q{}", self.actions.len()), self.subscriptions.len());
    }

    /// Generates a subscription for position `index`. It may read only the subscriptions before that, which rules out
    /// cycles.
    fn define(&mut self, name: String, index: usize) {
        let mut streams = self.sources.clone();
        if self.profile == Profile::Layered {
            streams.extend(self.subscriptions[..index].iter().map(Subscription::as_stream));
            streams = self.rng.choose_multiple(streams, 2);
        }
        let form = Rng::with_seed(*self.rng.choice(&self.forms).unwrap());
        // The seeds are few enough that some statements share all their constants.
        let constants = Rng::with_seed(self.forms[0].wrapping_add(self.rng.u64(..100)));
        self.put(
            index,
            statement::StatementGenerator { form, constants, profile: self.profile, streams }.subscription(name),
        );
    }

    /// Adds a `Create` action, and replaces the subscription at `index`, or appends one if `index` is the end.
    fn put(&mut self, index: usize, subscription: Subscription) {
        self.actions.push(Action::Create(Box::new(subscription.clone())));
        self.subscriptions.splice(index..self.subscriptions.len().min(index + 1), [subscription]);
    }

    /// Deletes, replaces or creates a random subscription.
    fn change(&mut self) {
        let Some(index) = self.rng.choice(0..self.subscriptions.len()) else { return self.create() };
        let old = self.subscriptions[index].clone();
        let is_read = self.subscriptions.iter().any(|other| other.reads(&old.name));
        match self.rng.u8(..3) {
            0 if !is_read => self.actions.push(Action::Delete(self.subscriptions.remove(index).name)),
            1 if !is_read && !self.profile.has_hot_key() => self.define(old.name, index),
            // Only the confidence changes, because a statement with readers must keep its columns and sources.
            0 | 1 => {
                let confidence = Some(0.2 + self.rng.f64() / 4.0);
                self.put(index, Subscription { confidence, ..old });
            }
            _ => self.create(),
        }
    }

    /// Adds `count` events in a shuffled order, with changes and correct watermarks between them, and then ends the
    /// input.
    fn publish(&mut self, count: u64) {
        let mut time = self.rng.i64(-20..20) * SECOND;
        let disorder = self.rng.i64(1..6) * SECOND;
        let mut events = Vec::new();
        for offset in 0..count {
            time += self.rng.choice([0, 0, 0, 1, 1, 1, 2, 3]).unwrap() * SECOND;
            // A microsecond either way puts an event just past a deadline, or just inside a window.
            let nudge = if self.rng.u8(..8) == 0 { self.rng.i64(-1..=1) } else { 0 };
            events.push((time + self.rng.i64(0..disorder), self.event(time + nudge, offset)));
        }
        events.sort_by_key(|(arrival, _)| *arrival);
        let changes = self.rng.choice([0, 4, self.subscriptions.len() as u64]).unwrap();
        let mut has_changed = false;
        for (index, (_, event)) in events.iter().enumerate() {
            if self.rng.u64(..count) < changes {
                self.change();
                has_changed = true;
            }
            let is_stale = has_changed && self.rng.u8(..10) == 0;
            let is_late = self.rng.u8(..40) == 0;
            self.actions.push(Action::Push(SourceEvent { is_stale, is_late, ..event.clone() }));
            let mut watermarks = Vec::new();
            for Stream { name, .. } in &self.sources {
                let remaining = events[index + 1..].iter().filter(|(_, event)| event.stream == *name);
                let earliest = remaining.map(|(_, event)| event.time).min().unwrap_or(time);
                let slack = self.rng.choice([0, 0, SECOND - 1, SECOND]).unwrap();
                if self.rng.u8(..3) == 0 {
                    watermarks.push((name.clone(), earliest - slack));
                }
            }
            if !watermarks.is_empty() {
                self.actions.push(Action::Advance(watermarks));
            }
        }
        self.actions.push(Action::Advance(self.sources.iter().map(|source| (source.name.clone(), i64::MAX)).collect()));
    }

    fn event(&mut self, time: i64, offset: u64) -> SourceEvent {
        let rng = &mut self.rng;
        let number_range = self.profile.number_range();
        let source = rng.choice(&self.sources).unwrap();
        let is_hot =
            (self.profile.has_hot_key() || self.profile == Profile::Repeats) && rng.u8(..10) > 0 || rng.u8(..3) == 0;
        let random_half = |rng: &mut Rng| Value::Float(rng.i64(-1..2 * number_range) as f64 / 2.0);
        let values = [
            Value::Text(WORDS[if is_hot { 0 } else { rng.usize(..3) }].into()),
            Value::Int(if is_hot { 0 } else { rng.i64(0..2) }),
            Value::Int(rng.i64(0..number_range)),
            random_half(rng),
            Value::Int(offset as i64),
            random_half(rng),
            random_half(rng),
            Value::Float(rng.choice([0.0, 0.3, 0.5]).unwrap() * number_range as f64),
        ];
        let mut values: Vec<_> = values.map(|value| if rng.u8(..16) == 0 { Value::Null } else { value }).into();
        values.extend(if self.profile.has_text() { text::values(rng) } else { Default::default() });
        // A long run stays above its confidence only if most of its events are nearly certain.
        let probabilities = match self.profile {
            Profile::Repeats => [1.0, 1.0, 1.0, 1.0, 1.0, 0.97, 0.6],
            _ => [1.0, 1.0, 0.9, 0.75, 0.5, 0.2, 0.0],
        };
        let probability = if source.is_uncertain { rng.choice(probabilities).unwrap() } else { 1.0 };
        values.extend([Value::Float(probability), Value::Timestamp(Timestamp::clamped(time))]);
        let stream = source.name.clone();
        let partition = rng.u32(..2);
        SourceEvent { stream, time, partition, offset, probability, values, is_stale: false, is_late: false }
    }
}

impl Display for Script {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for source in &self.sources {
            writeln!(f, "{}", source.declaration())?;
        }
        self.actions.iter().try_for_each(|action| match action {
            Action::Create(subscription) => writeln!(f, "{subscription}"),
            Action::Delete(name) => writeln!(f, "-- delete {name}"),
            Action::Advance(watermarks) => writeln!(f, "-- watermarks {watermarks:?}"),
            Action::Push(SourceEvent { stream, time, partition, values, is_stale, is_late, .. }) => {
                let flags = [(is_stale, " stale"), (is_late, " late")].map(|(is, flag)| if *is { flag } else { "" });
                let values = Value::List(values[..values.len() - 1].into());
                writeln!(f, "-- {stream}/{partition} at {time}: {values}{}", flags.concat())
            }
        })
    }
}
