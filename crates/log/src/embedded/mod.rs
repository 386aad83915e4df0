//! The log in one redb file, for one process, which holds every seat.

mod store;
mod tables;

use std::path::Path;
use std::sync::Arc;

use crate::bell::Wake;
use crate::{At, Bell, Board, Feed, Fetched, Link, Log, LogError, Position, Reader, Retention, Role, Shape, Topic};
use crate::{Lookup, Operation, ReceiptKey, Refusal, Transaction, Usher, Wish, Writer};
use store::Store;

/// Covers the tables and the records in them. A build refuses a directory of a later format.
const FORMAT: u64 = 2;
/// A directory has this until its first compressed chunk, so that a release which cannot read those can still open it.
const UNCOMPRESSED_FORMAT: u64 = 1;

pub struct EmbeddedLog {
    store: Arc<Store>,
    shape: Shape,
}

impl EmbeddedLog {
    /// Makes the directory if it is missing.
    pub fn open(directory: &Path, wish: Wish) -> Result<Self, LogError> {
        let store = Store::open(directory)?;
        let found = store.write(|tables| tables.count_or("format", UNCOMPRESSED_FORMAT))?;
        if found > FORMAT {
            return Err(LogError::FormatTooNew { found, newest: FORMAT });
        }
        let wanted = wish.or(Shape { rows: 1, columns: 1 });
        let shape = store.write(|tables| {
            let rows = tables.count_or("rows", wanted.rows.into())? as u32;
            Ok(Shape { rows, columns: tables.count_or("columns", wanted.columns.into())? as u32 })
        })?;
        // A new file is durable only once its directory is.
        if cfg!(unix) {
            let synced = std::fs::File::open(directory).and_then(|directory| directory.sync_all());
            synced.map_err(|cause| LogError::directory(directory, cause))?;
        }
        store.load_board()?;
        Ok(Self { store: Arc::new(store), shape: wish.accept(shape)? })
    }
}

impl Log for EmbeddedLog {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn cluster(&self) -> Option<&str> {
        None
    }

    fn own_topics(&self) -> Vec<&str> {
        Vec::new()
    }

    fn most_record_bytes(&self) -> usize {
        1 << 30
    }

    fn board(&self) -> &Board {
        &self.store.board
    }

    fn receipt(&self, key: ReceiptKey) -> Lookup {
        self.store.receipts.lock().get(key).map_or(Lookup::Absent, Lookup::Stored)
    }

    fn announce(&self, position: Position, value: Option<Vec<u8>>) {
        self.store.board.set(position, value.as_deref());
    }

    fn source(&self, stream: u64, _: &str, _: u32) -> Topic {
        Topic::Source(stream)
    }

    fn partitions(&self, topics: &[&str]) -> Result<Vec<Option<u32>>, LogError> {
        Ok(vec![Some(1); topics.len()])
    }

    fn offsets(&self, topics: &[Topic], at: At) -> Result<Vec<u64>, LogError> {
        self.store.offsets(topics, at)
    }

    fn read(&self, topic: &Topic, from: u64, most_bytes: usize) -> Result<Fetched, LogError> {
        self.store.read(topic, from, most_bytes)
    }

    fn reader(&self, wake: Wake) -> Box<dyn Reader> {
        Box::new(EmbeddedReader { store: self.store.clone(), wake })
    }

    fn watch(&self, topic: &Topic, bell: &Arc<Bell>) -> bool {
        self.store.bells.add(topic, bell);
        true
    }

    fn writer(&self, _: Role) -> Result<Box<dyn Writer>, LogError> {
        self.store.load_board()?;
        Ok(Box::new(self.store.clone()))
    }

    fn join(&self, usher: Arc<dyn Usher>) -> Result<(), LogError> {
        usher.take(&Vec::from_iter(0..self.shape.cells()));
        Ok(())
    }

    fn link(&self) -> Link {
        Link::Up
    }

    fn expire(&self, retention: Retention, unread: &dyn Fn(&Topic) -> u64) -> Result<u64, LogError> {
        self.store.bells.forget_the_dead();
        let expired = self.store.receipts.lock().expire(crate::receipts::now());
        self.store.write(|tables| {
            tables.remove_receipts(&expired)?;
            tables.expire(retention, unread)
        })
    }

    fn close(&self) {
        self.store.close();
    }
}

impl Writer for Arc<Store> {
    fn commit(&mut self, transaction: &Arc<Transaction>) -> Result<u32, LogError> {
        // Only the publisher's writer commits receipts, so no key is taken between this check and the commit.
        let keys = transaction.iter().filter_map(Operation::receipt_key);
        Refusal::of_taken(keys.filter(|&key| self.receipts.lock().get(key).is_some()))?;
        Store::commit(self, transaction).map(|()| 0)
    }
}

struct EmbeddedReader {
    store: Arc<Store>,
    wake: Wake,
}

impl Reader for EmbeddedReader {
    fn open(&mut self, topic: Topic, from: u64) -> Result<Box<dyn Feed>, LogError> {
        let bell = Bell::new(self.wake.clone());
        self.store.bells.add(&topic, &bell);
        Ok(Box::new(EmbeddedFeed { store: self.store.clone(), topic, next: from, bell }))
    }
}

struct EmbeddedFeed {
    store: Arc<Store>,
    topic: Topic,
    next: u64,
    bell: Arc<Bell>,
}

impl Feed for EmbeddedFeed {
    fn read(&mut self, most_bytes: usize) -> Result<Fetched, LogError> {
        if !self.bell.take() {
            return Ok(Fetched::starting_at(self.next));
        }
        let fetched = self.store.read(&self.topic, self.next, most_bytes)?;
        if fetched.kept.start > self.next {
            return Err(LogError::Gap { wanted: self.next, kept: fetched.kept });
        }
        self.next = fetched.next;
        if self.next < fetched.kept.end {
            self.bell.keep_ringing();
        }
        Ok(fetched)
    }
}
