//! A table: the entries of one published stream by one key, which any number of statements look up.
//!
//! An entry has **versions**. In a timed table an event reads the last version before its own time. In any other it
//! reads the last that had arrived before it did, so an event that waits for a watermark finds what a filter found.
//! A version is dropped once no event can read it.
//!
//! Invariant: the latest versions do not depend on the order in which entries come, so a table can be loaded while
//! new entries arrive.

mod shares;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use surmise_event::{Event, EventRef, Order, StableHasher, StreamId, Timestamp, Value};
use surmise_keyed::KeyedStore;
use surmise_lang::plan::{KeyPart, lookup_key};

/// Readers whose time stands still keep at most this many versions from being dropped.
const MAX_SUPERSEDED: usize = 1_000_000;

/// A table that an engine fills, and that matchers read.
pub type SharedTable = Arc<RwLock<Table>>;

/// One record of a table's stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// A deletion has the values of the key's columns, or no values if it goes by `record_key`.
    pub event: Event,
    pub published: Timestamp,
    /// The hash of the Kafka record's key.
    pub record_key: Option<u64>,
    pub is_deletion: bool,
}

impl Entry {
    /// An event that has no record of its own.
    pub fn of(event: Event) -> Self {
        Self { published: event.time(), event, record_key: None, is_deletion: false }
    }

    /// Snapshots store this hash, so it must never change.
    pub fn hash_record_key(key: &[u8]) -> u64 {
        key.iter().map(|&byte| byte.into()).fold(&mut StableHasher::default(), StableHasher::number).finish()
    }

    /// Whether the entry deletes those with its `record_key`, whatever their keys in a table.
    pub fn is_tombstone(&self) -> bool {
        self.event.values().is_empty()
    }

    /// Offsets decide within a partition, as they do when Kafka compacts it.
    fn cmp_publishing(&self, other: &Self) -> Ordering {
        let (own, theirs) = (self.event.order().origin, other.event.order().origin);
        if own.partition == theirs.partition {
            own.offset.cmp(&theirs.offset)
        } else {
            (self.published, own.partition).cmp(&(other.published, theirs.partition))
        }
    }
}

/// The events that had come to a cell when some entries did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EarlierEvents {
    /// For each stream and partition, the offset after those events.
    pub ends: BTreeMap<(StreamId, u32), u64>,
    /// The latest of their times.
    pub newest: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Version {
    entry: Entry,
    /// While `Table::arrivals` has this number, the events there do not read the version.
    arrival: u64,
    /// Whether the version stands for earlier ones that were dropped.
    follows_dropped: bool,
}

/// The entries of a table. Call `begin_arrival` and then `insert` for each batch of them, and `prune` when its readers'
/// time has moved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    is_timed: bool,
    /// Each key's versions, oldest first.
    versions: KeyedStore<Value, SmallVec<[Version; 1]>>,
    /// The keys whose last entry has each record key.
    by_record_key: KeyedStore<u64, SmallVec<[Value; 1]>>,
    /// Set while the table is loaded, when a tombstone can come before its entries.
    tombstones: Option<KeyedStore<u64, Entry>>,
    arrivals: BTreeMap<u64, EarlierEvents>,
    /// The number of the latest arrival.
    arrival: u64,
    /// The keys that have a version to drop once the readers have passed a time, by that time and the arrival.
    expiries: BTreeMap<(Timestamp, u64), Vec<Value>>,
    expiry_count: usize,
    /// The arrival of the table's first entry, and when that was published.
    first: Option<(u64, Timestamp)>,
}

impl Table {
    pub fn new(is_timed: bool, is_loading: bool) -> Self {
        Self {
            is_timed,
            versions: KeyedStore::default(),
            by_record_key: KeyedStore::default(),
            tombstones: is_loading.then(KeyedStore::default),
            arrivals: BTreeMap::new(),
            arrival: 0,
            expiries: BTreeMap::new(),
            expiry_count: 0,
            first: None,
        }
    }

    /// How many keys the table holds.
    pub fn key_count(&self) -> usize {
        self.versions.len()
    }

