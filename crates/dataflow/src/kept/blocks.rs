//! The survey of a reading's blocks, and the order in which they are then read.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, StreamId, Timestamp};

use super::{KeptInput, Read};
use crate::error::NodeError;
use crate::payloads::source_of;

/// How many offsets a block has outside tests.
pub(crate) const BLOCK_OFFSETS: u64 = 4_096;

/// The bounds of one reading.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// Events before this time are not needed.
    pub floor: Timestamp,
    /// Events after this time are dated too far ahead, and are skipped.
    pub ceiling: Timestamp,
    /// No event that follows the reading is before this time. With `None`, none is before the reading's own last events
    /// by more than its stream's lateness.
    pub safe: Option<Timestamp>,
    /// The watermark is raised so that at most about this many events wait for it.
    pub max_waiting: u64,
    /// How many offsets a block has.
    pub block_offsets: u64,
}

impl Limits {
    /// The limits of a reading that nothing follows.
    pub fn of_whole(ceiling: Timestamp, max_waiting: u64) -> Self {
        Self {
            floor: Timestamp::BEGINNING,
            ceiling,
            safe: Some(Timestamp::END),
            max_waiting,
            block_offsets: BLOCK_OFFSETS,
        }
    }
}

/// Blocks are read in the order of their keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BlockKey {
    /// The time of the block's earliest event. Entries have that of the first block of events that may read them.
    time: Timestamp,
    has_events: bool,
    stream: StreamId,
    partition: u32,
    number: u64,
}

pub(super) struct Block {
    pub(super) key: BlockKey,
    /// The index of its input.
    pub(super) input: usize,
    pub(super) partition: u32,
    pub(super) offsets: Range<u64>,
    /// The watermark before the block.
    pub(super) watermark: Timestamp,
    latest: Timestamp,
    count: u64,
}

pub(super) struct Survey {
    /// The input, the partition and the offsets of all that is still to be surveyed. The last comes first.
    unsurveyed: Vec<(usize, u32, Range<u64>)>,
    blocks: Vec<Block>,
    pub(super) surveyed: u64,
}

impl Survey {
    pub(super) fn new(inputs: &[KeptInput]) -> Self {
        let mut survey = Self { unsurveyed: Vec::new(), blocks: Vec::new(), surveyed: 0 };
        let has_events = inputs.iter().any(KeptInput::has_events);
        for (index, input) in inputs.iter().enumerate() {
            for (partition, offsets) in (0..).zip(input.offsets.iter().cloned()).filter(|(_, it)| !it.is_empty()) {
                if has_events && input.is_timed() {
                    survey.unsurveyed.push((index, partition, offsets));
                } else {
                    survey.blocks.push(Block::new(index, input, partition, 0, offsets, Timestamp::BEGINNING));
                }
            }
        }
        survey
    }

    /// Surveys one read. Returns its size, or `None` if nothing was left.
    pub(super) fn step(
        &mut self,
        inputs: &mut [KeptInput],
        limits: Limits,
        read: Read<'_>,
    ) -> Result<Option<usize>, NodeError> {
        let Some((index, partition, offsets)) = self.unsurveyed.last_mut() else { return Ok(None) };
        let (index, partition) = (*index, *partition);
        let input = &mut inputs[index];
        let (times, next, bytes) = input.survey(partition, offsets.clone(), read)?;
        for (offset, time) in times {
            let number = offset / limits.block_offsets;
            let last = self.blocks.last().map(|last| (last.input, last.partition, last.key.number));
            if last != Some((index, partition, number)) {
                self.blocks.push(Block::new(index, input, partition, number, offset..offset, Timestamp::END));
            }
            let last = self.blocks.len() - 1;
            let block = &mut self.blocks[last];
            block.offsets.end = offset + 1;
            if let Some(time) =
                time.filter(|&time| !input.has_events() || (limits.floor..=limits.ceiling).contains(&time))
            {
                block.key.time = block.key.time.min(time);
                block.latest = block.latest.max(time);
                block.count += 1;
            } else if time.is_none() {
                // A bad record must be read again to be reported.
                block.count += 1;
            }
        }
        self.surveyed += next - offsets.start;
        offsets.start = next;
        self.unsurveyed.pop_if(|(.., offsets)| offsets.is_empty());
        Ok(Some(bytes))
    }

    pub(super) fn newest(&self, inputs: &[KeptInput]) -> Vec<(StreamId, Timestamp)> {
        let mut newest = BTreeMap::new();
        for block in self.blocks.iter().filter(|block| block.key.has_events && block.latest > Timestamp::BEGINNING) {
            let time = newest.entry(inputs[block.input].stream.id).or_insert(block.latest);
            *time = block.latest.max(*time);
        }
        newest.into_iter().collect()
    }

    /// The blocks in the order in which they are read, and the watermark after the last.
    pub(super) fn into_blocks(self, inputs: &[KeptInput], limits: Limits) -> (Vec<Block>, Timestamp) {
        let lateness =
            inputs.iter().map(|input| source_of(&input.stream).min_lateness()).max().unwrap_or(Duration::ZERO);
        let first_end = self.newest(inputs).into_iter().map(|(_, newest)| newest.lagged_by(lateness)).min();
        let safe = limits.safe.or(first_end).unwrap_or(Timestamp::BEGINNING);
        let needed = self.blocks.into_iter().filter(|block| block.count > 0 || !block.key.has_events);
        let (mut events, mut entries): (Vec<_>, Vec<_>) = needed.partition(|block| block.key.has_events);
        events.sort_by_key(|block| block.key);
        let mut waiting = BTreeMap::<Timestamp, u64>::new();
        let (mut count, mut watermark, mut reach) = (0, Timestamp::BEGINNING, Timestamp::BEGINNING);
        // For each block, the latest event up to it.
        let mut reaches = Vec::new();
        for block in &mut events {
            watermark = watermark.max(block.key.time.min(safe));
            while let Some(first) =
                waiting.first_entry().filter(|it| *it.key() < watermark || count > limits.max_waiting)
            {
                watermark = watermark.max(*first.key());
                count -= first.remove();
            }
            block.watermark = watermark;
            *waiting.entry(block.latest).or_default() += block.count;
            count += block.count;
            reach = reach.max(block.latest);
            reaches.push(reach);
        }
        for block in entries.iter_mut().filter(|block| block.key.time > Timestamp::BEGINNING) {
            let first_reader = events.get(reaches.partition_point(|&reach| reach < block.key.time));
            block.key.time = first_reader.map_or(Timestamp::END, |reader| reader.key.time);
        }
        events.append(&mut entries);
        events.sort_by_key(|block| block.key);
        (events, watermark.max(safe))
    }
}

impl Block {
    fn new(index: usize, input: &KeptInput, partition: u32, number: u64, offsets: Range<u64>, time: Timestamp) -> Self {
        let key = BlockKey { time, has_events: input.has_events(), stream: input.stream.id, partition, number };
        let none = Timestamp::BEGINNING;
        Self { key, input: index, partition, offsets, watermark: none, latest: none, count: 0 }
    }
}
