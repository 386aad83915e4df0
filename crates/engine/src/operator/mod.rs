//! Operators turn the matches of a statement's patterns, and the passing of time, into rows.
//!
//! [`Operators`] takes each match from a matcher and passes it to the statement's [`OperatorState`]. That calls the
//! file for the statement's kind, which emits row drafts. The [`RowCollector`] turns the drafts into rows.

mod burst;
mod collector;
mod episode;
mod filter;
mod forecast;
mod format_1;
mod join;
mod model;
mod monitor;
mod originals;
mod recognition;
mod recovery;
mod state;
mod timing;
mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use surmise_event::{StreamId, Timestamp};
use surmise_lang::plan::{Output, StatementBudget};
use surmise_matcher::{Activity, Match, Overrun, Subscription, Tag};

use crate::catalog::{Statement, Timeline};
use crate::inspect::DivertedMatch;
use crate::job::StageJobs;
use crate::lineage::Basis;
use crate::row::{RowDraft, Tie};
use crate::stage::{MAX_SLICE_BYTES, MAX_SLICE_ROWS};
pub(crate) use collector::{Cause, RowCollector};
use filter::Projector;
pub(crate) use format_1::Format1State;
pub use state::JobKind;
pub(crate) use state::{MatchedEvent, OperatorState, key_of};

/// The matcher subscriptions of a statement, one for each of its patterns.
pub(crate) fn subscriptions(statement: &Statement) -> impl Iterator<Item = Subscription> {
    statement.query().into_iter().flat_map(move |query| {
        query.template.patterns.iter().enumerate().map(move |(index, pattern)| Subscription {
            tag: Tag { statement: statement.id, pattern: index as u8 },
            pattern: pattern.clone(),
            constants: query.constants.clone(),
            within: query.within,
            confidence: state::min_probability(query, index),
            since: statement.version,
            read_columns: query.template.read_columns.clone(),
            budget: query.budget(),
        })
    })
}

/// A statement that is running in this engine.
pub(crate) struct Operator {
    pub(crate) statement: Arc<Statement>,
    /// The state is created when it is first needed, because most statements never have any.
    pub(crate) state: Option<Box<OperatorState>>,
}

/// The statements that run in one engine, and the rows that they have just made.
#[derive(Default)]
pub(crate) struct Operators {
    pub(crate) by_id: HashMap<StreamId, Operator>,
    /// The statements that were stopped because they exceeded their budget.
    pub(crate) suspended: BTreeMap<StreamId, Overrun>,
    /// The state of paused models, which keep what they have learned.
    pub(crate) paused_models: BTreeMap<StreamId, Box<OperatorState>>,
    pub(crate) collector: RowCollector,
    /// While this is set, the work of costly statements is queued here as jobs instead of being done.
    pub(crate) jobs: Option<StageJobs>,
    /// A statement whose matches are listed here, and do not reach its operator.
    pub(crate) diverted: Option<(StreamId, Vec<DivertedMatch>)>,
    projector: Projector,
    /// Replaces `MAX_SLICE_ROWS`, if it is set.
    pub(crate) slice_rows: Option<usize>,
}

impl Operators {
    /// How many rows fill a slice.
    #[inline]
    pub(crate) fn slice_rows(&self) -> usize {
        self.slice_rows.unwrap_or(MAX_SLICE_ROWS)
    }

    /// Whether the pending rows and the queued jobs together fill a slice, or it has taken too long.
    #[inline]
    pub(crate) fn is_slice_full(&self) -> bool {
        self.collector.pending.len() + self.jobs.as_ref().map_or(0, StageJobs::cost) >= self.slice_rows()
            || self.collector.factory.pending_bytes >= MAX_SLICE_BYTES
            || self.collector.meter.is_interrupted()
    }

