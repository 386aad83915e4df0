//! Reads one thinned stream for its edges' words. Until it has seen one, it decodes nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use memchr::memmem;
use serde::{Deserialize, Serialize};
use surmise_edge::{Order, Status};
use surmise_engine::Statement;
use surmise_event::Timestamp;
use surmise_format::{Decoder, Record, Stamp};
use surmise_log::{At, Feed, Link, LogError, Position, Reader};
use surmise_spmon::{Directive, Thinner};

use crate::error::NodeError;
use crate::notes::Plan;
use crate::shared::{Shared, now};

const BYTES_IN_A_STEP: usize = 1 << 20;
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

/// How far a stream has been read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Trail {
    /// For each partition: the epoch of its opening, and the next offset.
    partitions: Vec<(u64, u64)>,
    at: Timestamp,
}

struct Partition {
    feed: Box<dyn Feed>,
    epoch: u64,
    /// The records before this have been answered, and only say which edges there are.
    unheard: u64,
}

pub(super) struct Vigil {
    pub(super) stream: Arc<Statement>,
    thinner: Thinner,
    decoder: Decoder,
    partitions: Vec<Partition>,
    /// Where its predecessor stopped.
    inherited: Option<Trail>,
    has_edges: bool,
    has_gap: bool,
    /// Whether its edges may be holding readings back.
    pub(super) is_quietened: bool,
    looked: Instant,
}

/// What came of one step.
#[derive(Default)]
pub(super) struct Round {
    pub(super) directives: Vec<Directive>,
    pub(super) has_read: bool,
    pub(super) has_gap: bool,
}

#[derive(Deserialize)]
struct Marked {
    #[serde(rename = "$edge")]
    status: Status,
}

impl Vigil {
    pub(super) fn new(stream: Arc<Statement>, thinner: Thinner, inherited: Option<Trail>) -> Self {
        let (decoder, has_edges) = (Decoder::new(stream.definition.schema().clone()), inherited.is_some());
        let (partitions, looked) = (Vec::new(), Instant::now());
        Self {
            stream,
            thinner,
            decoder,
            partitions,
            inherited,
            has_edges,
            has_gap: false,
            is_quietened: has_edges,
            looked,
        }
    }

    /// `None` while no edge can have a filter, or it has yet to read.
    pub(super) fn trail(&self) -> Option<Trail> {
        let partitions = Vec::from_iter(self.partitions.iter().map(|partition| (partition.epoch, partition.unheard)));
        (self.has_edges && !self.has_gap && !partitions.is_empty()).then(|| Trail { partitions, at: now() })
    }

    /// Opens the partitions that the plan has gained or renewed.
    fn follow(&mut self, plan: &Plan, shared: &Shared, reader: &mut dyn Reader) -> Result<(), NodeError> {
        let is_same = |(known, opening): &(&Partition, &crate::notes::Opening)| known.epoch == opening.epoch;
        let same = self.partitions.iter().zip(&plan.partitions).take_while(is_same).count();
        self.partitions.truncate(same);
        for (number, opening) in (0..).zip(&plan.partitions).skip(same) {
            let topic = crate::topic_of(&*shared.log, &self.stream, number);
            let inherited = self.inherited.as_ref().and_then(|trail| {
                let &(_, offset) =
                    trail.partitions.get(number as usize).filter(|(epoch, _)| *epoch == opening.epoch)?;
                Some((offset, trail.at))
            });
            let (start, unheard) = match inherited {
                Some((offset, at)) => {
                    // Every edge that is alive has spoken within two heartbeats.
                    let heartbeat = self.thinner.charter().heartbeat;
                    let earlier = At::Time(at.minus(heartbeat).minus(heartbeat).micros());
                    (shared.log.offset(&topic, earlier).map_or(offset, |start| start.min(offset)), offset)
                }
                None if self.has_edges && same > 0 => (opening.offset, opening.offset),
                None => [plan.progress(shared.log.board(), self.stream.id, number)?.offset; 2].into(),
            };
            self.partitions.push(Partition { feed: reader.open(topic, start)?, epoch: opening.epoch, unheard });
        }
        Ok(())
    }

    /// `version` is that of the last message.
    pub(super) fn keep(
        &mut self,
        shared: &Shared,
        reader: &mut dyn Reader,
        version: &mut u64,
    ) -> Result<Round, NodeError> {
        let plan = shared.note::<Plan>(Position::Plan(self.stream.id.0))?;
        let Some(plan) = plan.filter(|_| !self.has_gap) else { return Ok(Round::default()) };
        self.follow(&plan, shared, reader)?;
        self.thinner.set_late_before(plan.wanted.late_before());
        let (now, mut round, mut is_behind) = (now(), Round::default(), false);
        for place in 0..self.partitions.len() {
            let fetched = match self.partitions[place].feed.read(BYTES_IN_A_STEP) {
                Err(LogError::Gap { .. }) => {
                    (self.has_gap, round.has_gap) = (true, true);
                    return Ok(round);
                }
                fetched => fetched?,
            };
            let unheard = self.partitions[place].unheard;
            fetched.records().for_each(|record| self.hear(record.bytes, record.offset < unheard, now, shared));
            self.partitions[place].unheard = unheard.max(fetched.next);
            round.has_read |= !fetched.is_empty();
            is_behind |= fetched.byte_len() >= BYTES_IN_A_STEP;
        }
        round.directives = self.thinner.decide(now, version);
        self.is_quietened |= round.directives.iter().any(|directive| matches!(directive.order, Order::Filter(_)));
        // Silence means nothing while there is more to read, or nothing can be.
        if is_behind || shared.log.link() != Link::Up {
            self.thinner.excuse_silence(now);
        } else if self.looked.elapsed() > LOOK_INTERVAL {
            self.looked = Instant::now();
            round.directives.append(&mut self.thinner.look_around(now, version));
            self.is_quietened = self.thinner.may_be_quietened();
        }
        Ok(round)
    }

    fn hear(&mut self, record: &[u8], is_answered: bool, now: Timestamp, shared: &Shared) {
        let marked = memmem::find(record, Status::FIELD.as_bytes()).and_then(|_| serde_json::from_slice(record).ok());
        let status = marked.map(|Marked { status }| status);
        self.has_edges |= status.is_some();
        if !self.has_edges || is_answered && status.is_none() {
            return;
        }
        // What does not decode, or is too far ahead, is the dispatchers' dead letter.
        let event = self.decoder.decode(&Record::json(record), Stamp::NONE).ok();
        let Some(event) = event.filter(|event| event.time() <= now.plus(shared.settings.most_ahead)) else { return };
        match &status {
            Some(status) if is_answered => self.thinner.recall(event.values(), status, now),
            status => self.thinner.hear(event.time(), event.values(), status.as_ref(), now),
        }
    }
}
