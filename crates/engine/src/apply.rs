//! How an engine follows a change of the catalog.
//!
//! A statement has a **place**, which makes its stage buffer its events, and an **operator**, which processes them. One
//! that is catching up elsewhere has only its place here, so that no event is missing when it joins.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use surmise_event::{StreamId, Version};
use surmise_lang::plan::Purpose;
use surmise_matcher::{Shard, SharedTable, Subscription};

use crate::catalog::{CatchUp, Change, Statement, Timeline};
use crate::engine::Engine;
use crate::operator::{Operator, OperatorState, subscriptions};
use crate::output::Output;
use crate::readers::Destination;
use crate::stage::Stage;

/// Tells one definition from the others of its statement.
fn key(statement: &Arc<Statement>) -> (StreamId, Version) {
    (statement.id, statement.version)
}

impl Engine {
    /// Stops the statements that the change removes and starts those that it adds. Other statements keep their state.
    pub fn apply(&mut self, change: &Change, output: &mut Output) {
        let old_max_depth = self.max_depth();
        self.follow_catalog(change);
        let opened = || change.catch_ups.iter().flat_map(|change| &change.new);
        let ended = || change.catch_ups.iter().flat_map(|change| &change.old);
        let pending = HashSet::from_iter(opened().flat_map(|it| it.pending()).map(key));
        let retiring = HashSet::from_iter(opened().flat_map(|it| &it.retiring).map(key));
        let removed = HashMap::from_iter(change.removed.iter().map(|statement| (statement.id, statement)));
        let is_amendment = |new: &Arc<Statement>| {
            removed
                .get(&new.id)
                .is_some_and(|old| key(old) == key(new) && old.status == new.status && new.query().is_some())
        };
        let added =
            HashMap::from_iter(change.added.iter().filter(|it| removed.contains_key(&it.id)).map(|it| (it.id, it)));
        // The new places are taken before the old ones are left, so that a stage keeps the events that wait in it.
        for statement in change.added.iter().filter(|statement| !is_amendment(statement)) {
            self.take_place(statement);
        }
        for old in ended().flat_map(|it| &it.retiring).filter(|old| !retiring.contains(&key(old))) {
            self.stop(old, None);
        }
        for old in &change.removed {
            match added.get(&old.id).copied() {
                Some(new) if is_amendment(new) => self.amend(new),
                _ if self.places.remove(&old.id).is_some() => self.leave_place(old),
                _ if retiring.contains(&key(old)) => {}
                new => self.stop(old, new),
            }
        }
        for source in change.dropped().filter(|statement| statement.source().is_some()) {
            self.watermarks.forget(source.id);
        }
        let mut changed_matchers = BTreeSet::new();
        for statement in change.added.iter().filter(|statement| !is_amendment(statement)) {
            if pending.contains(&key(statement)) {
                self.places.insert(statement.id, statement.clone());
            } else {
                changed_matchers.extend(self.start(statement));
            }
        }
        let closed = change.catch_ups.iter().filter(|it| it.new.is_none()).flat_map(|it| &it.old);
        for target in closed.flat_map(|it| it.pending()).filter(|target| !removed.contains_key(&target.id)) {
            self.places.remove(&target.id);
            changed_matchers.extend(self.start(target));
        }
        // A change that builds a whole catalog brings retiring definitions that no earlier change has added.
        let is_known = |catch_up: &&Arc<CatchUp>| catch_up.id.version == change.version && !change.removed.is_empty();
        let listed = change.catch_ups.iter().filter(|it| it.old.is_none()).flat_map(|it| &it.new);
        for old in listed.filter(|it| !is_known(it)).flat_map(|it| &it.retiring) {
            self.take_place(old);
            changed_matchers.extend(self.start(old));
        }
        for destination in changed_matchers.into_iter().chain([None]) {
            // A matcher indexes its new subscriptions in one batch, which must precede the next event.
            self.matcher_at(destination).flush_subscriptions();
        }
        // Nothing has been relayed to a depth that is new in the catalog, so it needs the present watermarks.
        for depth in old_max_depth.max(1)..self.max_depth() {
            self.relay(depth, self.watermarks.at_depth(depth), output);
        }
    }

    /// Updates what covers the whole catalog, and not only this cell's statements.
    fn follow_catalog(&mut self, change: &Change) {
        self.router.apply(change);
        self.tables.apply(change);
        self.operators.collector.factory.version = change.version;
        self.operators.collector.originals.apply(change);
        change.removed.iter().for_each(|statement| _ = self.models.remove(&statement.id));
        let models = change.added.iter().filter(|statement| statement.definition.model().is_some());
        self.models.extend(models.map(|model| (model.id, model.clone())));
        if self.ranking.apply(change) {
            for stage in self.stages.iter_mut().flatten().filter(|stage| stage.reads_rows) {
                stage.inbox.set_ranks(self.ranking.ranks.clone());
            }
        }
        let added = change.added.iter().map(|statement| (statement, 1));
        let removed = change.removed.iter().map(|statement| (statement, -1));
        for (statement, delta) in added.chain(change.counted_for_catch_ups()).chain(removed) {
            self.statements_by_depth[usize::from(statement.timeline.depth)] += delta;
        }
    }

    /// The greatest depth of any statement in the catalog.
    pub(crate) fn max_depth(&self) -> u8 {
        self.statements_by_depth.iter().rposition(|&count| count > 0).unwrap_or(0) as u8
    }

    fn runs_here(&self, statement: &Statement) -> bool {
        statement.running_query().is_some_and(|query| self.grid.runs_on(query, self.cell))
    }

