//! The records of a row log.

use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};
use surmise_engine::{Budget, Marks};
use surmise_event::{Header, Order, Origin, Timestamp, Value, Version};
use surmise_log::{Batch, Log, Operation, Topic};

use crate::error::NodeError;
use crate::records::encode;

/// Back-pressure counts records, so this bounds how far a cell can fall behind. Two fit a chunk of the embedded log.
const USUAL_FRAME_BYTES: usize = (16 << 10) - 256;

/// New kinds go at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Frame {
    /// They fill the rest of the record, each a [`Lead`] and a list of values.
    Events,
    Marks(Marks),
    /// From here on, the catalog has this version.
    Catalog(Version),
    /// From here on, statements have this budget.
    Budget(Budget),
}

/// An event's header, which is mostly that of the event before it.
#[derive(Serialize, Deserialize)]
enum Lead {
    Whole(Header),
    Further { micros: i64, offsets: u64 },
}

impl Lead {
    #[inline]
    fn of(header: &Header, last: Option<&Header>) -> Self {
        let step = last.and_then(|last| {
            let micros = header.order.time.micros().checked_sub(last.order.time.micros())?;
            let offsets = header.order.origin.offset.checked_sub(last.order.origin.offset)?;
            (further(last, micros, offsets)? == *header).then_some(Self::Further { micros, offsets })
        });
        step.unwrap_or(Self::Whole(*header))
    }
}

#[inline]
fn further(last: &Header, micros: i64, offsets: u64) -> Option<Header> {
    let time = Timestamp::from_micros(last.order.time.micros().checked_add(micros)?)?;
    let origin = Origin { offset: last.order.origin.offset.checked_add(offsets)?, ..last.order.origin };
    Some(Header { order: Order { time, origin, ..last.order }, ..*last })
}

/// A place among the events of one record.
pub(crate) struct EventReader {
    unread_bytes: usize,
    last: Option<Header>,
}

impl EventReader {
    pub(crate) fn of_last(unread_bytes: usize) -> Self {
        Self { unread_bytes, last: None }
    }

    pub(crate) fn has_more(&self) -> bool {
        self.unread_bytes > 0
    }

    /// Adds the next event's values to `values`.
    #[inline]
    pub(crate) fn read(&mut self, record: &[u8], values: &mut Vec<Value>) -> Result<Header, NodeError> {
        let mut rest = postcard::Deserializer::from_bytes(&record[record.len() - self.unread_bytes..]);
        let header = match Lead::deserialize(&mut rest)? {
            Lead::Whole(header) => Some(header),
            Lead::Further { micros, offsets } => self.last.and_then(|last| further(&last, micros, offsets)),
        };
        for _ in 0..usize::deserialize(&mut rest)? {
            values.push(Value::deserialize(&mut rest)?);
        }
        (self.unread_bytes, self.last) = (rest.finalize()?.len(), header);
        header.ok_or_else(|| NodeError::Damaged("an event of the row log has no header".to_owned()))
    }
}

/// What one row is to get.
#[derive(Default)]
struct RowFrames {
    sealed: Batch,
    /// The frame of events that is being filled, and the header of its last.
    open: Vec<u8>,
    last: Option<Header>,
}

impl RowFrames {
    #[inline]
    fn add(&mut self, header: &Header, values: &[u8]) {
        if self.open.len() + values.len() > USUAL_FRAME_BYTES {
            self.seal();
        }
        if self.last.is_none() {
            self.open.extend(encode(&Frame::Events));
        }
        append(&mut self.open, &Lead::of(header, self.last.as_ref()));
        self.open.extend_from_slice(values);
        self.last = Some(*header);
    }

    fn seal(&mut self) {
        if self.last.take().is_some() {
            self.sealed.push(&self.open);
            self.open.clear();
        }
    }
}

/// Postcard writes a few bytes at a time, for which a call to copy memory costs more than the copy.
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

/// Gathers what one transaction adds to the row logs, keeping its order.
pub(crate) struct FrameWriter {
    rows: Vec<RowFrames>,
    /// Those of the event at hand, encoded.
    values: Vec<u8>,
    most_value_bytes: usize,
    /// The events that no record can hold.
    too_large: Vec<Order>,
}

impl FrameWriter {
    pub(crate) fn new(log: &dyn Log) -> Self {
        Self::with(log.shape().rows, log.most_record_bytes())
    }

    fn with(rows: u32, most_record_bytes: usize) -> Self {
        let most_value_bytes = most_record_bytes - 2 * size_of::<Header>();
        let rows = (0..rows).map(|_| RowFrames::default()).collect();
        Self { rows, values: Vec::new(), most_value_bytes, too_large: Vec::new() }
    }

