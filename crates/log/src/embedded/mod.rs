//! Implements [`Log`] on one redb file, for a node that runs without Kafka. `store` manages the file and its commits,
//! `tables` defines what is in the file, and `expiry` applies retention.

mod expiry;
mod store;
mod tables;

use std::path::Path;
use std::sync::Arc;

use crate::notifier::WakeFn;
use crate::{
    Appender, Archive, Batch, Capabilities, ConnectionState, Feed, Fetched, GridSize, Log, LogError, Membership,
    MetadataKey, MetadataStore, Notifier, OffsetSpec, Operation, Producers, Reader, RebalanceListener, ReceiptKey,
    ReceiptLookup, Refusal, Retention, RetentionRules, Topic, Transaction, Writer, WriterId, WriterScope,
};
use store::Store;

/// The version of the tables and of all that is in them. A build refuses a directory of a later format.
const FORMAT: u64 = 2;

/// A log in a data directory. One process uses it at a time, and holds every task slot.
pub struct EmbeddedLog {
    store: Arc<Store>,
    capabilities: Arc<Capabilities>,
}

impl EmbeddedLog {
    /// Opens and locks the directory, and creates it for the `wanted` grid if it is missing.
    pub fn open(directory: &Path, wanted: GridSize) -> Result<Self, LogError> {
        let store = Store::open(directory)?;
        let found = store.write(|tables| tables.get_or_init_count("format", FORMAT))?;
        if found > FORMAT {
            return Err(LogError::FormatTooNew { found, newest: FORMAT });
        }
        let first_grid = store.write(|tables| {
            let shards = tables.get_or_init_count("rows", wanted.shards.into())? as u32;
            let statement_groups = tables.get_or_init_count("columns", wanted.statement_groups.into())? as u32;
            Ok(GridSize { shards, statement_groups })
        })?;
        // A new file is durable only once its directory is.
        if cfg!(unix) {
            let synced = std::fs::File::open(directory).and_then(|directory| directory.sync_all());
            synced.map_err(|cause| LogError::directory(directory, cause))?;
        }
        store.load_metadata()?;
        let capabilities = Capabilities {
            first_grid,
            max_record_bytes: 1 << 30,
            name: None,
            has_peers: false,
            has_user_topics: false,
            own_topics: Vec::new(),
            is_on_local_disk: true,
            output_partitions: None,
        };
        // From here on the directory may get records that an earlier release would misread.
        if found < FORMAT {
            store.write(|tables| tables.migrate().and_then(|()| tables.set_count("format", FORMAT)))?;
        }
        Ok(Self { store: Arc::new(store), capabilities: Arc::new(capabilities) })
    }
}

impl Log for EmbeddedLog {
    fn capabilities(&self) -> &Arc<Capabilities> {
        &self.capabilities
    }

    fn metadata(&self) -> &Arc<MetadataStore> {
        &self.store.metadata
    }

    fn connection_state(&self) -> ConnectionState {
        ConnectionState::Up
    }

    fn partitions(&self, topics: &[&str]) -> Result<Vec<Option<u32>>, LogError> {
        Ok(vec![Some(1); topics.len()])
    }

    fn offsets(&self, topics: &[Topic], at: OffsetSpec) -> Result<Vec<u64>, LogError> {
        self.store.offsets(topics, at)
    }

    fn read(&self, topic: &Topic, from: u64, max_bytes: usize) -> Result<Fetched, LogError> {
        self.store.read(topic, from, max_bytes)
    }

    fn reader(&self, wake: WakeFn) -> Box<dyn Reader> {
        Box::new(EmbeddedReader { store: self.store.clone(), wake })
    }
}

impl Producers for EmbeddedLog {
    fn writer(&self, _: WriterId, _: &[WriterId]) -> Result<Box<dyn Writer>, LogError> {
        self.store.load_metadata()?;
        Ok(Box::new(self.store.clone()))
    }

    fn appender(&self, _: WriterScope) -> Result<Box<dyn Appender>, LogError> {
        Ok(Box::new(self.store.clone()))
    }
}

impl Membership for EmbeddedLog {
    fn join(&self, grid: GridSize, listener: Arc<dyn RebalanceListener>) -> Result<(), LogError> {
        listener.on_assigned(&Vec::from_iter(0..grid.cells()), grid.cells());
        Ok(())
    }

    fn announce(&self, key: MetadataKey, value: Option<Vec<u8>>) {
        self.store.metadata.set(key, value.as_deref());
    }

    fn close(&self) {
        self.store.close();
    }
}

impl Archive for EmbeddedLog {
    fn receipt(&self, key: ReceiptKey) -> ReceiptLookup {
        self.store.receipts.lock().get(key).map_or(ReceiptLookup::Absent, ReceiptLookup::Stored)
    }

    fn watch(&self, topic: &Topic, notifier: &Arc<Notifier>) -> bool {
        self.store.notifiers.add(topic, notifier);
        true
    }

    fn expire(&self, retention: Retention, rules: &mut dyn RetentionRules) -> Result<u64, LogError> {
        self.store.notifiers.remove_dropped();
        let expired = self.store.receipts.lock().expire(crate::receipts::now());
        self.store.write(|tables| {
            tables.remove_receipts(&expired)?;
            tables.continue_trims(store::TRIM_BYTES)?;
            expiry::expire(tables, retention, rules)
        })
    }
}

impl Appender for Arc<Store> {
    fn append(&mut self, appends: Vec<(Topic, Batch)>) -> Result<(), LogError> {
        let operations = appends.into_iter().map(|(topic, batch)| Operation::Append(topic, batch));
        Store::commit(self, &Arc::new(operations.collect()))
    }
}

impl Writer for Arc<Store> {
    fn commit(&mut self, transaction: &Arc<Transaction>) -> Result<u32, LogError> {
        // Only the publisher's writer commits receipts, so no key is taken between this check and the commit.
        let keys = transaction.iter().filter_map(Operation::receipt_key);
        Refusal::refuse_taken_keys(keys.filter(|&key| self.receipts.lock().get(key).is_some()))?;
        Store::commit(self, transaction).map(|()| 0)
    }
}

struct EmbeddedReader {
    store: Arc<Store>,
    wake: WakeFn,
}

impl Reader for EmbeddedReader {
    fn open(&mut self, topic: Topic, from: u64) -> Result<Box<dyn Feed>, LogError> {
        let notifier = Notifier::new(self.wake.clone());
        self.store.notifiers.add(&topic, &notifier);
        Ok(Box::new(EmbeddedFeed { store: self.store.clone(), topic, next_offset: from, notifier }))
    }
}

/// Reads the file only when its notifier says that the topic may have grown.
struct EmbeddedFeed {
    store: Arc<Store>,
    topic: Topic,
    next_offset: u64,
    notifier: Arc<Notifier>,
}

impl Feed for EmbeddedFeed {
    fn read(&mut self, max_bytes: usize) -> Result<Fetched, LogError> {
        if !self.notifier.take_notification() {
            return Ok(Fetched::starting_at(self.next_offset));
        }
        let fetched = self.store.read(&self.topic, self.next_offset, max_bytes)?;
        if fetched.retained.start > self.next_offset {
            return Err(LogError::Gap { wanted: self.next_offset, kept: fetched.retained });
        }
        self.next_offset = fetched.next_offset;
        if self.next_offset < fetched.retained.end {
            self.notifier.stay_notified();
        }
        Ok(fetched)
    }
}
