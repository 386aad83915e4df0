//! Reports on an engine and on its statements, for metrics and the API.

use serde::{Deserialize, Serialize};
use surmise_event::{Event, StreamId, Timestamp, Version};
use surmise_matcher::{Matcher, RunState};
use surmise_predict::{ModelView, Predictor, Subject};

use crate::engine::Engine;
use crate::lineage::Tracer;
use crate::operator::{Operator, OperatorState, subscriptions};

/// The size of an engine's state, and the work that its present matchers have done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EngineStats {
    pub automata: usize,
    /// Predicate groups: sets of subscriptions whose first steps have the same condition.
    pub predicate_groups: usize,
    /// Partial matches.
    pub runs: usize,
    /// Entries in the matchers' indexes.
    pub index_entries: usize,
    /// Events that are buffered until a watermark passes them.
    pub waiting_events: usize,
    /// How many guards the matchers have evaluated and runs they have examined.
    pub visits: u64,
    /// How many events the matchers have bound to the first step of a pattern.
    pub starts: u64,
    /// The keys in all tables.
    pub table_keys: usize,
}

/// How many events have reached each step of one statement.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepCounts {
    /// For each member of the statement's patterns, or each variable of its `MATCH_RECOGNIZE`: how many events it has
    /// taken, and how many runs wait for it.
    pub members: Vec<(u64, u64)>,
    /// Events of the statement's input streams that are buffered until a watermark passes them.
    pub waiting_events: u64,
}

/// What a statement's pattern has found for its operator: an event, or a run of a `FORECAST`.
#[derive(Clone, Debug)]
pub struct DivertedMatch {
    pub events: Vec<(usize, Event)>,
    pub time: Timestamp,
    pub probability: f64,
    pub state: RunState,
}

impl Engine {
    /// Keeps the input of a model or a forecast for `take_diverted`, so that the statement itself gives no rows.
    pub fn divert(&mut self, id: StreamId) {
        self.operators.diverted = Some((id, Vec::new()));
    }

    /// The diverted statement's input so far, in order.
    pub fn take_diverted(&mut self) -> Vec<DivertedMatch> {
        self.operators.diverted.as_mut().map_or(Vec::new(), |(_, matches)| std::mem::take(matches))
    }

    /// Makes the engine count events for `step_counts`, and give rows a lineage unless `lineage_bytes`, the memory for
    /// lineages, is 0. Call it before `apply`.
    pub fn enable_inspection(&mut self, lineage_bytes: usize) {
        self.counts_steps = true;
        self.filters.enable_step_counts();
        self.operators.collector.tracer = (lineage_bytes > 0).then(|| Box::new(Tracer::new(lineage_bytes)));
    }

    /// Returns `None` unless that version of the statement runs here. The call visits every run and buffered event of
    /// the statement's stage.
    pub fn step_counts(&self, id: StreamId, version: Version) -> Option<StepCounts> {
        let statement =
            Some(&self.operators.by_id.get(&id)?.statement).filter(|statement| statement.version == version)?;
        let stage = self.destination(statement).and_then(|index| self.stages[index].as_ref());
        let matcher = stage.map_or(&self.filters, |stage| &stage.matcher);
        let members = match (statement.query()?.template.recognition(), self.operators.by_id[&id].state.as_deref()) {
            (Some(plan), Some(OperatorState::Recognition(recognizer))) => recognizer.variable_counts(plan),
            (Some(plan), _) => vec![(0, 0); plan.variables.len()],
            (None, _) => subscriptions(statement).filter_map(|it| matcher.member_counts(it.tag)).flatten().collect(),
        };
        Some(StepCounts { members, waiting_events: self.waiting_events(statement) })
    }

    /// The time before which a statement has made all its rows here, or `None` if it does not run here.
    pub fn watermark(&self, id: StreamId) -> Option<Timestamp> {
        let statement = &self.operators.by_id.get(&id)?.statement;
        let lag = statement.query()?.watermark_lag();
        Some(self.watermarks.of(&statement.timeline, self.grid).lagged_by(lag))
    }

    /// How many partial matches, windows and keys a statement holds here.
    pub fn state_size(&self, id: StreamId) -> usize {
        let Some(Operator { statement, state }) = self.operators.by_id.get(&id) else { return 0 };
        let stage = self.destination(statement).and_then(|index| self.stages[index].as_ref());
        let runs = stage.map_or(0, |stage| {
            subscriptions(statement).map(|subscription| stage.matcher.state_size(subscription.tag)).sum()
        });
        let throttled_keys = self.operators.collector.throttles.get(&id).map_or(0, |throttle| throttle.state_size());
        runs + throttled_keys + state.as_ref().map_or(0, |state| state.state_size())
    }

    /// What a model believes about a key, and a page of its learned distributions that starts after `skipped_entries`.
    /// Returns `None` unless that version of the model runs here.
    pub fn model_view(
        &self,
        id: StreamId,
        version: Version,
        subject: &Subject,
        skipped_entries: usize,
    ) -> Option<ModelView> {
        let Operator { statement, state } = self.operators.by_id.get(&id)?;
        let model = statement.definition.model().filter(|_| statement.version == version)?;
        Some(match state.as_deref() {
            Some(OperatorState::Model(state)) => state.predictor.view(model, subject, skipped_entries),
            _ => Predictor::default().view(model, subject, skipped_entries),
        })
    }

    /// The matcher of the plain filters, followed by the matcher of each stage.
    pub fn matchers(&self) -> impl Iterator<Item = &Matcher> {
        std::iter::once(&self.filters).chain(self.stages.iter().flatten().map(|stage| &stage.matcher))
    }

    pub fn stats(&self) -> EngineStats {
        let mut stats = EngineStats {
            waiting_events: self.stages.iter().flatten().map(|stage| stage.inbox.len()).sum(),
            table_keys: self.tables.key_count(),
            ..EngineStats::default()
        };
        for footprint in self.matchers().map(Matcher::stats) {
            stats.automata += footprint.automata;
            stats.predicate_groups += footprint.predicate_groups;
            stats.runs += footprint.runs;
            stats.index_entries += footprint.index_entries;
            stats.visits += footprint.visits;
            stats.starts += footprint.starts;
        }
        stats
    }
}
