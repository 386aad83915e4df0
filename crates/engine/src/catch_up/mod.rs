//! The private engine of a catch-up.
//!
//! The private engine has the catch-up's members, and the same watermarks as the shared one once it has all the kept
//! events. Each row is either **live** or from before that. The inputs' live rows come from the shared engines, and the
//! targets' live rows go there. All other rows stay among the private engines. So once time has passed the last of
//! those, the shared stages hold the same events as the private ones, and only the targets' state has to move.

mod handover;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use surmise_event::{Event, Header, Order, Origin, StreamId, Timestamp, Version};
use surmise_matcher::Overrun;

use crate::catalog::{CatchUp, CatchUpId, Change, Part, Statement, Timeline};
use crate::engine::Engine;
use crate::grid::Grid;
use crate::output::{Forward, Output};
use crate::row::Row;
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

impl Progress {
    /// The progress for a cell of the next grid, whose other cells have yet to hear how far it has drained.
    pub(crate) fn for_next_grid(&self) -> Self {
        Self { drained_depth: 0, ..self.clone() }
    }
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
            if !ordered.all(|it| self.has_reached(&it.timeline, depth, watermark_for(last.horizon(it), it))) {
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

    /// Whether the shared engine's statements of this depth have been told that the timeline has come so far.
    fn has_reached(&self, timeline: &Timeline, depth: u8, watermark: Timestamp) -> bool {
        self.watermarks.of_shared(timeline, depth, self.grid) >= watermark
    }

    /// Whether a replaced definition has finished the events that came before its successor.
    fn has_finished(&self, statement: &Statement) -> bool {
        let mut awaited = self.tenures.get(&statement.id).into_iter().flat_map(|tenure| &tenure.finished_at);
        awaited.all(|(timeline, watermark)| self.has_reached(timeline, statement.timeline.depth, *watermark))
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
