//! Keeps the metadata store up to date with the compacted `positions` topic, on a thread of its own.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rdkafka::Message;

use super::brokers::{Brokers, TopicPartition};
use super::feed::KafkaReader;
use super::layout::{Layout, decode_metadata_key, is_followed_lazily};
use super::threads::spawn;
use crate::notifier::Parker;
use crate::{LogError, MetadataStore, OffsetSpec, WriterScope};

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(30);

/// Owns the metadata store and the thread that fills it. The thread runs from `start` until the log is closed.
#[derive(Default)]
pub(super) struct MetadataFollower {
    pub(super) metadata: Arc<MetadataStore>,
    /// For each partition, the offset before which all records have been applied to the store.
    applied_offsets: Mutex<Vec<u64>>,
    /// Signalled when `applied_offsets` changes.
    progressed: Condvar,
    /// Why the topic cannot be read. It is cleared when reading makes progress again.
    pub(super) fault: Mutex<Option<String>>,
}

impl MetadataFollower {
    pub(super) fn start(brokers: &Arc<Brokers>, layout: &Arc<Layout>) -> Result<Arc<Self>, LogError> {
        let follower = Arc::new(Self::default());
        follower.add_partitions(brokers, layout)?;
        let this = follower.clone();
        let brokers = brokers.clone();
        let layout = layout.clone();
        spawn("kafka-board", move || {
            while let Err(error) = this.follow(&brokers, &layout) {
                tracing::error!(%error, "cannot read the positions");
                *this.fault.lock() = Some(format!("cannot read the positions: {error}"));
                std::thread::sleep(Duration::from_secs(1));
            }
        })?;
        Ok(follower)
    }

    /// Begins to follow the partitions that the topic has gained. Returns all that it has.
    pub(super) fn add_partitions(&self, brokers: &Brokers, layout: &Layout) -> Result<Vec<TopicPartition>, LogError> {
        let partitions = layout.metadata_partitions(brokers)?;
        let starts = brokers.offsets(&partitions, OffsetSpec::Start)?;
        let mut applied_offsets = self.applied_offsets.lock();
        let known = applied_offsets.len();
        applied_offsets.extend(starts.into_iter().skip(known));
        Ok(partitions)
    }

    /// Applies records until the log is closed, or until an error after which the caller starts it again.
    fn follow(&self, brokers: &Arc<Brokers>, layout: &Arc<Layout>) -> Result<(), LogError> {
        let parker = Arc::new(Parker::default());
        let mut reader = KafkaReader::new(brokers, layout, parker.waker());
        let mut lazy_reader = KafkaReader::new(brokers, layout, parker.waker()).lazy();
        let (topic, _) = layout.metadata_partition(WriterScope::Node);
        let mut feeds = Vec::new();
        while !brokers.is_closed() {
            let new = self.applied_offsets.lock()[feeds.len()..].to_vec();
            for (partition, from) in (feeds.len() as i32..).zip(new) {
                let reader = if is_followed_lazily(partition) { &mut lazy_reader } else { &mut reader };
                feeds.push(reader.follow((topic.clone(), partition), from)?);
            }
            for feed in &mut feeds {
                feed.drain(|message| {
                    if let Some(key) = message.key().and_then(decode_metadata_key) {
                        self.metadata.set(key, message.payload());
                    }
                    true
                })?;
            }
            self.record_progress(feeds.iter().map(|feed| feed.next_offset).collect());
            parker.park(Duration::from_millis(200));
        }
        Ok(())
    }

    fn record_progress(&self, offsets: Vec<u64>) {
        let previous = Vec::from_iter(self.applied_offsets.lock().splice(..offsets.len(), offsets.iter().copied()));
        if previous != offsets {
            *self.fault.lock() = None;
            self.progressed.notify_all();
        }
    }

    /// Asks the brokers for each partition's offset `at`, and blocks until the store has all records before those.
    pub(super) fn catch_up(
        &self,
        brokers: &Brokers,
        topic_partitions: &[TopicPartition],
        at: OffsetSpec,
    ) -> Result<(), LogError> {
        let ends = brokers.offsets(topic_partitions, at)?;
        let first_lagging = |applied_offsets: &[u64]| {
            topic_partitions
                .iter()
                .zip(&ends)
                .find(|((_, index), end)| applied_offsets.get(*index as usize) < Some(*end))
        };
        let mut applied_offsets = self.applied_offsets.lock();
        self.progressed.wait_while_for(
            &mut applied_offsets,
            |applied_offsets| first_lagging(applied_offsets).is_some(),
            CATCH_UP_TIMEOUT,
        );
        first_lagging(&applied_offsets).map_or(Ok(()), |((topic, partition), _)| {
            let cause =
                format!("partition {partition} of {topic} cannot be read to its end; a transaction may hang there");
            Err(LogError::Unavailable(cause))
        })
    }
}
