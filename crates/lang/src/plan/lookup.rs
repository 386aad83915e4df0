//! How a `LOOKUP` adds columns to an event, and the table that it reads.

use serde::{Deserialize, Serialize};
use surmise_event::StableHasher;

use super::{Input, KeyPart};

/// How the columns of one `LOOKUP` are appended to a member's events.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Attachment {
    /// The index of the lookup among those of the statement.
    pub lookup: usize,
    /// The values of the event that are looked up.
    pub on: Vec<KeyPart>,
    /// How many columns are appended.
    pub width: usize,
}

/// Where a `LOOKUP` finds its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookupMode {
    /// The statement keeps them itself, and takes them in order with its other events.
    Ordered,
    /// In a table, for which no event waits. The number is that of [`LookupTable::variant`].
    Table(u64),
    /// In a table, for which events wait as for any of the statement's streams.
    AwaitedTable,
}

/// The entries of a published stream by a key. All statements that look the stream up by that key share them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LookupTable {
    /// The index of the lookup among those of the statement.
    pub lookup: usize,
    pub input: Input,
    pub key: Vec<KeyPart>,
    pub is_awaited: bool,
    /// Tells apart tables of one stream and key that cannot be shared: those of different topics, and timed ones whose
    /// readers have different sources. Such readers may be at any time, and a table drops its old versions.
    pub variant: u64,
    /// Whether each event looks up its own `PARTITION BY` key, so that a shard needs only its share of the entries.
    pub is_divisible: bool,
}

/// Identifies the entries that tables share. Snapshots and shard logs store it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub u64);

impl LookupTable {
    /// Whether an event reads the entry as of its own time, and not as of its arrival.
    pub fn is_timed(&self) -> bool {
        self.is_awaited || self.input.schema.time.is_some()
    }

    /// A stream that has gained a column has new tables, since the old entries lack its values.
    pub fn id(&self) -> TableId {
        let shape = [self.input.id.0, self.input.schema.columns.len() as u64, self.is_divisible.into(), self.variant];
        let numbers = shape.into_iter().chain(self.key.iter().map(KeyPart::stable_hash));
        TableId(numbers.fold(&mut StableHasher::default(), StableHasher::number).finish())
    }
}
