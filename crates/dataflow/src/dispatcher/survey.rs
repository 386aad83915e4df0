//! Gathers the questions that a dispatcher's partitions have for the log into a few joint queries.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use surmise_event::StreamId;
use surmise_log::{Log, LogError, OffsetSpec};

use super::partition_reader::PartitionReader;
use crate::io::{Io, Now, Pending, SharedAnswer};
use crate::payloads::source_of;

/// The log is asked for the partitions' end offsets at least this often, which also shows that it is reachable.
const END_OFFSET_INTERVAL: Duration = Duration::from_millis(500);
/// How many sources whose last request failed are asked for at once.
const MAX_RETRIES: usize = 8;

/// A place for one query at a time.
struct Slot<T>(Option<Pending<Vec<T>>>);

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Send + Sync + 'static> Slot<T> {
    fn is_free(&self) -> bool {
        self.0.as_ref().is_none_or(Pending::is_answered)
    }

    /// Starts a query, and returns the items of its answer.
    fn ask(
        &mut self,
        query: impl FnOnce(&dyn Log) -> Result<Vec<T>, LogError> + Send + 'static,
        io: &mut Io,
    ) -> impl Iterator<Item = SharedAnswer<T>> {
        let all = self.0.insert(io.ask(|log| Ok(query(log)?)));
        (0..).map(|index| SharedAnswer { all: all.clone(), index })
    }
}

/// The queries that are under way. Partitions that may be out of reach get queries of their own, so that they hold up
/// no others.
#[derive(Default)]
pub(super) struct Surveyor {
    ends: Slot<u64>,
    last_end_request: Option<Instant>,
    retried_ends: [Slot<u64>; MAX_RETRIES],
    /// For the reachable partitions whose records wait for the answer.
    prompt_searches: Slot<u64>,
    other_searches: Slot<u64>,
    counts: Slot<Option<u32>>,
}

type Readers<'a> = Vec<&'a mut PartitionReader>;

impl Surveyor {
    pub(super) fn ask(&mut self, readers: &mut BTreeMap<(StreamId, u32), PartitionReader>, now: Now, io: &mut Io) {
        let is_due = now.is_past(self.last_end_request, END_OFFSET_INTERVAL);
        if self.ends.is_free() && (is_due || readers.values().any(PartitionReader::needs_end_offset)) {
            self.last_end_request = Some(now.steady);
            ask_for_ends(&mut self.ends, &mut select(readers, |reader| reader.end.is_reachable()), io);
        }
        let mut doubtful = select(readers, |reader| reader.end.is_due_for_retry(now));
        let sources = doubtful.chunk_by_mut(|a, b| a.statement.id == b.statement.id);
        for (slot, source) in self.retried_ends.iter_mut().filter(|slot| slot.is_free()).zip(sources) {
            ask_for_ends(slot, source, io);
        }
        let is_prompt = |reader: &PartitionReader| reader.needs_search(now) && reader.end.is_reachable();
        search(&mut self.prompt_searches, select(readers, is_prompt), now, io);
        let is_due =
            |reader: &PartitionReader| reader.is_due_for_search(now) || reader.needs_search(now) && !is_prompt(reader);
        search(&mut self.other_searches, select(readers, is_due), now, io);
        let mut uncounted = select(readers, |reader| reader.needs_count(now));
        if self.counts.is_free() && !uncounted.is_empty() {
            let sources = Vec::from_iter(uncounted.chunk_by_mut(|a, b| a.statement.id == b.statement.id));
            let names = Vec::from_iter(sources.iter().map(|source| source_of(&source[0].statement).topic.clone()));
            let query = move |log: &dyn Log| log.partitions(&Vec::from_iter(names.iter().map(|name| name.as_str())));
            for (source, count) in sources.into_iter().zip(self.counts.ask(query, io)) {
                for check in source.iter_mut().filter_map(|reader| reader.topic_check.as_mut()) {
                    check.begin_count(count.clone(), now);
                }
            }
        }
    }
}

fn select(
    readers: &mut BTreeMap<(StreamId, u32), PartitionReader>,
    test: impl Fn(&PartitionReader) -> bool,
) -> Readers<'_> {
    readers.values_mut().filter(|reader| test(reader)).collect()
}

fn ask_for_ends(slot: &mut Slot<u64>, readers: &mut [&mut PartitionReader], io: &mut Io) {
    if !readers.is_empty() {
        let topics = Vec::from_iter(readers.iter().map(|reader| reader.topic.clone()));
        for (reader, end) in readers.iter_mut().zip(slot.ask(move |log| log.offsets(&topics, OffsetSpec::End), io)) {
            reader.begin_end_request(end);
        }
    }
}

/// Searches each partition for a time by which it is known, or else expected, to have had records.
fn search(slot: &mut Slot<u64>, readers: Readers<'_>, now: Now, io: &mut Io) {
    if !slot.is_free() || readers.is_empty() {
        return;
    }
    let time_of = |reader: &PartitionReader| reader.progress().had_records_by.unwrap_or(now.wall);
    let topics = Vec::from_iter(readers.iter().map(|reader| reader.topic.clone()));
    let times = Vec::from_iter(readers.iter().map(|reader| time_of(reader).micros()));
    for (reader, offset) in readers.into_iter().zip(slot.ask(move |log| log.offsets_by_time(&topics, &times), io)) {
        let time = time_of(reader);
        if let Some(check) = &mut reader.topic_check {
            check.begin_search(offset, time, now);
        }
    }
}
