//! Keeps a record's rows from being committed twice when they take more than one transaction.
//!
//! The engine gives a **floor** with each slice: a time before which the record gives no more rows, apart from their
//! statement's lag. A position within a record is that floor, and the keys of the committed rows at or after it.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use surmise_engine::{Forward, Output, Row};
use surmise_event::{StreamId, Timestamp};
use surmise_log::{Log, LogError, OffsetSpec, Topic};

use crate::error::NodeError;
use crate::io::{Io, Pending};
use crate::payloads::row_id;

const KEY_BYTES: usize = size_of::<u128>();

/// Tells a row from all others. Two statements with the same text give rows with the same ids.
fn key_of(row: &Row) -> u128 {
    row.id.wrapping_add(row.statement.id.0.into())
}

/// The time to compare with a floor.
fn lagged_time(row: &Row) -> Timestamp {
    row.event.time().plus(row.statement.lag())
}

/// The rows of the current record that have been made since the last commit.
pub(super) struct OpenRecord {
    pub(super) floor: Timestamp,
    rows: Vec<(Timestamp, u128)>,
}

impl OpenRecord {
    pub(super) fn new() -> Self {
        Self { floor: Timestamp::BEGINNING, rows: Vec::new() }
    }

    /// Adds a slice's rows, and its floor.
    pub(super) fn add(&mut self, rows: &[Row], floor: Timestamp) {
        self.floor = self.floor.max(floor);
        self.rows.extend(rows.iter().map(|row| (lagged_time(row), key_of(row))));
    }

    /// Forgets the rows, and returns the keys of those that the floor does not cover.
    pub(super) fn take_keys(&mut self) -> Vec<u8> {
        self.rows.drain(..).filter(|(time, _)| *time >= self.floor).flat_map(|(_, key)| key.to_le_bytes()).collect()
    }
}

/// The rows of one record that an earlier instance of the cell has committed.
pub(super) enum CommittedRows {
    Listed {
        floor: Timestamp,
        keys: HashSet<u128>,
    },
    /// The ids in each statement's output, which are read when the statement first gives a row.
    InOutput(BTreeMap<StreamId, Pending<HashSet<u128>>>),
}

impl CommittedRows {
    pub(super) fn listed(floor: Timestamp, keys: &[u8]) -> Self {
        Self::Listed {
            floor,
            keys: keys.as_chunks::<KEY_BYTES>().0.iter().map(|key| u128::from_le_bytes(*key)).collect(),
        }
    }

    /// Whether `remove_from` can judge these rows. If not, it can once the queries that this makes are answered.
    pub(super) fn prepare(&mut self, rows: &[Row], io: &mut Io) -> Result<bool, NodeError> {
        let Self::InOutput(outputs) = self else { return Ok(true) };
        for id in BTreeSet::from_iter(rows.iter().map(|row| row.statement.id)) {
            let ids = outputs.entry(id).or_insert_with(|| io.ask(move |log| read_ids(log, id)));
            if ids.get().transpose()?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn contains(&self, row: &Row) -> bool {
        match self {
            Self::Listed { floor, keys } => lagged_time(row) < *floor || keys.contains(&key_of(row)),
            Self::InOutput(outputs) => {
                matches!(outputs.get(&row.statement.id).and_then(Pending::get), Some(Ok(ids)) if ids.contains(&row.id))
            }
        }
    }

    /// Removes the committed rows. Their copies for other cells go too, since those were appended before the commit.
    pub(super) fn remove_from(&self, output: &mut Output) {
        let removed = output.rows.extract_if(.., |row| self.contains(row));
        let removed = HashSet::from_iter(removed.map(|row| (row.event.stream(), row.event.order().source_event())));
        output.forwards.retain(|forward| match forward {
            Forward::Event(_, row) => !removed.contains(&(row.stream(), row.order().source_event())),
            Forward::Watermarks(_) | Forward::PrivateEvent(..) | Forward::PrivateWatermarks(..) => true,
        });
    }
}

/// Reads the ids of all the statement's retained rows. Blocks on the log.
fn read_ids(log: &dyn Log, statement: StreamId) -> Result<HashSet<u128>, NodeError> {
    let topic = Topic::Output(statement.0);
    let end = log.offset(&topic, OffsetSpec::End)?;
    let mut ids = HashSet::default();
    let mut offset = 0;
    while offset < end {
        let fetched = log.read(&topic, offset, 4 << 20)?;
        if fetched.next_offset <= offset {
            return Err(LogError::Unavailable("an open transaction hides committed rows".to_owned()).into());
        }
        ids.extend(fetched.records().filter_map(|record| u128::from_str_radix(row_id(record.bytes)?, 16).ok()));
        offset = fetched.next_offset;
    }
    Ok(ids)
}
