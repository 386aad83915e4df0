//! Jobs let an engine run its costly statements on other threads. A stage finds such a statement's events, and a job
//! takes the events and the statement's operator state to a job pool. All state is back in the engine by the end of
//! each slice, so jobs do not affect snapshots.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use surmise_event::{Key, StreamId, Timestamp};
use surmise_matcher::{Activity, Budget, Meter, Overrun};

use crate::catalog::Statement;
use crate::lineage::Basis;
use crate::operator::{Cause, JobKind, MatchedEvent, OperatorState, Operators, RowCollector};
use crate::row::RowDraft;
use crate::stage::{Overruns, Stage};

/// Runs an engine's jobs, usually on other threads.
pub trait JobPool: Send + Sync {
    /// Calls [`Job::run`] on each job, and then passes it to `finish` on the caller's thread. The jobs may finish in any
    /// order, and all have when the call returns.
    fn run(&self, jobs: Vec<Job>, finish: &mut dyn FnMut(Job));
}

/// The work of one statement in one slice: its input events, its operator state, and the rows that result.
pub struct Job {
    statement: Arc<Statement>,
    kind: JobKind,
    meter: Arc<Meter>,
    state: Option<Box<OperatorState>>,
    /// The events that have yet to be processed, in order.
    matched: VecDeque<MatchedEvent>,
    /// No further event comes before this time, so the timers before it may fire.
    until: Timestamp,
    /// The statement's budget. The job stops once the state is larger.
    max_state_size: usize,
    /// The job pauses once it has made this many rows.
    max_rows: usize,
    /// The rows made so far. A draft cannot own its key, so the key is stored beside it.
    rows: Vec<(Key, RowDraft<'static>, Cause)>,
    /// The processed events, each with the number of rows made before it. `None` if rows get no lineage.
    traced: Option<Vec<(usize, MatchedEvent)>>,
    /// The time at which the job paused, if it reached `max_rows` or was interrupted. Everything earlier has been
    /// processed.
    paused_at: Option<Timestamp>,
}

impl Job {
    pub fn kind(&self) -> JobKind {
        self.kind
    }

    /// Passes the job's rows to the collector. The tracer sees events and rows in the same order as without a job.
    fn deliver_rows(&mut self, collector: &mut RowCollector) {
        self.state.iter_mut().for_each(|state| state.hand_over_counts(self.statement.id, collector));
        let mut traced = self.traced.take().into_iter().flatten().peekable();
        // The final `None` is a turn for the events that came after the last row.
        for (index, row) in self.rows.drain(..).map(Some).chain([None]).enumerate() {
            while let Some((_, matched)) = traced.next_if(|(rows_before, _)| *rows_before <= index) {
                if let Some(tracer) = &mut collector.tracer {
                    tracer.record(&self.statement, &matched);
                }
            }
            if let Some((key, draft, cause)) = row {
                collector.add(&self.statement, RowDraft { key: &key, ..draft }, cause);
            }
        }
    }

    /// Processes the events and timers in order of time, until none is left or a limit is reached.
    pub fn run(&mut self) {
        let Some(query) = self.statement.query() else { return };
        let state = self.state.get_or_insert_with(|| OperatorState::new(query));
        self.paused_at = None;
        let mut has_begun = false;
        while state.state_size() <= self.max_state_size {
            self.meter.enter(self.statement.id, Activity::Computing);
            let next_event_time = self.matched.front().map_or(self.until, |matched| matched.event.time());
            let due = state.next_due().filter(|&due| due < next_event_time.micros());
            let is_interrupted = std::mem::replace(&mut has_begun, true) && self.meter.is_interrupted();
            let is_slice_full = self.rows.len() >= self.max_rows || is_interrupted;
            let cause = self.matched.front().filter(|_| due.is_none()).map(|matched| *matched.event.order());
            let rows_before = self.rows.len();
            let mut keep = |RowDraft { key, time, origin, probability, data, basis, .. }: RowDraft<'_>| {
                let draft =
                    RowDraft::in_order(&[], time, origin, probability, data).with_basis(Basis::into_owned(basis));
                self.rows.push((key.into(), draft, cause));
            };
            match due {
                None if self.matched.is_empty() => break,
                _ if is_slice_full => {
                    self.paused_at = Some(due.map_or(next_event_time, |due| Timestamp::just_after(due - 1)));
                    return;
                }
                Some(due) => state.advance(query, Timestamp::just_after(due), &mut keep),
                None => {
                    let Some(matched) = self.matched.pop_front() else { break };
                    state.process(query, &matched, &mut keep);
                    if let Some(traced) = &mut self.traced {
                        traced.push((rows_before, matched));
                    }
                }
            }
        }
    }
}

