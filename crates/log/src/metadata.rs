//! The metadata store: the latest value of every [`MetadataKey`], in each node's memory. Actors keep their offsets
//! there, and actors on different nodes communicate by reading each other's values.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::MetadataKey;

type Listener = Box<dyn Fn(MetadataKey) + Send + Sync>;

/// The values, indexed so that a reader can find those that changed after a given change.
#[derive(Default)]
struct Values {
    /// Each value, with the number of the change that set it.
    by_key: BTreeMap<MetadataKey, (u64, Arc<[u8]>)>,
    /// The keys of `by_key`, by the number of the change that last set each.
    by_change: BTreeMap<u64, MetadataKey>,
    /// The number of the latest change. The first change is 1.
    last_change: u64,
}

/// A node's copy of the metadata.
///
/// Actors write through the log, with `Operation::Set`, `Operation::Clear` or `Membership::announce`, and the log applies each
/// change here once it is committed. Actors read with `get` and `range`, or poll `changes_since` with a cursor of their
/// own. The node calls `listen` once, to wake the actors that a change concerns.
///
/// One writer's changes arrive in the order written, but one at a time. A reader may therefore see the start of a
/// transaction without its end.
#[derive(Default)]
pub struct MetadataStore {
    values: RwLock<Values>,
    listener: RwLock<Option<Listener>>,
}

impl MetadataStore {
    pub fn get(&self, key: MetadataKey) -> Option<Arc<[u8]>> {
        self.values.read().by_key.get(&key).map(|(_, value)| value.clone())
    }

    pub fn range(&self, keys: RangeInclusive<MetadataKey>) -> Vec<(MetadataKey, Arc<[u8]>)> {
        self.values.read().by_key.range(keys).map(|(key, (_, value))| (*key, value.clone())).collect()
    }

    /// Returns the wanted values that were set after `cursor`, in the order set, and advances the cursor. A new cursor
    /// is 0. Removals are not reported.
    pub fn changes_since(
        &self,
        cursor: &mut u64,
        is_wanted: impl Fn(MetadataKey) -> bool,
    ) -> Vec<(MetadataKey, Arc<[u8]>)> {
        let values = self.values.read();
        let first_unseen = *cursor + 1;
        *cursor = values.last_change;
        let changed = values.by_change.range(first_unseen..);
        let wanted = changed.map(|(_, key)| *key).filter(|&key| is_wanted(key));
        wanted.map(|key| (key, values.by_key[&key].1.clone())).collect()
    }

    /// Sets the only listener. It is called with the key after each change, on the log's thread, and must be quick.
    pub fn listen(&self, listener: impl Fn(MetadataKey) + Send + Sync + 'static) {
        *self.listener.write() = Some(Box::new(listener));
    }

    /// Applies a committed change. Only a log calls this. `None` removes the key.
    pub fn set(&self, key: MetadataKey, value: Option<&[u8]>) {
        {
            let values = &mut *self.values.write();
            values.last_change += 1;
            let old = match value {
                Some(value) => values.by_key.insert(key, (values.last_change, value.into())),
                None => values.by_key.remove(&key),
            };
            if let Some((old_change, _)) = old {
                values.by_change.remove(&old_change);
            }
            if value.is_some() {
                values.by_change.insert(values.last_change, key);
            }
        }
        if let Some(listener) = &*self.listener.read() {
            listener(key);
        }
    }
}
