//! The private engine of a catch-up, and how the shared engine hands statements to it and takes them back.
//!
//! The private engine has the catch-up's members, and the same watermarks as the shared one once it has all the kept
//! events. Each row is either **live** or from before that. The inputs' live rows come from the shared engines, and the
//! targets' live rows go there. All other rows stay among the private engines. So once time has passed the last of
//! those, the shared stages hold the same events as the private ones, and only the targets' state has to move.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use surmise_event::{Event, Header, Order, Origin, StreamId, Timestamp, Version};
use surmise_matcher::Overrun;

use crate::catalog::{CatchUp, CatchUpId, Change, Part, Statement, Timeline};
use crate::engine::Engine;
use crate::grid::Grid;
use crate::operator::subscriptions;
use crate::output::{Forward, Output};
use crate::row::Row;
use crate::tenure::{Boundary, Tenure};
use crate::watermark::WatermarkScope;

/// An offset in each partition of some sources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offsets(pub BTreeMap<StreamId, Vec<u64>>);

impl Offsets {
    /// A partition that is not listed starts at 0.
    pub fn of(&self, source: StreamId, partition: u32) -> u64 {
        self.0.get(&source).and_then(|offsets| offsets.get(partition as usize)).copied().unwrap_or(0)
    }

    pub fn is_passed_by(&self, origin: Origin) -> bool {
        origin.offset >= self.of(origin.source, origin.partition)
    }
}

/// Where things stood at the barrier that ends a round of a catch-up's reading. The coordinator decides it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Round {
    /// The events before these offsets came before the barrier.
    pub offsets: Offsets,
    /// The time from which the targets' rows are theirs, and not their predecessors'. Only the first round's counts.
    pub cut: Timestamp,
    /// For each timeline, a time after its every event, row and watermark so far.
    pub horizons: BTreeMap<Timeline, Timestamp>,
    /// Whether the later events are to be taken live, and not read in another round.
    pub is_last: bool,
}

impl Round {
    fn horizon(&self, statement: &Statement) -> Timestamp {
        self.horizons.get(&*statement.timeline).copied().unwrap_or(Timestamp::BEGINNING)
    }

    /// Whether the row is of an event or a time after the barrier.
    fn precedes(&self, member: &Member, row: &Order) -> bool {
        if member.is_immediate {
            self.offsets.is_passed_by(row.origin)
        } else {
            row.time >= self.horizon(&member.statement)
        }
    }

    /// The boundary between a definition and the one that this round's catch-up has in its place.
    fn boundary(&self, are_both_immediate: bool) -> Boundary {
        if are_both_immediate { Boundary::Offsets(self.offsets.clone()) } else { Boundary::Time(self.cut) }
    }
}

/// The watermark at which a statement has emitted all its rows before this time.
fn watermark_for(time: Timestamp, statement: &Statement) -> Timestamp {
    let lag = statement.query().map(|query| query.watermark_lag()).filter(|_| time > Timestamp::BEGINNING);
    lag.map_or(time, |lag| time.plus(lag))
}

/// The statements that give each row as its event arrives. Each must come after its inputs.
fn immediate_among<'a>(statements: impl Iterator<Item = &'a Arc<Statement>>) -> HashSet<StreamId> {
    let mut immediate = HashSet::default();
    for statement in statements.filter(|statement| !statement.needs_order()) {
        if statement.event_inputs().iter().all(|input| immediate.contains(input)) {
            immediate.insert(statement.id);
        }
    }
    immediate
}

struct Member {
    statement: Arc<Statement>,
    part: Part,
    is_immediate: bool,
}

/// What a snapshot has of a private engine besides what every engine has.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    first: Option<Round>,
    last: Option<Round>,
    /// The members up to this depth have made all their rows that are not live, in this cell.
    drained_depth: u8,
}

pub(crate) struct Private {
    pub(crate) id: CatchUpId,
    members: HashMap<StreamId, Member>,
    has_fresh_targets: bool,
    pub(crate) progress: Progress,
}

