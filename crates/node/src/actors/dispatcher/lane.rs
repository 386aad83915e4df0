//! One partition of one source: reads it, and decides when it is quiet or too far ahead.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Promise, Statement};
use surmise_event::{Timestamp, Version};
use surmise_log::{Feed, Fetched, LogError, Reader, Topic};
use surmise_payload::Schemas;

use super::intake::Intake;
use super::outbox::{Outbox, Sender};
use super::witness::Witness;
use crate::dead_letter::{DeadLetter, Reason, Whence};
use crate::error::NodeError;
use crate::notes::{Plan, Progress};
use crate::settings::Settings;
use crate::shared::now;
use crate::source_of;

/// Events ahead of the clock wait for it, and holding up their stream would not release them. So when too many
/// are waiting, no more are taken than clocks that differ a little can explain.
const MOST_AHEAD_WHEN_CROWDED: surmise_event::Duration = surmise_event::Duration::from_secs(10);
/// A change waits this long for the events that were published before it. Then it comes in the middle of them.
const CUT_PATIENCE: Duration = Duration::from_secs(5);
/// A shorter pause is only the timekeeper's answer on its way.
const HELD_UP_AFTER: Duration = Duration::from_secs(1);

/// After the log has not said where a partition ends, it is not asked again for this long.
const UNANSWERED_FOR: Duration = Duration::from_secs(3);

/// The log's answer to where the partition ends, with what the timekeeper wanted when it was asked.
#[derive(Clone, Copy)]
struct Word {
    end: u64,
    wanted: Promise,
}

/// A catalog version that the partition is to stop for.
struct Cut {
    version: Version,
    noticed: Instant,
    end: Option<u64>,
}

pub(super) struct Lane {
    pub(super) statement: Arc<Statement>,
    partition: u32,
    pub(super) topic: Topic,
    pub(super) intake: Intake,
    feed: Box<dyn Feed>,
    /// What has been read and not yet sent on, and whether in this step it may be.
    fetched: Option<Fetched>,
    is_open: bool,
    pub(super) witness: Witness,
    pub(super) plan: Arc<Plan>,
    pub(super) progress: Progress,
    /// As the board has it.
    saved: Progress,
    heard: Instant,
    /// Edges may be holding its readings back, so a silence of up to a heartbeat is none.
    is_quietened: bool,
    /// One that the partition has yet to be read up to.
    word: Option<Word>,
    pub(super) end: u64,
    cut: Option<Cut>,
    /// How many events of each batch may be waiting in the cells, by the latest time in it.
    waiting: BTreeMap<Timestamp, u64>,
    /// So many wait that it may take no more than it must.
    is_crowded: bool,
    paused: Option<Instant>,
    unanswered: Option<Instant>,
}

impl Lane {
    pub(super) fn open(
        statement: Arc<Statement>,
        partition: u32,
        topic: Topic,
        plan: Arc<Plan>,
        saved: Progress,
        schemas: &Arc<Schemas>,
        reader: &mut dyn Reader,
    ) -> Result<Self, NodeError> {
        Ok(Self {
            intake: Intake::new(&statement, schemas),
            feed: reader.open(topic.clone(), saved.offset)?,
            fetched: None,
            is_open: false,
            witness: Witness::default(),
            statement,
            partition,
            topic,
            plan,
            // Nobody was listening in the meantime.
            progress: Progress { is_quiet: false, ..saved },
            saved,
            heard: Instant::now(),
            is_quietened: false,
            word: None,
            end: saved.offset,
            cut: None,
            waiting: [(saved.time.newest, saved.waiting)].into(),
            is_crowded: false,
            paused: None,
            unanswered: None,
        })
    }

    pub(super) fn redefine(&mut self, statement: &Arc<Statement>, schemas: &Arc<Schemas>) {
        if !Arc::ptr_eq(&self.statement, statement) {
            (self.intake, self.statement) = (Intake::new(statement, schemas), statement.clone());
        }
    }

    fn count_waiting(&mut self, settings: &Settings) {
        let passed = self.plan.wait.map_or(Timestamp::END, |(passed, _)| passed);
        while let Some(batch) = self.waiting.first_entry().filter(|batch| *batch.key() < passed) {
            self.progress.waiting -= batch.remove();
        }
        self.is_crowded =
            self.progress.waiting > (settings.max_waiting_events / self.plan.partitions.len().max(1)) as u64;
    }

