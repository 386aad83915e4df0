//! Frames, the records of a shard log.
//!
//! Frames are appended outside transactions, so a crash can leave a batch in some shard logs and not in others, and
//! an instance that has been replaced can still append. Each frame therefore says who wrote it and what it is a part
//! of, and a cell decides from its log alone which frames count.
//!
//! A frame with a catalog version is also the **barrier** of that version: a cell applies the changes up to it first.

mod events;
mod format_1;
mod writer;

use serde::{Deserialize, Serialize};
use surmise_engine::{Budget, CatchUpId, PartitionWatermark, Watermarks};
use surmise_event::{Duration, StreamId, Timestamp, Version};
use surmise_lang::plan::TableId;

use crate::dead_letter::DeadLetterReason;
use crate::error::NodeError;
use crate::kept::BlockKey;
use crate::metadata::{Layout, PartitionProgress};
use crate::records::split_format;
pub(crate) use events::{Columns, read_columns, read_entries, read_lists};
pub(crate) use format_1::Format1Frame;
pub(crate) use writer::{FrameWriter, MAX_HEADER_BYTES};

const FORMAT: u8 = 2;

/// The start of each record of a shard log, after its format and its layout's epoch. Frames are stored, so new variants
/// go at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Frame {
    /// A new instance of a dispatcher has started. Later frames of its predecessors do not count.
    Claim(Sender),
    /// A part of one batch of a source partition. Its content fills the rest of the record.
    Part {
        batch: Box<BatchHeader>,
        content: Content,
        /// Whether this shard gets no further part of the batch. The batch's watermark then holds.
        is_last: bool,
    },
    /// The coordinator's decisions. A frame of an earlier `epoch` than one before it does not count.
    Control {
        epoch: u64,
        version: Version,
        budget: Budget,
        watermarks: Watermarks,
    },
    /// Rows for the statements that read them fill the rest of the record. The cell with the index `cell` made them
    /// from the record at `offset` of its own shard log.
    Derived {
        cell: u32,
        offset: u64,
        version: Version,
    },
    /// A cell has sent all its rows before these watermarks.
    Relay {
        version: Version,
        watermarks: Watermarks,
    },
    /// As `Derived` and `Relay`, but for the engines of one catch-up.
    PrivateDerived {
        catch_up: CatchUpId,
        cell: u32,
        offset: u64,
        version: Version,
    },
    PrivateRelay {
        catch_up: CatchUpId,
        version: Version,
        watermarks: Watermarks,
    },
    /// Kept records that the coordinator has read in the round that this catalog version began. Their content fills the
    /// rest of the record.
    Kept {
        reader: Reader,
        round: Version,
        content: KeptContent,
    },
    /// A frame that a release of format 1 wrote.
    #[serde(skip)]
    Format1(Format1Frame),
}

impl Frame {
    /// Returns the frame at the start of a record, and the bytes that follow it. `None` if it is of another layout.
    pub(crate) fn decode(record: &[u8], layout: Layout) -> Result<Option<(Self, &[u8])>, NodeError> {
        let ((epoch, frame), rest): ((u32, _), _) = match split_format(record, FORMAT)? {
            (1, body) => postcard::take_from_bytes(body).map(|(frame, rest)| ((0, Self::Format1(frame)), rest))?,
            (_, body) => postcard::take_from_bytes(body)?,
        };
        Ok((epoch == layout.epoch).then_some((frame, rest)))
    }

    /// The catalog version that a cell must have before it takes the frame.
    pub(crate) fn version(&self) -> Version {
        match self {
            Self::Part { batch, .. } => batch.version,
            Self::Control { version, .. }
            | Self::Derived { version, .. }
            | Self::Relay { version, .. }
            | Self::PrivateDerived { version, .. }
            | Self::PrivateRelay { version, .. }
            | Self::Kept { round: version, .. }
            | Self::Format1(Format1Frame::Barrier(version)) => *version,
            Self::Claim(_) | Self::Format1(_) => Version::default(),
        }
    }
}

/// One instance of a dispatcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sender {
    pub(crate) task_slot: u32,
    pub(crate) epoch: u64,
}

/// Describes a batch: some consecutive records of one source partition, or only a new watermark. Every part has the
/// whole description, since any part may be the only one that was written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BatchHeader {
    pub(crate) sender: Sender,
    pub(crate) version: Version,
    pub(crate) source: StreamId,
    pub(crate) partition: u32,
    /// The revision of the source's plan, and its number of partitions.
    pub(crate) revision: u64,
    pub(crate) partition_count: u32,
    /// How many shards get a part.
    pub(crate) shard_count: u32,
    /// Whether more records were waiting in the partition, so that a cell may wait for them before it commits.
    pub(crate) is_behind: bool,
    /// `None` if the batch has no records.
    pub(crate) conditions: Option<Conditions>,
    /// The partition's progress after the batch. Its `sequence` numbers the batch.
    pub(crate) progress: PartitionProgress,
}

/// All that decides the fate of a batch's records, besides the records and the catalog. A second dispatch under the
/// same conditions decides alike.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Conditions {
    pub(crate) first_offset: u64,
    pub(crate) clock: Timestamp,
    /// An event dated further ahead of the clock than this is a dead letter.
    pub(crate) max_future: Duration,
    /// The partition's watermark before the batch.
    pub(crate) watermark: PartitionWatermark,
    /// An event that was overtaken, and is before this time, is late for every statement.
    pub(crate) min_timeline_watermark: Timestamp,
    /// No time that Surmise has assigned counts as earlier than this.
    pub(crate) min_assigned_time: Timestamp,
}

/// What fills a part of a batch, in order of offset.
#[derive(Serialize, Deserialize)]
pub(crate) enum Content {
    Nothing,
    Events(Columns),
    /// A sequence of [`ShippedLetter`]s, for the shard's first cell to commit.
    DeadLetters,
    /// A sequence of entries for the stream's tables.
    Entries,
}

/// Who kept records are read for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Reader {
    Table(TableId),
    CatchUp(CatchUpId),
}

/// What a frame of kept records holds. A successor of the coordinator may send some again.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum KeptContent {
    Events(BlockKey, Columns),
    Entries,
    Watermark(Timestamp),
    /// The reader has all that it needs.
    End,
}

/// A dead letter on its way through a shard log.
#[derive(Serialize, Deserialize)]
pub(crate) struct ShippedLetter<'a> {
    /// The offset of the letter's record.
    pub(crate) offset: u64,
    pub(crate) reason: DeadLetterReason,
    pub(crate) json: &'a [u8],
}
