//! How the shared engine hands statements to a catch-up's private engine, and takes them back.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use surmise_event::StreamId;

use super::{Member, Private, Round, immediate_among, watermark_for};
use crate::catalog::{CatchUp, Part, Statement, Timeline};
use crate::engine::Engine;
use crate::operator::subscriptions;
use crate::tenure::{Boundary, Tenure};

/// The statement if it needs order, and otherwise the nearest that do among those whose rows reach it.
fn nearest_ordered<'a>(
    statement: &'a Arc<Statement>,
    find: impl Fn(StreamId) -> Option<&'a Arc<Statement>>,
) -> Vec<&'a Arc<Statement>> {
    let mut ordered = Vec::new();
    let mut visited = HashSet::default();
    let mut unvisited = vec![statement];
    while let Some(statement) = unvisited.pop() {
        if statement.needs_order() {
            ordered.push(statement);
        } else {
            let inputs = statement.event_inputs().into_iter().filter(|&id| visited.insert(id));
            unvisited.extend(inputs.filter_map(&find).filter(|input| input.status.is_running()));
        }
    }
    ordered
}

impl Engine {
    /// Makes the private engine of a catch-up that this engine has just been told of. Call `follow` on it next.
    pub fn private_engine(&mut self, catch_up: &CatchUp) -> Self {
        let mut engine = Self::for_cell(self.grid, self.cell, self.budget);
        engine.set_meter(self.meter().clone());
        engine.job_pool = self.job_pool.clone();
        engine.operators.slice_rows = self.operators.slice_rows;
        if self.counts_steps {
            engine.enable_inspection(self.operators.collector.tracer.as_ref().map_or(0, |tracer| tracer.max_bytes / 4));
        }
        engine.watermarks = self.watermarks.clone();
        engine.watermarks.is_private = true;
        engine.tables = self.tables.lend(catch_up);
        for (statement, target) in catch_up.targets().filter(|(_, target)| target.successor.is_none()) {
            let learned = self.operators.paused_models.remove(&statement.id).filter(|_| target.is_fresh);
            engine.operators.paused_models.extend(learned.map(|state| (statement.id, state)));
        }
        let (members, progress) = Default::default();
        engine.private = Some(Box::new(Private { id: catch_up.id, members, has_fresh_targets: false, progress }));
        engine
    }

    /// Sets the boundary between each target of a new catch-up and its predecessor, which runs in this engine or in one
    /// of the `earlier` catch-ups.
    pub fn cut(&mut self, catch_up: &CatchUp, round: &Round, private: &mut Self, earlier: &mut [&mut Self]) {
        let immediate = immediate_among(catch_up.statements());
        let old_program = catch_up.retiring_program().added;
        let was_immediate = immediate_among(old_program.iter());
        let old_program = HashMap::from_iter(old_program.into_iter().map(|it| (it.id, it)));
        let retiring = HashMap::from_iter(catch_up.retiring.iter().map(|old| (old.id, old)));
        for (new, _) in catch_up.targets().filter(|(_, target)| target.has_predecessor) {
            let is_superseded =
                |member: &&Member| matches!(member.part, Part::Target(it) if it.successor == Some(catch_up.id));
            let in_earlier = earlier.iter_mut().find_map(|engine| {
                let member = engine.private.as_ref()?.members.get(&new.id).filter(is_superseded)?;
                Some((member.statement.clone(), member.is_immediate, &mut **engine))
            });
            let in_shared =
                retiring.get(&new.id).map(|&old| (old.clone(), was_immediate.contains(&old.id), &mut *self));
            let predecessor = in_shared.or(in_earlier);
            // Without kept events, the copies of a filter's inputs know nothing before their horizons.
            let cut = if catch_up.needs.is_empty() && !new.needs_order() {
                round.cut.max(round.horizon(new))
            } else {
                round.cut
            };
            let boundary =
                match (immediate.contains(&new.id), predecessor.as_ref().map(|(_, was_immediate, _)| *was_immediate)) {
                    (true, None | Some(true)) => Boundary::Offsets(round.offsets.clone()),
                    (false, None) => Boundary::Either(cut, round.offsets.clone()),
                    (_, Some(_)) => Boundary::Time(cut),
                };
            private.tenures.entry(new.id).or_default().from = Some(boundary.clone());
            if let Some((old, _, engine)) = predecessor {
                let members = engine.private.as_ref().map(|private| &private.members);
                let find =
                    |id| members.map_or_else(|| old_program.get(&id), |all| all.get(&id).map(|it| &it.statement));
                let awaited = nearest_ordered(&old, find)
                    .into_iter()
                    .map(|it| (Timeline::clone(&it.timeline), watermark_for(cut.min(round.horizon(it)), it)));
                let finished_at = awaited.collect();
                let tenure = engine.tenures.entry(old.id).or_default();
                (tenure.until, tenure.finished_at) = (Some(boundary), finished_at);
            }
        }
    }

