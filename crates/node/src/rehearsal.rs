//! Runs statements over given events, or their streams' latest, in an engine of their own. Nothing is stored or sent.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Budget, Change, Engine, Funnel, Marks, Output, Overrun, Row, Statement, Status};
use surmise_event::{Event, Timestamp};

use crate::error::NodeError;
use crate::inspect::lineage_of;
use crate::node::Node;
use crate::sample::Sample;

const LONGEST: Duration = Duration::from_secs(3);
/// Partial matches, and rows of one event, of all its statements together.
const MOST_HELD: usize = 200_000;
const MOST_ROWS_KEPT: usize = 100;
const LINEAGE_BYTES: usize = 32 << 20;
const EVENTS_IN_A_STEP: usize = 16;

#[derive(Default)]
pub struct Rehearsal {
    /// How many it got through.
    pub events: usize,
    pub ran_out_of_time: bool,
    pub row_count: u64,
    /// The last of them.
    pub rows: VecDeque<Row>,
    /// As they stood after the last event, before time ran on.
    pub funnels: Vec<Option<Funnel>>,
    pub suspended: Vec<(Arc<Statement>, Overrun)>,
}

/// Moves the time of all these statements' sources to the mark. Returns false if the clock passed `give_up` first.
pub(crate) fn advance_by(
    give_up: Instant,
    engine: &mut Engine,
    (all, mark): (&Change, Timestamp),
    output: &mut Output,
    mut take: impl FnMut(Row),
) -> bool {
    let sources = all.added.iter().take_while(|statement| statement.source().is_some());
    let mut advance = engine.begin_advance(&Marks::of_sources(sources.map(|it| (it.id, mark)).collect()));
    loop {
        let is_done = engine.continue_advance(&mut advance, output).is_none();
        output.rows.drain(..).for_each(&mut take);
        let is_in_time = Instant::now() <= give_up;
        if is_done || !is_in_time {
            return is_in_time;
        }
    }
}

impl Node {
    /// With no events given, it takes the latest of the streams. It blocks.
    pub fn rehearse(&self, tried: &[Arc<Statement>], events: Option<Vec<Event>>) -> Result<Rehearsal, NodeError> {
        let ids = BTreeSet::from_iter(tried.iter().map(|statement| statement.id));
        self.play(tried, events, &|row| ids.contains(&row.statement.id))
    }

    /// As JSON, if the streams' latest events give a row of this id. It blocks.
    pub fn recompute_lineage(&self, statement: &Arc<Statement>, id: u128) -> Result<Option<String>, NodeError> {
        let is_wanted = |row: &Row| row.id == id && row.statement.id == statement.id;
        let outcome = self.play(std::slice::from_ref(statement), None, &is_wanted)?;
        match outcome.rows.front() {
            None if outcome.ran_out_of_time => {
                Err(NodeError::Unavailable("no cell has it, and working it out again took too long".to_owned()))
            }
            found => Ok(found.map(lineage_of)),
        }
    }

    fn play(
        &self,
        tried: &[Arc<Statement>],
        events: Option<Vec<Event>>,
        is_wanted: &dyn Fn(&Row) -> bool,
    ) -> Result<Rehearsal, NodeError> {
        let running = |it: Arc<Statement>| Arc::new(Statement { status: Status::Running, ..Statement::clone(&it) });
        let statements = Vec::from_iter(self.catalog().with_inputs(tried).into_iter().map(running));
        let all = Change::of(statements.iter().map(|it| it.version).max().unwrap_or_default(), statements);
        let events = match events {
            Some(mut given) => {
                given.sort_by(|a, b| a.order().cmp(b.order()));
                given
            }
            None => Sample::of(&self.shared, &all)?.events,
        };
        let (budget, share) = (self.shared.settings.budget, MOST_HELD / all.added.len().max(1));
        let (mut engine, mut output) =
            (Engine::new(Budget { runs: budget.runs.min(share), rows: budget.rows.min(share) }), Output::default());
        engine.watch(LINEAGE_BYTES);
        engine.apply(&all, &mut output);
        let (give_up, mut outcome) = (Instant::now() + LONGEST, Rehearsal::default());
        let mut keep = |row| {
            if is_wanted(&row) {
                outcome.row_count += 1;
                outcome.rows.push_back(row);
                outcome.rows.drain(..outcome.rows.len().saturating_sub(MOST_ROWS_KEPT));
            }
        };
        let is_in_time = events.chunks(EVENTS_IN_A_STEP).all(|step| {
            step.iter().for_each(|event| engine.push(event.clone(), &mut output));
            outcome.events += step.len();
            let after_all = Timestamp::just_after(step[step.len() - 1].time().micros());
            let mark = events.get(outcome.events).map_or(after_all, Event::time);
            advance_by(give_up, &mut engine, (&all, mark), &mut output, &mut keep)
        });
        outcome.funnels = tried.iter().map(|it| engine.funnel(it.id, it.version)).collect();
        outcome.ran_out_of_time =
            !(is_in_time && advance_by(give_up, &mut engine, (&all, Timestamp::END), &mut output, keep));
        Ok(Rehearsal { suspended: output.suspended, ..outcome })
    }
}