    /// Takes what has come, if it may, and returns how many bytes that is.
    pub(super) fn fetch(
        &mut self,
        most_bytes: usize,
        settings: &Settings,
        reader: &mut dyn Reader,
        outbox: &mut Outbox<'_>,
    ) -> Result<usize, NodeError> {
        self.count_waiting(settings);
        // The slowest partition is never ahead, so one is always read.
        let is_ahead = self.plan.wait.is_some_and(|(passed, _)| self.progress.time.promise.mark > passed);
        self.paused = (self.is_crowded && is_ahead).then(|| self.paused.unwrap_or_else(Instant::now));
        let is_held_up = self.paused.is_some_and(|since| since.elapsed() > HELD_UP_AFTER);
        if is_held_up && !self.progress.is_held_up {
            let (stream, partition) = (self.statement.name(), self.partition);
            tracing::warn!(stream, partition, "too many events wait for slower ones, so a partition is held up");
        }
        self.progress.is_held_up = is_held_up;
        // That time counts only while some statement is on the timeline that has reached it.
        self.progress.time.promise.overtaken_to = self.progress.ever_overtaken_to.min(self.plan.wanted.overtaken_to);
        self.is_open = self.paused.is_none() && self.progress.ready_for <= outbox.version;
        if self.is_open && self.fetched.is_none() {
            match self.feed.read(most_bytes) {
                Err(LogError::Gap { wanted, kept }) => self.skip_gap(wanted, kept, reader, outbox)?,
                fetched => self.fetched = Some(fetched?).filter(|fetched| fetched.next > self.progress.offset),
            }
        }
        if let Some(fetched) = self.fetched.as_ref().filter(|_| self.is_open)
            && !self.intake.is_ready_for(fetched, self.statement.name(), self.partition)
        {
            (self.is_open, self.end) = (false, self.end.max(fetched.next));
            return Ok(0);
        }
        Ok(self.fetched.as_ref().map_or(0, Fetched::byte_len))
    }

    pub(super) fn has_fetched(&self) -> bool {
        self.is_open && self.fetched.is_some()
    }

    /// Sends on what was fetched, and returns how many bytes that is.
    pub(super) fn send_on(&mut self, settings: &Settings, outbox: &mut Outbox<'_>) -> usize {
        let is_open = self.is_open;
        let Some(fetched) = self.fetched.take_if(|_| is_open) else { return 0 };
        for &offset in &fetched.unreadable {
            let cause = "its batch cannot be decompressed: it is damaged, or larger than receive.message.max.bytes";
            self.report_loss(Reason::Malformed, offset, cause, outbox);
        }
        if !fetched.is_empty() {
            let most_ahead = if self.is_crowded { MOST_AHEAD_WHEN_CROWDED } else { settings.most_ahead };
            let Self { statement: stream, partition, intake: Intake { decoder, .. }, progress, .. } = self;
            let most_ahead = most_ahead.min(settings.most_ahead);
            let (sent, latest) =
                outbox.take(&fetched, Sender { stream, partition: *partition, decoder, progress, most_ahead });
            progress.waiting += sent;
            *self.waiting.entry(latest).or_default() += sent;
            if progress.time.spoke_at >= Some(progress.time.promise.overtaken_to) {
                self.forget_silence();
            }
        }
        (self.progress.offset, self.end) = (fetched.next, self.end.max(fetched.next));
        fetched.byte_len()
    }

    pub(super) fn skip_gap(
        &mut self,
        wanted: u64,
        kept: std::ops::Range<u64>,
        reader: &mut dyn Reader,
        outbox: &mut Outbox<'_>,
    ) -> Result<(), NodeError> {
        let cause = match wanted < kept.start {
            true => {
                format!("the records from offset {wanted} to {} were removed before they were read", kept.start - 1)
            }
            false => {
                format!("the topic was made anew or cut short at offset {wanted}, so it is read from {}", kept.start)
            }
        };
        self.report_loss(Reason::Lost, wanted, &cause, outbox);
        self.feed = reader.open(self.topic.clone(), kept.start)?;
        (self.progress.offset, self.end, self.word) = (kept.start, kept.end, None);
        (self.progress.had_records_by, self.fetched) = (None, None);
        Ok(())
    }

