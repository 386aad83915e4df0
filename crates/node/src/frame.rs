//! The records of a row log, and how all of a node's own records are encoded: a format byte, then postcard.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use surmise_engine::{Budget, Marks};
use surmise_event::{Event, Version};
use surmise_log::{Batch, Log, LogError, Operation, Record, Topic};

use crate::error::NodeError;

const FORMAT: u8 = 1;
/// Under Kafka's default limit for a message, and under a size of page in the embedded store.
pub(crate) const CHUNK_BYTES: usize = (512 << 10) - 512;
const EVENTS_IN_A_FRAME: usize = 256;

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![FORMAT]).expect("memory takes any record")
}

/// Also returns the bytes that follow it.
pub(crate) fn decode_first<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8]), NodeError> {
    match bytes {
        [FORMAT, body @ ..] => Ok(postcard::take_from_bytes(body)?),
        _ => Err(NodeError::Damaged(format!("a record is not of format {FORMAT}, the only one that this build reads"))),
    }
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, NodeError> {
    decode_first(bytes).map(|(value, _)| value)
}

/// Waits for the records at these offsets, for as long as `take` wants more. Returns the offset to go on from.
pub(crate) fn read_range(
    log: &dyn Log,
    topic: Topic,
    mut offsets: Range<u64>,
    mut take: impl FnMut(Record<'_>) -> Result<bool, NodeError>,
) -> Result<u64, NodeError> {
    const PATIENCE: Duration = Duration::from_secs(30);
    if offsets.is_empty() {
        return Ok(offsets.start);
    }
    let thread = std::thread::current();
    let (mut feed, mut moved) =
        (log.reader(Arc::new(move || thread.unpark())).open(topic, offsets.start)?, Instant::now());
    while !offsets.is_empty() {
        let fetched = feed.read(1 << 20)?;
        for record in fetched.records() {
            if !take(record)? {
                return Ok(record.offset + 1);
            }
        }
        if std::mem::replace(&mut offsets.start, fetched.next) < fetched.next {
            moved = Instant::now();
        } else if moved.elapsed() > PATIENCE {
            return Err(LogError::Unavailable("a read timed out".to_owned()).into());
        } else {
            std::thread::park_timeout(Duration::from_millis(100));
        }
    }
    Ok(offsets.start)
}

/// New kinds go at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Frame {
    Events(Vec<Event>),
    Marks(Marks),
    /// From here on, the catalog has this version.
    Catalog(Version),
    /// From here on, statements have this budget.
    Budget(Budget),
}

/// Gathers what one transaction adds to the row logs, keeping its order.
pub(crate) struct FrameWriter {
    rows: Vec<(Vec<Event>, Batch)>,
    most_bytes: usize,
    /// The events that no record can hold.
    too_large: Vec<Event>,
}

impl FrameWriter {
    pub(crate) fn new(log: &dyn Log) -> Self {
        let rows = (0..log.shape().rows).map(|_| Default::default()).collect();
        Self { rows, most_bytes: log.most_record_bytes(), too_large: Vec::new() }
    }

    pub(crate) fn send(&mut self, row: u32, event: Event) {
        let (events, _) = &mut self.rows[row as usize];
        events.push(event);
        if events.len() == EVENTS_IN_A_FRAME {
            self.seal(row as usize);
        }
    }

    pub(crate) fn send_to_all(&mut self, frame: &Frame) {
        let bytes = encode(frame);
        for row in 0..self.rows.len() {
            self.seal(row);
            self.rows[row].1.push(&bytes);
        }
    }

    /// Also returns the events that were left out for their size, each once.
    pub(crate) fn finish(mut self) -> (impl Iterator<Item = Operation>, Vec<Event>) {
        (0..self.rows.len()).for_each(|row| self.seal(row));
        self.too_large.sort_by_key(|event| *event.order());
        self.too_large.dedup_by_key(|event| *event.order());
        let batches = (0..).zip(self.rows).filter(|(_, (_, batch))| !batch.is_empty());
        (batches.map(|(row, (_, batch))| Operation::Append(Topic::Row(row), batch)), self.too_large)
    }

    fn seal(&mut self, row: usize) {
        let events = std::mem::take(&mut self.rows[row].0);
        self.write(row, events);
    }

    fn write(&mut self, row: usize, events: Vec<Event>) {
        if events.is_empty() {
            return;
        }
        let frame = Frame::Events(events);
        let bytes = encode(&frame);
        match frame {
            Frame::Events(mut events) if bytes.len() > CHUNK_BYTES && events.len() > 1 => {
                let later = events.split_off(events.len() / 2);
                self.write(row, events);
                self.write(row, later);
            }
            Frame::Events(events) if bytes.len() > self.most_bytes => self.too_large.extend(events),
            _ => self.rows[row].1.push(&bytes),
        }
    }
}
