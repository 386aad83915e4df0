//! Reads the kept records of some streams in order of event time, whatever order they were published in.
//!
//! Each partition is cut into **blocks** at fixed offsets. A survey finds the times in each, and the blocks are then
//! read in order of their earliest events. So every watermark is exact, and only the events that are out of order must
//! wait.
//!
//! Invariant: the same offsets give the same blocks in the same order, so a reading can be resumed by another reader.

mod blocks;
mod input;

use std::collections::VecDeque;

use surmise_engine::{Entry, Statement};
use surmise_event::{Header, StreamId, Timestamp, Value};
use surmise_log::{Fetched, LogError};

use crate::dead_letter::DeadLetterReason;
use crate::error::NodeError;
pub(crate) use blocks::BLOCK_OFFSETS;
use blocks::{Block, Survey};
pub use blocks::{BlockKey, Limits};
pub use input::{KeptInput, Use};

/// A step reads about this much.
const STEP_BYTES: usize = 2 << 20;

/// Reads some records of a stream's partition, from the start of these offsets on.
pub type Read<'a> = &'a dyn Fn(&Statement, u32, std::ops::Range<u64>) -> Result<Fetched, LogError>;

/// What a reading finds.
pub enum Kept<'a> {
    /// An event, which is flagged as late if the limit on waiting events has made the watermark pass it.
    Event(BlockKey, Header, &'a [Value]),
    Entry(Entry),
    /// No earlier event is to come.
    Watermark(Timestamp),
    Problem(Problem<'a>),
}

/// A record that is wholly or partly skipped.
pub struct Problem<'a> {
    pub stream: &'a Statement,
    pub partition: u32,
    pub offset: u64,
    pub reason: DeadLetterReason,
    pub cause: String,
    /// `None` if the record could not be read at all.
    pub record: Option<surmise_log::Record<'a>>,
    /// The columns with bad values, if the record gave an event all the same.
    pub bad_columns: &'a [usize],
}

/// Where a reading has come to: a block, and an offset in it.
pub type Position = (BlockKey, u64);

/// One reading. Call `step` until it returns true.
pub struct KeptEvents {
    inputs: Vec<KeptInput>,
    limits: Limits,
    /// `None` once the blocks are planned.
    survey: Option<Survey>,
    /// The blocks that are still to be read.
    blocks: VecDeque<Block>,
    /// How many offsets those have.
    unread: u64,
    last_watermark: Timestamp,
    position: Option<Position>,
    newest: Vec<(StreamId, Timestamp)>,
}

impl KeptEvents {
    /// With a `position`, the reading goes on from there.
    pub fn new(inputs: Vec<KeptInput>, limits: Limits, position: Option<Position>) -> Self {
        let survey = Some(Survey::new(&inputs));
        let (blocks, newest) = Default::default();
        Self { inputs, limits, survey, blocks, unread: 0, last_watermark: Timestamp::BEGINNING, position, newest }
    }

    pub fn position(&self) -> Option<Position> {
        self.position
    }

    /// Once the survey is done: the latest time of each stream's events.
    pub fn newest(&self) -> &[(StreamId, Timestamp)] {
        &self.newest
    }

    /// How many of the offsets have been read, and how many there are. The survey counts as half the work.
    pub fn progress(&self) -> (u64, u64) {
        let total = self.inputs.iter().map(KeptInput::offset_count).sum();
        let left = match &self.survey {
            Some(survey) => total - survey.surveyed / 2,
            None if self.inputs.iter().any(KeptInput::has_events) => self.unread.div_ceil(2),
            None => self.unread,
        };
        (total - left.min(total), total)
    }

    /// Does a bounded piece of the reading, and returns whether it has ended. After an error, a new reading must go on
    /// from the last position whose findings were used.
    pub fn step(&mut self, read: Read<'_>, on_kept: &mut dyn FnMut(Kept<'_>)) -> Result<bool, NodeError> {
        let mut bytes = 0;
        while let Some(survey) = &mut self.survey {
            if bytes >= STEP_BYTES {
                return Ok(false);
            }
            match survey.step(&mut self.inputs, self.limits, read)? {
                Some(read) => bytes += read,
                None => self.plan(),
            }
        }
        while let Some(block) = self.blocks.front_mut() {
            if bytes >= STEP_BYTES {
                return Ok(false);
            }
            let input = &mut self.inputs[block.input];
            if input.has_events() && block.watermark > Timestamp::BEGINNING {
                on_kept(Kept::Watermark(block.watermark));
            }
            let (next, size) = input.read(block, self.limits, read, on_kept)?;
            bytes += size;
            self.unread -= next - block.offsets.start;
            block.offsets.start = next;
            self.position = Some((block.key, next));
            self.blocks.pop_front_if(|block| block.offsets.is_empty());
        }
        on_kept(Kept::Watermark(self.last_watermark));
        Ok(true)
    }

    fn plan(&mut self) {
        let Some(survey) = self.survey.take() else { return };
        self.newest = survey.newest(&self.inputs);
        let mut blocks;
        (blocks, self.last_watermark) = survey.into_blocks(&self.inputs, self.limits);
        if let Some((key, offset)) = self.position {
            blocks.retain_mut(|block| {
                if block.key == key {
                    block.offsets.start = block.offsets.start.max(offset);
                }
                block.key >= key && !block.offsets.is_empty()
            });
        }
        self.unread = blocks.iter().map(|block| block.offsets.end - block.offsets.start).sum();
        self.blocks = blocks.into();
    }
}
