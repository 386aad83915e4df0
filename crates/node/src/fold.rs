//! The catalog log, and the rule by which every node folds it into the same catalog.
//!
//! An entry names the one that it builds on, and counts only if that is still the latest that counted. So of two
//! nodes that race, the first to finish writing wins, and the other hears of it and tries again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use surmise_engine::{Catalog, Change, Statement, StoredChange, Venue};
use surmise_event::Version;
use surmise_log::{At, Batch, Log, Operation, Record, Topic};

use crate::error::NodeError;
use crate::history::History;
use crate::records::{CHUNK_BYTES, decode, encode, read_range};

const LEAST_GARBAGE_BYTES: usize = 256 << 10;
/// What a statement costs the log beside its text.
const OVERHEAD_BYTES: usize = 64;

#[derive(Serialize, Deserialize)]
struct Entry<'a> {
    base: u64,
    /// Makes it a checkpoint: the whole catalog as its base left it. All that came after is from this offset on.
    rest_from: Option<u64>,
    #[serde(borrow)]
    change: StoredChange<'a>,
}

/// A record of the log. Those of different entries may be mixed.
#[derive(Serialize, Deserialize)]
struct Piece<'a> {
    entry: u64,
    is_first: bool,
    is_last: bool,
    bytes: &'a [u8],
}

pub(crate) struct View {
    pub(crate) catalog: RwLock<Catalog>,
    pub(crate) history: Mutex<History>,
}

/// An entry that this node has written, and has yet to meet in the log.
pub(crate) struct Bid {
    id: u64,
    pub(crate) change: Arc<Change>,
    pub(crate) has_won: Option<bool>,
}

/// How much of the log is in the view. It outlives a keeper that fails, as the view does.
#[derive(Default)]
pub(crate) struct Fold {
    pub(crate) offset: u64,
    /// The id of the latest entry that counted.
    head: u64,
    unfinished: Unfinished,
    live_bytes: usize,
    garbage_bytes: usize,
    /// One that the log is yet to be trimmed to, and the offset from which it must then be kept.
    pub(crate) checkpoint: Option<(u64, Arc<Change>)>,
}

/// By entry: the offset of its first piece, and its bytes so far.
#[derive(Default)]
struct Unfinished(BTreeMap<u64, (u64, Vec<u8>)>);

impl Unfinished {
    /// Hands the piece's entry to `take` if that is now whole. After an error the piece may be given again.
    fn add<T>(
        &mut self,
        record: Record<'_>,
        take: impl FnOnce(u64, Entry<'_>, usize) -> Result<T, NodeError>,
    ) -> Result<Option<T>, NodeError> {
        let piece: Piece<'_> = decode(record.bytes)?;
        if piece.is_first {
            self.0.insert(piece.entry, (record.offset, Vec::new()));
        }
        // An entry whose start has been trimmed is older than the checkpoint.
        let Some((_, bytes)) = self.0.get_mut(&piece.entry) else { return Ok(None) };
        let known = bytes.len();
        bytes.extend_from_slice(piece.bytes);
        if !piece.is_last {
            return Ok(None);
        }
        let taken = decode(bytes).and_then(|entry| take(piece.entry, entry, bytes.len()));
        bytes.truncate(known);
        taken.map(Some).inspect(|_| _ = self.0.remove(&piece.entry))
    }
}

impl View {
    fn new(log: &dyn Log) -> Self {
        let venue = match log.cluster() {
            Some(_) => Venue::Kafka { own_topics: log.own_topics().into_iter().map(Into::into).collect() },
            None => Venue::Embedded,
        };
        Self { catalog: RwLock::new(Catalog::at(venue)), history: Mutex::new(History::starting_with(Arc::default())) }
    }

    fn revive(&self, stored: &StoredChange<'_>) -> Result<Arc<Change>, NodeError> {
        self.catalog.read().revive(stored).map(Arc::new).map_err(NodeError::Damaged)
    }