    /// What a matcher needs to run the statement in this engine.
    pub(crate) fn subscriptions_of<'a>(
        &self,
        statement: &'a Statement,
    ) -> (impl Iterator<Item = Subscription> + use<'a>, Vec<(usize, SharedTable)>) {
        let private_since = self.private.as_ref().map(|private| private.since(statement));
        let all = subscriptions(statement).map(move |subscription| {
            let is_lookup = matches!(subscription.pattern.purpose, Purpose::Lookup { .. });
            let since = private_since.map_or(subscription.since, |since| if is_lookup { Version(0) } else { since });
            Subscription { since, ..subscription }
        });
        (all, self.tables.of(statement))
    }

    fn take_place(&mut self, statement: &Statement) {
        if self.runs_here(statement) {
            let destination = statement.needs_order().then(|| self.join_stage(&statement.timeline));
            let since = if self.private.is_some() { Version(0) } else { statement.version };
            for input in statement.event_inputs() {
                self.readers.add(input, destination, since);
            }
        }
    }

    /// Counts one more statement in the timeline's stage, which is created if need be. Returns the stage's index.
    fn join_stage(&mut self, timeline: &Arc<Timeline>) -> usize {
        let index = *self.stage_indexes.entry(timeline.clone()).or_insert_with(|| {
            self.stages.iter().position(Option::is_none).unwrap_or_else(|| {
                self.stages.push(None);
                self.stages.len() - 1
            })
        });
        let stage = self.stages[index].get_or_insert_with(|| {
            let shard = Shard { index: self.cell.shard, count: self.grid.shards };
            let watermark = self.watermarks.of(timeline, self.grid);
            let reads_rows = timeline.depth > 1;
            Stage::new(
                shard,
                self.budget,
                watermark,
                reads_rows,
                self.ranking.ranks.clone(),
                &self.operators.collector.meter,
            )
        });
        stage.statement_count += 1;
        index
    }

    fn leave_place(&mut self, statement: &Statement) {
        if !self.runs_here(statement) {
            return;
        }
        let destination = self.destination(statement);
        let inputs_without_readers: Vec<_> =
            statement.event_inputs().into_iter().filter(|&input| self.readers.remove(input, destination)).collect();
        if let Some(index) = destination
            && let Some(stage) = &mut self.stages[index]
        {
            stage.statement_count -= 1;
            if stage.statement_count > 0 {
                return inputs_without_readers.into_iter().for_each(|input| stage.inbox.forget(input));
            }
            self.stage_indexes.remove(&statement.timeline);
            if let Some((saving, stage)) = self.saving.as_mut().zip(self.stages[index].take()) {
                saving.keep(index, stage.matcher);
            }
        }
    }

    /// Starts the operator of a statement that has its place. Returns the matcher that got its subscriptions.
    fn start(&mut self, statement: &Arc<Statement>) -> Option<Destination> {
        if !self.runs_here(statement) {
            return None;
        }
        let destination = self.destination(statement);
        let (subscriptions, tables) = self.subscriptions_of(statement);
        let counts_steps = self.counts_steps;
        let matcher = self.matcher_at(destination);
        if counts_steps {
            matcher.enable_step_counts();
        }
        subscriptions.for_each(|subscription| matcher.subscribe(subscription));
        matcher.set_tables(statement.id, tables);
        if statement.query().is_some_and(|query| query.template.recognition().is_some()) {
            self.latest_times.get_or_insert_default();
        }
        let state = self.operators.paused_models.remove(&statement.id).map(|state| state.resumed_as(statement));
        self.operators.by_id.insert(statement.id, Operator { statement: statement.clone(), state });
        Some(destination)
    }

    /// Puts an amendment in place of its statement's definition.
    fn amend(&mut self, new: &Arc<Statement>) {
        if let Some(placed) = self.places.get_mut(&new.id) {
            *placed = new.clone();
        } else if let Some(operator) = self.operators.by_id.get_mut(&new.id) {
            operator.statement = new.clone();
            operator.state = operator.state.take().map(|state| state.adapted_to(new));
            let matcher = self.matcher_at(self.destination(new));
            subscriptions(new).for_each(|subscription| matcher.amend(subscription));
        }
    }

    /// Stops a definition. A model keeps what it has learned if that applies to its `successor`.
    fn stop(&mut self, old: &Statement, successor: Option<&Arc<Statement>>) {
        let running = self.operators.by_id.get_mut(&old.id).and_then(|operator| operator.state.take());
        let state: Option<Box<OperatorState>> = running.or_else(|| self.operators.paused_models.remove(&old.id));
        if let Some(state) = state.filter(|_| successor.is_some_and(|new| new.keeps_learning_of(old))) {
            self.operators.paused_models.insert(old.id, state);
        }
        self.operators.suspended.remove(&old.id);
        self.tenures.remove(&old.id);
        self.uninstall(old.id);
    }

    /// Removes a statement's operator, with its state and its place. Returns `None` if it was not running here.
    pub(crate) fn uninstall(&mut self, id: StreamId) -> Option<Arc<Statement>> {
        let statement = self.operators.by_id.remove(&id)?.statement;
        let destination = self.destination(&statement);
        self.operators.collector.throttles.remove(&id);
        for subscription in subscriptions(&statement) {
            self.matcher_at(destination).unsubscribe(subscription.tag);
        }
        if let Some(stage) = destination.and_then(|index| self.stages[index].as_mut()) {
            stage.timers.set(id, None);
        }
        self.leave_place(&statement);
        Some(statement)
    }
}
