//! Finds the statements that take more than their share of a cell's time while others wait.
//!
//! Time is shared among **parties**: a party is an owner, or a statement that has none. A cell that is merely given too
//! many events has no costly party, and slows its publishers down instead.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Activity, Instance, Overrun, Samples, Statement};
use surmise_event::{Text, Timestamp};
use surmise_runtime::CellDriver;

use super::Victims;
use super::waits::Waits;
use crate::context::Context;
use crate::error::NodeError;
use crate::io::{Io, Now};

/// The parties are judged each time that they have taken this long without the cell catching up.
const WINDOW: Duration = Duration::from_millis(100);
/// A party is costly if it takes this long for each event, which is about ten times what an indexed pattern takes.
const COSTLY: Duration = Duration::from_micros(15);
const VERY_COSTLY: Duration = Duration::from_micros(50);
/// How long another owner waits for a very costly party, and a pause or a delete for a costly one.
const SHORT_PATIENCE: Duration = Duration::from_millis(350);
/// How long another owner waits for a costly party, and its own owner's other streams for a very costly one.
const LONG_PATIENCE: Duration = Duration::from_secs(5);
/// A cell is gaining if it reads its shard log this many times as fast as that was written.
const GAINING: f64 = 1.5;
/// The backlog of an outage is nobody's fault, so patience grows by the outage's length, up to this.
const MAX_EXCUSE: Duration = Duration::from_secs(120);
/// An outage's backlog may take this long to reach the cell.
const EXCUSE_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum PartyId {
    Owner(Arc<Text>),
    Unowned(surmise_event::StreamId),
}

impl PartyId {
    fn of(statement: &Statement) -> Self {
        statement.owner.clone().map_or(Self::Unowned(statement.id), Self::Owner)
    }
}

/// One statement's work in a window.
struct Worker<'a> {
    instance: Instance,
    statement: &'a Arc<Statement>,
    time: Duration,
    events: u64,
    /// What most of the time went on.
    activity: Activity,
}

impl Worker<'_> {
    fn cost(&self) -> Duration {
        self.time.div_f64(self.events as f64)
    }
}

/// A party's statements, of which the slowest comes first.
#[derive(Default)]
struct Party<'a>(Vec<Worker<'a>>);

impl<'a> Party<'a> {
    fn time(&self) -> Duration {
        self.0.iter().map(|worker| worker.time).sum()
    }

    /// The time for each event. Many cheap statements add up, and a busy stream does not hide a costly one.
    fn cost(&self) -> Duration {
        let events = self.0.iter().map(|worker| worker.events).fold(1, u64::max);
        self.time().div_f64(events as f64).max(self.0[0].cost())
    }

    /// The statements that have taken about as long as the slowest, and that are costly if any is.
    fn offenders(&self) -> impl Iterator<Item = &Worker<'a>> {
        let least_cost = self.0[0].cost().min(COSTLY);
        self.0.iter().filter(move |worker| worker.time >= self.0[0].time / 4 && worker.cost() >= least_cost)
    }
}

/// A time in which costly parties have taken a third of every window.
struct Episode {
    /// When it began, and when the cell's latest record had been written then.
    began: (Instant, Timestamp),
    waits: Waits,
    /// When a costly statement was first found to be paused or deleted.
    withdrawn_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct WorkGuard {
    window: Samples,
    window_time: Duration,
    episode: Option<Episode>,
    /// The length of the latest outages, and when the last ended.
    excuse: Option<(Duration, Instant)>,
}

impl WorkGuard {
    pub(super) fn charge(&mut self, work: Option<(Instance, Activity)>, time: Duration) {
        *self.window.entry(work).or_default() += time;
        self.window_time += time;
    }

    /// Notes that events could not reach the cell for this long.
    pub(super) fn excuse(&mut self, outage: Duration, now: Now) {
        let earlier = self.excuse.map_or(Duration::ZERO, |(earlier, _)| earlier);
        self.excuse = Some((earlier.max(outage).min(MAX_EXCUSE), now.steady));
    }

    /// Notes that the cell has caught up, so that nobody waits.
    pub(super) fn clear(&mut self, driver: &mut CellDriver, now: Now) {
        self.begin_window(driver);
        self.episode = None;
        self.excuse.take_if(|(_, ended_at)| now.since(*ended_at) > EXCUSE_DELAY);
    }

    fn begin_window(&mut self, driver: &mut CellDriver) {
        self.window.clear();
        self.window_time = Duration::ZERO;
        driver.reset_event_counts();
    }