    /// The change that makes a past version from nothing, unless the history already starts later.
    fn whole_at(&self, version: Version) -> Option<Arc<Change>> {
        if self.catalog.read().version() == version {
            return Some(Arc::new(self.catalog.read().as_change()));
        }
        let (changes, mut then) = (self.history.lock().up_to(version).ok()??, Catalog::default());
        changes.iter().for_each(|change| then.apply(change));
        Some(Arc::new(then.as_change()))
    }
}

impl Fold {
    /// Folds all that is kept into a new view.
    pub(crate) fn load(log: &dyn Log) -> Result<(Self, View), NodeError> {
        let (mut fold, view) = (Self::default(), View::new(log));
        let kept = log.offset(&Topic::Catalog, At::Start)?..log.offset(&Topic::Catalog, At::Readable)?;
        if kept.start > 0 {
            fold.load_checkpoint(log, &view, kept.clone())?;
        }
        fold.offset = read_range(log, Topic::Catalog, fold.offset..kept.end, |record| {
            fold.take(&view, record, &mut None).map(|()| true)
        })?;
        Ok((fold, view))
    }

    /// Takes the first one that all the rest is still there for.
    fn load_checkpoint(&mut self, log: &dyn Log, view: &View, kept: Range<u64>) -> Result<(), NodeError> {
        let mut unfinished = Unfinished::default();
        read_range(log, Topic::Catalog, kept.clone(), |record| {
            unfinished.add(record, |_, entry, _| {
                if let Some(rest_from) = entry.rest_from.filter(|&rest_from| rest_from >= kept.start) {
                    let whole = view.revive(&entry.change)?;
                    self.apply(view, &whole);
                    *view.history.lock() = History::starting_with(whole);
                    (self.head, self.offset) = (entry.base, rest_from);
                }
                Ok(())
            })?;
            Ok(self.head == 0)
        })?;
        match self.head {
            0 => Err(NodeError::Damaged("the start of the catalog log is gone, and it has no checkpoint".to_owned())),
            _ => Ok(()),
        }
    }

    pub(crate) fn bid(&self, change: Change) -> (Bid, Operation) {
        self.write(change, None)
    }

    /// Unlike a change, it holds whatever comes between.
    pub(crate) fn bid_checkpoint(&self, view: &View) -> (Bid, Operation) {
        let rest_from = self.unfinished.0.values().map(|(offset, _)| *offset).fold(self.offset, u64::min);
        self.write(view.catalog.read().as_change(), Some(rest_from))
    }

    fn write(&self, change: Change, rest_from: Option<u64>) -> (Bid, Operation) {
        let (id, mut batch) = (fastrand::u64(1..), Batch::default());
        let bytes = encode(&Entry { base: self.head, rest_from, change: change.stored() });
        let count = bytes.len().div_ceil(CHUNK_BYTES);
        for (index, bytes) in bytes.chunks(CHUNK_BYTES).enumerate() {
            batch.push(&encode(&Piece { entry: id, is_first: index == 0, is_last: index + 1 == count, bytes }));
        }
        (Bid { id, change: Arc::new(change), has_won: None }, Operation::Append(Topic::Catalog, batch))
    }

    pub(crate) fn is_mostly_garbage(&self) -> bool {
        self.garbage_bytes > self.live_bytes.max(LEAST_GARBAGE_BYTES)
    }

    pub(crate) fn take(&mut self, view: &View, record: Record<'_>, bid: &mut Option<Bid>) -> Result<(), NodeError> {
        let mut unfinished = std::mem::take(&mut self.unfinished);
        let outcome = unfinished.add(record, |id, entry, size| {
            let bid = bid.as_mut().filter(|bid| bid.id == id);
            let counts = entry.rest_from.is_none() && entry.base == self.head;
            if counts {
                let change = bid.as_ref().map_or_else(|| view.revive(&entry.change), |bid| Ok(bid.change.clone()))?;
                self.apply(view, &change);
                view.history.lock().push(change);
                self.head = id;
            } else if let Some(rest_from) = entry.rest_from {
                self.checkpoint = view.whole_at(entry.change.version).map(|whole| (rest_from, whole));
                self.garbage_bytes = 0;
            } else {
                self.garbage_bytes += size;
            }
            bid.into_iter().for_each(|bid| bid.has_won = Some(counts));
            Ok(())
        });
        self.unfinished = unfinished;
        outcome.map(|_| self.offset = record.offset + 1)
    }

