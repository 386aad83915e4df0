//! Runs statements over given events, or their streams' latest, in an engine of their own. Nothing is stored or sent.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Budget, Change, Engine, Funnel, Marks, Output, Overrun, Row, Statement};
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

struct Stage<'a> {
    engine: Engine,
    output: Output,
    all: &'a Change,
    is_wanted: &'a dyn Fn(&Row) -> bool,
    give_up: Instant,
    outcome: Rehearsal,
}

impl Stage<'_> {
    /// Returns false if the time was up first.
    fn advance(&mut self, mark: Timestamp) -> bool {
        let sources = self.all.added.iter().filter(|statement| statement.source().is_some());
        let mut advance = self.engine.begin_advance(&Marks::of_sources(sources.map(|it| (it.id, mark)).collect()));
        loop {
            let is_done = self.engine.continue_advance(&mut advance, &mut self.output).is_none();
            let Rehearsal { row_count, rows, ran_out_of_time, .. } = &mut self.outcome;
            for row in self.output.rows.drain(..).filter(self.is_wanted) {
                *row_count += 1;
                rows.push_back(row);
                rows.drain(..rows.len().saturating_sub(MOST_ROWS_KEPT));
            }
            *ran_out_of_time = Instant::now() > self.give_up;
            if is_done || *ran_out_of_time {
                return !*ran_out_of_time;
            }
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
        Ok(self.play(std::slice::from_ref(statement), None, &is_wanted)?.rows.front().map(lineage_of))
    }

    fn play(
        &self,
        tried: &[Arc<Statement>],
        events: Option<Vec<Event>>,
        is_wanted: &dyn Fn(&Row) -> bool,
    ) -> Result<Rehearsal, NodeError> {
        let statements = self.catalog().with_inputs(tried);
        let all = Change::of(statements.iter().map(|it| it.version).max().unwrap_or_default(), statements);
        let mut events = events.map_or_else(|| Sample::of(&self.shared, &all).map(|sample| sample.events), Ok)?;
        events.sort_by(|a, b| a.order().cmp(b.order()));
        let (budget, share) = (self.shared.settings.budget, MOST_HELD / all.added.len().max(1));
        let (mut engine, mut output) =
            (Engine::new(Budget { runs: budget.runs.min(share), rows: budget.rows.min(share) }), Output::default());
        engine.watch(LINEAGE_BYTES);
        engine.apply(&all, &mut output);
        let (give_up, outcome) = (Instant::now() + LONGEST, Rehearsal::default());
        let mut stage = Stage { engine, output, all: &all, is_wanted, give_up, outcome };
        for step in events.chunks(EVENTS_IN_A_STEP) {
            step.iter().for_each(|event| stage.engine.push(event.clone(), &mut stage.output));
            stage.outcome.events += step.len();
            let after_all = Timestamp::just_after(step[step.len() - 1].time().micros());
            if !stage.advance(events.get(stage.outcome.events).map_or(after_all, Event::time)) {
                break;
            }
        }
        stage.outcome.funnels = tried.iter().map(|it| stage.engine.funnel(it.id, it.version)).collect();
        if !stage.outcome.ran_out_of_time {
            stage.advance(Timestamp::END);
        }
        Ok(Rehearsal { suspended: stage.output.suspended, ..stage.outcome })
    }
}