    /// `written` is when the cell's latest record was appended to its shard log.
    pub(super) fn check(
        &mut self,
        driver: &mut CellDriver,
        written: Timestamp,
        context: &Context,
        now: Now,
        io: &mut Io,
    ) -> Result<Victims, NodeError> {
        if self.window_time < WINDOW {
            return Ok(Victims::new());
        }
        let victims = self.judge(driver, written, context, now, io);
        self.begin_window(driver);
        victims
    }

    fn parties<'a>(&self, driver: &'a CellDriver) -> BTreeMap<PartyId, Party<'a>> {
        let mut parties = BTreeMap::<_, Party<'_>>::new();
        let samples = Vec::from_iter(self.window.iter().filter_map(|(work, time)| Some(((*work)?, *time))));
        for samples in samples.chunk_by(|((a, _), _), ((b, _), _)| a == b) {
            let Some(&((instance, activity), _)) = samples.iter().max_by_key(|(_, time)| *time) else { continue };
            let Some((engine, statement)) = driver.running(instance) else { continue };
            let time = samples.iter().map(|(_, time)| *time).sum();
            let worker = Worker { instance, statement, time, events: engine.event_count(statement).max(1), activity };
            parties.entry(PartyId::of(statement)).or_default().0.push(worker);
        }
        parties.values_mut().for_each(|party| party.0.sort_by_key(|worker| Reverse(worker.time)));
        parties
    }

    fn judge(
        &mut self,
        driver: &CellDriver,
        written: Timestamp,
        context: &Context,
        now: Now,
        io: &mut Io,
    ) -> Result<Victims, NodeError> {
        let parties = self.parties(driver);
        let costly = Vec::from_iter(parties.values().filter(|party| party.cost() >= COSTLY));
        let is_heavy = costly.iter().map(|party| party.time()).sum::<Duration>() >= self.window_time / 3;
        let Some(suspect) = costly.iter().max_by_key(|party| party.time()).filter(|_| is_heavy) else {
            self.episode = None;
            return Ok(Victims::new());
        };
        // A cell that gains on its log, as in a replay, is coping with its statements.
        self.episode.take_if(|Episode { began: (at, then), .. }| {
            written.since(*then).seconds() > GAINING * now.since(*at).as_secs_f64()
        });
        let Episode { waits, withdrawn_at, .. } = self.episode.get_or_insert_with(|| Episode {
            began: (now.steady, written),
            waits: Waits::default(),
            withdrawn_at: None,
        });
        let is_withdrawn =
            |it: &&Worker<'_>| context.node.statement(it.statement.id).is_none_or(|it| !it.status.is_running());
        let withdrawn = costly.iter().flat_map(|party| party.offenders()).filter(is_withdrawn);
        let withdrawn = Vec::from_iter(withdrawn.map(|worker| (worker.instance, Overrun::Withdrawn)));
        if !withdrawn.is_empty() && now.since(*withdrawn_at.get_or_insert(now.steady)) >= SHORT_PATIENCE {
            return Ok(withdrawn);
        }

        let shared = driver.shared();
        waits.update(shared, written, context, now, io)?;
        let excuse = self.excuse.map_or(Duration::ZERO, |(excuse, _)| excuse);
        let is_very_costly = suspect.cost() >= VERY_COSTLY;
        let others = waits.lasting(excuse + if is_very_costly { SHORT_PATIENCE } else { LONG_PATIENCE }, now);
        let own = waits.lasting(if is_very_costly { excuse + LONG_PATIENCE } else { Duration::MAX }, now);
        let slowest = suspect.0[0].statement;
        let is_hurt = |other: &Arc<Statement>| {
            let is_waiting = if other.owner == slowest.owner {
                // A statement of the same streams and owner is a part of the same job.
                own.include(&other.timeline)
                    && !other.timeline.sources.iter().any(|it| slowest.timeline.sources.contains(it))
            } else {
                others.include(&other.timeline)
                    && parties.get(&PartyId::of(other)).is_none_or(|party| party.time() < suspect.time() / 2)
            };
            is_waiting && !other.event_inputs().contains(&slowest.id)
        };
        if others.is_empty() || !shared.all_running().any(is_hurt) {
            return Ok(Victims::new());
        }
        let percent = (100.0 * suspect.time().div_duration_f64(self.window_time)) as u8;
        let micros_per_event = suspect.cost().as_micros() as u64;
        let overrun =
            |it: &Worker<'_>| (it.instance, Overrun::Work { percent, micros_per_event, activity: it.activity });
        Ok(suspect.offenders().map(overrun).collect())
    }
}