    /// Stops the ordered definitions that have given their last row, and forgets boundaries that no row can be before.
    pub(crate) fn end_tenures(&mut self) {
        let mut ended = Vec::new();
        self.tenures.retain(|id, tenure| {
            let Some(operator) = self.operators.by_id.get(id).filter(|it| it.statement.needs_order()) else {
                return true;
            };
            let watermark = self.watermarks.of(&operator.statement.timeline, self.grid);
            let has_passed = |boundary: &Boundary| {
                boundary.time().is_some_and(|time| watermark >= watermark_for(time, &operator.statement))
            };
            // A private engine's readers of the statement need its rows up to their own horizons.
            ended.extend(
                tenure.until.as_ref().is_some_and(|until| self.private.is_none() && has_passed(until)).then_some(*id),
            );
            tenure.from.take_if(|from| has_passed(from));
            tenure.from.is_some() || tenure.until.is_some()
        });
        for id in ended {
            self.uninstall(id);
        }
    }

    /// Whether the catch-up could close now, as far as this cell is concerned.
    pub fn is_ready_for(&self, catch_up: &CatchUp, private: &Self) -> bool {
        let is_drained = private.private.as_ref().is_some_and(|it| it.progress.drained_depth >= private.max_depth());
        is_drained
            && catch_up.retiring.iter().all(|old| self.has_finished(old))
            && catch_up.targets().all(|(statement, _)| private.has_finished(statement))
    }

    /// Before a change closes the catch-up: lets each target's rows begin where its predecessor has come to, if that
    /// is still short of the cut.
    pub fn end_retiring(&self, catch_up: &CatchUp, private: &mut Self) {
        for old in catch_up.retiring.iter().filter(|old| old.needs_order()) {
            if let Some(Tenure { from: Some(Boundary::Time(from)), .. }) = private.tenures.get_mut(&old.id) {
                *from = self.watermarks.of(&old.timeline, self.grid).min(*from);
            }
        }
    }

    /// Takes back what the models of a private engine have learned, once they are paused there.
    pub fn keep_paused_models(&mut self, private: &mut Self) {
        self.operators.paused_models.append(&mut private.operators.paused_models);
    }

    /// Takes over the state of a closed catch-up's targets, which `apply` has started here.
    pub fn adopt(&mut self, catch_up: &CatchUp, mut private: Self) {
        for (id, overrun) in private.suspended_targets() {
            self.uninstall(id);
            self.operators.suspended.insert(id, overrun);
        }
        let mut by_stage = BTreeMap::<_, HashSet<_>>::new();
        for statement in catch_up.pending().filter(|statement| statement.needs_order()) {
            let id = statement.id;
            let Some((from, to)) = private.operators.by_id.get_mut(&id).zip(self.operators.by_id.get_mut(&id)) else {
                continue;
            };
            to.state = from.state.take();
            let due = to.state.as_ref().and_then(|state| state.next_due());
            self.operators.collector.throttles.extend(private.operators.collector.throttles.remove_entry(&id));
            self.tenures.extend(private.tenures.remove_entry(&id));
            let stages = (private.destination(statement), self.destination(statement));
            by_stage.entry(stages).or_default().insert(id);
            if let Some(stage) = stages.1.and_then(|index| self.stages[index].as_mut()) {
                stage.timers.set(id, due);
            }
        }
        for ((from, to), ids) in by_stage {
            let state = private.matcher_at(from).save_statements(&ids);
            self.matcher_at(to).load(state).expect("both matchers have the statements");
        }
        for statement in catch_up.pending() {
            let counts = subscriptions(statement)
                .map(|it| (it.tag, private.matcher_at(private.destination(statement)).member_counts(it.tag)));
            for (tag, counts) in Vec::from_iter(counts) {
                let counts = Vec::from_iter(counts.into_iter().flatten().map(|(events, _)| events));
                self.matcher_at(self.destination(statement)).restore_step_counts(tag, &counts);
            }
        }
        let is_target = |id| {
            private.private.as_ref().is_some_and(|it| it.members.get(&id).is_some_and(|it| it.part != Part::Input))
        };
        self.operators.collector.factory.add_counts(&private.operators.collector.factory, is_target);
    }
}