    #[inline]
    pub(crate) fn send(&mut self, rows: &[u32], header: &Header, values: &[Value]) {
        self.values.clear();
        append(&mut self.values, values);
        if self.values.len() > self.most_value_bytes {
            return self.too_large.push(header.order);
        }
        rows.iter().for_each(|&row| self.rows[row as usize].add(header, &self.values));
    }

    pub(crate) fn send_to_all(&mut self, frame: &Frame) {
        let bytes = encode(frame);
        for row in &mut self.rows {
            row.seal();
            row.sealed.push(&bytes);
        }
    }

    /// Also returns the events that were left out for their size, each once.
    pub(crate) fn finish(mut self) -> (impl Iterator<Item = Operation>, Vec<Order>) {
        self.rows.iter_mut().for_each(RowFrames::seal);
        self.too_large.sort();
        self.too_large.dedup();
        let filled = (0..).zip(self.rows).filter(|(_, frames)| !frames.sealed.is_empty());
        (filled.map(|(row, frames)| Operation::Append(Topic::Row(row), frames.sealed)), self.too_large)
    }
}

#[cfg(test)]
mod tests {
    use surmise_event::StreamId;

    use super::*;
    use crate::records::decode_first;

    const MOST_RECORD_BYTES: usize = 100_000;

    fn header(micros: i64, partition: u32, offset: u64) -> Header {
        let origin = Origin { source: StreamId(7), partition, offset };
        let order = Order { time: Timestamp::clamped(micros), stream: origin.source, origin, tie: 0 };
        Header { order, probability: 1.0, version: Version(3), late: false }
    }

    /// The records of a lone row, and the events that were left out.
    fn write(events: &[(Header, Vec<Value>)]) -> (Batch, Vec<Order>) {
        let mut writer = FrameWriter::with(1, MOST_RECORD_BYTES);
        events.iter().for_each(|(header, values)| writer.send(&[0], header, values));
        let (mut operations, too_large) = writer.finish();
        let Some(Operation::Append(_, records)) = operations.next() else { panic!("nothing was written") };
        (records, too_large)
    }

    fn read(record: &[u8]) -> Result<Vec<(Header, Vec<Value>)>, NodeError> {
        let (mut reader, mut events) = (EventReader::of_last(decode_first::<Frame>(record)?.1.len()), Vec::new());
        while reader.has_more() {
            let mut values = Vec::new();
            events.push((reader.read(record, &mut values)?, values));
        }
        Ok(events)
    }

    #[test]
    fn events_come_back_as_they_were_unless_no_record_can_hold_them() {
        let mut dice = fastrand::Rng::with_seed(1);
        let events = Vec::from_iter((0..5_000).map(|offset| {
            let mut header = header(if dice.u8(..9) == 0 { dice.i64(..) } else { dice.i64(..0) / 1_000 }, 0, offset);
            match dice.u8(..20) {
                0 => header.late = true,
                1 => header.probability = dice.f64(),
                2 => header.order = Order::of_row(header.order.time, StreamId(9), Origin::DEADLINE, dice.u64(..)),
                3 => header.order.tie = dice.u64(..),
                4 => header.order.origin.offset = dice.u64(..),
                _ => {}
            }
            let length = if dice.u8(..100) == 0 { dice.usize(..2 * MOST_RECORD_BYTES) } else { 3 };
            (header, vec![Value::Text("x".repeat(length).into()), Value::Null, Value::Float(dice.f64())])
        }));
        let (records, too_large) = write(&events);
        assert!(records.iter().all(|record| record.len() <= MOST_RECORD_BYTES));
        let (left_out, kept): (Vec<_>, Vec<_>) =
            events.into_iter().partition(|(header, _)| too_large.contains(&header.order));
        assert!(left_out.len() > 5);
        assert!(left_out.iter().all(|(_, values)| values[0].as_text().unwrap().len() > MOST_RECORD_BYTES - 200));
        assert!(records.iter().flat_map(|record| read(record).unwrap()).eq(kept));
    }

    #[test]
    fn a_stored_row_that_time_completed_gets_an_origin_in_its_own_stream() {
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
    fn a_record_that_is_cut_short_is_an_error() {
        let (records, _) = write(&[(header(5, 0, 0), vec![Value::Text("abc".into())])]);
        let record = records.iter().next().unwrap();
        assert!((3..record.len()).all(|length| read(&record[..length]).is_err()));
    }
}
