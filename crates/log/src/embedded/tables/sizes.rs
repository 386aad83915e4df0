//! Keeps the size and the age of each topic that is subject to retention, so that retention need not visit its chunks.

use std::collections::BTreeMap;

use redb::{Error, ReadableTable, TableDefinition};

use super::{ChunkKey, Tables, TopicKey, disk_bytes, topic_key};
use crate::Topic;

/// Format 1 listed every chunk here, in order of commit.
const FORMAT_1_ARRIVALS: TableDefinition<'_, u64, (ChunkKey, i64)> = TableDefinition::new("arrivals");

/// Returns the topic with this key, if it is subject to retention.
fn expiring_topic(key: TopicKey) -> Option<Topic> {
    let (_, id) = key;
    [Topic::Source(id), Topic::Output(id), Topic::Filters(id), Topic::Outbox(id), Topic::DeadLetters]
        .into_iter()
        .find(|topic| topic_key(topic) == key)
}

/// A chunk, as retention sees it.
#[derive(Clone, Copy)]
pub(in crate::embedded) struct ChunkInfo {
    pub(in crate::embedded) time: i64,
    /// The offset after its last record.
    pub(in crate::embedded) end: u64,
    pub(in crate::embedded) bytes: u64,
}

impl Tables<'_> {
    /// Brings the tables of format 1 up to date.
    pub(in crate::embedded) fn migrate(&mut self) -> Result<(), Error> {
        let mut sizes = BTreeMap::<_, (u64, i64)>::new();
        for entry in self.chunks.iter()? {
            let (key, value) = entry?;
            let ((kind, id, _), (time, _, records)) = (key.value(), value.value());
            sizes.entry((kind, id)).or_insert((0, time)).0 += disk_bytes(records);
        }
        self.retained_bytes = 0;
        for (key, (bytes, time)) in sizes {
            expiring_topic(key).map_or(Ok(()), |topic| self.resize(&topic, bytes, 0, Some(time)))?;
        }
        self.is_changed |= self.transaction.delete_table(FORMAT_1_ARRIVALS)?;
        Ok(())
    }

    /// Changes the size of a topic that is subject to retention. `time` is that of any new chunks.
    pub(super) fn resize(&mut self, topic: &Topic, added: u64, removed: u64, time: Option<i64>) -> Result<(), Error> {
        if !topic.expires() || added == removed {
            return Ok(());
        }
        let key = topic_key(topic);
        let (bytes, age) = self.sizes.get(key)?.map_or((0, None), |size| size.value());
        self.retained_bytes = self.retained_bytes + added - removed;
        self.set_size(key, bytes + added - removed, age, age.or(time))
    }

    fn set_size(&mut self, key: TopicKey, bytes: u64, old_age: Option<i64>, age: Option<i64>) -> Result<(), Error> {
        let age = age.filter(|_| bytes > 0);
        if age != old_age {
            old_age.map(|time| self.ages.remove((time, key))).transpose()?;
            age.map(|time| self.ages.insert((time, key), ())).transpose()?;
        }
        match bytes {
            0 => self.sizes.remove(key)?,
            _ => self.sizes.insert(key, (bytes, age))?,
        };
        self.is_changed = true;
        Ok(())
    }

    /// Each topic that is subject to retention, with its disk space.
    pub(in crate::embedded) fn sizes(&self) -> Result<Vec<(Topic, u64)>, Error> {
        let sizes = self
            .sizes
            .iter()?
            .map(|entry| entry.map(|(key, size)| Some((expiring_topic(key.value())?, size.value().0))));
        Ok(sizes.filter_map(Result::transpose).collect::<Result<_, _>>()?)
    }

    /// The topics that may have a chunk from before this time.
    pub(in crate::embedded) fn topics_before(&self, time: i64) -> Result<Vec<Topic>, Error> {
        let topics =
            self.ages.range(..(time, (0, 0)))?.map(|entry| entry.map(|(key, _)| expiring_topic(key.value().1)));
        Ok(topics.filter_map(Result::transpose).collect::<Result<_, _>>()?)
    }

    /// Files the topic under the time of its oldest chunk that may expire.
    pub(in crate::embedded) fn update_age(&mut self, topic: &Topic) -> Result<(), Error> {
        let key = topic_key(topic);
        let age = self.chunk_from(topic, 0)?.map(|chunk| chunk.time);
        let size = self.sizes.get(key)?.map(|size| size.value());
        match size {
            Some((bytes, old_age)) if old_age != age => self.set_size(key, bytes, old_age, age),
            _ => Ok(()),
        }
    }

    /// The first chunk from this offset on that a compaction has not kept.
    pub(in crate::embedded) fn chunk_from(&self, topic: &Topic, offset: u64) -> Result<Option<ChunkInfo>, Error> {
        let (kind, id) = topic_key(topic);
        let first = (kind, id, offset.max(self.compacted_before(topic)?));
        Ok(self.chunks.range(first..=(kind, id, u64::MAX))?.next().transpose()?.map(|(key, value)| {
            let (time, _, records) = value.value();
            ChunkInfo { time, end: key.value().2 + 1, bytes: disk_bytes(records) }
        }))
    }
}