/// The unfinished jobs of one stage, at most one for each statement.
#[derive(Default)]
pub(crate) struct StageJobs {
    by_id: BTreeMap<StreamId, Job>,
    /// The estimated cost of the events and timers that were added. It counts as rows towards the end of the slice.
    cost: usize,
}

impl StageJobs {
    /// Adds the cost of one event or timer to the statement's job, which is created if need be. Returns the job's queue
    /// of events, or `None` if the statement is of a kind that the engine runs itself.
    pub(crate) fn add(
        &mut self,
        statement: &Arc<Statement>,
        meter: &Arc<Meter>,
    ) -> Option<&mut VecDeque<MatchedEvent>> {
        let query = statement.query()?;
        let kind = JobKind::of(query)?;
        self.cost += query.template.cost_per_event();
        let job = self.by_id.entry(statement.id).or_insert_with(|| Job {
            statement: statement.clone(),
            kind,
            meter: meter.clone(),
            state: None,
            matched: VecDeque::new(),
            until: Timestamp::BEGINNING,
            max_state_size: 0,
            max_rows: 0,
            rows: Vec::new(),
            traced: None,
            paused_at: None,
        });
        Some(&mut job.matched)
    }

    pub(crate) fn cost(&self) -> usize {
        self.cost
    }

    /// Does what [`Stage::advance`] does, but with the costly statements run in the pool. The stage itself goes on only
    /// once the jobs of its last slice have finished.
    pub(crate) fn advance(
        &mut self,
        stage: &mut Stage,
        until: Timestamp,
        budget: Budget,
        operators: &mut Operators,
        job_pool: &dyn JobPool,
    ) -> (Option<Timestamp>, Overruns) {
        // Unfinished jobs keep the stage at the time where it made them.
        let mut paused_at = self.by_id.values().next().map(|job| job.until);
        let mut overruns = Overruns::new();
        if self.by_id.is_empty() {
            // While `operators.jobs` is set, the operators queue costly work there instead of doing it.
            operators.jobs = Some(Self::default());
            (paused_at, overruns) = stage.advance(until, budget, operators);
            *self = operators.jobs.take().unwrap_or_default();
            for job in self.by_id.values_mut() {
                job.until = paused_at.unwrap_or(until);
            }
        }
        if self.by_id.is_empty() {
            return (paused_at, overruns);
        }
        let rows_per_job = operators.slice_rows().div_ceil(self.by_id.len());
        let attach_state = |(id, job): (StreamId, Job)| {
            let state = operators.by_id.get_mut(&id)?.state.take();
            let max_state_size = budget.limited_by(job.statement.query()?.budget()).runs;
            let traced = operators.collector.tracer.is_some().then(Vec::new);
            Some(Job { state, traced, max_state_size, max_rows: rows_per_job + job.matched.len(), ..job })
        };
        let ready = std::mem::take(&mut self.by_id).into_iter().filter_map(attach_state).collect();
        operators.collector.meter.set_interrupted(false);
        job_pool.run(ready, &mut |mut job| {
            job.deliver_rows(&mut operators.collector);
            operators.collector.meter.leave();
            let id = job.statement.id;
            let state = job.state.take();
            stage.timers.set(id, state.as_deref().and_then(OperatorState::next_due));
            if state.as_ref().is_some_and(|state| state.state_size() > job.max_state_size) {
                overruns.push((id, Overrun::Runs(job.max_state_size)));
            } else if let Some(job_paused_at) = job.paused_at {
                paused_at = Some(paused_at.map_or(job_paused_at, |other| other.min(job_paused_at)));
                self.by_id.insert(id, job);
            }
            if let Some(operator) = operators.by_id.get_mut(&id) {
                operator.state = state;
            }
        });
        (paused_at, overruns)
    }
}
