//! The catalog log, and the rule by which every node builds the same catalog from it.
//!
//! Any node may append an entry. An entry names its base, the entry that it builds on, and is accepted only if the base
//! is still the latest accepted entry. So when two nodes race, the first to finish writing wins. The other sees its
//! entry rejected, and tries again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use surmise_dataflow::records::{CHUNK_BYTES, decode, encode};
use surmise_dataflow::{CatalogHistory, NodeError};
use surmise_engine::{Catalog, Change, ColumnReaders, Environment, Statement, StoredChange};
use surmise_event::Version;
use surmise_log::{Batch, Log, OffsetSpec, Operation, Record, Topic};

/// The log is not compacted until it has this many obsolete bytes.
const MIN_GARBAGE_BYTES: usize = 256 << 10;
/// The approximate size of a stored statement, without its text.
const OVERHEAD_BYTES: usize = 64;

/// One change of the catalog, or a checkpoint of all of it, as the log stores it.
#[derive(Serialize, Deserialize)]
struct Entry<'a> {
    /// The id of the latest accepted entry that the writer had read.
    base: u64,
    /// Set only in a checkpoint, whose `change` is the whole catalog as of `base`. Every entry after `base` lies at or
    /// after this offset.
    resume_offset: Option<u64>,
    #[serde(borrow)]
    change: StoredChange<'a>,
}

/// One record of the log, which holds part of an encoded entry. The chunks of different entries may interleave.
#[derive(Serialize, Deserialize)]
struct Chunk<'a> {
    /// The random id of the entry.
    entry: u64,
    is_first: bool,
    is_last: bool,
    bytes: &'a [u8],
}

/// This node's copy of the catalog, and the recent changes that led to it.
pub(crate) struct CatalogView {
    pub(crate) catalog: RwLock<Catalog>,
    pub(crate) column_readers: RwLock<ColumnReaders>,
    pub(crate) history: Mutex<CatalogHistory>,
}

/// An entry that this node has written, and whose outcome it learns by reading the entry back.
pub(crate) struct PendingEntry {
    id: u64,
    pub(crate) change: Arc<Change>,
    /// `None` until the entry has been read back. A checkpoint changes nothing, so it is never accepted.
    pub(crate) is_accepted: Option<bool>,
}

/// Applies the catalog log to a [`CatalogView`], and encodes new entries for the log.
///
/// The node calls `load` at its start. The catalog manager then calls `process` for each new record, and
/// `prepare_entry` for each change to write. Like the view, this state survives a restart of the catalog manager.
#[derive(Default)]
pub(crate) struct CatalogLog {
    /// The offset of the next record to read.
    pub(crate) offset: u64,
    /// The id of the latest accepted entry, or 0 if there is none.
    latest_accepted: u64,
    partial_entries: PartialEntries,
    /// The approximate size of the statements that are in the catalog.
    live_bytes: usize,
    /// The approximate size of the removed statements and rejected entries since the last checkpoint.
    garbage_bytes: usize,
    /// A checkpoint that the log has not been trimmed to yet: the first offset to keep, and the whole catalog.
    pub(crate) checkpoint: Option<(u64, Arc<Change>)>,
}

/// The entries whose last chunk has not been read, by id: the offset of the first chunk, and the bytes so far.
#[derive(Default)]
struct PartialEntries(BTreeMap<u64, (u64, Vec<u8>)>);

