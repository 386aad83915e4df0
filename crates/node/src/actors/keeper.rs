//! Keeps the catalog: it checks each request, writes the change to the catalog log, and folds that log into the
//! view that everyone reads. Once most of the log is of statements that are gone, a checkpoint replaces it.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use surmise_engine::{Change, Outcome, Refusal, Statement, StoredChange};
use surmise_lang::Diagnostic;
use surmise_log::{Batch, Operation, Topic, Transaction};
use tokio::sync::oneshot;

use super::{Wake, Worker};
use crate::error::NodeError;
use crate::frame::{decode, encode};
use crate::history::History;
use crate::shared::Shared;

const LEAST_GARBAGE_BYTES: usize = 256 << 10;
/// What a statement costs the log beside its text.
const OVERHEAD_BYTES: usize = 64;

#[derive(Debug)]
pub struct Created {
    pub outcomes: Vec<(Arc<Statement>, Outcome)>,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Debug)]
pub enum Removal {
    Done,
    NoSuchStatement,
    /// Some of the statements that read it, and how many there are.
    StillRead(Vec<String>, usize),
}

pub(crate) enum Request {
    Create(Arc<str>, oneshot::Sender<Result<Created, Refusal>>),
    Delete(String, oneshot::Sender<Removal>),
}

#[derive(Serialize, Deserialize)]
enum Entry<'a> {
    Change(#[serde(borrow)] StoredChange<'a>),
    /// The whole catalog at the version before it.
    Checkpoint(#[serde(borrow)] StoredChange<'a>),
}

/// How much of the log is in the view. It outlives a keeper that fails, as the view does.
#[derive(Default)]
pub(crate) struct Fold {
    offset: u64,
    live_bytes: usize,
    garbage_bytes: usize,
    /// One that the log is yet to be trimmed to, and its offset.
    checkpoint: Option<(u64, Arc<Change>)>,
}

impl Fold {
    pub(crate) fn catch_up(&mut self, shared: &Shared) -> Result<(), NodeError> {
        loop {
            let fetched = shared.log.read(Topic::Catalog, self.offset, 1 << 20)?;
            for record in fetched.records() {
                let revive = |stored| shared.catalog.read().revive(stored).map(Arc::new).map_err(NodeError::Damaged);
                let (entry, is_first) = (decode(record.bytes)?, self.offset == 0);
                self.offset = record.offset;
                match &entry {
                    Entry::Change(stored) => self.apply(shared, revive(stored)?),
                    Entry::Checkpoint(stored) if is_first => {
                        let whole = revive(stored)?;
                        self.apply(shared, whole.clone());
                        *shared.history.lock() = History::starting_with(whole);
                    }
                    Entry::Checkpoint(_) => self.note_checkpoint(shared.catalog.read().as_change()),
                }
            }
            if self.offset >= fetched.kept.end {
                return Ok(());
            }
        }
    }

    fn apply(&mut self, shared: &Shared, change: Arc<Change>) {
        let bytes = |statements: &[Arc<Statement>]| {
            statements.iter().map(|statement| statement.definition.text.len() + OVERHEAD_BYTES).sum::<usize>()
        };
        self.live_bytes = self.live_bytes + bytes(&change.added) - bytes(&change.removed);
        self.garbage_bytes += bytes(&change.removed);
        self.offset += 1;
        let mut catalog = shared.catalog.write();
        catalog.apply(&change);
        shared.metrics.statements.set(catalog.len() as i64);
        shared.history.lock().push(change);
    }

    fn note_checkpoint(&mut self, whole: Change) {
        (self.checkpoint, self.garbage_bytes) = (Some((self.offset, Arc::new(whole))), 0);
        self.offset += 1;
    }
}

/// What a step's transaction holds, to be acted on once it is durable.
enum Pending {
    Nothing,
    Change(Change, Box<dyn FnOnce()>),
    Checkpoint(Change),
    Trim,
}

pub(crate) struct Keeper {
    shared: Arc<Shared>,
    fold: Arc<Mutex<Fold>>,
    pub(crate) requests: VecDeque<Request>,
    pending: Pending,
}

impl Keeper {
    /// The change that a request asks for, and how to answer once it is made. Others are answered at once.
    fn consider(&self, request: Request) -> Option<(Change, Box<dyn FnOnce()>)> {
        let catalog = self.shared.catalog.read();
        match request {
            Request::Create(source, reply) => match catalog.propose(&source) {
                Ok(proposal) => {
                    let created = Ok(Created { outcomes: proposal.outcomes, warnings: proposal.warnings });
                    if !proposal.change.is_empty() {
                        return Some((proposal.change, Box::new(|| _ = reply.send(created))));
                    }
                    _ = reply.send(created);
                }
                Err(refusal) => _ = reply.send(Err(refusal)),
            },
            Request::Delete(name, reply) => {
                match catalog.find(&name).map(|statement| (statement.id, catalog.propose_removal(statement))) {
                    Some((_, Some(change))) => return Some((change, Box::new(|| _ = reply.send(Removal::Done)))),
                    Some((id, None)) => {
                        let readers = catalog.readers(id).take(5).map(|reader| reader.name().to_owned()).collect();
                        _ = reply.send(Removal::StillRead(readers, catalog.reader_count(id)));
                    }
                    None => _ = reply.send(Removal::NoSuchStatement),
                }
            }
        }
        None
    }

    fn compact(&mut self) -> Option<Operation> {
        let fold = self.fold.lock();
        match &fold.checkpoint {
            None if fold.garbage_bytes > fold.live_bytes.max(LEAST_GARBAGE_BYTES) => {
                let whole = self.shared.catalog.read().as_change();
                let append = append(&Entry::Checkpoint(whole.stored()));
                self.pending = Pending::Checkpoint(whole);
                Some(append)
            }
            Some((offset, whole))
                if self.shared.cells.lock().iter().all(|cell| cell.oldest_needed.1 >= whole.version) =>
            {
                self.pending = Pending::Trim;
                Some(Operation::Trim(Topic::Catalog, *offset))
            }
            _ => None,
        }
    }
}

fn append(entry: &Entry<'_>) -> Operation {
    Operation::Append(Topic::Catalog, Batch::of(&encode(entry)))
}

impl Worker for Keeper {
    type Seat = Arc<Mutex<Fold>>;

    fn recover(shared: &Arc<Shared>, fold: Self::Seat) -> Result<Self, NodeError> {
        fold.lock().catch_up(shared)?;
        Ok(Self { shared: shared.clone(), fold, requests: VecDeque::new(), pending: Pending::Nothing })
    }

    fn step(&mut self) -> Result<Transaction, NodeError> {
        if let Some(compaction) = self.compact() {
            return Ok(vec![compaction]);
        }
        let Some((change, answer)) = self.requests.pop_front().and_then(|request| self.consider(request)) else {
            return Ok(Vec::new());
        };
        let transaction = vec![append(&Entry::Change(change.stored()))];
        self.pending = Pending::Change(change, answer);
        Ok(transaction)
    }

    fn committed(&mut self) -> bool {
        let mut fold = self.fold.lock();
        match std::mem::replace(&mut self.pending, Pending::Nothing) {
            Pending::Nothing => {}
            Pending::Change(change, answer) => {
                tracing::info!(
                    version = change.version.0,
                    added = change.added.len(),
                    removed = change.removed.len(),
                    "changed the catalog"
                );
                fold.apply(&self.shared, Arc::new(change));
                _ = self.shared.mailboxes.wait().dispatcher.try_send(Wake);
                answer();
            }
            Pending::Checkpoint(whole) => fold.note_checkpoint(whole),
            Pending::Trim => {
                fold.checkpoint.take().into_iter().for_each(|(_, whole)| self.shared.history.lock().condense(whole))
            }
        }
        !self.requests.is_empty()
    }
}
