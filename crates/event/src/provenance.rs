//! Where a column's value comes from, and how a stream's records are written.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use encoding_rs::Encoding;

use crate::{Text, Value};

/// The step of a path that goes to every item of an array.
pub const EVERY_ITEM: &str = "*";

/// A file has no keys, headers or record times. There, such a column reads the field of its own name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Provenance {
    #[default]
    Field,
    /// With a path, a field of the key.
    Key(Vec<Text>),
    Header(Text),
    RecordTime,
    Computed(Formula),
}

type Compute = dyn Fn(&[Value]) -> Value + Send + Sync;

/// A function of an event's other columns. Two are equal if they were written in the same words.
#[derive(Clone)]
pub struct Formula {
    wording: u64,
    compute: Arc<Compute>,
}

impl Formula {
    pub fn new(wording: u64, compute: impl Fn(&[Value]) -> Value + Send + Sync + 'static) -> Self {
        Self { wording, compute: Arc::new(compute) }
    }

    pub fn value(&self, columns: &[Value]) -> Value {
        (self.compute)(columns)
    }
}

impl fmt::Debug for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Formula({:x})", self.wording)
    }
}

impl PartialEq for Formula {
    fn eq(&self, other: &Self) -> bool {
        self.wording == other.wording
    }
}

impl Eq for Formula {}

impl Hash for Formula {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.wording.hash(state);
    }
}

/// What is left out is worked out from each file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dialect {
    pub has_header: Option<bool>,
    pub delimiter: Option<u8>,
    pub decimal_mark: Option<u8>,
    pub encoding: Option<&'static Encoding>,
    /// What a cell says when it has no value. It is not looked for in TEXT columns.
    pub missing: Option<Text>,
    /// Each record is a CloudEvent.
    pub cloud_events: bool,
}

impl Dialect {
    pub const USUAL: Self = Self {
        has_header: None,
        delimiter: None,
        decimal_mark: None,
        encoding: None,
        missing: None,
        cloud_events: false,
    };
}
