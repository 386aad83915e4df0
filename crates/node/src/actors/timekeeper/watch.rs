//! What the timekeeper knows of one source: its partitions, and what their dispatchers have said of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{LiveTime, Promise, Statement};
use surmise_event::{Timestamp, Version};
use surmise_lang::plan::Start;
use surmise_log::{At, Board, Log, LogError};

use crate::actors::LONGEST_PAUSE;
use crate::error::NodeError;
use crate::notes::{Opening, Plan, Progress};
use crate::shared::now;
use crate::source_of;

/// A broker may not know of a topic for a moment, and taking it for deleted would have it read again.
const GONE_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Watch {
    pub(super) statement: Arc<Statement>,
    pub(super) plan: Plan,
    /// As the board has it.
    saved: Option<Plan>,
    partitions: Vec<Progress>,
    /// Whether a dispatcher has said something that time has yet to hear.
    pub(super) has_news: bool,
    spoke_at: Option<Timestamp>,
    /// If its partitions are quiet and owe a promise: the last that they gave, and since when.
    owing: Option<(Promise, Instant)>,
    shrunk: Option<Instant>,
    is_forbidden: bool,
    /// It has partitions that could not be opened yet.
    is_blind: bool,
}

impl Watch {
    pub(super) fn new(statement: Arc<Statement>, plan: Plan, is_saved: bool, board: &Board) -> Result<Self, NodeError> {
        let (partitions, saved) = (plan.all_progress(board, statement.id)?, is_saved.then(|| plan.clone()));
        Ok(Self {
            statement,
            plan,
            saved,
            partitions,
            has_news: true,
            spoke_at: None,
            owing: None,
            shrunk: None,
            is_forbidden: false,
            is_blind: false,
        })
    }

    /// Finds where a new source begins, or one that has been given another topic. If that `must_not_wait` for
    /// partitions that are out of reach, it is found later, by the time.
    pub(super) fn first_plan(
        log: &dyn Log,
        statement: &Statement,
        version: Version,
        old: Option<&Plan>,
        must_not_wait: bool,
    ) -> Result<Plan, LogError> {
        let source = source_of(statement);
        let (at, begins) = match source.start {
            Start::Now => (At::Readable, Some(now())),
            Start::Earliest => (At::Start, None),
            Start::At(time) => (At::Time(time.micros()), Some(time)),
            Start::Ago(length) => {
                (At::Time(now().minus(length).micros()), Some(now().minus(length).max(Timestamp::EARLIEST)))
            }
        };
        let find = || {
            let Some(count) = log.partitions(&[&source.topic])?[0] else { return Ok(None) };
            log.offsets(&Vec::from_iter((0..count).map(|partition| crate::topic_of(log, statement, partition))), at)
                .map(Some)
        };
        let found = match find() {
            Err(LogError::Unavailable(_)) if must_not_wait => None,
            found => found?,
        };
        let (is_unseen, offsets) = (found.is_none(), found.unwrap_or_default());
        let promise = old.map_or(Promise::NONE, |old| old.wanted);
        let epoch = old.map_or(0, |old| old.epoch + 1);
        Ok(Plan {
            epoch,
            version,
            unseen_from: is_unseen.then(|| begins.unwrap_or(Timestamp::EARLIEST)),
            begins: begins.filter(|_| is_unseen || offsets.iter().any(|&offset| offset > 0)),
            partitions: offsets.into_iter().map(|offset| Opening { epoch, offset, promise, version }).collect(),
            wanted: promise,
            newest: Timestamp::BEGINNING,
            wait: None,
        })
    }

    /// Takes how many partitions the topic has, and returns that if others are being read.
    pub(super) fn other_count(&mut self, count: Option<u32>) -> Option<u32> {
        if !std::mem::replace(&mut self.is_forbidden, count.is_none()) && count.is_none() {
            let (stream, topic) = (self.statement.name(), &source_of(&self.statement).topic);
            tracing::error!(stream, %topic, "Kafka does not let this user read the topic");
        }
        self.plan.unseen_from.take_if(|_| count == Some(0));
        let known = self.partitions.len() as u32;
        self.is_blind &= count > Some(known);
        self.shrunk = count.filter(|&count| count < known).map(|_| self.shrunk.unwrap_or_else(Instant::now));
        count.filter(|&count| count > known || self.shrunk.is_some_and(|since| since.elapsed() > GONE_AFTER))
    }