    fn apply(&mut self, view: &View, change: &Change) {
        let bytes = |statements: &[Arc<Statement>]| {
            statements.iter().map(|statement| statement.definition.text.len() + OVERHEAD_BYTES).sum::<usize>()
        };
        self.live_bytes = self.live_bytes + bytes(&change.added) - bytes(&change.removed);
        self.garbage_bytes += bytes(&change.removed);
        view.catalog.write().apply(change);
    }
}

#[cfg(test)]
mod tests {
    use surmise_log::{EmbeddedLog, Role, Wish};

    use super::*;

    struct Folder {
        fold: Fold,
        view: View,
        bid: Option<Bid>,
        /// The pieces of its bid that are yet to be written, last first.
        unwritten: Vec<Vec<u8>>,
    }

    fn names(view: &View) -> Vec<(u64, String)> {
        view.catalog.read().after(None).map(|statement| (statement.id.0, statement.name().to_owned())).collect()
    }

    /// Three nodes bid from views of different ages, their pieces mix, and the log is trimmed to checkpoints.
    #[test]
    fn every_node_and_every_newcomer_folds_to_the_same_catalog() {
        let (directory, mut dice) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(3));
        let log = EmbeddedLog::open(directory.path(), Wish::default()).unwrap();
        let commit = |operation| log.writer(Role::Keeper).unwrap().commit(&Arc::new(vec![operation])).unwrap();
        let catch_up = |Folder { fold, view, bid, .. }: &mut Folder| {
            let fetched = log.read(&Topic::Catalog, fold.offset, usize::MAX).unwrap();
            fetched.records().for_each(|record| fold.take(view, record, bid).unwrap());
            bid.take_if(|bid| bid.has_won.is_some()).and_then(|bid| bid.has_won)
        };
        let new =
            |_| Fold::load(&log).map(|(fold, view)| Folder { fold, view, bid: None, unwritten: Vec::new() }).unwrap();
        let (mut nodes, mut outcomes, mut trims): ([Folder; 3], _, _) = (std::array::from_fn(new), Vec::new(), 0);
        for turn in 0..400 {
            let node = &mut nodes[dice.usize(..3)];
            if let Some(piece) = node.unwritten.pop() {
                commit(Operation::Append(Topic::Catalog, Batch::of(&piece)));
            } else if node.bid.is_some() {
                outcomes.extend(catch_up(node));
            } else {
                let padding = " ".repeat(if dice.u8(..8) == 0 { 60_000 } else { 0 });
                let stream = |number| format!("CREATE OR REPLACE STREAM s{number} ({padding}c{turn} INT);");
                let change = node.view.catalog.read().propose(&(0..dice.usize(1..20)).map(stream).collect::<String>());
                let (bid, append) = match turn > 20 && dice.u8(..6) == 0 {
                    true => node.fold.bid_checkpoint(&node.view),
                    false => node.fold.bid(change.unwrap().change),
                };
                let Operation::Append(_, pieces) = append else { unreachable!() };
                (node.bid, node.unwritten) = (Some(bid), pieces.iter().map(<[u8]>::to_vec).collect());
                node.unwritten.reverse();
            }
            if turn % 25 == 24 {
                outcomes.extend(nodes.iter_mut().filter_map(catch_up));

                if let Some((rest_from, _)) = nodes[0].fold.checkpoint.take() {
                    commit(Operation::Trim(Topic::Catalog, rest_from));
                    trims += 1;
                }
                let newcomer = new(0);
                for node in &nodes {
                    assert_eq!((node.fold.head, names(&node.view)), (newcomer.fold.head, names(&newcomer.view)));
                }
            }
        }
        assert!(
            trims > 3 && [true, false].iter().all(|outcome| outcomes.iter().filter(|&had| had == outcome).count() > 15)
        );
    }
}
