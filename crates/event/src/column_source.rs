//! The parts of a schema that say where each column's value comes from, and how the stream's records are written.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use encoding_rs::Encoding;

use crate::{Text, Value};

/// The step of a field path that selects every item of an array, as in `items[*].sku`.
pub const EVERY_ITEM: &str = "*";

/// Where a column's value comes from. A file has no keys, headers or record times, so in a file such a column reads the
/// field of its own name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum ColumnSource {
    /// A field of the record's payload.
    #[default]
    Field,
    /// The Kafka record's whole key if the path is empty, or else the key's field at that path.
    Key(Vec<Text>),
    /// The Kafka header of this name.
    Header(Text),
    /// The Kafka record's timestamp.
    RecordTime,
    /// The whole record's text.
    RecordText,
    Computed(Formula),
}

impl ColumnSource {
    /// Whether the value comes from a Kafka record's key, headers or timestamp.
    pub fn is_metadata(&self) -> bool {
        matches!(self, Self::Key(_) | Self::Header(_) | Self::RecordTime)
    }
}

type Compute = dyn Fn(&[Value]) -> Value + Send + Sync;

/// The expression of a computed column: a function of the event's other columns.
#[derive(Clone)]
pub struct Formula {
    /// A hash of the expression's source. Closures cannot be compared, so equality goes by this.
    source_hash: u64,
    /// The indexes of the columns that it reads.
    inputs: Arc<[usize]>,
    compute: Arc<Compute>,
}

impl Formula {
    pub fn new(
        source_hash: u64,
        inputs: Vec<usize>,
        compute: impl Fn(&[Value]) -> Value + Send + Sync + 'static,
    ) -> Self {
        Self { source_hash, inputs: inputs.into(), compute: Arc::new(compute) }
    }

    pub fn source_hash(&self) -> u64 {
        self.source_hash
    }

    pub fn inputs(&self) -> &[usize] {
        &self.inputs
    }

    /// Computes the column from all of an event's values.
    pub fn evaluate(&self, columns: &[Value]) -> Value {
        (self.compute)(columns)
    }
}

impl fmt::Debug for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Formula({:x})", self.source_hash)
    }
}

impl PartialEq for Formula {
    fn eq(&self, other: &Self) -> bool {
        self.source_hash == other.source_hash
    }
}

impl Eq for Formula {}

impl Hash for Formula {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.source_hash.hash(state);
    }
}

/// The stream's options that say how its records are written. All but `cloud_events` apply to CSV. Where `has_header`,
/// `delimiter`, `decimal_separator` or `encoding` is `None`, it is detected from each file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dialect {
    pub has_header: Option<bool>,
    pub delimiter: Option<u8>,
    pub decimal_separator: Option<u8>,
    pub encoding: Option<&'static Encoding>,
    /// The word that stands for null in a CSV field, such as `NA`. A TEXT column keeps the word as text.
    pub missing: Option<Text>,
    /// Each record is a CloudEvent.
    pub cloud_events: bool,
}

impl Dialect {
    /// The dialect of a stream that sets no option.
    pub const DEFAULT: Self = Self {
        has_header: None,
        delimiter: None,
        decimal_separator: None,
        encoding: None,
        missing: None,
        cloud_events: false,
    };
}
