//! What each kind of statement remembers, and who does its work.

use serde::{Deserialize, Serialize};
use surmise_event::{Event, Key, Timestamp, Type, Value};
use surmise_lang::plan::{Output, Purpose, Query};
use surmise_predict::Predictor;
use surmise_ptmon::{Joiner, Monitor};
use surmise_recovery::Repairer;
use surmise_spmon::Watcher;
use surmise_window::Episodes;

use super::filter::FilterMemory;
use super::windows::{self, WindowMemory};
use super::{episode, join, model, monitor, recovery, timing};
use crate::row::Draft;

/// An event that a pattern of one step has taken, and the chance that it happened and passed.
pub(crate) struct Found {
    pub(crate) pattern: usize,
    pub(crate) member: usize,
    pub(crate) event: Event,
    pub(crate) probability: f64,
}

#[inline]
pub(crate) fn key_of(query: &Query, Found { pattern, member, event, .. }: &Found) -> Key {
    match query.template.model() {
        // The pattern of a shared model has no key, so that one cell gets all its events.
        Some(model) => model.key.iter().map(|&column| event.values()[column].clone()).collect(),
        None => query.template.patterns[*pattern].members[*member].key_of(event.values()),
    }
}

pub(super) type Drafts<'a> = &'a mut dyn FnMut(Draft<'_>);

/// A row's data: its key, and then the rest. An INT may stand where another stream or a correction has a FLOAT.
pub(super) fn data_of(query: &Query, key: &[Value], rest: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let columns = &query.template.schema.columns;
    let mut data = Vec::with_capacity(columns.len());
    data.extend(key.iter().cloned().chain(rest).zip(columns).map(|(value, column)| match (value, column.kind) {
        (Value::Int(number), Type::Float) => Value::Float(number as f64),
        (value, _) => value,
    }));
    data
}

/// Work that a node gives to actors of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Specialty {
    Predictor,
    Ptmon,
    Spmon,
    Recovery,
}

impl Specialty {
    pub(crate) fn of(query: &Query) -> Option<Self> {
        match query.template.output {
            Output::Matches(_) | Output::Windows(_) | Output::Episode(_) => None,
            Output::Timing(_) | Output::Join(_) => Some(Self::Ptmon),
            Output::Model(_) => Some(Self::Predictor),
            Output::Monitor(_) => Some(Self::Spmon),
            Output::Recovery(_) => Some(Self::Recovery),
        }
    }
}

/// The least chance at which a match of this pattern concerns the statement.
pub(super) fn least_chance(query: &Query, pattern: usize) -> f64 {
    match query.template.output {
        _ if query.template.patterns[pattern].purpose != Purpose::Output => 0.0,
        // An event that is unlikely in itself still changes the chances of those around it.
        Output::Episode(_) => f64::MIN_POSITIVE,
        Output::Windows(_) if pattern == 0 => windows::LEAST_CHANCE,
        // An opener under the confidence could only give a row under it.
        Output::Windows(_) | Output::Matches(_) => query.confidence,
        // A pair is no likelier than either of its events, and the others' events are certain.
        Output::Join(_) | Output::Timing(_) | Output::Monitor(_) | Output::Recovery(_) => query.confidence,
        // Its confidence chooses among rows, and every event is a step.
        Output::Model(_) => 0.0,
    }
}

/// What a statement remembers beside its runs. Stored in snapshots, so new kinds go at the end.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Memory {
    Filter(FilterMemory),
    Windows(WindowMemory),
    Timing(Monitor),
    Join(Joiner),
    Model(Predictor),
    Monitor(Watcher),
    Recovery(Repairer),
    Episode(Episodes),
}

impl Memory {
    pub(crate) fn new(query: &Query) -> Box<Self> {
        Box::new(match query.template.output {
            Output::Matches(_) => Self::Filter(FilterMemory::default()),
            Output::Windows(_) => Self::Windows(WindowMemory::default()),
            Output::Timing(_) => Self::Timing(Monitor::default()),
            Output::Join(_) => Self::Join(Joiner::default()),
            Output::Model(_) => Self::Model(Predictor::default()),
            Output::Monitor(_) => Self::Monitor(Watcher::default()),
            Output::Recovery(_) => Self::Recovery(Repairer::default()),
            Output::Episode(_) => Self::Episode(Episodes::default()),
        })
    }

    /// All that was due before the event has been done.
    pub(crate) fn take(&mut self, query: &Query, found: &Found, drafts: Drafts<'_>) {
        let key = key_of(query, found);
        match self {
            Self::Filter(_) => {}
            Self::Windows(memory) => memory.take(query, &key, found, drafts),
            Self::Timing(monitor) => timing::take(monitor, query, &key, found, drafts),
            Self::Join(joiner) => join::take(joiner, query, &key, found, drafts),
            Self::Model(predictor) => model::take(predictor, query, key, found, drafts),
            Self::Episode(episodes) => episode::take(episodes, query, &key, found),
            Self::Monitor(watcher) => watcher.take(query, key, &found.event),
            Self::Recovery(repairer) => {
                repairer.take(query, key, found.member, &found.event, &mut recovery::rows(query, drafts))
            }
        }
    }

    /// All events before `mark` have been given.
    pub(crate) fn advance(&mut self, query: &Query, mark: Timestamp, drafts: Drafts<'_>) {
        match self {
            Self::Filter(_) | Self::Model(_) => {}
            Self::Windows(memory) => memory.advance(query, mark, drafts),
            Self::Timing(monitor) => timing::advance(monitor, query, mark, drafts),
            Self::Episode(episodes) => episode::advance(episodes, query, mark, drafts),
            Self::Join(joiner) => joiner.advance(mark),
            Self::Monitor(watcher) => monitor::advance(watcher, query, mark, drafts),
            Self::Recovery(repairer) => repairer.advance(query, mark, &mut recovery::rows(query, drafts)),
        }
    }

    /// What counts against the budget. A memory that holds nothing is left out of a snapshot.
    pub(crate) fn held(&self) -> usize {
        match self {
            Self::Filter(memory) => memory.held(),
            Self::Windows(memory) => memory.held(),
            Self::Timing(monitor) => monitor.held(),
            Self::Join(joiner) => joiner.held(),
            Self::Model(predictor) => predictor.held(),
            Self::Monitor(watcher) => watcher.held(),
            Self::Recovery(repairer) => repairer.held(),
            Self::Episode(episodes) => episodes.held(),
        }
    }

    /// It must be advanced once the mark is past this many microseconds from the epoch.
    pub(crate) fn next_due(&self) -> Option<i64> {
        match self {
            Self::Filter(_) | Self::Model(_) => None,
            Self::Windows(memory) => memory.next_due(),
            Self::Timing(monitor) => monitor.next_due(),
            Self::Join(joiner) => joiner.next_due(),
            Self::Monitor(watcher) => watcher.next_due(),
            Self::Recovery(repairer) => repairer.next_due(),
            Self::Episode(episodes) => episodes.next_due(),
        }
    }
}
