//! Writes and reads frames, the records of a shard log. A frame holds a batch of events, some watermarks, a catalog
//! barrier or a new budget.

use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};
use surmise_engine::{Budget, Watermarks};
use surmise_event::{Header, Order, Origin, Timestamp, Value, Version};
use surmise_log::{Batch, Log, Operation, Topic};

use crate::error::NodeError;
use crate::records::encode;

/// A frame of events is sealed at about this size. Back-pressure counts records, so this bounds how many bytes a cell
/// can fall behind. Two frames fit in a chunk of the embedded log.
const TARGET_FRAME_BYTES: usize = (16 << 10) - 256;

/// The start of each record of a shard log. Frames are stored, so new variants go at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Frame {
    /// Events fill the rest of the record, each as an [`EncodedHeader`] and a list of values.
    Events,
    Watermarks(Watermarks),
    /// A catalog barrier: from here on, the catalog has this version.
    Barrier(Version),
    /// From here on, statements have this budget.
    Budget(Budget),
}

/// An event's header as a frame stores it.
#[derive(Serialize, Deserialize)]
enum EncodedHeader {
    Full(Header),
    /// The header equals the previous event's, except that its time and offset have grown by these amounts.
    Delta {
        micros: i64,
        offsets: u64,
    },
}

impl EncodedHeader {
    /// Uses a delta if that reproduces the header exactly.
    #[inline]
    fn of(header: &Header, previous_header: Option<&Header>) -> Self {
        let delta = previous_header.and_then(|previous_header| {
            let micros = header.order.time.micros().checked_sub(previous_header.order.time.micros())?;
            let offsets = header.order.origin.offset.checked_sub(previous_header.order.origin.offset)?;
            (apply_delta(previous_header, micros, offsets)? == *header).then_some(Self::Delta { micros, offsets })
        });
        delta.unwrap_or(Self::Full(*header))
    }
}

/// The header that a delta stands for, or `None` if its time or offset overflows.
#[inline]
fn apply_delta(previous_header: &Header, micros: i64, offsets: u64) -> Option<Header> {
    let time = Timestamp::from_micros(previous_header.order.time.micros().checked_add(micros)?)?;
    let origin =
        Origin { offset: previous_header.order.origin.offset.checked_add(offsets)?, ..previous_header.order.origin };
    Some(Header { order: Order { time, origin, ..previous_header.order }, ..*previous_header })
}

/// A cursor over the events of one record. It does not borrow the record, so it can be kept between steps.
pub(crate) struct EventReader {
    unread_bytes: usize,
    previous_header: Option<Header>,
}

impl EventReader {
    /// Starts at the last `unread_bytes` of the record, which are those after its [`Frame::Events`].
    pub(crate) fn new(unread_bytes: usize) -> Self {
        Self { unread_bytes, previous_header: None }
    }

    pub(crate) fn has_more(&self) -> bool {
        self.unread_bytes > 0
    }

    /// Returns the next event's header, and appends its values to `values`. Every call must pass the same record.
    #[inline]
    pub(crate) fn read(&mut self, record: &[u8], values: &mut Vec<Value>) -> Result<Header, NodeError> {
        let mut rest = postcard::Deserializer::from_bytes(&record[record.len() - self.unread_bytes..]);
        let header = match EncodedHeader::deserialize(&mut rest)? {
            EncodedHeader::Full(header) => Some(header),
            EncodedHeader::Delta { micros, offsets } => {
                self.previous_header.and_then(|previous_header| apply_delta(&previous_header, micros, offsets))
            }
        };
        for _ in 0..usize::deserialize(&mut rest)? {
            values.push(Value::deserialize(&mut rest)?);
        }
        self.unread_bytes = rest.finalize()?.len();
        self.previous_header = header;
        header.ok_or_else(|| NodeError::Damaged("an event of the shard log has no header".to_owned()))
    }
}