impl Private {
    fn set_members(&mut self, catch_up: &CatchUp) {
        let immediate = immediate_among(catch_up.statements());
        let member = |(statement, part): &(Arc<Statement>, Part)| {
            (
                statement.id,
                Member { statement: statement.clone(), part: *part, is_immediate: immediate.contains(&statement.id) },
            )
        };
        self.members = catch_up.members.iter().map(member).collect();
        self.has_fresh_targets = catch_up.targets().any(|(_, target)| target.is_fresh);
    }

    /// Events and rows from before the catch-up have the version 0, which hides them from a fresh target.
    pub(crate) fn since(&self, statement: &Statement) -> Version {
        let is_fresh =
            self.members.get(&statement.id).is_some_and(|it| matches!(it.part, Part::Target(it) if it.is_fresh));
        Version(is_fresh.into())
    }

    fn is_live(&self, member: &Member, row: &Order) -> bool {
        self.progress.last.as_ref().is_some_and(|last| last.precedes(member, row))
    }
}

/// The methods of a private engine.
impl Engine {
    /// Takes the barrier of a change, after which the catch-up is `catch_up`. `round` is set if the change begins one.
    pub fn follow(&mut self, catch_up: &CatchUp, version: Version, round: Option<&Round>, output: &mut Output) {
        let Some(private) = &mut self.private else { return };
        let old = HashMap::from_iter(private.members.values().map(|it| (it.statement.id, it.statement.clone())));
        let new = HashMap::from_iter(catch_up.statements().map(|statement| (statement.id, statement.clone())));
        let missing_from = |others: &HashMap<_, Arc<Statement>>, it: &Arc<Statement>| {
            others.get(&it.id).is_none_or(|other| !Arc::ptr_eq(other, it))
        };
        let mut change =
            Change::of(version, catch_up.statements().filter(|it| missing_from(&old, it)).cloned().collect());
        change.removed.extend(old.values().filter(|it| missing_from(&new, it)).cloned());
        change.removed.sort_by_key(|statement| statement.id);
        private.set_members(catch_up);
        if let Some(round) = round {
            private.progress.first.get_or_insert_with(|| round.clone());
            private.progress.last = round.is_last.then(|| round.clone());
        }
        self.apply(&change, output);
    }

    /// Takes the barrier of a change that leaves the catch-up as it is.
    pub fn pass_barrier(&mut self, version: Version) {
        self.operators.collector.factory.version = version;
    }

    /// Whether the catch-up takes live events by now.
    pub fn is_in_last_round(&self) -> bool {
        self.private.as_ref().is_some_and(|private| private.progress.last.is_some())
    }

    pub fn is_live_row(&self, row: &Order) -> bool {
        let Some(private) = &self.private else { return false };
        private.members.get(&row.stream).is_some_and(|member| private.is_live(member, row))
    }

    /// Whether the catch-up needs this event or row, which has come for the shared engine.
    pub fn taps(&self, event: &Header) -> bool {
        self.readers.of(event).next().is_some() && self.is_live_row(&event.order)
    }

    /// Sets aside what the models among these statements have learned here, since they are paused.
    pub fn keep_learning_for(&mut self, paused: &[Arc<Statement>]) {
        for new in paused {
            let operator = self.operators.by_id.get_mut(&new.id).filter(|old| new.keeps_learning_of(&old.statement));
            self.operators.paused_models.extend(operator.and_then(|it| it.state.take()).map(|state| (new.id, state)));
        }
    }

    pub(crate) fn publish_privately(&mut self, row: Row, has_tenure: bool, output: &mut Output) {
        let Some(private) = &self.private else { return };
        let Some(member) = private.members.get(&row.statement.id) else { return };
        let is_emitted = has_tenure && member.part != Part::Input;
        let id = private.id;
        if !private.is_live(member, row.event.order()) {
            let is_earlier = |first: &Round| !first.precedes(member, row.event.order());
            let event = match &private.progress.first {
                Some(first) if private.has_fresh_targets && is_earlier(first) => Event::new(
                    Header { version: Version(0), ..*row.event.header() },
                    row.event.values().iter().cloned(),
                ),
                _ => row.event.clone(),
            };
            self.route(&row, &event, |shard, event| Forward::PrivateEvent(id, shard, event), output);
        } else if is_emitted {
            self.route(&row, &row.event, Forward::Event, output);
        }
        output.rows.extend(is_emitted.then_some(row));
    }

