//! An engine's state as bytes: four magic bytes, a format number, and postcard.
//! Statements are not in it. It is loaded into an engine that already has those of its version.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use surmise_event::{Event, StreamId, Timestamp, Version};
use surmise_matcher::{Budget, Matcher, MatcherState, Overrun, StateMismatch, Tag};
use surmise_window::Throttle;

use crate::catalog::Timeline;
use crate::engine::Engine;
use crate::grid::Grid;
use crate::marks::KnownMarks;
use crate::operator::Memory;
use crate::row::RowMaker;

const MAGIC: &[u8; 4] = b"SURM";
const FORMAT: u16 = 1;

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("this is not a snapshot")]
    NotASnapshot,
    #[error("the snapshot has format {0}; this build reads up to {FORMAT}")]
    UnknownFormat(u16),
    #[error("the snapshot is damaged: {0}")]
    Damaged(#[from] postcard::Error),
    #[error("the snapshot is of catalog version {}, but the engine has version {}", .stored.0, .present.0)]
    OtherVersion { stored: Version, present: Version },
    #[error("the snapshot is of other statements or another grid")]
    OtherStatements,
}

impl From<StateMismatch> for RestoreError {
    fn from(_: StateMismatch) -> Self {
        Self::OtherStatements
    }
}

/// `M` is a reference when writing, which saves a copy of all windows.
#[derive(Serialize, Deserialize)]
struct Snapshot<M> {
    grid: Grid,
    budget: Budget,
    maker: RowMaker,
    marks: KnownMarks,
    suspended: Vec<(StreamId, Overrun)>,
    stages: Vec<(Timeline, Vec<Event>, MatcherState)>,
    memories: Vec<(StreamId, M)>,
    resting: Vec<(StreamId, M)>,
    throttles: BTreeMap<StreamId, Throttle>,
    /// Encoded apart. No row depends on them, so they can change with no new format.
    step_counts: Vec<u8>,
}

impl Engine {
    pub fn snapshot(&mut self) -> Vec<u8> {
        self.prune_row_counts(Timestamp::END);
        let stages = self.places.iter().filter_map(|(timeline, &place)| {
            let stage = self.stages[place].as_ref()?;
            Some(((**timeline).clone(), stage.inbox.events().cloned().collect(), stage.matcher.save()))
        });
        let memories = self.operators.all.iter().filter_map(|(id, operator)| Some((*id, operator.memory.as_deref()?)));
        let snapshot = Snapshot {
            grid: self.grid,
            budget: self.budget,
            maker: self.operators.outlet.maker.clone(),
            marks: self.marks.clone(),
            suspended: self.suspended().collect(),
            stages: stages.collect(),
            memories: memories.filter(|(_, memory)| memory.held() > 0).collect(),
            resting: self.operators.resting.iter().map(|(id, memory)| (*id, &**memory)).collect(),
            throttles: self.operators.outlet.throttles.clone(),
            step_counts: postcard::to_stdvec(&Vec::from_iter(self.matchers().flat_map(Matcher::step_counts)))
                .unwrap_or_default(),
        };
        postcard::to_extend(&snapshot, [&MAGIC[..], &FORMAT.to_le_bytes()].concat()).expect("memory takes any snapshot")
    }

    /// For an engine that has had changes applied and nothing else. After an error it must be thrown away.
    pub fn restore(&mut self, bytes: &[u8]) -> Result<(), RestoreError> {
        let (format, body) =
            bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or(RestoreError::NotASnapshot)?;
        let snapshot: Snapshot<Box<Memory>> = match u16::from_le_bytes(*format) {
            FORMAT => postcard::from_bytes(body)?,
            other => return Err(RestoreError::UnknownFormat(other)),
        };
        let (stored, present) = (snapshot.maker.version, self.operators.outlet.maker.version);
        if stored != present {
            return Err(RestoreError::OtherVersion { stored, present });
        }
        if snapshot.grid != self.grid {
            return Err(RestoreError::OtherStatements);
        }
        (self.operators.outlet.maker, self.marks) = (snapshot.maker, snapshot.marks);
        self.operators.outlet.throttles = snapshot.throttles;
        self.set_budget(snapshot.budget);
        self.operators.resting = snapshot.resting.into_iter().collect();
        for (id, overrun) in snapshot.suspended {
            self.uninstall(id);
            self.operators.suspended.insert(id, overrun);
        }
        for (timeline, events, runs) in snapshot.stages {
            let stage =
                self.places.get(&timeline).and_then(|&place| self.stages[place].as_mut()).ok_or(StateMismatch)?;
            events.into_iter().for_each(|event| stage.inbox.push(event));
            stage.matcher.load(runs)?;
            stage.mark = self.marks.of(&timeline, self.grid);
            if let Some(tracer) = &mut self.operators.outlet.tracer {
                tracer.forgotten_until = tracer.forgotten_until.max(Some(stage.mark));
            }
        }
        for (tag, counts) in postcard::from_bytes::<Vec<(Tag, Vec<u64>)>>(&snapshot.step_counts).unwrap_or_default() {
            if let Some(operator) = self.operators.all.get(&tag.statement) {
                self.matcher_at(self.destination(&operator.statement)).restore_step_counts(tag, &counts);
            }
        }
        for (id, memory) in snapshot.memories {
            let place = self.operators.all.get(&id).and_then(|operator| self.destination(&operator.statement));
            place.and_then(|place| self.stages[place].as_mut()).ok_or(StateMismatch)?.alarms.set(id, memory.next_due());
            self.operators.all.get_mut(&id).ok_or(StateMismatch)?.memory = Some(memory);
        }
        Ok(())
    }
}