    /// Passes a match to its statement. Returns the statement's state and its own budget if the state may have changed,
    /// so that the caller can check the size and set the timer.
    ///
    /// `is_behind` says whether a timeline's watermark has passed the match's last event.
    pub(crate) fn process(
        &mut self,
        matched: Match<'_>,
        is_behind: &dyn Fn(&Timeline) -> bool,
    ) -> Option<(&OperatorState, StatementBudget)> {
        let Operator { statement, state } = self.by_id.get_mut(&matched.tag.statement)?;
        let query = statement.query()?;
        let &(member, ref event) = matched.events.last()?;
        let pattern = usize::from(matched.tag.pattern);
        let RowCollector { burst_guard, meter, .. } = &mut self.collector;
        if state.as_deref().is_some_and(|state| !burst_guard.may_change(statement, state, meter)) {
            return None;
        }
        if let Output::Matches(projection) = &query.template.output {
            let key = query.template.patterns[pattern].members[member].key_of(event.values());
            if let Some(after) = query.template.forget_after
                && let OperatorState::Filter(state) = &mut **state.get_or_insert_with(|| OperatorState::new(query))
            {
                state.expire(&key, matched.time, after);
            }
            let Match { events, time, origin, probability, .. } = matched;
            if let Some(mut data) =
                self.projector.project(projection, &query.constants, &key, (events, probability), state)
            {
                if query.template.schema.inheritance.is_some() {
                    filter::append_hidden(query, projection, event, &mut data);
                }
                let late = event.header().late;
                let tie = if projection.stands_for_source { Tie::OfSource(event.order().tie) } else { Tie::ById };
                let id_salt = (late || is_behind(&statement.timeline)).then_some(*event.order());
                let basis = Basis::Bound(matched.events.into());
                let draft = RowDraft { key: &key, time, origin, probability, data, member, late, id_salt, tie, basis };
                self.collector.add(statement, draft, (!matched.ends_at_deadline).then_some(*event.order()));
            }
            return state.as_deref().map(|state| (state, query.budget()));
        }
        if let Some((_, matches)) = self.diverted.as_mut().filter(|(id, _)| *id == statement.id) {
            let Match { events, time, probability, state, .. } = matched;
            matches.push(DivertedMatch { events: events.to_vec(), time, probability, state });
            return None;
        }
        self.collector.meter.enter(statement.id, Activity::Computing);
        if let Output::Forecast(plan) = &query.template.output
            && let OperatorState::Forecast(forecaster) = &mut **state.get_or_insert_with(|| OperatorState::new(query))
        {
            forecast::process(forecaster, plan, query, &matched);
            return state.as_deref().map(|state| (state, query.budget()));
        }
        let matched = MatchedEvent { pattern, member, event: event.clone(), probability: matched.probability };
        if let Some(queue) = self.jobs.as_mut().and_then(|jobs| jobs.add(statement, &self.collector.meter)) {
            queue.push_back(matched);
            return None;
        }
        if let Some(tracer) = &mut self.collector.tracer {
            tracer.record(statement, &matched);
        }
        let state = state.get_or_insert_with(|| OperatorState::new(query));
        state.process(query, &matched, &mut |draft| self.collector.add(statement, draft, Some(*event.order())));
        state.hand_over_counts(statement.id, &mut self.collector);
        Some((state, query.budget()))
    }

    pub(crate) fn state_size(&self, id: StreamId) -> usize {
        self.by_id.get(&id).and_then(|operator| operator.state.as_deref()).map_or(0, OperatorState::state_size)
    }

    /// Fires one statement's timers before the watermark. Returns the statement's state, or `None` if it has none or
    /// the work was left to a job.
    pub(crate) fn advance(&mut self, id: StreamId, watermark: Timestamp) -> Option<&OperatorState> {
        let Operator { statement, state } = self.by_id.get_mut(&id)?;
        if self.jobs.as_mut().and_then(|jobs| jobs.add(statement, &self.collector.meter)).is_some() {
            return None;
        }
        let query = statement.query()?;
        let RowCollector { burst_guard, meter, .. } = &mut self.collector;
        let state = state.as_deref_mut().filter(|state| burst_guard.may_change(statement, state, meter))?;
        self.collector.meter.enter(id, Activity::Computing);
        state.advance(query, watermark, &mut |draft| self.collector.add(statement, draft, None));
        state.hand_over_counts(statement.id, &mut self.collector);
        self.collector.meter.leave();
        Some(state)
    }
}
