//! An event: one immutable allocation, shared by every run and window that holds it.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use triomphe::{Arc, ThinArc};

use crate::prefetch::prefetch_from;
use crate::{Timestamp, Value};

/// Names a stream, and so the statement that defines it. Ids grow in order of creation and are never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId(pub u64);

/// Counts changes to the catalog. A statement sees only events stamped with its own version or a later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(pub u64);

/// Where an event was published. A derived row has the origin of the event that completed it, and a row that time
/// completed is an origin itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    pub source: StreamId,
    pub partition: u32,
    pub offset: u64,
}

impl Origin {
    /// What an operator gives a row that time completed. [`Order::of_row`] replaces it.
    pub const DEADLINE: Self = Self { source: StreamId(u64::MAX), partition: 0, offset: 0 };

    /// The partition of the rows that time completed. No topic or list of files has so many.
    const DEADLINE_PARTITION: u32 = u32::MAX;

    /// Whether it is a row that time completed, rather than a published event.
    pub fn is_deadline(&self) -> bool {
        self.partition == Self::DEADLINE_PARTITION
    }
}

/// What decides an event's turn. Published events are processed, and rows are written, as this sorts.
/// Where a statement reads rows, the engine takes each directly after its origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "StoredOrder")]
pub struct Order {
    pub time: Timestamp,
    pub stream: StreamId,
    pub origin: Origin,
    /// Separates rows with one origin. It comes from the row's id, so no cluster layout can change it.
    pub tie: u64,
}

impl Order {
    /// A row that time completed gets an origin in its own stream, which the rows that it completes inherit.
    #[inline]
    pub fn of_row(time: Timestamp, stream: StreamId, origin: Origin, tie: u64) -> Self {
        let origin = match origin {
            Origin::DEADLINE => Origin { source: stream, partition: Origin::DEADLINE_PARTITION, offset: tie },
            inherited => inherited,
        };
        Self { time, stream, origin, tie }
    }
}

/// Snapshots and row logs of format 1 may hold rows whose origin is [`Origin::DEADLINE`].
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub order: Order,
    pub probability: f64,
    pub version: Version,
    /// It came after its time had passed, so only plain filters see it.
    pub late: bool,
}

/// Assigns a value of a known kind. It is quickest where the old one is of that kind too, as in a reused row.
#[macro_export]
macro_rules! overwrite {
    ($slot:expr, $kind:ident, $content:expr) => {
        match &mut $slot {
            $crate::Value::$kind(old) => *old = $content,
            other => other.set(|| $crate::Value::$kind($content)),
        }
    };
}

#[derive(Clone)]
pub struct Event(ThinArc<Header, Value>);

impl Event {
    #[inline]
    pub fn new(header: Header, values: impl ExactSizeIterator<Item = Value>) -> Self {
        Self(ThinArc::from_header_and_iter(header, values))
    }

    /// Makes it another event in place, unless it is shared or has another width. Returns whether it did.
    #[inline]
    pub(crate) fn overwrite(&mut self, header: &Header, values: &[Value]) -> bool {
        self.0.with_arc_mut(|shared| {
            let Some(own) = Arc::get_mut(shared) else { return false };
            if own.slice_mut().len() != values.len() {
                return false;
            }
            *own.header_mut() = *header;
            own.slice_mut().iter_mut().zip(values).for_each(|(old, new)| old.clone_from(new));
            true
        })
    }

    /// Asks for the first few lines of its memory, without reading any.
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