    /// Writes the dead letter of records whose bytes cannot be had.
    fn report_loss(&mut self, reason: Reason, offset: u64, cause: &str, outbox: &mut Outbox<'_>) {
        tracing::error!(stream = self.statement.name(), partition = self.partition, offset, "{cause}");
        outbox.dead_letters.push(DeadLetter {
            stream: Some(&self.statement),
            reason,
            cause,
            received: now(),
            origin: Whence::Topic { partition: self.partition, offset },
            record: &[],
        });
        self.progress.dead_letters += 1;
    }

    /// Silence counts only while the log could have broken it.
    pub(super) fn forget_silence(&mut self) {
        (self.heard, self.word, self.progress.is_quiet) = (Instant::now(), None, false);
    }

    pub(super) fn go_unanswered(&mut self) {
        self.unanswered = Some(Instant::now());
        self.forget_silence();
    }

    pub(super) fn is_unanswered(&self) -> bool {
        self.unanswered.is_some_and(|since| since.elapsed() < UNANSWERED_FOR)
    }

    pub(super) fn set_quietened(&mut self, is_quietened: bool) {
        if std::mem::replace(&mut self.is_quietened, is_quietened) != is_quietened {
            self.forget_silence();
        }
    }

    fn is_silent_at(&self, moment: Instant) -> bool {
        let (source, silence) =
            (source_of(&self.statement), moment.saturating_duration_since(self.heard).as_secs_f64());
        let excused = if self.is_quietened { source.heartbeat.seconds() } else { 0.0 };
        source.idle.is_some_and(|idle| silence >= idle.seconds() + excused)
    }

    /// Whether something waits for the log to say where the partition ends.
    pub(super) fn needs_word(&self) -> bool {
        let has_promised = self.progress.is_quiet && self.progress.time.promise.covers(self.plan.wanted);
        self.cut.as_ref().is_some_and(|cut| cut.end.is_none())
            || self.word.is_none() && !has_promised && self.is_silent_at(Instant::now())
    }

    pub(super) fn hear(&mut self, end: u64, asked: Instant) {
        if self.unanswered.take().is_some() {
            self.forget_silence();
        }
        self.end = end;
        self.cut.iter_mut().for_each(|cut| _ = cut.end.get_or_insert(end));
        if self.is_silent_at(asked) {
            self.word.get_or_insert(Word { end, wanted: self.plan.wanted });
        }
    }

    /// `due` is the latest catalog version that touches its source.
    pub(super) fn notice_change(&mut self, due: Version, version: Version) {
        if self.cut.is_none() && due > self.progress.ready_for && self.progress.ready_for <= version && due > version {
            self.cut = Some(Cut { version: due, noticed: Instant::now(), end: None });
        }
    }

    /// Stops at once, for a stream that is being deleted. Were it to read up to its cut first, a partition that
    /// cannot be read would hold back the very change that removes it, and every later one.
    pub(super) fn stop_for(&mut self, version: Version) {
        self.progress.ready_for = self.progress.ready_for.max(version);
        self.cut = None;
    }

    /// Draws the consequences of what has been read.
    pub(super) fn conclude(&mut self) {
        let progress = &mut self.progress;
        // The promise was asked for before the word, so all that was published before the marks moved has been read.
        if let Some(Word { wanted, .. }) = self.word.take_if(|word| word.end <= progress.offset) {
            progress.is_quiet = true;
            progress.time.promise = Promise { mark: wanted.mark.max(progress.time.promise.mark), ..wanted };
            progress.ever_overtaken_to = progress.ever_overtaken_to.max(wanted.overtaken_to);
        }
        let is_reached = |cut: &mut Cut| {
            cut.end.is_some_and(|end| end <= progress.offset)
                || progress.is_held_up
                || cut.noticed.elapsed() > CUT_PATIENCE
        };
        if let Some(cut) = self.cut.take_if(is_reached) {
            progress.ready_for = cut.version;
        }
    }

    /// Its progress, if the board must hear of it.
    pub(super) fn take_news(&mut self) -> Option<Progress> {
        let is_news = Progress { waiting: self.saved.waiting, ..self.progress } != self.saved;
        is_news.then(|| {
            self.saved = self.progress;
            self.progress
        })
    }
}