    /// The entries that the table holds, in no particular order.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.versions.iter().flat_map(|(_, versions)| versions).map(|version| &version.entry)
    }

    pub fn is_loading(&self) -> bool {
        self.tombstones.is_some()
    }

    pub fn finish_loading(&mut self) {
        self.tombstones = None;
        self.versions.retain(|_, versions| versions.len() > 1 || !versions[0].entry.is_deletion);
    }

    /// Begins a batch of entries, which the `earlier` events are not to read.
    pub fn begin_arrival(&mut self, earlier: Option<EarlierEvents>) {
        self.arrival += 1;
        if let Some(earlier) = earlier.filter(|_| !self.is_timed) {
            self.expiries.entry((earlier.newest, self.arrival)).or_default();
            self.arrivals.insert(self.arrival, earlier);
        }
    }

    /// Adds an entry under its `key`, if `owns` accepts the key's values. An entry that the table has changes nothing.
    pub fn insert(&mut self, entry: &Entry, key: &[KeyPart], owns: impl Fn(&[Value]) -> bool) {
        if entry.is_tombstone() {
            return self.insert_tombstone(entry);
        }
        let Some(value) = lookup_key(key, entry.event.values()) else { return };
        if !owns(parts_of(&value, key)) {
            return;
        }
        // A tombstone's key is taken as the text of the table's key, for entries that came without one.
        let record_key = entry.record_key.or_else(|| match &*value {
            Value::Text(text) => Some(Entry::hash_record_key(text.as_bytes())),
            Value::Int(number) => Some(Entry::hash_record_key(number.to_string().as_bytes())),
            _ => None,
        });
        self.first.get_or_insert((self.arrival, entry.published));
        self.add_version(&value, Entry { record_key, ..entry.clone() });
        if let Some(tombstone) = record_key.and_then(|record_key| self.tombstones.as_ref()?.get(&record_key)).cloned() {
            self.add_version(&value, tombstone);
        }
    }

    fn insert_tombstone(&mut self, tombstone: &Entry) {
        let Some(record_key) = tombstone.record_key else { return };
        if let Some(tombstones) = &mut self.tombstones {
            let latest = tombstones.get_or_insert_with(&record_key, || tombstone.clone());
            if latest.cmp_publishing(tombstone).is_lt() {
                *latest = tombstone.clone();
            }
        }
        for key in self.by_record_key.get(&record_key).cloned().unwrap_or_default() {
            self.add_version(&key, tombstone.clone());
        }
    }

    fn add_version(&mut self, key: &Value, entry: Entry) {
        let versions = self.versions.get_or_insert_with(key, SmallVec::new);
        let old_record_key = record_key_of(versions);
        let version = Version { entry, arrival: self.arrival, follows_dropped: false };
        let Some(index) = (if self.is_timed { insert_by_time } else { insert_by_publishing })(versions, version) else {
            return;
        };
        let new_record_key = record_key_of(versions);
        if versions.len() > 1 || versions[0].entry.is_deletion {
            let time = if self.is_timed {
                versions[index.max(1).min(versions.len() - 1)].entry.event.time()
            } else {
                self.arrivals.get(&self.arrival).map_or(Timestamp::BEGINNING, |earlier| earlier.newest)
            };
            self.expiries.entry((time, self.arrival)).or_default().push(key.clone());
            self.expiry_count += 1;
        }
        self.refile(key, old_record_key, new_record_key);
    }

    /// Moves a key from one record key to another in `by_record_key`.
    fn refile(&mut self, key: &Value, old: Option<u64>, new: Option<u64>) {
        if old == new {
            return;
        }
        if let Some(old) = old
            && let Some(keys) = self.by_record_key.get_mut(&old)
        {
            keys.retain(|other| other != key);
            if keys.is_empty() {
                self.by_record_key.remove(&old);
            }
        }
        if let Some(new) = new {
            self.by_record_key.get_or_insert_with(&new, SmallVec::new).push(key.clone());
        }
    }

    /// Drops the versions that only events before `floor` could read.
    pub fn prune(&mut self, floor: Timestamp) {
        let is_due = |time, count| time < floor || time == Timestamp::BEGINNING || count > MAX_SUPERSEDED;
        while let Some(first) =
            self.expiries.first_entry().filter(|first| is_due(first.key().0, self.expiry_count + self.arrivals.len()))
        {
            let ((time, arrival), keys) = first.remove_entry();
            self.arrivals.remove(&arrival);
            self.expiry_count -= keys.len();
            for key in keys {
                self.drop_versions(&key, time);
            }
        }
    }

    /// Drops the key's versions that every event after `time` would pass over.
    fn drop_versions(&mut self, key: &Value, time: Timestamp) {
        let is_loading = self.is_loading();
        let Some(versions) = self.versions.get_mut(key) else { return };
        let is_read_by_all = |version: &Version| {
            if self.is_timed {
                version.entry.event.time() <= time
            } else {
                !self.arrivals.contains_key(&version.arrival)
            }
        };
        let Some(last) = versions.iter().rposition(is_read_by_all) else { return };
        let old_record_key = record_key_of(versions);
        // A statement that reads a bad value's column goes by the version before it.
        let last_good = versions[..=last].iter().rposition(|it| !it.entry.event.header().is_restricted());
        let mut index = 0..;
        versions.retain(|_| index.next().is_some_and(|index| index >= last || Some(index) == last_good));
        versions[0].follows_dropped |= last > 0;
        // While the table is loaded, a deletion must outlast the entries that are still to come.
        if versions.len() == 1 && versions[0].entry.is_deletion && !is_loading {
            self.versions.remove(key);
            return self.refile(key, old_record_key, None);
        }
        versions.shrink_to_fit();
        let new_record_key = record_key_of(versions);
        self.refile(key, old_record_key, new_record_key);
    }

    /// The entry that the event reads for a key. `may_read` is asked only about entries that are restricted.
    #[inline]
    pub(crate) fn find(&self, key: &Value, event: &Order, may_read: impl Fn(&EventRef<'_>) -> bool) -> Option<&Event> {
        let versions = self.versions.get(key)?;
        let had_come = |arrival| {
            let earlier = self.arrivals.get(&arrival);
            earlier.and_then(|it| it.ends.get(&(event.origin.source, event.origin.partition)))
                <= Some(&event.origin.offset)
        };
        let count = if self.is_timed {
            // A derived row has the place of the event that completed it.
            let place = |order: &Order| (order.time, order.origin);
            let count = versions.partition_point(|version| place(version.entry.event.order()) < place(event));
            count.max(versions[0].follows_dropped.into())
        } else {
            // A history from before the table was loaded reads the table as it is.
            let is_history =
                self.first.is_some_and(|(arrival, published)| event.time < published && !had_come(arrival));
            versions.iter().rposition(|version| is_history || had_come(version.arrival)).map_or(0, |last| last + 1)
        };
        let mut entries = versions[..count].iter().rev().map(|version| &version.entry);
        let found = entries.find(|it| !it.event.header().is_restricted() || may_read(&it.event.as_event_ref()))?;
        (!found.is_deletion).then_some(&found.event)
    }
}

