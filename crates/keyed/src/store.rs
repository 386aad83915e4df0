//! A map from keys to their states, filed by key group.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;

use foldhash::HashMap;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use surmise_event::{Excluded, Key, KnownBytes, Value, estimate_bytes, key_hash};
use triomphe::Arc;

use crate::Counted;
use crate::heavy::HeavyKeys;

/// A key group is one of this many equal ranges of the hash that assigns keys to shards.
pub const KEY_GROUPS: usize = 1_024;
/// A smaller store keeps all its keys in one table, which spares it the groups' memory and the second hash.
const MIN_GROUPED_KEYS: usize = 16 * KEY_GROUPS;

/// A key that belongs to a key group.
pub trait Grouped: Hash + Eq {
    fn stable_hash(&self) -> u64;
}

impl Grouped for [Value] {
    #[inline]
    fn stable_hash(&self) -> u64 {
        key_hash(self)
    }
}

impl Grouped for Key {
    #[inline]
    fn stable_hash(&self) -> u64 {
        key_hash(self)
    }
}

impl Grouped for Value {
    #[inline]
    fn stable_hash(&self) -> u64 {
        key_hash([self])
    }
}

/// A key that is already a hash.
impl Grouped for u64 {
    #[inline]
    fn stable_hash(&self) -> u64 {
        *self
    }
}

#[derive(Clone)]
struct Group<K, V> {
    /// It does not change while a clone shares it.
    table: Arc<HashMap<K, V>>,
    /// The keys that have changed meanwhile. `None` stands for a removal.
    changes: HashMap<K, Option<V>>,
}

impl<K: Hash + Eq + Clone, V: Clone> Group<K, V> {
    fn new() -> Self {
        Self { table: Arc::new(HashMap::default()), changes: HashMap::default() }
    }

    /// The table with the changes in it. It is copied first if it is shared.
    #[inline]
    fn own_table(&mut self) -> &mut HashMap<K, V> {
        let table = Arc::make_mut(&mut self.table);
        if !self.changes.is_empty() {
            #[expect(clippy::iter_over_hash_type, reason = "each key is changed once")]
            for (key, value) in std::mem::take(&mut self.changes) {
                match value {
                    Some(value) => table.insert(key, value),
                    None => table.remove(&key),
                };
            }
        }
        table
    }

    /// The key's own copy of its state, while the table is shared.
    #[cold]
    fn change(&mut self, key: &K) -> &mut Option<V> {
        self.changes.entry(key.clone()).or_insert_with(|| self.table.get(key).cloned())
    }
}

/// Holds a state for each key, and is stored as a plain map. While a clone lives, a key's state is copied when it first
/// changes.
#[derive(Clone)]
pub struct KeyedStore<K, V> {
    /// None, one, or one for each key group.
    groups: Vec<Group<K, V>>,
    len: usize,
    heavy: HeavyKeys<K>,
}

impl<K, V> Default for KeyedStore<K, V> {
    fn default() -> Self {
        Self { groups: Vec::new(), len: 0, heavy: HeavyKeys::default() }
    }
}

impl<K, V> KeyedStore<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// About how much memory the largest state takes, or 0 if none is known to be large.
    #[inline]
    pub fn max_key_bytes(&self) -> usize {
        self.heavy.max_bytes
    }

    #[inline]
    fn index_of(&self, key: &(impl Grouped + ?Sized)) -> usize {
        if self.groups.len() < KEY_GROUPS { 0 } else { (key.stable_hash() >> (64 - KEY_GROUPS.ilog2())) as usize }
    }
}