    /// Tells the other cells of each further depth whose members have made all their rows that are not live.
    pub(crate) fn relay_drained(&mut self, output: &mut Output) {
        while let Some(private) = &self.private
            && let Some(last) = &private.progress.last
            && let depth = private.progress.drained_depth + 1
            && depth <= self.max_depth()
            && self.watermarks.is_live(depth, self.grid)
            && (depth == 1
                || self.grid == Grid::SINGLE
                || self.watermarks.of_scope(WatermarkScope::Drained, depth, self.grid) == Timestamp::END)
        {
            let statements = private.members.values().map(|member| &member.statement);
            let mut ordered =
                statements.filter(|it| it.timeline.depth == depth && it.needs_order() && it.status.is_running());
            if !ordered.all(|it| self.has_reached(it, watermark_for(last.horizon(it), it))) {
                return;
            }
            if depth < self.max_depth() {
                self.send_watermarks(depth + 1, vec![(WatermarkScope::Drained, Timestamp::END)], output);
            }
            if let Some(private) = &mut self.private {
                private.progress.drained_depth = depth;
            }
        }
    }

    fn has_reached(&self, statement: &Statement, watermark: Timestamp) -> bool {
        self.watermarks.of_shared(&statement.timeline, self.grid) >= watermark
    }

    /// Whether a replaced definition has finished the events that came before its successor.
    fn has_finished(&self, statement: &Statement) -> bool {
        let finished_at = self.tenures.get(&statement.id).and_then(|tenure| tenure.finished_at);
        finished_at.is_none_or(|watermark| self.has_reached(statement, watermark))
    }

    /// The statements that a private engine's overruns suspend. A target cannot go on without its inputs.
    pub fn suspended_targets(&self) -> Vec<(StreamId, Overrun)> {
        let Some(private) = self.private.as_ref().filter(|_| !self.operators.suspended.is_empty()) else {
            return Vec::new();
        };
        let mut members = Vec::from_iter(private.members.values());
        members.sort_by_key(|member| member.statement.timeline.depth);
        let mut stopped = HashMap::default();
        let mut targets = Vec::new();
        for Member { statement, part, .. } in members {
            let of_copy = statement.event_inputs().into_iter().find_map(|input| stopped.get(&input).copied());
            let Some(overrun) = self.operators.suspended.get(&statement.id).copied().or(of_copy) else { continue };
            match part {
                Part::Input => _ = stopped.insert(statement.id, overrun),
                Part::Target(target) => targets.extend(target.successor.is_none().then_some((statement.id, overrun))),
            }
        }
        targets
    }
}

/// The methods of the shared engine.
impl Engine {
    /// Makes the private engine of a catch-up that this engine has just been told of. Call `follow` on it next.
    pub fn private_engine(&mut self, catch_up: &CatchUp) -> Self {
        let mut engine = Self::for_cell(self.grid, self.cell, self.budget);
        engine.job_pool = self.job_pool.clone();
        engine.operators.slice_rows = self.operators.slice_rows;
        if self.counts_steps {
            engine.enable_inspection(self.operators.collector.tracer.as_ref().map_or(0, |tracer| tracer.max_bytes / 4));
        }
        engine.watermarks = self.watermarks.clone();
        engine.watermarks.is_private = true;
        engine.tables = self.tables.lend(catch_up, self.grid.shards);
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
        let was_immediate = immediate_among(catch_up.retiring_program().added.iter());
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
            let boundary = round.boundary(immediate.contains(&new.id) && predecessor.as_ref().is_none_or(|it| it.1));
            private.tenures.entry(new.id).or_default().from = Some(boundary.clone());
            if let Some((old, _, engine)) = predecessor {
                let tenure = engine.tenures.entry(old.id).or_default();
                tenure.until = Some(boundary);
                tenure.finished_at = old.needs_order().then(|| watermark_for(round.cut.min(round.horizon(&old)), &old));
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
