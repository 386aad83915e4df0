//! An event, and the header that gives its time, its origin and its position in the order of processing.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use triomphe::{Arc, ThinArc};

use crate::prefetch::prefetch_from;
use crate::{Timestamp, Value};

/// Identifies a stream, and so the statement that defines it. Ids grow in order of creation and are never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId(pub u64);

/// A version of the catalog, which counts its changes. A statement sees only events whose version is the statement's
/// own or a later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(pub u64);

/// The stream, partition and offset at which an event was published. A derived row has the origin of the event that
/// completed it. A row that a deadline completed is its own origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub source: StreamId,
    pub partition: u32,
    pub offset: u64,
}

impl Origin {
    /// The placeholder that an operator gives a row which a deadline completed. [`Order::of_row`] replaces it.
    pub const DEADLINE: Self = Self { source: StreamId(u64::MAX), partition: 0, offset: 0 };

    /// The partition in the origin of a row that a deadline completed. No real partition has this number.
    const DEADLINE_PARTITION: u32 = u32::MAX;

    /// Whether the origin is a row that a deadline completed, rather than a published event.
    pub fn is_deadline(&self) -> bool {
        self.partition == Self::DEADLINE_PARTITION
    }
}

/// An event's sort key. Published events are processed, and rows are written, in this order. The exception is a
/// statement that reads derived rows: the engine gives it each row directly after the row's origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "StoredOrder")]
pub struct Order {
    pub time: Timestamp,
    pub stream: StreamId,
    pub origin: Origin,
    /// Orders rows that have the same origin. It comes from the row's id, so no cluster layout can change it. A
    /// published event has 0, and a filter's row has that of its source event.
    pub tie: u64,
}

impl Order {
    /// Tells a **source event** from all others. The rows that filters make of it have the same.
    #[inline]
    pub fn source_event(&self) -> (Origin, u64) {
        (self.origin, self.tie)
    }

    /// The sort key of a derived row. A row that a deadline completed gets an origin in its own stream, which any rows
    /// derived from it inherit.
    #[inline]
    pub fn of_row(time: Timestamp, stream: StreamId, origin: Origin, tie: u64) -> Self {
        let origin = match origin {
            Origin::DEADLINE => Origin { source: stream, partition: Origin::DEADLINE_PARTITION, offset: tie },
            inherited => inherited,
        };
        Self { time, stream, origin, tie }
    }
}

/// An `Order` as it is stored. Snapshots and shard logs of format 1 may hold rows whose origin is still
/// [`Origin::DEADLINE`], so deserializing replaces that placeholder.
#[derive(Deserialize)]
struct StoredOrder {
    time: Timestamp,
    stream: StreamId,
    origin: Origin,
    tie: u64,
}

impl From<StoredOrder> for Order {
    #[inline]
    fn from(StoredOrder { time, stream, origin, tie }: StoredOrder) -> Self {
        Self::of_row(time, stream, origin, tie)
    }
}

/// Everything about an event except its values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub order: Order,
    /// The probability that the event happened.
    pub probability: f64,
    /// The catalog version that was in force when the event entered, or [`Version::RESTRICTED`].
    pub version: Version,
    /// Whether the event arrived after the watermark had passed its time. Only plain filters see a late event.
    pub late: bool,
}

/// Assigns `Value::$kind($content)` to `$slot`. This is quickest when the old value is of the same variant, as it
/// usually is in a reused batch.
#[macro_export]
macro_rules! overwrite {
    ($slot:expr, $kind:ident, $content:expr) => {
        match &mut $slot {
            $crate::Value::$kind(old) => *old = $content,
            other => other.set(|| $crate::Value::$kind($content)),
        }
    };
}

/// A header and values in one reference-counted allocation, shared by every run and window that holds the event.
#[derive(Clone)]
pub struct Event(ThinArc<Header, Value>);

impl Event {
    #[inline]
    pub fn new(header: Header, values: impl ExactSizeIterator<Item = Value>) -> Self {
        Self(ThinArc::from_header_and_iter(header, values))
    }

    /// Replaces the header and the values in place. Returns `false`, and changes nothing, if the event is shared or has
    /// another number of values.
    #[inline]
    pub(crate) fn overwrite(&mut self, header: &Header, values: &[Value]) -> bool {
        self.0.with_arc_mut(|shared| {
            let Some(unique) = Arc::get_mut(shared) else { return false };
            if unique.slice_mut().len() != values.len() {
                return false;
            }
            *unique.header_mut() = *header;
            for (old, new) in unique.slice_mut().iter_mut().zip(values) {
                old.clone_from(new);
            }
            true
        })
    }

    /// Whether the event has more than one holder.
    pub fn is_shared(&self) -> bool {
        ThinArc::strong_count(&self.0) > 1
    }

    /// Prefetches the first few cache lines of the event.
    #[inline]
    pub fn prefetch(&self) {
        prefetch_from(self.0.as_ptr(), 256);
    }

    #[inline]
    pub fn header(&self) -> &Header {
        &self.0.header.header
    }

    #[inline]
    pub fn values(&self) -> &[Value] {
        &self.0.slice
    }

    #[inline]
    pub fn order(&self) -> &Order {
        &self.header().order
    }

    #[inline]
    pub fn time(&self) -> Timestamp {
        self.order().time
    }

    #[inline]
    pub fn stream(&self) -> StreamId {
        self.order().stream
    }

    #[inline]
    pub fn probability(&self) -> f64 {
        self.header().probability
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Event").field(self.header()).field(&self.values()).finish()
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.header(), self.values()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Event {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (header, values) = <(Header, Vec<Value>)>::deserialize(deserializer)?;
        Ok(Self::new(header, values.into_iter()))
    }
}
