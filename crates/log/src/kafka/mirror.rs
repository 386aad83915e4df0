//! Copies partitions of the matches, filters and webhooks topics to this node's disk, sorted by statement, so that reading one
//! statement's rows costs only those rows. A partition is copied once a reader asks for it, and from then on.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::brokers::{Brokers, Place};
use super::client::spawn;
use super::feed::{KafkaFeed, KafkaReader};
use super::headers::headers_of;
use super::layout::{Layout, STATEMENT_HEADER};
use super::row_cache::{RowCache, RowsByStatement};
use crate::bell::{Bells, Sleeper};
use crate::{At, Fetched, LogError, Topic};

const BYTES_IN_A_STEP: usize = 4 << 20;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(10);

type Kind = fn(u64) -> Topic;

pub(super) struct Mirror {
    brokers: Arc<Brokers>,
    layout: Arc<Layout>,
    cache: Mutex<Arc<RowCache>>,
    /// For each partition that has been asked for, the offsets that the cache has.
    copied: Mutex<BTreeMap<Place, Range<u64>>>,
    moved: Condvar,
    sleeper: Arc<Sleeper>,
    pub(super) bells: Bells,
}

impl Mirror {
    pub(super) fn start(brokers: &Arc<Brokers>, layout: &Arc<Layout>) -> Result<Arc<Self>, LogError> {
        let (copied, moved, sleeper, bells) = Default::default();
        let cache = Mutex::new(Arc::new(RowCache::new(&brokers.settings.cache_dir)?));
        let mirror =
            Arc::new(Self { brokers: brokers.clone(), layout: layout.clone(), cache, copied, moved, sleeper, bells });
        let own = mirror.clone();
        spawn("kafka-mirror", move || {
            while let Err(error) = own.follow() {
                tracing::error!(%error, "cannot copy rows for the API's readers; starting again");
                std::thread::sleep(Duration::from_secs(1));
                if let Ok(empty) = RowCache::new(&own.brokers.settings.cache_dir) {
                    let mut copied = own.copied.lock();
                    *own.cache.lock() = Arc::new(empty);
                    copied.values_mut().for_each(|copied| copied.end = copied.start);
                }
            }
        })?;
        Ok(mirror)
    }

    fn follow(&self) -> Result<(), LogError> {
        let mut reader = KafkaReader::new(&self.brokers, &self.layout, self.sleeper.waker());
        let (cache, mut feeds, mut expired) = (self.cache.lock().clone(), BTreeMap::new(), Instant::now());
        while !self.brokers.is_closed() {
            let (wanted, mut has_more) = (self.copied.lock().clone(), false);
            for (place, copied) in wanted {
                if !feeds.contains_key(&place) {
                    feeds.insert(place.clone(), reader.follow(place.clone(), copied.end)?);
                }
                match feeds.get_mut(&place).map(|feed| self.copy(&cache, &place, feed)) {
                    Some(Err(LogError::Gap { wanted, kept })) => {
                        self.copied.lock().insert(place.clone(), kept.start..kept.start);
                        // The topic has been made anew, so what is cached is of another.
                        if wanted > kept.start {
                            return Err(LogError::Gap { wanted, kept });
                        }
                        feeds.remove(&place);
                    }
                    outcome => has_more |= outcome.transpose()? == Some(true),
                }
            }
            if expired.elapsed() > EXPIRY_INTERVAL {
                self.expire(&cache)?;
                expired = Instant::now();
            }
            if !has_more {
                self.sleeper.sleep(Duration::from_millis(200));
            }
        }
        Ok(())
    }

    /// Returns whether there is more.
    fn copy(&self, cache: &RowCache, place: &Place, feed: &mut KafkaFeed) -> Result<bool, LogError> {
        let (mut rows, mut bytes) = (RowsByStatement::default(), 0);
        feed.drain(|message| {
            if let Some((statement, row)) = statement_of(message).zip(message.payload()) {
                rows.push(statement, message.offset() as u64, row);
                bytes += row.len();
            }
            bytes < BYTES_IN_A_STEP
        })?;
        let (shelf, topic) = self.shelf_of(place);
        cache.add(shelf, &rows)?;
        self.copied.lock().entry(place.clone()).and_modify(|copied| copied.end = feed.next);
        self.moved.notify_all();
        rows.statements().for_each(|statement| self.bells.ring(&topic(statement)));
        Ok(bytes >= BYTES_IN_A_STEP)
    }

    /// Lets go of what Kafka has, so that every node gives the same answer.
    fn expire(&self, cache: &RowCache) -> Result<(), LogError> {
        self.bells.forget_the_dead();
        let places: Vec<_> = self.copied.lock().keys().cloned().collect();
        let starts = self.brokers.expect_answers().and_then(|()| self.brokers.offsets(&places, At::Start));
        for (place, start) in places.into_iter().zip(starts.unwrap_or_default()) {
            self.copied
                .lock()
                .entry(place.clone())
                .and_modify(|copied| copied.start = start.clamp(copied.start, copied.end));
            cache.expire(self.shelf_of(&place).0, start)?;
        }
        Ok(())
    }

    /// What the cache calls a partition, and the kind of topic that it holds.
    fn shelf_of(&self, place: &Place) -> (i32, Kind) {
        let lone: [(_, Kind); _] = [(-1, Topic::Filters), (-2, Topic::Outbox)];
        lone.into_iter().find(|(_, kind)| *place == self.layout.place(&kind(0))).unwrap_or((place.1, Topic::Output))
    }

    pub(super) fn read(&self, place: Place, statement: u64, from: u64, most_bytes: usize) -> Result<Fetched, LogError> {
        let is_copied = self.copied.lock().contains_key(&place);
        if !is_copied {
            let start = self.brokers.expect_answers().and_then(|()| self.brokers.offset(&place, At::Start))?;
            self.copied.lock().entry(place.clone()).or_insert(start..start);
            self.sleeper.waker()();
        }
        let fetched = self.read_copied(&place, statement, from, most_bytes)?;
        if !fetched.is_empty() {
            return Ok(fetched);
        }
        // "There is no more" must be true of the cluster, and not only of this copy.
        let end = match self.brokers.expect_answers().and_then(|()| self.brokers.offset(&place, At::Readable)) {
            Ok(end) => end,
            Err(_) if from <= fetched.kept.end => return Ok(fetched),
            Err(error) => return Err(error),
        };
        let is_behind = self.moved.wait_while_for(&mut self.copied.lock(), |copied| copied[&place].end < end, PATIENCE);
        match self.read_copied(&place, statement, from, most_bytes)? {
            fetched if fetched.is_empty() && is_behind.timed_out() => {
                Err(LogError::Unavailable(format!("this node is still indexing the topic {}", place.0)))
            }
            fetched => Ok(fetched),
        }
    }

    fn read_copied(&self, place: &Place, statement: u64, from: u64, most_bytes: usize) -> Result<Fetched, LogError> {
        let (kept, cache) = {
            let copied = self.copied.lock();
            (copied[place].clone(), self.cache.lock().clone())
        };
        let mut fetched =
            cache.read((self.shelf_of(place).0, statement), from.max(kept.start)..kept.end, most_bytes)?;
        // Rows may have expired during the read.
        fetched.kept = self.copied.lock()[place].start.min(kept.end)..kept.end;
        Ok(fetched)
    }
}

fn statement_of(message: &BorrowedMessage<'_>) -> Option<u64> {
    let (_, value) = headers_of(message).find(|(name, _)| *name == STATEMENT_HEADER.as_bytes())?;
    std::str::from_utf8(value).ok()?.parse().ok()
}
