//! Cuts events and dead letters into frames, and collects the frames for each shard log.

use surmise_engine::Entry;
use surmise_event::{Event, Header, Value};
use surmise_log::{Batch, Topic};

use super::events::{Columns, EncodedHeader, append};
use super::{BatchHeader, Content, FORMAT, Frame, ShippedLetter};
use crate::context::Context;
use crate::metadata::Layout;

/// The space that a record keeps for its frame, an event's header and a short dead letter, besides its columns' list.
pub(crate) const MAX_HEADER_BYTES: usize = 8 << 10;

/// What will fill one shard's next frames, once it is known how those frames start.
#[derive(Default)]
struct Bodies {
    bytes: Vec<u8>,
    /// Where each body starts in `bytes`.
    starts: Vec<usize>,
    /// The header of the last event in the last body.
    previous_header: Option<Header>,
}

impl Bodies {
    /// Starts a new body, unless the last has room for this many bytes.
    #[inline]
    fn make_room(&mut self, bytes: usize, frame_bytes: usize) {
        if self.starts.last().is_none_or(|start| self.bytes.len() - start + bytes > frame_bytes) {
            self.starts.push(self.bytes.len());
            self.previous_header = None;
        }
    }

    #[inline]
    fn add_event(&mut self, header: &Header, values: &[u8], frame_bytes: usize) {
        self.make_room(values.len(), frame_bytes);
        append(&mut self.bytes, &EncodedHeader::of(header, self.previous_header.as_ref()));
        self.bytes.extend_from_slice(values);
        self.previous_header = Some(*header);
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let ends = self.starts.iter().skip(1).copied().chain([self.bytes.len()]);
        self.starts.iter().zip(ends).map(|(&start, end)| &self.bytes[start..end])
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.starts.clear();
    }
}

fn push_frame(frames: &mut Batch, layout: u32, frame: &Frame, body: &[u8]) {
    frames.push_with(|out| {
        out.push(FORMAT);
        append(out, &(layout, frame));
        out.extend_from_slice(body);
    });
}

fn seal(frames: &mut [Batch], bodies: &mut [Bodies], layout: u32, frame: &Frame) {
    for (frames, bodies) in frames.iter_mut().zip(bodies) {
        bodies.iter().for_each(|body| push_frame(frames, layout, frame, body));
        bodies.clear();
    }
}

/// Collects frames for the shard logs, in order.
///
/// A dispatcher calls `add_event`, `add_entry` and `add_letter`, and then `seal_batch`. Other writers call
/// `seal_events` or `seal_entries`. Each calls `take` for the records to append.
pub(crate) struct FrameWriter {
    /// The epoch of the layout.
    layout: u32,
    /// The sealed frames, by shard.
    frames: Vec<Batch>,
    /// The events that have not been sealed, by shard.
    events: Vec<Bodies>,
    entries: Vec<Bodies>,
    letters: Bodies,
    /// The offset of the last dead letter in `letters`.
    last_letter: Option<u64>,
    /// A reused buffer for the encoded values of the current event.
    values: Vec<u8>,
    frame_bytes: usize,
    max_value_bytes: usize,
}

impl FrameWriter {
    pub(crate) fn new(context: &Context) -> Self {
        Self::with_sizes(context.layout, context.settings.batching.frame_bytes, context.log.max_record_bytes)
    }

    fn with_sizes(layout: Layout, frame_bytes: usize, max_record_bytes: usize) -> Self {
        let shards = 0..layout.grid.shards;
        Self {
            layout: layout.epoch,
            frames: shards.clone().map(|_| Batch::default()).collect(),
            entries: shards.clone().map(|_| Bodies::default()).collect(),
            events: shards.map(|_| Bodies::default()).collect(),
            letters: Bodies::default(),
            last_letter: None,
            values: Vec::new(),
            frame_bytes,
            max_value_bytes: max_record_bytes - MAX_HEADER_BYTES,
        }
    }

