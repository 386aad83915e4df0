//! The operator state of each kind of statement, and the dispatch of events and watermarks to the code for that kind.

use serde::{Deserialize, Serialize};
use surmise_event::{Event, Key, StreamId, Timestamp, Type, Value};
use surmise_keyed::{Divisible, ShareOf};
use surmise_lang::plan::{Output, Purpose, Query};
use surmise_matcher::Overrun;
use surmise_predict::Forecaster;
use surmise_ptmon::{Joiner, TimingMonitor};
use surmise_recognize::{MAX_STEPS_AT_ONCE, MAX_THREADS, Recognizer};
use surmise_recovery::RecoveryOperator;
use surmise_spmon::ValueMonitor;

use super::collector::RowCollector;
use super::episode::EpisodeState;
use super::filter::FilterState;
use super::model::ModelState;
use super::windows::{self, WindowState};
use super::{forecast, join, monitor, recognition, recovery, timing};
use crate::catalog::Statement;
use crate::row::RowDraft;

/// An event that a one-step pattern has matched, on its way to the statement's operator.
pub(crate) struct MatchedEvent {
    /// The index of the pattern in the statement's template.
    pub(crate) pattern: usize,
    /// The index of the member in that pattern.
    pub(crate) member: usize,
    pub(crate) event: Event,
    /// The probability that the event happened and satisfied the member's condition.
    pub(crate) probability: f64,
}

/// The key under which the statement keeps its state for this event.
#[inline]
pub(crate) fn key_of(query: &Query, MatchedEvent { pattern, member, event, .. }: &MatchedEvent) -> Key {
    query.template.patterns[*pattern].members[*member].key_of(event.values())
}

/// The callback to which an operator emits its rows.
pub(super) type DraftSink<'a> = &'a mut dyn FnMut(RowDraft<'_>);

/// Builds a row's data from its key followed by `rest`. An INT is converted where the column is a FLOAT, which happens
/// where another input stream or a correction has a FLOAT.
pub(super) fn data_of(query: &Query, key: &[Value], rest: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let columns = &query.template.schema.columns;
    let mut data = Vec::with_capacity(columns.len());
    data.extend(key.iter().cloned().chain(rest).zip(columns).map(|(value, column)| match (value, column.kind) {
        (Value::Int(number), Type::Float) => Value::Float(number as f64),
        (value, _) => value,
    }));
    data
}

/// The kinds of costly work that an engine can run as jobs. A node has separate actors for each kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobKind {
    /// Models.
    Predictor,
    /// Timings and joins.
    Ptmon,
    /// Monitors.
    Spmon,
    /// Recoveries.
    Recovery,
}

impl JobKind {
    pub const ALL: [Self; 4] = [Self::Predictor, Self::Ptmon, Self::Spmon, Self::Recovery];

    /// The name of the actors that run such jobs.
    pub fn label(self) -> &'static str {
        match self {
            Self::Predictor => "predictor",
            Self::Ptmon => "ptmon",
            Self::Spmon => "spmon",
            Self::Recovery => "recovery",
        }
    }

    /// Returns `None` for a statement that the engine always runs itself.
    pub(crate) fn of(query: &Query) -> Option<Self> {
        match query.template.output {
            Output::Matches(_) | Output::Windows(_) | Output::Episode(_) | Output::Forecast(_) => None,
            Output::Recognition(_) => None,
            Output::Timing(_) | Output::Join(_) => Some(Self::Ptmon),
            Output::Model(_) => Some(Self::Predictor),
            Output::Monitor(_) => Some(Self::Spmon),
            Output::Recovery(_) => Some(Self::Recovery),
        }
    }
}

