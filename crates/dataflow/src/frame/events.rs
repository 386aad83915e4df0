//! Encodes and decodes the events that fill a frame. Each is a header, usually as a delta, and then its values: those
//! of the frame's [`Columns`], or else a list of all.

use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};
use surmise_engine::Entry;
use surmise_event::{Batch, Header, Order, Origin, Timestamp, Value};

use crate::error::NodeError;

/// The columns that a frame's events have values for. The others are null.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Columns {
    /// The number of the stream's columns.
    pub(crate) width: usize,
    pub(crate) shipped: Vec<usize>,
}

impl Columns {
    /// Appends an event's shipped values. A restricted event has one value after its columns, which is shipped too.
    #[inline]
    pub(super) fn write(&self, values: &[Value], out: &mut Vec<u8>) {
        for value in self.shipped.iter().map(|&column| &values[column]).chain(&values[self.width..]) {
            append(out, value);
        }
    }
}

/// An event's header as a frame stores it.
#[derive(Serialize, Deserialize)]
pub(super) enum EncodedHeader {
    Full(Header),
    /// The header equals the previous event's, except that its time and offset have grown by these amounts.
    Delta {
        micros: i64,
        offsets: u64,
    },
    /// Like `Delta`, but the probability differs too.
    DeltaWithProbability {
        micros: i64,
        offsets: u64,
        probability: f64,
    },
}

impl EncodedHeader {
    /// Uses a delta if that reproduces the header exactly.
    #[inline]
    pub(super) fn of(header: &Header, previous_header: Option<&Header>) -> Self {
        let delta = previous_header.and_then(|previous_header| {
            let micros = header.order.time.micros().checked_sub(previous_header.order.time.micros())?;
            let offsets = header.order.origin.offset.checked_sub(previous_header.order.origin.offset)?;
            let probability = header.probability;
            let is_exact = Header { probability, ..apply_delta(previous_header, micros, offsets)? } == *header;
            is_exact.then_some(if probability == previous_header.probability {
                Self::Delta { micros, offsets }
            } else {
                Self::DeltaWithProbability { micros, offsets, probability }
            })
        });
        delta.unwrap_or(Self::Full(*header))
    }

    #[inline]
    fn resolve(self, previous_header: Option<&Header>) -> Option<Header> {
        match self {
            Self::Full(header) => Some(header),
            Self::Delta { micros, offsets } => apply_delta(previous_header?, micros, offsets),
            Self::DeltaWithProbability { micros, offsets, probability } => {
                Some(Header { probability, ..apply_delta(previous_header?, micros, offsets)? })
            }
        }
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

type Deserializer<'a> = postcard::Deserializer<'a, postcard::de_flavors::Slice<'a>>;

/// Calls `read_values` for each event of `body`, with its header and a deserializer that is at its values.
#[inline(always)]
fn for_each_event<'a>(
    mut body: &'a [u8],
    mut read_values: impl FnMut(Header, &mut Deserializer<'a>) -> Result<(), postcard::Error>,
) -> Result<(), NodeError> {
    let mut previous_header = None;
    while !body.is_empty() {
        let mut rest = postcard::Deserializer::from_bytes(body);
        let header = EncodedHeader::deserialize(&mut rest)?.resolve(previous_header.as_ref());
        previous_header = header;
        let header = header.ok_or_else(|| NodeError::Damaged("an event of the shard log has no header".to_owned()))?;
        read_values(header, &mut rest)?;
        body = rest.finalize()?;
    }
    Ok(())
}

/// Decodes the events of a batch's part into `batch`, which has their width. Keeps those that pass `is_new`.
pub(crate) fn read_columns(
    body: &[u8],
    columns: &Columns,
    batch: &mut Batch,
    mut is_new: impl FnMut(&Header) -> bool,
) -> Result<(), NodeError> {
    if columns.shipped.iter().any(|&column| column >= columns.width) {
        return Err(NodeError::Damaged("a frame has a column that its stream lacks".to_owned()));
    }
    for_each_event(body, |header, rest| {
        let mut fill = |values: &mut [Value]| {
            for &column in &columns.shipped {
                values[column] = Value::deserialize(&mut *rest)?;
            }
            Ok::<_, postcard::Error>(header)
        };
        let is_new = is_new(&header);
        if is_new && !header.is_restricted() {
            return batch.try_push(fill);
        }
        let mut values = vec![Value::Null; columns.width];
        fill(&mut values)?;
        if header.is_restricted() {
            values.push(Value::deserialize(rest)?);
        }
        if is_new {
            batch.push(header, &values);
        }
        Ok(())
    })
}

/// Decodes events that each have a list of all their values, and passes each to `on_event`.
pub(crate) fn read_lists(body: &[u8], mut on_event: impl FnMut(Header, &[Value])) -> Result<(), NodeError> {
    let mut values = Vec::new();
    for_each_event(body, |header, rest| {
        values.clear();
        for _ in 0..usize::deserialize(&mut *rest)? {
            values.push(Value::deserialize(&mut *rest)?);
        }
        on_event(header, &values);
        Ok(())
    })
}

pub(crate) fn read_entries(mut body: &[u8]) -> Result<Vec<Entry>, NodeError> {
    let mut entries = Vec::new();
    while !body.is_empty() {
        let entry;
        (entry, body) = postcard::take_from_bytes(body)?;
        entries.push(entry);
    }
    Ok(entries)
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
pub(super) fn append(bytes: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    postcard::serialize_with_flavor(value, Appender(bytes)).expect("memory takes any event");
}