/// The frames for one shard log.
#[derive(Default)]
struct ShardFrames {
    sealed: Batch,
    /// The frame of events that is being filled.
    open: Vec<u8>,
    /// The header of the last event in `open`, or `None` if `open` is empty.
    previous_header: Option<Header>,
}

impl ShardFrames {
    #[inline]
    fn add(&mut self, header: &Header, values: &[u8]) {
        if self.open.len() + values.len() > TARGET_FRAME_BYTES {
            self.seal();
        }
        if self.previous_header.is_none() {
            self.open.extend(encode(&Frame::Events));
        }
        append(&mut self.open, &EncodedHeader::of(header, self.previous_header.as_ref()));
        self.open.extend_from_slice(values);
        self.previous_header = Some(*header);
    }

    /// Ends the open frame, if it has any events.
    fn seal(&mut self) {
        if self.previous_header.take().is_some() {
            self.sealed.push(&self.open);
            self.open.clear();
        }
    }
}

/// A postcard output that appends to a `Vec`. Postcard writes a few bytes at a time, for which a call to `memcpy` costs
/// more than the copy, so short writes are special cases.
struct Appender<'a>(&'a mut Vec<u8>);

impl Flavor for Appender<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes.len() {
            ..8 => bytes.iter().for_each(|&byte| self.0.push(byte)),
            8 => self.0.extend_from_slice(&bytes[..8]),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

#[inline]
fn append(bytes: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    postcard::serialize_with_flavor(value, Appender(bytes)).expect("memory takes any event");
}

/// Collects the frames that one transaction appends to the shard logs, in order. Call `send` and `send_to_all` any
/// number of times, and then `finish`.
pub(crate) struct FrameWriter {
    shards: Vec<ShardFrames>,
    /// A reused buffer for the encoded values of the current event.
    values: Vec<u8>,
    max_value_bytes: usize,
    /// The events that were left out because they do not fit in a record.
    too_large: Vec<Order>,
}

impl FrameWriter {
    pub(crate) fn new(log: &dyn Log) -> Self {
        Self::with_limits(log.grid_size().shards, log.max_record_bytes())
    }

    fn with_limits(shards: u32, max_record_bytes: usize) -> Self {
        let max_value_bytes = max_record_bytes - 2 * size_of::<Header>();
        let shards = (0..shards).map(|_| ShardFrames::default()).collect();
        Self { shards, values: Vec::new(), max_value_bytes, too_large: Vec::new() }
    }

    /// Adds an event to each of these shards.
    #[inline]
    pub(crate) fn send(&mut self, shards: &[u32], header: &Header, values: &[Value]) {
        self.values.clear();
        append(&mut self.values, values);
        if self.values.len() > self.max_value_bytes {
            self.too_large.push(header.order);
            return;
        }
        for &shard in shards {
            self.shards[shard as usize].add(header, &self.values);
        }
    }

    /// Adds a frame to every shard, after the events that were sent before it.
    pub(crate) fn send_to_all(&mut self, frame: &Frame) {
        let bytes = encode(frame);
        for shard in &mut self.shards {
            shard.seal();
            shard.sealed.push(&bytes);
        }
    }

    /// Returns the operations that append the frames, and the events that were too large, each once.
    pub(crate) fn finish(mut self) -> (impl Iterator<Item = Operation>, Vec<Order>) {
        self.shards.iter_mut().for_each(ShardFrames::seal);
        self.too_large.sort();
        self.too_large.dedup();
        let filled = (0..).zip(self.shards).filter(|(_, frames)| !frames.sealed.is_empty());
        (filled.map(|(shard, frames)| Operation::Append(Topic::Shard(shard), frames.sealed)), self.too_large)
    }
}

#[cfg(test)]
mod tests {
    use surmise_event::StreamId;

    use super::*;
    use crate::records::decode_first;

    const MAX_RECORD_BYTES: usize = 100_000;

