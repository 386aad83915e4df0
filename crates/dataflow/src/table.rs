//! Typed access to the metadata store. A [`Table`] fixes the types of the keys and values of one kind of record.

use std::marker::PhantomData;
use std::ops::RangeInclusive;

use serde::Serialize;
use serde::de::DeserializeOwned;
use surmise_engine::CatchUpId;
use surmise_event::{StreamId, Version};
use surmise_lang::plan::TableId;
use surmise_log::{MetadataKey, MetadataStore, Operation};

use crate::error::NodeError;
use crate::records::{encode_as, split_format};

/// A type that fits in the `id` and `index` of a [`MetadataKey`].
pub trait TableKey: Copy {
    fn to_parts(self) -> (u64, u32);
    fn from_parts(id: u64, index: u32) -> Self;
}

macro_rules! table_keys {
    ($($kind:ty: $key:pat => $parts:expr, ($id:pat, $index:pat) => $from_parts:expr;)*) => {$(
        impl TableKey for $kind {
            fn to_parts(self) -> (u64, u32) {
                let $key = self;
                $parts
            }

            fn from_parts($id: u64, $index: u32) -> Self {
                $from_parts
            }
        }
    )*};
}

table_keys! {
    (): () => (0, 0), (_, _) => {};
    u32: index => (0, index), (_, index) => index;
    u64: id => (id, 0), (id, _) => id;
    StreamId: StreamId(id) => (id, 0), (id, _) => StreamId(id);
    Version: Version(id) => (id, 0), (id, _) => Version(id);
    TableId: TableId(id) => (id, 0), (id, _) => TableId(id);
    CatchUpId: CatchUpId { version, index } => (version.0, index), (id, index) => CatchUpId { version: Version(id), index };
    (Version, u32): (Version(id), index) => (id, index), (id, index) => (Version(id), index);
}

/// Decodes the body of a record of format 1 into the current type.
type Migration<V> = fn(&[u8]) -> Result<V, postcard::Error>;

/// The records of one kind. `docs/architecture.md` lists the kinds in use.
pub struct Table<K, V> {
    kind: u8,
    /// Set if the table's values have format 2.
    migration: Option<Migration<V>>,
    key: PhantomData<K>,
}

impl<K: TableKey, V: Serialize + DeserializeOwned> Table<K, V> {
    /// A table whose values have format 1.
    pub const fn new(kind: u8) -> Self {
        Self { kind, migration: None, key: PhantomData }
    }

    /// A table whose values have format 2.
    pub(crate) const fn with_migration(kind: u8, migration: Migration<V>) -> Self {
        Self { kind, migration: Some(migration), key: PhantomData }
    }

    pub fn key(&self, key: K) -> MetadataKey {
        let (id, index) = key.to_parts();
        MetadataKey { kind: self.kind, id, index }
    }

    /// The typed key, if the record belongs to this table.
    pub fn key_of(&self, key: MetadataKey) -> Option<K> {
        (key.kind == self.kind).then(|| K::from_parts(key.id, key.index))
    }

    fn format(&self) -> u8 {
        1 + u8::from(self.migration.is_some())
    }

    pub fn encode(&self, value: &V) -> Vec<u8> {
        encode_as(self.format(), value)
    }

    pub(crate) fn decode(&self, bytes: &[u8]) -> Result<V, NodeError> {
        Ok(match (split_format(bytes, self.format())?, self.migration) {
            ((1, body), Some(migrate)) => migrate(body)?,
            ((_, body), _) => postcard::from_bytes(body)?,
        })
    }

    pub fn get(&self, store: &MetadataStore, key: K) -> Result<Option<V>, NodeError> {
        store.get(self.key(key)).map(|bytes| self.decode(&bytes)).transpose()
    }

    pub fn range(&self, store: &MetadataStore, keys: RangeInclusive<K>) -> Result<Vec<(K, V)>, NodeError> {
        let found = store.range(self.key(*keys.start())..=self.key(*keys.end()));
        found.into_iter().map(|(key, bytes)| Ok((K::from_parts(key.id, key.index), self.decode(&bytes)?))).collect()
    }

    /// All the table's records, without those that this build cannot decode.
    pub fn all(&self, store: &MetadataStore) -> Vec<(K, V)> {
        let first = MetadataKey { kind: self.kind, id: 0, index: 0 };
        let found = store.range(first..=MetadataKey { id: u64::MAX, index: u32::MAX, ..first });
        found.into_iter().filter_map(|(key, bytes)| Some((self.key_of(key)?, self.decode(&bytes).ok()?))).collect()
    }

    /// The operation that stores a record.
    pub fn set(&self, key: K, value: &V) -> Operation {
        Operation::Set(self.key(key), self.encode(value))
    }

    /// The operation that removes a record.
    pub fn clear(&self, key: K) -> Operation {
        Operation::Clear(self.key(key))
    }
}
