//! The catalog log, and the rule by which every node folds it into the same catalog.
//!
//! An entry names the one that it builds on, and counts only if that is still the latest that counted. So of two
//! nodes that race, the first to finish writing wins, and the other hears of it and tries again.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use surmise_engine::{Catalog, Change, Statement, StoredChange, Venue};
use surmise_log::{At, Batch, Log, Operation, Record, Topic};

use crate::error::NodeError;
use crate::frame::{CHUNK_BYTES, decode, encode, read_range};
use crate::history::History;

const LEAST_GARBAGE_BYTES: usize = 256 << 10;
/// What a statement costs the log beside its text.
const OVERHEAD_BYTES: usize = 64;

#[derive(Serialize, Deserialize)]
struct Entry<'a> {
    base: u64,
    /// If so, it is the whole catalog as its base left it.
    is_checkpoint: bool,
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
    change: Arc<Change>,
    pub(crate) has_won: Option<bool>,
}

/// How much of the log is in the view. It outlives a keeper that fails, as the view does.
#[derive(Default)]
pub(crate) struct Fold {
    pub(crate) offset: u64,
    /// The id of the latest entry that counted.
    head: u64,
    /// Each with the offset of its first piece.
    unfinished: BTreeMap<u64, (u64, Vec<u8>)>,
    live_bytes: usize,
    garbage_bytes: usize,
    /// One that the log is yet to be trimmed to, and the offset from which it must then be kept.
    pub(crate) checkpoint: Option<(u64, Arc<Change>)>,
}

fn venue(log: &dyn Log) -> Venue {
    match log.cluster() {
        Some(_) => Venue::Kafka { own_topics: log.own_topics().into_iter().map(Into::into).collect() },
        None => Venue::Embedded,
    }
}

impl Fold {
    /// Folds all that is kept into a new view. In a trimmed log, what comes before the checkpoint may mislead it
    /// for a while, so nobody may look before this returns.
    pub(crate) fn load(log: &dyn Log) -> Result<(Self, View), NodeError> {
        let history = Mutex::new(History::starting_with(Arc::default()));
        let (mut fold, view) = (Self::default(), View { catalog: RwLock::new(Catalog::at(venue(log))), history });
        let kept = log.offset(&Topic::Catalog, At::Start)?..log.offset(&Topic::Catalog, At::Readable)?;
        fold.offset = read_range(log, Topic::Catalog, kept.clone(), |record| {
            fold.take(log, &view, record, &mut None).map(|()| true)
        })?;
        if kept.start > 0 && fold.head == 0 {
            return Err(NodeError::Damaged(
                "the start of the catalog log is gone, and it has no checkpoint".to_owned(),
            ));
        }
        Ok((fold, view))
    }

    pub(crate) fn bid(&self, change: Change, is_checkpoint: bool) -> (Bid, Operation) {
        let (id, mut batch) = (fastrand::u64(1..), Batch::default());
        let bytes = encode(&Entry { base: self.head, is_checkpoint, change: change.stored() });
        let count = bytes.len().div_ceil(CHUNK_BYTES);
        for (index, bytes) in bytes.chunks(CHUNK_BYTES).enumerate() {
            batch.push(&encode(&Piece { entry: id, is_first: index == 0, is_last: index + 1 == count, bytes }));
        }
        (Bid { id, change: Arc::new(change), has_won: None }, Operation::Append(Topic::Catalog, batch))
    }

    pub(crate) fn is_mostly_garbage(&self) -> bool {
        self.garbage_bytes > self.live_bytes.max(LEAST_GARBAGE_BYTES)
    }

    pub(crate) fn take(
        &mut self,
        log: &dyn Log,
        view: &View,
        record: Record<'_>,
        bid: &mut Option<Bid>,
    ) -> Result<(), NodeError> {
        let piece: Piece<'_> = decode(record.bytes)?;
        if piece.is_first {
            self.unfinished.insert(piece.entry, (record.offset, Vec::new()));
        }
        // An entry whose start has been trimmed is older than the checkpoint.
        if let Some((first_offset, mut bytes)) = self.unfinished.remove(&piece.entry) {
            let known = bytes.len();
            bytes.extend_from_slice(piece.bytes);
            let bid = bid.as_mut().filter(|bid| bid.id == piece.entry);
            match piece.is_last.then(|| self.count(log, view, piece.entry, first_offset, &bytes, bid)) {
                Some(Ok(())) => {}
                None => drop(self.unfinished.insert(piece.entry, (first_offset, bytes))),
                // The piece will be read again.
                Some(Err(error)) => {
                    bytes.truncate(known);
                    self.unfinished.insert(piece.entry, (first_offset, bytes));
                    return Err(error);
                }
            }
        }
        self.offset = record.offset + 1;
        Ok(())
    }

    fn count(
        &mut self,
        log: &dyn Log,
        view: &View,
        id: u64,
        first_offset: u64,
        bytes: &[u8],
        bid: Option<&mut Bid>,
    ) -> Result<(), NodeError> {
        let entry: Entry<'_> = decode(bytes)?;
        let counts = entry.base == self.head;
        let own = bid.map(|bid| {
            bid.has_won = Some(counts);
            bid.change.clone()
        });
        let revive = |catalog: &Catalog| catalog.revive(&entry.change).map(Arc::new).map_err(NodeError::Damaged);
        let version = view.catalog.read().version();
        match (counts, entry.is_checkpoint) {
            (true, false) => {
                let change = own.map_or_else(|| revive(&view.catalog.read()), Ok)?;
                self.apply(view, &change);
                view.history.lock().push(change);
                self.head = id;
            }
            (true, true) => {
                // Entries that began before it and end after it may yet count.
                let keep_from = self.unfinished.values().map(|(offset, _)| *offset).fold(first_offset, u64::min);
                self.checkpoint = Some((keep_from, Arc::new(view.catalog.read().as_change())));
                self.garbage_bytes = 0;
            }
            (false, true) if entry.change.version >= version => {
                let empty = Catalog::at(venue(log));
                let whole = revive(&empty)?;
                (*view.catalog.write(), self.live_bytes, self.garbage_bytes) = (empty, 0, 0);
                self.apply(view, &whole);
                *view.history.lock() = History::starting_with(whole);
                self.head = entry.base;
            }
            (false, _) => self.garbage_bytes += bytes.len(),
        }
        Ok(())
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