    /// New partitions are read from their start. With fewer than before, the topic is gone or has been made anew.
    pub(super) fn repartition(&mut self, log: &dyn Log, count: u32, version: Version) -> Result<(), NodeError> {
        let (stream, topic) = (self.statement.name(), &source_of(&self.statement).topic);
        if (count as usize) < self.partitions.len() {
            tracing::warn!(stream, %topic, left = count, "partitions are gone; should they come back, they are read from their start");
            self.plan.epoch += 1;
            self.plan.partitions.truncate(count as usize);
            self.partitions.truncate(count as usize);
        }
        let new = self.partitions.len() as u32..count;
        let topics: Vec<_> = new.clone().map(|partition| crate::topic_of(log, &self.statement, partition)).collect();
        let offsets =
            match log.offsets(&topics, self.plan.unseen_from.map_or(At::Start, |time| At::Time(time.micros()))) {
                Err(LogError::Unavailable(cause)) => {
                    if !std::mem::replace(&mut self.is_blind, true) {
                        tracing::warn!(stream, cause, "a partition is out of reach, so the stream's time waits");
                    }
                    return Ok(());
                }
                offsets => offsets?,
            };
        self.is_blind = false;
        self.plan.unseen_from = None;
        for (partition, offset) in new.zip(offsets) {
            self.plan.partitions.push(Opening { epoch: self.plan.epoch, offset, promise: self.plan.wanted, version });
            self.partitions.push(self.plan.progress(log.board(), self.statement.id, partition)?);
        }
        if count > 0 {
            tracing::info!(stream, %topic, partitions = count, "reading a topic");
        }
        (self.has_news, self.shrunk) = (true, None);
        Ok(())
    }

    pub(super) fn is_missing(&self) -> bool {
        self.partitions.is_empty()
    }

    pub(super) fn take_progress(&mut self, partition: u32, progress: Progress) {
        let Some(known) = self.partitions.get_mut(partition as usize).filter(|known| known.epoch == progress.epoch)
        else {
            return;
        };
        if known.is_quiet && !progress.is_quiet {
            self.spoke_at = Some(Timestamp::END);
        } else if progress.events > known.events {
            self.spoke_at = self.spoke_at.max(progress.time.spoke_at);
        }
        (*known, self.has_news) = (progress, true);
    }

    /// A stream's mark is the least of its partitions that are not quiet, or else the highest of all.
    pub(super) fn tell(&mut self, time: &mut LiveTime) {
        let marks = |is_quiet| {
            let partitions = self.partitions.iter().filter(move |partition| partition.is_quiet == is_quiet);
            partitions.map(|partition| partition.time.promise.mark)
        };
        let (least_active, highest_quiet) = (marks(false).min(), marks(true).max());
        let promise = self.promise();
        let is_owing = least_active.is_none() && !promise.covers(self.plan.wanted);
        self.owing =
            is_owing.then(|| self.owing.filter(|(last, _)| *last == promise).unwrap_or((promise, Instant::now())));
        // Its dispatcher is down, so nobody knows whether the stream is silent.
        let is_unheard = self.owing.is_some_and(|(_, since)| since.elapsed() > LONGEST_PAUSE);
        let newest = self.partitions.iter().map(|partition| partition.time.newest).max();
        let (id, never) = (self.statement.id, Timestamp::BEGINNING);
        let spoke_at = self.spoke_at.take().max(is_unheard.then_some(Timestamp::END));
        let mark = least_active.or(highest_quiet).filter(|_| !self.is_blind);
        let lead = self.partitions.iter().map(|partition| partition.time.promise.mark).max();
        time.hear(id, [mark, lead].map(|mark| mark.unwrap_or(never)), newest.unwrap_or(never), spoke_at);
        if least_active.is_some() || self.is_forbidden || self.is_blind || self.plan.unseen_from.is_some() {
            time.expect(id);
        }
        self.has_news = false;
    }

    pub(super) fn promise(&self) -> Promise {
        self.partitions.iter().fold(Promise::ALL, |least, partition| least.least(partition.time.promise))
    }

    pub(super) fn is_ready_for(&self, version: Version) -> bool {
        self.partitions.iter().all(|partition| partition.ready_for >= version)
    }

    /// Its plan, if the board must hear of it.
    pub(super) fn take_news(&mut self) -> Option<&Plan> {
        (self.saved.as_ref() != Some(&self.plan)).then(|| &*self.saved.insert(self.plan.clone()))
    }
}
