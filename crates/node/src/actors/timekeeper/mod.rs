//! Makes the decisions that all rows must share, from what the dispatchers have committed, and writes them to the
//! row logs: how far time has come, and where each catalog change falls. So cells never need a clock.
//!
//! A change falls at a clean cut. Each partition that it touches is read up to where it ended when the change was
//! noticed, and stops. Once all have, the change is written, and they go on.

mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Change, Escrow, LiveTime, Statement};
use surmise_event::{StreamId, Timestamp, Version};
use surmise_log::{Link, LogError, Operation, Position, Topic, Transaction};

use super::{LONGEST_PAUSE, Post, Worker};
use crate::error::NodeError;
use crate::frame::{Frame, FrameWriter};
use crate::history::sources_touched;
use crate::notes::{self, Plan, Since, Told};
use crate::records::decode;
use crate::shared::{Shared, now};
use crate::source_of;
use watch::Watch;

const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// Every later change waits too, so one waits no longer than this for partitions that are out of reach.
const OPENING_PATIENCE: Duration = Duration::from_secs(10);
const CHANGES_IN_A_STEP: usize = 1_000;

type Plans = BTreeMap<StreamId, Plan>;

pub(crate) struct Timekeeper {
    shared: Arc<Shared>,
    told: Told,
    time: LiveTime,
    escrow: Escrow,
    saved_timelines: Since,
    sources: BTreeMap<StreamId, Watch>,
    /// The next change, and the sources that must stop for it.
    next: Option<(Arc<Change>, BTreeSet<StreamId>)>,
    /// Since when it has waited to hear where a new source begins.
    put_off: Option<Instant>,
    /// How many order-dependent statements each version still has.
    ordered: BTreeMap<Version, usize>,
    board_seen: u64,
    last_tick: Timestamp,
    surveyed: Instant,
    /// Asking for partitions may take a fifth of its time at most.
    next_survey: Instant,
    has_more: bool,
}