/// The minimum probability at which a match of this pattern matters to the statement.
pub(super) fn min_probability(query: &Query, pattern: usize) -> f64 {
    match query.template.output {
        _ if query.template.patterns[pattern].purpose != Purpose::Output => 0.0,
        // An unlikely event still changes the probability of an episode around it.
        Output::Episode(_) => f64::MIN_POSITIVE,
        // Under `TOP`, the confidence chooses a window's events, and its opener is not tested.
        Output::Windows(ref window) if window.ranking.is_some() => {
            if pattern == 0 {
                query.confidence
            } else {
                f64::MIN_POSITIVE
            }
        }
        Output::Windows(_) if pattern == 0 => windows::MIN_PROBABILITY,
        // A forecast's events are certain, and its confidence only selects among its rows.
        Output::Forecast(_) => 1.0,
        // A match or a window's opening event that is below the confidence could only give rows below the confidence.
        Output::Windows(_) | Output::Matches(_) => query.confidence,
        // A pair is no likelier than either of its events. The other three kinds take only certain events.
        Output::Join(_) | Output::Timing(_) | Output::Monitor(_) | Output::Recovery(_) => query.confidence,
        // Every event is a step of a model, whose confidence only selects among its rows.
        Output::Model(_) => 0.0,
        Output::Recognition(_) => query.confidence,
    }
}

/// What a statement keeps between events, apart from its runs in the matcher. The engine calls `process` for each event
/// in order, and `advance` when the watermark passes `next_due`.
///
/// Snapshots store this enum, so new variants go at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum OperatorState {
    Filter(FilterState),
    Windows(WindowState),
    Timing(TimingMonitor),
    Join(Joiner),
    Model(ModelState),
    Monitor(ValueMonitor),
    Recovery(RecoveryOperator),
    Episode(EpisodeState),
    Forecast(Forecaster),
    Recognition(Recognizer),
}

impl OperatorState {
    pub(crate) fn new(query: &Query) -> Box<Self> {
        Box::new(match query.template.output {
            Output::Matches(_) => Self::Filter(FilterState::default()),
            Output::Windows(_) => Self::Windows(WindowState::default()),
            Output::Timing(_) => Self::Timing(TimingMonitor::default()),
            Output::Join(_) => Self::Join(Joiner::default()),
            Output::Model(_) => Self::Model(ModelState::default()),
            Output::Monitor(_) => Self::Monitor(ValueMonitor::default()),
            Output::Recovery(_) => Self::Recovery(RecoveryOperator::default()),
            Output::Episode(_) => Self::Episode(EpisodeState::default()),
            Output::Forecast(_) => Self::Forecast(Forecaster::default()),
            Output::Recognition(_) => Self::Recognition(Recognizer::default()),
        })
    }

    /// The state for another definition of its statement, which differs in no more than a model's prediction.
    pub(crate) fn adapted_to(mut self: Box<Self>, statement: &Statement) -> Box<Self> {
        if let (Self::Model(state), Some(query)) = (&mut *self, statement.query()) {
            state.adapt(query);
        }
        self
    }

    /// As `adapted_to`, for a state that has missed events, since its statement has not been running.
    pub(crate) fn resumed_as(mut self: Box<Self>, statement: &Statement) -> Box<Self> {
        if let Self::Model(state) = &mut *self {
            state.predictor.drop_gathered();
        }
        self.adapted_to(statement)
    }

    /// Moves to the collector what the statement has counted since the last call.
    #[inline]
    pub(crate) fn hand_over_counts(&mut self, id: StreamId, collector: &mut RowCollector) {
        match self {
            Self::Model(state) => {
                let counts = collector.omitted.iter_mut().zip(state.predictor.take_omitted());
                counts.for_each(|(count, more)| *count += more);
            }
            Self::Recognition(recognizer) => {
                if let stalled @ 1.. = recognizer.take_stalled_skips() {
                    *collector.stalled_skips.entry(id).or_default() += stalled;
                }
            }
            _ => {}
        }
    }

    /// The limit of its own that the operator has passed, if any.
    #[inline]
    pub(crate) fn overrun(&self) -> Option<Overrun> {
        let is_too_ambiguous = matches!(self, Self::Recognition(recognizer) if recognizer.is_too_ambiguous());
        is_too_ambiguous.then_some(Overrun::Ambiguity { threads: MAX_THREADS, steps: MAX_STEPS_AT_ONCE })
    }

