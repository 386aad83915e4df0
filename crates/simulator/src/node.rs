//! One simulated node's view of the broker, the metadata and the catalog, each of which may lag.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use surmise_dataflow::{CatalogHistory, Layout, NodeError, NodeState};
use surmise_engine::{Change, Statement};
use surmise_event::{StreamId, Version};
use surmise_log::{
    Capabilities, ConnectionState, Feed, Fetched, Log, LogError, MetadataStore, OffsetSpec, Reader, Record, Topic,
    WriterScope,
};

use crate::broker::Broker;

/// The offset that each cell has announced, by its layout's epoch and its task slot.
pub(crate) type Announced = Mutex<BTreeMap<(u32, u32), u64>>;

pub(crate) struct Node {
    broker: Arc<Mutex<Broker>>,
    capabilities: Arc<Capabilities>,
    metadata: Arc<MetadataStore>,
    /// How far this node's clock is ahead, in microseconds.
    pub(crate) skew: i64,
    /// All nodes share this.
    announced: Arc<Announced>,
    pub(crate) view: Mutex<View>,
}

pub(crate) struct View {
    /// How many of each writer's changes are in the metadata store.
    metadata_cursors: BTreeMap<WriterScope, usize>,
    history: CatalogHistory,
    /// How many catalog changes are in the history.
    change_count: usize,
    /// While this is set, queries fail.
    pub(crate) is_cut_off: bool,
}

impl Node {
    pub(crate) fn new(
        broker: &Arc<Mutex<Broker>>,
        capabilities: &Arc<Capabilities>,
        announced: &Arc<Announced>,
        skew: i64,
    ) -> Self {
        let history = CatalogHistory::starting_with(Arc::default());
        Self {
            broker: broker.clone(),
            capabilities: capabilities.clone(),
            metadata: Arc::default(),
            skew,
            announced: announced.clone(),
            view: Mutex::new(View { metadata_cursors: BTreeMap::new(), history, change_count: 0, is_cut_off: false }),
        }
    }

    /// Applies up to `max_changes` more of a writer's committed metadata. Returns whether that was all.
    pub(crate) fn follow_metadata(&self, scope: WriterScope, max_changes: usize) -> bool {
        let broker = self.broker.lock();
        let mut view = self.view.lock();
        let cursor = view.metadata_cursors.entry(scope).or_default();
        let unread = broker.metadata.get(&scope).map_or(&[][..], |changes| &changes[*cursor..]);
        for (key, value) in unread.iter().take(max_changes) {
            self.metadata.set(*key, value.as_deref());
            *cursor += 1;
        }
        unread.len() <= max_changes
    }

    /// Reads the catalog up to the end of these changes.
    pub(crate) fn follow_catalog(&self, changes: &[Arc<Change>]) {
        let view = &mut *self.view.lock();
        for change in changes.iter().skip(view.change_count) {
            view.history.push(change.clone());
            view.change_count += 1;
        }
    }

    /// The latest layout that the node has heard of.
    pub(crate) fn layout(&self) -> Layout {
        Layout::latest(&self.metadata, &self.capabilities).expect("no record is damaged")
    }

    fn check_connection(&self) -> Result<(), LogError> {
        if self.is_connected() { Ok(()) } else { Err(LogError::Unavailable("the node is cut off".to_owned())) }
    }
}

impl NodeState for Node {
    fn change_after(&self, version: Version) -> Result<Option<Arc<Change>>, NodeError> {
        self.view.lock().history.after(version)
    }

    fn changes_up_to(&self, version: Version) -> Result<Option<Vec<Arc<Change>>>, NodeError> {
        self.view.lock().history.up_to(version)
    }

    /// Only the dead letters of rows name their statements by this, and no scenario has any.
    fn statement(&self, _: StreamId) -> Option<Arc<Statement>> {
        None
    }

    fn statement_named(&self, _: &str) -> Option<Arc<Statement>> {
        None
    }

    fn has_statement(&self, _: &dyn Fn(&Statement) -> bool) -> bool {
        false
    }

    fn is_revoked(&self, _: &Arc<Statement>) -> bool {
        false
    }

    fn is_connected(&self) -> bool {
        !self.view.lock().is_cut_off
    }

    fn cell_offsets(&self, layout: Layout) -> Vec<u64> {
        let positions = (0..).zip(layout.positions(&self.metadata).expect("no record is damaged"));
        let announced = |task_slot| self.announced.lock().get(&(layout.epoch, task_slot)).copied().unwrap_or(0);
        positions.map(|(task_slot, position)| position.offset.max(announced(task_slot))).collect()
    }

    fn usable_cells(&self) -> u32 {
        0
    }

    fn check_fit(&self, _: Layout, _: surmise_engine::Grid) -> Option<Result<(), String>> {
        Some(Ok(()))
    }
}

impl Log for Node {
    fn capabilities(&self) -> &Arc<Capabilities> {
        &self.capabilities
    }

    fn metadata(&self) -> &Arc<MetadataStore> {
        &self.metadata
    }

    fn connection_state(&self) -> ConnectionState {
        self.check_connection().map_or_else(|error| ConnectionState::Down(error.to_string()), |()| ConnectionState::Up)
    }

    fn partitions(&self, topics: &[&str]) -> Result<Vec<Option<u32>>, LogError> {
        self.check_connection()?;
        let broker = self.broker.lock();
        Ok(topics.iter().map(|&topic| Some(broker.partition_counts.get(topic).copied().unwrap_or(0))).collect())
    }

    fn offsets(&self, topics: &[Topic], at: OffsetSpec) -> Result<Vec<u64>, LogError> {
        self.check_connection()?;
        let broker = self.broker.lock();
        Ok(topics.iter().map(|topic| broker.offset(topic, at)).collect())
    }

    fn read(&self, topic: &Topic, from: u64, max_bytes: usize) -> Result<Fetched, LogError> {
        self.check_connection()?;
        let broker = self.broker.lock();
        broker.read(topic, from.max(broker.retained(topic).start), max_bytes)
    }

    /// The cluster wakes every worker whose feeds may have grown, so `wake` is not needed.
    fn reader(&self, _: Arc<dyn Fn() + Send + Sync>) -> Box<dyn Reader> {
        Box::new(SimulatedReader(self.broker.clone()))
    }

    fn read_range(
        &self,
        topic: &Topic,
        offsets: Range<u64>,
        on_record: &mut dyn FnMut(Record<'_>) -> bool,
    ) -> Result<u64, LogError> {
        self.check_connection()?;
        let fetched = self.broker.lock().read(topic, offsets.start, usize::MAX)?;
        let last = fetched.records().find(|&record| !on_record(record));
        Ok(last.map_or(fetched.next_offset, |last| last.offset + 1))
    }
}

struct SimulatedReader(Arc<Mutex<Broker>>);

impl Reader for SimulatedReader {
    fn open(&mut self, topic: Topic, from: u64) -> Result<Box<dyn Feed>, LogError> {
        Ok(Box::new(SimulatedFeed { broker: self.0.clone(), topic, next_offset: from }))
    }
}

struct SimulatedFeed {
    broker: Arc<Mutex<Broker>>,
    topic: Topic,
    next_offset: u64,
}

impl Feed for SimulatedFeed {
    fn read(&mut self, max_bytes: usize) -> Result<Fetched, LogError> {
        let fetched = self.broker.lock().read(&self.topic, self.next_offset, max_bytes)?;
        self.next_offset = fetched.next_offset;
        Ok(fetched)
    }
}
