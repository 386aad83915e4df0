//! Trials: runs statements in a temporary engine, over given events or the latest events of their streams. Nothing is
//! stored or sent.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_dataflow::{Allowance, NodeError, lineage_json, source_of, topic_of};
use surmise_engine::{Budget, Change, Engine, Entry, FeedOrder, Output, Overrun, Row, Statement, Status, StepCounts};
use surmise_event::{Event, Timestamp};
use surmise_log::OffsetSpec;
use surmise_runtime::Driver;

use crate::node::Node;
use crate::sample::Sample;
use crate::timed_run::advance_to_watermark;

const TRIAL_TIMEOUT: Duration = Duration::from_secs(3);
/// The limit on runs, and on the rows of one event. It is divided evenly among a trial's statements.
const TOTAL_BUDGET: usize = 200_000;
const MAX_KEPT_ROWS: usize = 100;
const LINEAGE_BYTES: usize = 32 << 20;
const EVENTS_PER_STEP: usize = 16;

/// The result of a trial.
#[derive(Default)]
pub struct TrialOutcome {
    /// How many events were processed.
    pub events: usize,
    /// Whether the trial was cut short, for lack of time or of memory.
    pub ran_out_of_time: bool,
    pub row_count: u64,
    /// The last of the `row_count` rows.
    pub rows: VecDeque<Row>,
    /// The step counts of each tried statement after the last event, before the final watermark.
    pub step_counts: Vec<Option<StepCounts>>,
    /// The statements that exceeded their budget.
    pub suspended: Vec<(Arc<Statement>, Overrun)>,
}

impl Node {
    /// Runs a trial of the `tried` statements. If `events` is `None`, the trial uses the latest events of their
    /// streams. The call blocks.
    pub fn run_trial(&self, tried: &[Arc<Statement>], events: Option<Vec<Event>>) -> Result<TrialOutcome, NodeError> {
        let ids = BTreeSet::from_iter(tried.iter().map(|statement| statement.id));
        self.run_in_temporary_engine(tried, events, &|row| ids.contains(&row.statement.id))
    }

    /// Runs the statement over its streams' latest events. If that gives a row with this id, returns the row's lineage
    /// as JSON. The call blocks.
    pub fn recompute_lineage(&self, statement: &Arc<Statement>, id: u128) -> Result<Option<String>, NodeError> {
        let is_wanted = |row: &Row| row.id == id && row.statement.id == statement.id;
        let outcome = self.run_in_temporary_engine(std::slice::from_ref(statement), None, &is_wanted)?;
        match outcome.rows.front() {
            None if outcome.ran_out_of_time => {
                Err(NodeError::Unavailable("no cell has it, and working it out again took too long".to_owned()))
            }
            found => Ok(found.map(lineage_json)),
        }
    }

    /// Fills the engine's tables from the `given` events, or else from their topics. Returns false if the deadline has
    /// passed.
    fn load_tables(
        &self,
        engine: &mut Engine,
        program: &Change,
        given: Option<&[Event]>,
        deadline: Instant,
    ) -> Result<bool, NodeError> {
        let shared = &self.shared;
        let looked_up =
            BTreeSet::from_iter(program.added.iter().flat_map(|it| it.tables()).map(|table| table.input.id));
        let mut feed = |entry| engine.feed_entries(&[entry]);
        for stream in program.sources().filter(|stream| looked_up.contains(&stream.id)) {
            if let Some(given) = given {
                given.iter().filter(|event| event.stream() == stream.id).cloned().map(Entry::of).for_each(&mut feed);
                continue;
            }
            let count = shared.log.partitions(&[&source_of(stream).topic])?[0].unwrap_or(0);
            let topics =
                Vec::from_iter((0..count).map(|partition| topic_of(shared.log.capabilities(), stream, partition)));
            if !shared.read_entries(
                stream,
                &shared.log.offsets(&topics, OffsetSpec::LastStable)?,
                Some(deadline),
                &mut feed,
            )? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Runs the `tried` statements and all that they read, even paused ones. Only rows that pass `is_wanted` count.
    fn run_in_temporary_engine(
        &self,
        tried: &[Arc<Statement>],
        events: Option<Vec<Event>>,
        is_wanted: &dyn Fn(&Row) -> bool,
    ) -> Result<TrialOutcome, NodeError> {
        let running =
            |statement: Arc<Statement>| Arc::new(Statement { status: Status::Running, ..Statement::clone(&statement) });
        let statements = Vec::from_iter(self.catalog().with_inputs(tried).into_iter().map(running));
        let all_statements =
            Change::of(statements.iter().map(|statement| statement.version).max().unwrap_or_default(), statements);
        let is_given = events.is_some();
        let events = match events {
            Some(mut given) => {
                given.sort_by(|a, b| a.order().cmp(b.order()));
                given
            }
            None => Sample::of(&self.shared, &all_statements)?.events,
        };
        let budget = self.shared.settings.budget;
        let budget_share = TOTAL_BUDGET / all_statements.added.len().max(1);
        let allowance = Allowance::new(&self.shared.resources);
        let mut engine =
            allowance.engine(Budget { runs: budget.runs.min(budget_share), rows: budget.rows.min(budget_share) });
        let mut output = Output::default();
        engine.enable_inspection(LINEAGE_BYTES);
        engine.take_entries_apart();
        engine.apply(&all_statements, &mut output);
        let deadline = Instant::now() + TRIAL_TIMEOUT;
        let has_tables = self.load_tables(&mut engine, &all_statements, is_given.then_some(&events), deadline)?;
        let mut driver = Driver::new(engine);
        let mut outcome = TrialOutcome::default();
        let mut keep = |row| {
            if is_wanted(&row) {
                outcome.row_count += 1;
                outcome.rows.push_back(row);
                outcome.rows.drain(..outcome.rows.len().saturating_sub(MAX_KEPT_ROWS));
            }
        };
        let is_in_time = has_tables
            && events.chunks(EVENTS_PER_STEP).all(|step| {
                for event in step {
                    driver.feed_event(event, FeedOrder::Unordered);
                }
                outcome.events += step.len();
                let after_last_event = Timestamp::just_after(step[step.len() - 1].time().micros());
                let watermark = events.get(outcome.events).map_or(after_last_event, Event::time);
                advance_to_watermark(
                    (deadline, &allowance),
                    &mut driver,
                    &all_statements,
                    watermark,
                    &mut output,
                    &mut keep,
                )
            });
        outcome.step_counts =
            tried.iter().map(|statement| driver.engine().step_counts(statement.id, statement.version)).collect();
        outcome.ran_out_of_time = !(is_in_time
            && advance_to_watermark(
                (deadline, &allowance),
                &mut driver,
                &all_statements,
                Timestamp::END,
                &mut output,
                keep,
            ));
        Ok(TrialOutcome { suspended: output.suspended, ..outcome })
    }
}