    /// Adds a source's event to each of these shards. Returns false, and adds nothing, if no record can hold it.
    #[inline]
    pub(crate) fn add_event(&mut self, shards: &[u32], header: &Header, values: &[Value], columns: &Columns) -> bool {
        self.values.clear();
        columns.write(values, &mut self.values);
        self.add_encoded(shards, header, 3 * columns.shipped.len())
    }

    /// Adds a statement's row to a shard. Returns false, and adds nothing, if no record can hold it.
    pub(crate) fn add_row(&mut self, shard: u32, row: &Event) -> bool {
        self.values.clear();
        append(&mut self.values, row.values());
        self.add_encoded(&[shard], row.header(), 0)
    }

    #[inline]
    fn add_encoded(&mut self, shards: &[u32], header: &Header, reserved_bytes: usize) -> bool {
        let fits = self.values.len() + reserved_bytes <= self.max_value_bytes;
        for &shard in shards.iter().filter(|_| fits) {
            self.events[shard as usize].add_event(header, &self.values, self.frame_bytes);
        }
        fits
    }

    /// As `add_event`, for a table's entry.
    pub(crate) fn add_entry(&mut self, shards: &[u32], entry: &Entry) -> bool {
        self.values.clear();
        append(&mut self.values, entry);
        let fits = self.values.len() <= self.max_value_bytes;
        for &shard in shards.iter().filter(|_| fits) {
            let bodies = &mut self.entries[shard as usize];
            bodies.make_room(self.values.len(), self.frame_bytes);
            bodies.bytes.extend_from_slice(&self.values);
        }
        fits
    }

    pub(crate) fn add_letter(&mut self, letter: &ShippedLetter<'_>) {
        // A cell tells repeats by their offsets, so the letters of one record stay in one frame.
        if self.last_letter.replace(letter.offset) != Some(letter.offset) {
            self.letters.make_room(letter.json.len(), self.frame_bytes);
        }
        append(&mut self.letters.bytes, letter);
    }

    /// Makes the added events and dead letters the parts of a batch, and sets its `shard_count`. With `is_broadcast`,
    /// every shard gets a part. Returns false if none does.
    pub(crate) fn seal_batch(&mut self, mut batch: Box<BatchHeader>, columns: &Columns, is_broadcast: bool) -> bool {
        let letter_shard = ((batch.source.0 + u64::from(batch.partition)) % self.frames.len() as u64) as usize;
        let letters_of = |shard| self.letters.iter().filter(move |_| shard == letter_shard);
        let count_of = |shard: usize| {
            self.events[shard].starts.len() + self.entries[shard].starts.len() + letters_of(shard).count()
        };
        let part_counts = Vec::from_iter((0..self.frames.len()).map(|shard| count_of(shard).max(is_broadcast.into())));
        batch.shard_count = part_counts.iter().filter(|&&count| count > 0).count() as u32;
        for (shard, frames) in self.frames.iter_mut().enumerate() {
            let letters = letters_of(shard).map(|body| (Content::DeadLetters, body));
            let events = self.events[shard].iter().map(|body| (Content::Events(columns.clone()), body));
            let entries = self.entries[shard].iter().map(|body| (Content::Entries, body));
            let parts = letters.chain(entries).chain(events).chain([(Content::Nothing, &[][..])]);
            for (number, (content, body)) in (1..=part_counts[shard]).zip(parts) {
                let is_last = number == part_counts[shard];
                push_frame(frames, self.layout, &Frame::Part { batch: batch.clone(), content, is_last }, body);
            }
        }
        self.events.iter_mut().chain(&mut self.entries).chain([&mut self.letters]).for_each(Bodies::clear);
        self.last_letter = None;
        batch.shard_count > 0
    }

    /// Makes frames of the added events or rows, each of which starts as `frame`.
    pub(crate) fn seal_events(&mut self, frame: &Frame) {
        seal(&mut self.frames, &mut self.events, self.layout, frame);
    }