/// `None` if the log cannot answer now, which only puts things off.
fn if_available<T>(outcome: Result<T, impl Into<NodeError>>) -> Result<Option<T>, NodeError> {
    match outcome.map_err(Into::into) {
        Err(NodeError::Log(LogError::Unavailable(cause))) => {
            tracing::debug!(cause, "put off");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

fn sources_in(statements: &[Arc<Statement>]) -> impl Iterator<Item = &Arc<Statement>> {
    statements.iter().filter(|statement| statement.source().is_some())
}

impl Timekeeper {
    /// Returns the versions that it leaves with no order-dependent statement.
    fn apply(&mut self, change: &Change) -> Vec<Version> {
        self.told.version = change.version;
        self.time.apply(change, now());
        change
            .added
            .iter()
            .filter(|added| added.needs_order())
            .for_each(|added| *self.ordered.entry(added.version).or_default() += 1);
        let mut emptied = Vec::new();
        for version in change.removed.iter().filter(|removed| removed.needs_order()).map(|removed| removed.version) {
            if *self.ordered.entry(version).and_modify(|count| *count -= 1).or_default() == 0 {
                self.ordered.remove(&version);
                emptied.push(version);
            }
        }
        emptied
    }

    fn read_board(&mut self) -> Result<(), NodeError> {
        for (at, bytes) in self.shared.log.board().news(&mut self.board_seen, |at| matches!(at, Position::Progress(..)))
        {
            if let Position::Progress(id, partition) = at
                && let Some(watch) = self.sources.get_mut(&StreamId(id))
            {
                watch.take_progress(partition, decode(&bytes)?);
            }
        }
        Ok(())
    }

    /// Looks for new partitions. It comes between the dispatchers' news and the marks that follow from it, so no
    /// mark passes an event that was published earlier to a partition that nobody knew.
    fn survey(&mut self) -> Result<(), NodeError> {
        let (is_full, has_news) =
            (self.surveyed.elapsed() > SURVEY_INTERVAL, self.sources.values().any(|watch| watch.has_news));
        let is_asked = |watch: &&mut Watch| is_full || watch.has_news || has_news && watch.is_missing();
        let mut watches: Vec<_> = self.sources.values_mut().filter(is_asked).collect();
        let (log, started) = (&*self.shared.log, Instant::now());
        let topics: Vec<_> = watches.iter().map(|watch| source_of(&watch.statement).topic.as_str()).collect();
        let counts = log.partitions(&topics)?;
        if topics.len() > 8 {
            self.next_survey = Instant::now() + (4 * started.elapsed()).min(SURVEY_INTERVAL);
        }
        for (watch, count) in watches.iter_mut().zip(counts) {
            if let Some(count) = watch.other_count(count) {
                watch.repartition(log, count, self.told.version)?;
            }
        }
        self.surveyed = if is_full { started } else { self.surveyed };
        Ok(())
    }

    fn move_time(&mut self, frames: &mut FrameWriter) {
        let now = now();
        let pause = now.since(std::mem::replace(&mut self.last_tick, now)).seconds();
        if !(0.0..LONGEST_PAUSE.as_secs_f64()).contains(&pause) || self.shared.log.link() != Link::Up {
            self.time.forget_silence();
        }
        self.sources.values_mut().for_each(|watch| watch.tell(&mut self.time));
        let marks = self.escrow.release(self.time.tick(now), |id| self.sources.get(&id).map(Watch::promise));
        if !marks.is_empty() {
            frames.send_to_all(&Frame::Marks(marks));
        }
    }

    /// The next change if it can be made now, with a plan for each source that it gives a topic.
    fn next_change(&mut self) -> Result<Option<(Arc<Change>, Plans)>, NodeError> {
        if self.next.is_none() {
            self.next =
                self.shared.change_after(self.told.version)?.map(|change| (change.clone(), sources_touched(&change)));
            // A topic may have been made since the last look, and what it holds comes before the change.
            let is_touched = |id: &StreamId| self.next.as_ref().is_some_and(|(_, touched)| touched.contains(id));
            let mut missing =
                self.sources.iter_mut().filter(|(id, watch)| watch.is_missing() && is_touched(id)).peekable();
            if missing.peek().is_some() {
                missing.for_each(|(_, watch)| watch.has_news = true);
                self.has_more = true;
                return Ok(None);
            }
        }
        let Some((change, touched)) = &self.next else { return Ok(None) };
        if !touched.iter().filter_map(|id| self.sources.get(id)).all(|watch| watch.is_ready_for(change.version)) {
            return Ok(None);
        }
        let (log, mut plans) = (&*self.shared.log, BTreeMap::new());
        for source in sources_in(&change.added) {
            let old = self.sources.get(&source.id);
            if old.is_none_or(|old| crate::topic_of(log, &old.statement, 0) != crate::topic_of(log, source, 0)) {
                let must_not_wait = self.put_off.is_some_and(|since| since.elapsed() > OPENING_PATIENCE);
                let plan = Watch::first_plan(log, source, change.version, old.map(|old| &old.plan), must_not_wait);
                let Some(plan) = if_available(plan)? else {
                    self.put_off.get_or_insert_with(Instant::now);
                    return Ok(None);
                };
                plans.insert(source.id, plan);
            }
        }
        self.put_off = None;
        Ok(self.next.take().map(|(change, _)| (change, plans)))
    }

    fn make_cut(&mut self, change: &Change, mut plans: Plans, transaction: &mut Transaction) -> Result<(), NodeError> {
        transaction.extend(self.apply(change).into_iter().map(|version| Operation::Clear(Position::Since(version.0))));
        let log = &*self.shared.log;
        for source in change.dropped().filter(|statement| statement.source().is_some()) {
            self.sources.remove(&source.id);
            transaction.extend([
                Operation::Clear(Position::Plan(source.id.0)),
                Operation::Delete(Topic::Filters(source.id.0)),
            ]);
            transaction.extend(source.replay.is_none().then(|| Operation::Delete(crate::topic_of(log, source, 0))));
        }
        for source in sources_in(&change.added) {
            match plans.remove(&source.id) {
                Some(plan) => {
                    drop(self.sources.insert(source.id, Watch::new(source.clone(), plan, false, log.board())?))
                }
                None => drop(self.sources.entry(source.id).and_modify(|watch| watch.statement = source.clone())),
            }
        }
        let mut timelines = BTreeSet::new();
        change.added.iter().filter(|added| added.needs_order()).for_each(|added| _ = timelines.insert(&added.timeline));
        let since: Since = Vec::from_iter(timelines.into_iter().filter_map(|timeline| {
            let begins = timeline.sources.iter().filter_map(|id| self.sources.get(id)?.plan.begins).max();
            Some((timeline.clone(), self.time.horizon(timeline).max(begins)?))
        }));
        transaction.extend((!since.is_empty()).then(|| notes::set(Position::Since(change.version.0), &since)));
        Ok(())
    }

    fn write_plans(&mut self, transaction: &mut Transaction) {
        let waits = self.time.waits(|id| self.sources.get(&id).map(Watch::promise));
        for (&id, watch) in &mut self.sources {
            (watch.plan.wanted, watch.plan.newest) = (self.time.wanted_promise(id), self.time.newest(id));
            watch.plan.wait = waits.get(&id).copied();
            transaction.extend(watch.take_news().map(|plan| notes::set(Position::Plan(id.0), plan)));
        }
        let timelines = self.time.save_timelines();
        if timelines != self.saved_timelines {
            transaction.push(notes::set(Position::Timelines, &timelines));
            self.saved_timelines = timelines;
        }
    }
}

impl Worker for Timekeeper {
    type Seat = ();

    fn recover(Post { shared, .. }: Post, (): ()) -> Result<Self, NodeError> {
        let (time, escrow, sources, ordered) = Default::default();
        let mut timekeeper = Self {
            shared: shared.clone(),
            told: shared.note(Position::Timekeeper)?.unwrap_or_default(),
            time,
            escrow,
            saved_timelines: shared.note(Position::Timelines)?.unwrap_or_default(),
            sources,
            next: None,
            put_off: None,
            ordered,
            board_seen: 0,
            last_tick: now(),
            surveyed: Instant::now(),
            next_survey: Instant::now(),
            has_more: false,
        };
        let mut sources = BTreeMap::new();
        for change in shared.changes_up_to(timekeeper.told.version)? {
            timekeeper.apply(&change);
            sources_in(&change.removed).for_each(|source| _ = sources.remove(&source.id));
            sources.extend(sources_in(&change.added).map(|source| (source.id, source.clone())));
        }
        for (id, source) in sources {
            let missing = || NodeError::Damaged(format!("the stream `{}` has no position", source.name()));
            let plan: Plan = shared.note(Position::Plan(id.0))?.ok_or_else(missing)?;
            timekeeper.time.hear(id, [plan.wanted.mark; 2], plan.newest, None);
            timekeeper.sources.insert(id, Watch::new(source, plan, true, shared.log.board())?);
        }
        timekeeper.time.load_timelines(&timekeeper.saved_timelines);
        Ok(timekeeper)
    }

    fn step(&mut self) -> Result<Transaction, NodeError> {
        let (mut frames, mut transaction, told) = (FrameWriter::new(&*self.shared.log), Transaction::new(), self.told);
        self.has_more = false;
        self.read_board()?;
        if Instant::now() < self.next_survey || if_available(self.survey())?.is_none() {
            return Ok(transaction);
        }
        let budget = self.shared.settings.budget;
        if self.told.budget.replace(budget) != Some(budget) {
            frames.send_to_all(&Frame::Budget(budget));
        }
        self.move_time(&mut frames);
        for _ in 0..CHANGES_IN_A_STEP {
            let Some((change, plans)) = self.next_change()? else { break };
            self.make_cut(&change, plans, &mut transaction)?;
            frames.send_to_all(&Frame::Catalog(change.version));
            self.has_more = true;
        }
        self.write_plans(&mut transaction);
        transaction.extend(frames.finish().0);
        transaction.extend((self.told != told).then(|| notes::set(Position::Timekeeper, &self.told)));
        Ok(transaction)
    }

    fn may_rest(&self) -> bool {
        self.next.is_none() && !self.has_more
    }

    fn committed(&mut self) -> bool {
        self.has_more
    }
}