impl<K: Grouped + Clone, V: Clone + Serialize> KeyedStore<K, V> {
    #[inline]
    pub fn get<Q: Grouped + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let group = self.groups.get(self.index_of(key))?;
        group.changes.get(key).map_or_else(|| group.table.get(key), Option::as_ref)
    }

    #[inline]
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        if self.heavy.is_due() {
            self.measure(key);
        }
        let index = self.index_of(key);
        let group = self.groups.get_mut(index)?;
        if group.table.is_unique() { group.own_table().get_mut(key) } else { group.change(key).as_mut() }
    }

    #[inline]
    pub fn get_or_insert_with(&mut self, key: &K, new: impl FnOnce() -> V) -> &mut V {
        if self.heavy.is_due() {
            self.measure(key);
        }
        if self.groups.is_empty() || self.groups.len() == 1 && self.len >= MIN_GROUPED_KEYS {
            self.regroup();
        }
        let index = self.index_of(key);
        let group = &mut self.groups[index];
        let new = || {
            self.len += 1;
            new()
        };
        if group.table.is_unique() {
            group.own_table().entry(key.clone()).or_insert_with(new)
        } else {
            group.change(key).get_or_insert_with(new)
        }
    }

    /// Returns whether the key is new.
    #[inline]
    pub fn insert(&mut self, key: &K, value: V) -> bool {
        let mut value = Some(value);
        let stored = self.get_or_insert_with(key, || value.take().expect("it is taken once"));
        value.map(|value| *stored = value).is_none()
    }

    /// As `insert`, for a state that has grown elsewhere and so may be large already.
    pub fn adopt(&mut self, key: &K, value: V) {
        self.heavy.set(key, estimate_bytes(&value));
        self.insert(key, value);
    }

    #[inline]
    pub fn remove(&mut self, key: &K) -> Option<V> {
        let index = self.index_of(key);
        let group = self.groups.get_mut(index)?;
        let removed = if group.table.is_unique() {
            let table = group.own_table();
            let removed = table.remove(key);
            if table.capacity() > 16 * table.len() + 64 {
                table.shrink_to(2 * table.len());
            }
            removed
        } else {
            group.change(key).take()
        };
        self.len -= usize::from(removed.is_some());
        self.heavy.remove(key);
        removed
    }

    /// The keys and states by key group, and in no particular order within one.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let items = self.groups.iter().flat_map(|Group { table, changes }| {
            let unchanged = table.iter().filter(|(key, _)| !changes.contains_key(*key));
            unchanged.chain(changes.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))))
        });
        Counted { items, len: self.len }
    }

    /// As `iter`. Each group is freed once it has been passed.
    pub fn into_entries(self) -> impl Iterator<Item = (K, V)> {
        self.groups.into_iter().flat_map(|mut group| std::mem::take(group.own_table()))
    }

    /// Keeps the keys that pass the test, which may change their states.
    pub fn retain(&mut self, mut is_kept: impl FnMut(&K, &mut V) -> bool) {
        self.len = 0;
        for table in self.groups.iter_mut().map(Group::own_table) {
            table.retain(|key, value| {
                let is_kept = is_kept(key, value);
                if !is_kept {
                    self.heavy.remove(key);
                }
                is_kept
            });
            table.shrink_to(4 * table.len() + 8);
            self.len += table.len();
        }
    }

    fn bytes_of(&self, key: &K) -> usize {
        self.get(key).map_or(0, estimate_bytes)
    }

    #[cold]
    fn measure(&mut self, key: &K) {
        self.heavy.set(key, self.bytes_of(key));
    }

    /// Makes the first table, or divides it among the key groups.
    #[cold]
    fn regroup(&mut self) {
        let Some(mut only) = self.groups.pop() else { return self.groups = vec![Group::new()] };
        self.groups.resize_with(KEY_GROUPS, Group::new);
        #[expect(clippy::iter_over_hash_type, reason = "the order of insertion does not show")]
        for (key, value) in std::mem::take(only.own_table()) {
            let index = self.index_of(&key);
            self.groups[index].own_table().insert(key, value);
        }
    }
}

impl<K, V> fmt::Debug for KeyedStore<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} keys", self.len)
    }
}

