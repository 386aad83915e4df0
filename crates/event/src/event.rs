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

/// Where an event was published. A derived row has the origin of the event that completed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    pub source: StreamId,
    pub partition: u32,
    pub offset: u64,
}

impl Origin {
    /// The origin of a row that the passing of time completed: after every event of its instant.
    pub const DEADLINE: Self = Self { source: StreamId(u64::MAX), partition: 0, offset: 0 };
}

/// An event's place in the one order that all processing follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Order {
    pub time: Timestamp,
    pub stream: StreamId,
    pub origin: Origin,
    /// Separates rows with one origin. It comes from the row's id, so no cluster layout can change it.
    pub tie: u64,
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
