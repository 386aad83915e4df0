//! Lets time pass. One mark can release any number of rows, so the work is done in slices, between which the
//! caller takes the output. Stages advance shallowest first, so a row is in its readers' inboxes before they move.

use surmise_event::{Duration, Timestamp};

use crate::catalog::{Statement, Timeline};
use crate::engine::Engine;
use crate::errand::Errands;
use crate::grid::Grid;
use crate::marks::{Marks, Subject};
use crate::output::{Forward, Output};
use crate::stage::Overruns;

/// What is left to do for some marks.
#[must_use]
pub struct Advance {
    depth: u8,
    moved: Vec<(Subject, Timestamp)>,
    /// The stages that have yet to reach their marks: each one's place, mark and lag, and what it has handed out.
    unfinished: Vec<(usize, Timestamp, Duration, Errands)>,
}

impl Engine {
    /// Says that every event before these marks has been pushed, and does all that follows.
    /// [`Timestamp::END`] closes all that is open.
    pub fn advance(&mut self, marks: &Marks, output: &mut Output) {
        let mut advance = self.begin_advance(marks);
        while self.continue_advance(&mut advance, output).is_some() {}
    }

    /// Nothing but `continue_advance` may be called until that has finished.
    pub fn begin_advance(&mut self, marks: &Marks) -> Advance {
        let moved = self.marks.learn(marks, self.grid);
        let is_due = |timeline: &Timeline| {
            (self.grid == Grid::SINGLE || timeline.depth == marks.depth)
                && moved.iter().any(|(subject, _)| subject.concerns(timeline))
        };
        let due = self.places.iter().filter(|(timeline, _)| is_due(timeline));
        let unfinished = due
            .map(|(timeline, &place)| (place, self.marks.of(timeline, self.grid), timeline.lag, Errands::default()))
            .collect();
        Advance { depth: marks.depth, moved, unfinished }
    }

    /// Does one slice. Returns `None` once all is done, and else a time before which no row is still to come,
    /// but for a statement's lag.
    /// Where the slices end depends only on the rows, so a replay cuts them alike.
    pub fn continue_advance(&mut self, advance: &mut Advance, output: &mut Output) -> Option<Timestamp> {
        let mut floor = Timestamp::END;
        advance.unfinished.retain_mut(|&mut (place, mark, lag, ref mut errands)| {
            let Some(stage) = &mut self.stages[place] else { return false };
            let until = floor.held_back(lag).min(mark);
            let (paused_at, overruns) = match &self.specialists {
                Some(specialists) => errands.advance(stage, until, self.budget, &mut self.operators, &**specialists),
                None => stage.advance(until, self.budget, &mut self.operators),
            };
            self.conclude(overruns, output);
            floor = paused_at.map_or(floor, |paused_at| paused_at.min(floor));
            paused_at.is_some() || until < mark
        });
        if advance.depth < self.deepest() {
            self.relay(
                advance.depth,
                advance.moved.iter().map(|(subject, time)| (subject.clone(), floor.min(*time))).collect(),
                output,
            );
        }
        if self.operators.outlet.maker.is_due_for_pruning() {
            self.prune_row_counts(floor);
        }
        (!advance.unfinished.is_empty()).then_some(floor)
    }

    /// Follows a stage's work: suspends the statements that passed their budget, and hands on the rows.
    pub(crate) fn conclude(&mut self, mut overruns: Overruns, output: &mut Output) {
        self.operators.outlet.close(self.budget, &mut overruns);
        overruns.sort_by_key(|(id, _)| *id);
        for (id, overrun) in overruns {
            self.operators.suspended.insert(id, overrun);
            output.suspended.extend(self.uninstall(id).map(|statement| (statement, overrun)));
        }
        self.publish(output);
        self.deliver_derived(false, output);
    }

    pub(crate) fn relay(&self, depth: u8, times: Vec<(Subject, Timestamp)>, output: &mut Output) {
        if self.grid != Grid::SINGLE && !times.is_empty() {
            output.forwards.push(Forward::Marks(Marks { depth: depth + 1, from: self.grid.index(self.cell), times }));
        }
    }

    /// Forgets the counts of rows that are before both `floor` and their statement's mark.
    pub(crate) fn prune_row_counts(&mut self, floor: Timestamp) {
        let all = &self.operators.all;
        let mark_of = |statement: &Statement| match statement.needs_order() {
            true => self.marks.of(&statement.timeline, self.grid),
            false => self.marks.of_filters(&statement.timeline, self.grid),
        };
        // Many rows are of few statements.
        let mut known = foldhash::HashMap::default();
        self.operators.outlet.maker.prune(|id| {
            *known.entry(id).or_insert_with(|| {
                all.get(&id).map_or(Timestamp::END, |operator| floor.min(mark_of(&operator.statement)))
            })
        });
    }
}