impl<K: Grouped + Clone + Serialize, V: Clone + Serialize> Serialize for KeyedStore<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (KnownBytes(self.heavy.total(|key| self.bytes_of(key))), Entries(self)).serialize(serializer)
    }
}

struct Entries<'a, K, V>(&'a KeyedStore<K, V>);

impl<K: Grouped + Clone + Serialize, V: Clone + Serialize> Serialize for Entries<'_, K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, Excluded(value, self.0.heavy.contains(key)))))
    }
}

impl<'de, K: Grouped + Clone + Deserialize<'de>, V: Clone + Serialize + Deserialize<'de>> Deserialize<'de>
    for KeyedStore<K, V>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(StoreVisitor(PhantomData))
    }
}

struct StoreVisitor<K, V>(PhantomData<(K, V)>);

impl<'de, K: Grouped + Clone + Deserialize<'de>, V: Clone + Serialize + Deserialize<'de>> Visitor<'de>
    for StoreVisitor<K, V>
{
    type Value = KeyedStore<K, V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut store = KeyedStore::default();
        while let Some((key, value)) = entries.next_entry()? {
            store.adopt(&key, value);
        }
        Ok(store)
    }
}

#[cfg(test)]
mod tests {
    use foldhash::HashMap;

    use super::*;

    fn contents(store: &KeyedStore<Value, u32>) -> HashMap<Value, u32> {
        postcard::from_bytes(&postcard::to_stdvec(store).unwrap()).unwrap()
    }

    #[test]
    fn an_estimate_finds_one_large_key_among_many_and_so_does_a_stored_copy() {
        let mut store = KeyedStore::<Value, Vec<u64>>::default();
        (0..50_000).for_each(|key| _ = store.insert(&Value::Int(key), vec![0]));
        let small = estimate_bytes(&store);
        (0..1_000).for_each(|_| store.get_mut(&Value::Int(7)).unwrap().extend([0; 1_000]));
        let copy: KeyedStore<Value, Vec<u64>> = postcard::from_bytes(&postcard::to_stdvec(&store).unwrap()).unwrap();
        for added in [&store, &copy].map(|store| estimate_bytes(store) - small) {
            assert!((8_000_000..9_000_000).contains(&added), "{added}");
        }
        store.remove(&Value::Int(7));
        assert!(estimate_bytes(&store) <= small && store.max_key_bytes() == 0);
    }

    #[test]
    fn a_store_acts_as_a_map_and_its_clones_stay_as_they_were() {
        for key_count in [10, 3 * MIN_GROUPED_KEYS as i64] {
            let mut rng = fastrand::Rng::with_seed(key_count as u64);
            let (mut store, mut expected) = (KeyedStore::default(), HashMap::default());
            let mut frozen = None;
            for step in 0..120_000 {
                let key = Value::Int(rng.i64(0..key_count));
                match rng.u8(0..6) {
                    0 => assert_eq!(store.remove(&key), expected.remove(&key)),
                    1 => assert_eq!(store.insert(&key, step), expected.insert(key, step).is_none()),
                    2 => assert_eq!(store.get(&key), expected.get(&key)),
                    3 => assert_eq!(store.get_mut(&key).map(|n| *n += 1), expected.get_mut(&key).map(|n| *n += 1)),
                    _ => {
                        *store.get_or_insert_with(&key, || 0) += 2;
                        *expected.entry(key).or_default() += 2;
                    }
                }
                if step % 7_000 == 0 {
                    match frozen.take() {
                        Some((clone, then)) => assert_eq!(contents(&clone), then),
                        None => frozen = Some((store.clone(), expected.clone())),
                    }
                }
            }
            assert_eq!((contents(&store), store.len()), (expected.clone(), expected.len()));
            assert_eq!(contents(&postcard::from_bytes(&postcard::to_stdvec(&expected).unwrap()).unwrap()), expected);
            assert_eq!(store.groups.len(), if key_count == 10 { 1 } else { KEY_GROUPS });
        }
    }
}