    pub(crate) fn seal_entries(&mut self, frame: &Frame) {
        seal(&mut self.frames, &mut self.entries, self.layout, frame);
    }

    /// Adds a frame to every shard, after those that have been sealed.
    pub(crate) fn broadcast(&mut self, frame: &Frame) {
        for frames in &mut self.frames {
            push_frame(frames, self.layout, frame, &[]);
        }
    }

    /// The number of sealed frames.
    pub(crate) fn len(&self) -> u64 {
        self.frames.iter().map(Batch::len).sum()
    }

    pub(crate) fn byte_len(&self) -> usize {
        self.frames.iter().map(Batch::byte_len).sum()
    }

    /// Removes the sealed frames, and returns them with their shard logs.
    pub(crate) fn take(&mut self) -> impl Iterator<Item = (Topic, Batch)> {
        let filled = (0..).zip(&mut self.frames).filter(|(_, frames)| !frames.is_empty());
        filled.map(|(shard, frames)| (Topic::Shard(shard), std::mem::take(frames)))
    }
}

#[cfg(test)]
mod tests {
    use surmise_engine::Grid;
    use surmise_event::{Order, Origin, StreamId, Timestamp, Version};

    use super::*;
    use crate::error::NodeError;
    use crate::frame::{read_columns, read_lists};

    const LAYOUT: Layout = Layout { epoch: 3, grid: Grid::SINGLE };
    const MAX_RECORD_BYTES: usize = 100_000;

    fn header(micros: i64, partition: u32, offset: u64) -> Header {
        let origin = Origin { source: StreamId(7), partition, offset };
        let order = Order { time: Timestamp::clamped(micros), stream: origin.source, origin, tie: 0 };
        Header { order, probability: 1.0, version: Version(3), late: false }
    }

    fn writer() -> FrameWriter {
        FrameWriter::with_sizes(LAYOUT, 16_000, MAX_RECORD_BYTES)
    }

    /// Writes the events as rows. Returns the records, and the events that were too large.
    fn write(events: &[(Header, Vec<Value>)]) -> (Batch, Vec<Order>) {
        let mut writer = writer();
        let rows = events.iter().map(|(header, values)| Event::new(*header, values.iter().cloned()));
        let too_large = rows.filter(|row| !writer.add_row(0, row)).map(|row| *row.order()).collect();
        writer.seal_events(&Frame::Derived { cell: 0, offset: 0, version: Version(3) });
        (writer.take().next().unwrap().1, too_large)
    }

    fn read(record: &[u8]) -> Result<Vec<(Header, Vec<Value>)>, NodeError> {
        let mut events = Vec::new();
        read_lists(Frame::decode(record, LAYOUT)?.map_or(&[], |(_, body)| body), |header, values| {
            events.push((header, values.to_vec()))
        })?;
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
        assert!(
            left_out
                .iter()
                .all(|(_, values)| values[0].as_text().unwrap().len() > MAX_RECORD_BYTES - MAX_HEADER_BYTES - 200)
        );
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
        assert!((7..record.len()).all(|length| read(&record[..length]).is_err()));
    }

    #[test]
    fn only_the_shipped_columns_of_an_event_take_space() {
        let mut writer = writer();
        let columns = Columns { width: 100, shipped: vec![41] };
        let values = vec![Value::Int(5); 100];
        for offset in 0..1_000 {
            assert!(writer.add_event(&[0], &header(0, 0, offset), &values, &columns));
        }
        let body = &writer.events[0].bytes;
        assert!(body.len() < 6 * 1_000);
        let mut batch = surmise_event::Batch::default();
        batch.reset(100);
        read_columns(body, &columns, &mut batch, |header| header.order.origin.offset >= 400).unwrap();
        assert_eq!((batch.len(), batch.get(0).order().origin.offset), (600, 400));
        let non_null = Vec::from_iter(batch.values(0).iter().enumerate().filter(|(_, value)| !value.is_null()));
        assert_eq!(non_null, [(41, &Value::Int(5))]);
    }
}