impl PartialEntries {
    /// Adds a chunk to its entry. If that completes the entry, calls `on_entry` with its id, the entry and its size in
    /// bytes. After an error, the same chunk may be added again.
    fn add<T>(
        &mut self,
        record: Record<'_>,
        on_entry: impl FnOnce(u64, Entry<'_>, usize) -> Result<T, NodeError>,
    ) -> Result<Option<T>, NodeError> {
        let chunk: Chunk<'_> = decode(record.bytes)?;
        if chunk.is_first {
            self.0.insert(chunk.entry, (record.offset, Vec::new()));
        }
        // An entry whose first chunk has been trimmed is older than the checkpoint, so it is skipped.
        let Some((_, bytes)) = self.0.get_mut(&chunk.entry) else { return Ok(None) };
        let earlier_length = bytes.len();
        bytes.extend_from_slice(chunk.bytes);
        if !chunk.is_last {
            return Ok(None);
        }
        let result = decode(bytes).and_then(|entry| on_entry(chunk.entry, entry, bytes.len()));
        bytes.truncate(earlier_length);
        let value = result?;
        self.0.remove(&chunk.entry);
        Ok(Some(value))
    }
}

/// Blocks while it reads the catalog log's records at these offsets, and stops early if `on_record` returns false.
/// Returns the offset to continue from.
fn read_catalog(
    log: &dyn Log,
    offsets: Range<u64>,
    mut on_record: impl FnMut(Record<'_>) -> Result<bool, NodeError>,
) -> Result<u64, NodeError> {
    let mut outcome = Ok(true);
    let next_offset = log.read_range(&Topic::Catalog, offsets, &mut |record| {
        outcome = on_record(record);
        matches!(outcome, Ok(true))
    })?;
    outcome.map(|_| next_offset)
}

impl CatalogView {
    fn new(log: &dyn Log) -> Self {
        let log = log.capabilities();
        let environment = if log.has_user_topics {
            Environment::Kafka { own_topics: log.own_topics.iter().map(|topic| (**topic).into()).collect() }
        } else {
            Environment::Embedded
        };
        Self {
            catalog: RwLock::new(Catalog::with_environment(environment)),
            column_readers: RwLock::default(),
            history: Mutex::new(CatalogHistory::starting_with(Arc::default())),
        }
    }

    /// Checks a stored change's statements against the catalog, which turns their text into plans.
    fn compile(&self, stored: &StoredChange<'_>) -> Result<Arc<Change>, NodeError> {
        self.catalog.read().restore_change(stored).map(Arc::new).map_err(NodeError::Damaged)
    }

    /// One change that builds this version from an empty catalog. `None` if the history does not have the version.
    fn full_change_at(&self, version: Version) -> Option<Arc<Change>> {
        if self.catalog.read().version() == version {
            return Some(Arc::new(self.catalog.read().as_change()));
        }
        let changes = self.history.lock().up_to(version).ok()??;
        let mut catalog = Catalog::default();
        for change in &changes {
            catalog.apply(change);
        }
        Some(Arc::new(catalog.as_change()))
    }
}

impl CatalogLog {
    /// Reads all that the log has retained into a new view.
    pub(crate) fn load(log: &dyn Log) -> Result<(Self, CatalogView), NodeError> {
        let mut catalog_log = Self::default();
        let view = CatalogView::new(log);
        let kept =
            log.offset(&Topic::Catalog, OffsetSpec::Start)?..log.offset(&Topic::Catalog, OffsetSpec::LastStable)?;
        if kept.start > 0 {
            catalog_log.load_checkpoint(log, &view, kept.clone())?;
        }
        catalog_log.offset = read_catalog(log, catalog_log.offset..kept.end, |record| {
            catalog_log.process(&view, record, &mut None)?;
            Ok(true)
        })?;
        Ok((catalog_log, view))
    }

    /// Loads the first checkpoint whose later entries are all within the retained offsets, `kept`.
    fn load_checkpoint(&mut self, log: &dyn Log, view: &CatalogView, kept: Range<u64>) -> Result<(), NodeError> {
        let mut partial_entries = PartialEntries::default();
        read_catalog(log, kept.clone(), |record| {
            partial_entries.add(record, |_, entry, _| {
                if let Some(resume_offset) = entry.resume_offset.filter(|&resume_offset| resume_offset >= kept.start) {
                    let full_change = view.compile(&entry.change)?;
                    self.apply(view, &full_change);
                    *view.history.lock() = CatalogHistory::starting_with(full_change);
                    self.latest_accepted = entry.base;
                    self.offset = resume_offset;
                }
                Ok(())
            })?;
            Ok(self.latest_accepted == 0)
        })?;
        match self.latest_accepted {
            0 => Err(NodeError::Damaged("the start of the catalog log is gone, and it has no checkpoint".to_owned())),
            _ => Ok(()),
        }
    }

    /// Encodes a change on top of the latest accepted entry. The caller commits the returned operation.
    pub(crate) fn prepare_entry(&self, change: Change) -> (PendingEntry, Operation) {
        self.encode_entry(change, None)
    }

    /// Encodes a checkpoint of the view. Unlike a change, a checkpoint stays valid if other entries are written first.
    pub(crate) fn prepare_checkpoint(&self, view: &CatalogView) -> (PendingEntry, Operation) {
        let resume_offset = self.partial_entries.0.values().map(|(offset, _)| *offset).fold(self.offset, u64::min);
        self.encode_entry(view.catalog.read().as_change(), Some(resume_offset))
    }

    fn encode_entry(&self, change: Change, resume_offset: Option<u64>) -> (PendingEntry, Operation) {
        let id = fastrand::u64(1..);
        let mut batch = Batch::default();
        let bytes = encode(&Entry { base: self.latest_accepted, resume_offset, change: change.stored() });
        let count = bytes.len().div_ceil(CHUNK_BYTES);
        for (index, bytes) in bytes.chunks(CHUNK_BYTES).enumerate() {
            batch.push(&encode(&Chunk { entry: id, is_first: index == 0, is_last: index + 1 == count, bytes }));
        }
        (PendingEntry { id, change: Arc::new(change), is_accepted: None }, Operation::Append(Topic::Catalog, batch))
    }

    /// Whether the log is due for a checkpoint.
    pub(crate) fn is_mostly_garbage(&self) -> bool {
        self.garbage_bytes > self.live_bytes.max(MIN_GARBAGE_BYTES)
    }

    /// Reads one record, and applies the entry that it completes if that is accepted. If the entry is this node's
    /// `pending` one, records the outcome there.
    pub(crate) fn process(
        &mut self,
        view: &CatalogView,
        record: Record<'_>,
        pending: &mut Option<PendingEntry>,
    ) -> Result<(), NodeError> {
        let mut partial_entries = std::mem::take(&mut self.partial_entries);
        let outcome = partial_entries.add(record, |id, entry, size| {
            let pending = pending.as_mut().filter(|pending| pending.id == id);
            let is_accepted = entry.resume_offset.is_none() && entry.base == self.latest_accepted;
            if is_accepted {
                let change = pending
                    .as_ref()
                    .map_or_else(|| view.compile(&entry.change), |pending| Ok(pending.change.clone()))?;
                self.apply(view, &change);
                view.history.lock().push(change);
                self.latest_accepted = id;
            } else if let Some(resume_offset) = entry.resume_offset {
                self.checkpoint =
                    view.full_change_at(entry.change.version).map(|full_change| (resume_offset, full_change));
                self.garbage_bytes = 0;
            } else {
                self.garbage_bytes += size;
            }
            if let Some(pending) = pending {
                pending.is_accepted = Some(is_accepted);
            }
            Ok(())
        });
        self.partial_entries = partial_entries;
        outcome?;
        self.offset = record.offset + 1;
        Ok(())
    }

    fn apply(&mut self, view: &CatalogView, change: &Change) {
        let bytes = |statements: &[Arc<Statement>]| {
            statements.iter().map(|statement| statement.definition.text.len() + OVERHEAD_BYTES).sum::<usize>()
        };
        self.live_bytes = self.live_bytes + bytes(&change.added) - bytes(&change.removed);
        self.garbage_bytes += bytes(&change.removed);
        view.column_readers.write().apply(change);
        view.catalog.write().apply(change);
    }
}

#[cfg(test)]
mod tests {
    use surmise_dataflow::Role;
    use surmise_log::{EmbeddedLog, GridSize, Producers};

    use super::*;

    struct TestNode {
        catalog_log: CatalogLog,
        view: CatalogView,
        pending: Option<PendingEntry>,
        /// The chunks of the pending entry that have not been written yet, last first.
        unwritten: Vec<Vec<u8>>,
    }

    fn names(view: &CatalogView) -> Vec<(u64, String)> {
        view.catalog.read().after(None).map(|statement| (statement.id.0, statement.name().to_owned())).collect()
    }

    /// Three nodes write entries from views of different ages, their chunks interleave, and the log is trimmed to
    /// checkpoints.
    #[test]
    fn running_and_new_nodes_build_the_same_catalog() {
        let directory = tempfile::tempdir().unwrap();
        let mut rng = fastrand::Rng::with_seed(3);
        let log = EmbeddedLog::open(directory.path(), GridSize::SINGLE).unwrap();
        let commit = |operation| {
            log.writer(Role::CatalogManager.writer(), &[]).unwrap().commit(&Arc::new(vec![operation])).unwrap()
        };
        let catch_up = |TestNode { catalog_log, view, pending, .. }: &mut TestNode| {
            let fetched = log.read(&Topic::Catalog, catalog_log.offset, usize::MAX).unwrap();
            for record in fetched.records() {
                catalog_log.process(view, record, pending).unwrap();
            }
            pending.take_if(|pending| pending.is_accepted.is_some()).and_then(|pending| pending.is_accepted)
        };
        let load_node = |_| {
            CatalogLog::load(&log)
                .map(|(catalog_log, view)| TestNode { catalog_log, view, pending: None, unwritten: Vec::new() })
                .unwrap()
        };
        let mut nodes: [TestNode; 3] = std::array::from_fn(load_node);
        let mut outcomes = Vec::new();
        let mut trims = 0;
        for turn in 0..400 {
            let node = &mut nodes[rng.usize(..3)];
            if let Some(chunk) = node.unwritten.pop() {
                commit(Operation::Append(Topic::Catalog, Batch::of(&chunk)));
            } else if node.pending.is_some() {
                if let Some(is_accepted) = catch_up(node) {
                    outcomes.push(is_accepted);
                }
            } else {
                let padding = " ".repeat(if rng.u8(..8) == 0 { 60_000 } else { 0 });
                let stream = |number| format!("CREATE OR REPLACE STREAM s{number} ({padding}c{turn} INT);");
                let change = node.view.catalog.read().propose(&(0..rng.usize(1..20)).map(stream).collect::<String>());
                let (pending, append) = if turn > 20 && rng.u8(..6) == 0 {
                    node.catalog_log.prepare_checkpoint(&node.view)
                } else {
                    node.catalog_log.prepare_entry(change.unwrap().change)
                };
                let Operation::Append(_, chunks) = append else { unreachable!() };
                node.pending = Some(pending);
                node.unwritten = chunks.iter().map(<[u8]>::to_vec).collect();
                node.unwritten.reverse();
            }
            if turn % 25 == 24 {
                outcomes.extend(nodes.iter_mut().filter_map(catch_up));

                if let Some((resume_offset, _)) = nodes[0].catalog_log.checkpoint.take() {
                    commit(Operation::Trim(Topic::Catalog, resume_offset));
                    trims += 1;
                }
                let new_node = load_node(0);
                for node in &nodes {
                    assert_eq!(
                        (node.catalog_log.latest_accepted, names(&node.view)),
                        (new_node.catalog_log.latest_accepted, names(&new_node.view))
                    );
                }
            }
        }
        assert!(
            trims > 3 && [true, false].iter().all(|outcome| outcomes.iter().filter(|&had| had == outcome).count() > 15)
        );
    }
}