    /// Processes one event. Every timer that was due before the event must have been fired by `advance`.
    pub(crate) fn process(&mut self, query: &Query, matched: &MatchedEvent, emit: DraftSink<'_>) {
        let key = key_of(query, matched);
        match self {
            // These take whole runs, from `Operators::process`.
            Self::Filter(_) | Self::Forecast(_) => {}
            Self::Windows(state) => state.process(query, &key, matched, emit),
            Self::Timing(monitor) => timing::process(monitor, query, &key, matched, emit),
            Self::Join(joiner) => join::process(joiner, query, &key, matched, emit),
            Self::Model(state) => state.process(query, &key, matched, emit),
            Self::Episode(state) => state.process(query, &key, matched),
            Self::Recognition(recognizer) => recognition::process(recognizer, query, &key, &matched.event, emit),
            Self::Monitor(monitor) => monitor.process(query, key, &matched.event),
            Self::Recovery(operator) => {
                operator.process(query, key, matched.member, &matched.event, &mut recovery::tick_handler(query, emit))
            }
        }
    }

    /// Fires the timers before the watermark. Every event before the watermark must have been processed.
    pub(crate) fn advance(&mut self, query: &Query, watermark: Timestamp, emit: DraftSink<'_>) {
        match self {
            Self::Filter(_) => {}
            Self::Model(state) => state.advance(query, watermark, emit),
            Self::Forecast(forecaster) => forecast::advance(forecaster, query, watermark, emit),
            Self::Windows(state) => state.advance(query, watermark, emit),
            Self::Timing(monitor) => timing::advance(monitor, query, watermark, emit),
            Self::Episode(state) => state.advance(query, watermark, emit),
            Self::Recognition(recognizer) => recognition::advance(recognizer, query, watermark, emit),
            Self::Join(joiner) => joiner.advance(watermark),
            Self::Monitor(monitor) => monitor::advance(monitor, query, watermark, emit),
            Self::Recovery(operator) => operator.advance(query, watermark, &mut recovery::tick_handler(query, emit)),
        }
    }

    /// About how much memory one row may take while it is worked out, if that is much.
    #[inline]
    pub(crate) fn row_bytes(&self) -> u64 {
        // A window's panes are merged, turned into values, and copied into the row.
        if let Self::Windows(state) = self { 3 * state.windows.max_key_bytes() as u64 } else { 0 }
    }

    /// The number of entries that count against the budget. A state of size 0 is left out of snapshots.
    pub(crate) fn state_size(&self) -> usize {
        match self {
            Self::Filter(state) => state.state_size(),
            Self::Windows(state) => state.state_size(),
            Self::Timing(monitor) => monitor.state_size(),
            Self::Join(joiner) => joiner.state_size(),
            Self::Model(state) => state.predictor.state_size(),
            Self::Monitor(monitor) => monitor.state_size(),
            Self::Recovery(operator) => operator.state_size(),
            Self::Episode(state) => state.state_size(),
            Self::Forecast(forecaster) => forecaster.state_size(),
            Self::Recognition(recognizer) => recognizer.state_size(),
        }
    }

    /// The time of the next timer, in microseconds since the epoch. Call `advance` once the watermark is past it.
    pub(crate) fn next_due(&self) -> Option<i64> {
        match self {
            Self::Filter(_) => None,
            Self::Model(state) => state.predictor.next_due(),
            Self::Forecast(forecaster) => forecaster.next_due(),
            Self::Windows(state) => state.next_due(),
            Self::Timing(monitor) => monitor.next_due(),
            Self::Join(joiner) => joiner.next_due(),
            Self::Monitor(monitor) => monitor.next_due(),
            Self::Recovery(operator) => operator.next_due(),
            Self::Episode(state) => state.next_due(),
            Self::Recognition(recognizer) => recognizer.next_due(),
        }
    }
}

impl Divisible for OperatorState {
    /// The shares must be states of the same statement.
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        macro_rules! by_kind {
            ($($kind:ident),*) => {
                match self {
                    $(Self::$kind(state) => {
                        let own = shares.iter_mut().map(|share| match share {
                            Self::$kind(share) => share,
                            _ => unreachable!("a statement has one kind of state"),
                        });
                        state.divide(&mut Vec::from_iter(own), share_of);
                    })*
                }
            };
        }
        by_kind!(Filter, Windows, Timing, Join, Model, Monitor, Recovery, Episode, Forecast, Recognition);
    }
}