    fn header(micros: i64, partition: u32, offset: u64) -> Header {
        let origin = Origin { source: StreamId(7), partition, offset };
        let order = Order { time: Timestamp::clamped(micros), stream: origin.source, origin, tie: 0 };
        Header { order, probability: 1.0, version: Version(3), late: false }
    }

    /// Writes the events to a single shard. Returns its records, and the events that were too large.
    fn write(events: &[(Header, Vec<Value>)]) -> (Batch, Vec<Order>) {
        let mut writer = FrameWriter::with_limits(1, MAX_RECORD_BYTES);
        for (header, values) in events {
            writer.send(&[0], header, values);
        }
        let (mut operations, too_large) = writer.finish();
        let Some(Operation::Append(_, records)) = operations.next() else { panic!("nothing was written") };
        (records, too_large)
    }

    fn read(record: &[u8]) -> Result<Vec<(Header, Vec<Value>)>, NodeError> {
        let mut reader = EventReader::new(decode_first::<Frame>(record)?.1.len());
        let mut events = Vec::new();
        while reader.has_more() {
            let mut values = Vec::new();
            events.push((reader.read(record, &mut values)?, values));
        }
        Ok(events)
    }

    #[test]
    fn events_come_back_as_they_were_unless_no_record_can_hold_them() {
        let mut rng = fastrand::Rng::with_seed(1);
        let events = Vec::from_iter((0..5_000).map(|offset| {
            let mut header = header(if rng.u8(..9) == 0 { rng.i64(..) } else { rng.i64(..0) / 1_000 }, 0, offset);
            match rng.u8(..20) {
                0 => header.late = true,
                1 => header.probability = rng.f64(),
                2 => header.order = Order::of_row(header.order.time, StreamId(9), Origin::DEADLINE, rng.u64(..)),
                3 => header.order.tie = rng.u64(..),
                4 => header.order.origin.offset = rng.u64(..),
                _ => {}
            }
            let length = if rng.u8(..100) == 0 { rng.usize(..2 * MAX_RECORD_BYTES) } else { 3 };
            (header, vec![Value::Text("x".repeat(length).into()), Value::Null, Value::Float(rng.f64())])
        }));
        let (records, too_large) = write(&events);
        assert!(records.iter().all(|record| record.len() <= MAX_RECORD_BYTES));
        let (left_out, kept): (Vec<_>, Vec<_>) =
            events.into_iter().partition(|(header, _)| too_large.contains(&header.order));
        assert!(left_out.len() > 5);
        assert!(left_out.iter().all(|(_, values)| values[0].as_text().unwrap().len() > MAX_RECORD_BYTES - 200));
        assert!(records.iter().flat_map(|record| read(record).unwrap()).eq(kept));
    }

    #[test]
    fn a_stored_row_completed_by_a_timer_gets_an_origin_in_its_own_stream() {
        let mut stored = header(5, 0, 0);
        stored.order = Order { origin: Origin::DEADLINE, tie: 42, ..stored.order };
        let (records, _) = write(&[(stored, Vec::new())]);
        let Order { origin, stream, .. } = read(records.iter().next().unwrap()).unwrap()[0].0.order;
        assert_eq!((origin.source, origin.offset, origin.is_deadline()), (stream, 42, true));
    }

    #[test]
    fn a_header_that_follows_another_of_its_partition_takes_four_bytes() {
        let events = Vec::from_iter((0..1_000).map(|index| (header(1_000 * index, 2, index as u64), Vec::new())));
        let (records, _) = write(&events);
        assert!(records.byte_len() < 5 * events.len() + 50);
    }

    #[test]
    fn a_truncated_record_is_an_error() {
        let (records, _) = write(&[(header(5, 0, 0), vec![Value::Text("abc".into())])]);
        let record = records.iter().next().unwrap();
        assert!((3..record.len()).all(|length| read(&record[..length]).is_err()));
    }
}