/// The values of the key's columns, given the one value that a table files them under.
fn parts_of<'a>(value: &'a Value, key: &[KeyPart]) -> &'a [Value] {
    if let (Value::List(parts), 2..) = (value, key.len()) { parts } else { std::slice::from_ref(value) }
}

/// The record key that a tombstone must have to delete these versions.
fn record_key_of(versions: &[Version]) -> Option<u64> {
    versions.iter().rfind(|it| !it.entry.is_deletion)?.entry.record_key
}

/// Returns the new version's index, or `None` if it is a repeat.
fn insert_by_publishing(versions: &mut SmallVec<[Version; 1]>, version: Version) -> Option<usize> {
    let before = versions.iter().rposition(|other| other.entry.cmp_publishing(&version.entry).is_le());
    if before.is_some_and(|before| versions[before].entry.cmp_publishing(&version.entry).is_eq()) {
        return None;
    }
    let index = before.map_or(0, |before| before + 1);
    versions.insert(index, version);
    Some(index)
}

/// As `insert_by_publishing`. A deletion has only its record's time, which says nothing of how the entries are dated.
/// So it ends the versions that were published before it, even those dated after it, and no others.
fn insert_by_time(versions: &mut SmallVec<[Version; 1]>, version: Version) -> Option<usize> {
    let entry = &version.entry;
    let cancels = |deletion: &Entry, other: &Entry| {
        deletion.is_deletion
            && !other.is_deletion
            && other.cmp_publishing(deletion).is_lt()
            && other.event.time() >= deletion.event.time()
    };
    // Only a tombstone that was published later can have come first, and none of those is dated before this was.
    let mut recent = versions.iter().rev().take_while(|it| it.entry.event.time() >= entry.published);
    if entry.event.time() >= entry.published && recent.any(|it| cancels(&it.entry, entry)) {
        return None;
    }
    if entry.is_deletion {
        versions.retain(|it| !cancels(entry, &it.entry));
        let mut entries = versions.iter().map(|it| &it.entry).filter(|it| !it.is_deletion);
        if entries.any(|it| it.cmp_publishing(entry).is_gt() && it.event.order() < entry.event.order()) {
            return None;
        }
    }
    let index = versions.binary_search_by(|other| other.entry.event.order().cmp(entry.event.order())).err()?;
    if !entry.is_deletion {
        let is_undone = |later: &Version| later.entry.is_deletion && later.entry.cmp_publishing(entry).is_lt();
        while let Some(position) = versions[index..].iter().position(is_undone) {
            versions.remove(index + position);
        }
    }
    versions.insert(index, version);
    Some(index)
}
