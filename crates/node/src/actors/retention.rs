//! Applies retention to a log on the node's own disk. It spares what has yet to be read, and it compacts a looked-up
//! stream instead of trimming it, so that the entries stay.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_dataflow::{Io, LOADS, NodeError, Now, Pending, READINGS, SOURCE_PLANS};
use surmise_engine::{EntryTable, Statement};
use surmise_event::{StableHasher, StreamId, Timestamp, Value};
use surmise_lang::plan::{LookupTable, lookup_key};
use surmise_log::{Operation, Retention, RetentionRules, Topic};

use crate::shared::Shared;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);
/// A compaction reads every entry, so it waits until this many records have expired, or a quarter as many as it kept.
const MAX_EXPIRED_RECORDS: u64 = 50_000;
/// It waits no longer than this.
const MAX_COMPACTION_DELAY: Duration = Duration::from_secs(3_600);

/// A stream's latest compaction.
#[derive(Clone, Copy, Default)]
struct Compacted {
    before: u64,
    kept: u64,
    at: Option<Instant>,
}

/// The committer calls `expire` at each step, and commits what `compact` returns.
#[derive(Default)]
pub(super) struct Retainer {
    /// Its answer has, for each looked-up stream, the offset before which the records have expired.
    expiry: Option<Pending<BTreeMap<StreamId, u64>>>,
    last_expiry: Option<Instant>,
    pub(super) bytes_since_expiry: u64,
    expired: BTreeMap<StreamId, u64>,
    /// A stream, the offset that it is being compacted to, and the offsets that must stay.
    compaction: Option<(StreamId, u64, Pending<Vec<u64>>)>,
    compacted: BTreeMap<StreamId, Compacted>,
}

/// The rules of one expiry.
struct Rules<'a> {
    shared: &'a Shared,
    unread: BTreeMap<StreamId, u64>,
    compacted: BTreeMap<StreamId, Compacted>,
    /// For each looked-up stream, the offset before which the records have expired.
    expired: BTreeMap<StreamId, u64>,
}

impl RetentionRules for Rules<'_> {
    fn may_remove(&mut self, topic: &Topic, before: u64) -> bool {
        let &Topic::Source(id) = topic else { return true };
        let id = StreamId(id);
        let is_read = self.unread.get(&id).is_none_or(|&first| before <= first);
        let needs_compaction = self.compacted.get(&id).is_some_and(|compacted| before > compacted.before);
        if is_read && needs_compaction {
            self.expired.entry(id).and_modify(|end| *end = before.max(*end)).or_insert(before);
        }
        is_read && !needs_compaction
    }

    /// An owner has one account, however many statements it has.
    fn account_of(&self, topic: &Topic) -> Option<u64> {
        let (&Topic::Output(id) | &Topic::Outbox(id)) = topic else { return None };
        let owner = self.shared.view.catalog.read().get(StreamId(id))?.owner.clone()?;
        Some(StableHasher::default().values(&[Value::Text((*owner).clone())]).finish())
    }
}

/// For each stream, the first offset that a dispatcher or a reading has yet to read.
fn unread_offsets(shared: &Shared) -> Result<BTreeMap<StreamId, u64>, NodeError> {
    let store = shared.metadata();
    let readings =
        READINGS.all(store).into_iter().map(|(_, it)| it).chain(LOADS.all(store).into_iter().map(|(_, it)| it));
    let mut offsets = Vec::from_iter(readings.flat_map(|reading| Vec::from_iter(reading.unread())));
    for (id, plan) in SOURCE_PLANS.all(store) {
        offsets.extend(plan.all_progress(store, id)?.iter().map(|progress| (id, progress.offset)));
    }
    let mut unread = BTreeMap::new();
    for (id, offset) in offsets {
        // A replay reads its original's topic. The source may be missing from the catalog, if it is new or deleted.
        let original = shared.view.catalog.read().get(id).map_or(id, |source| source.original());
        unread.entry(original).and_modify(|first: &mut u64| *first = offset.min(*first)).or_insert(offset);
    }
    Ok(unread)
}

/// The offsets before `before` whose records the tables need. Blocks on the log.
fn needed_offsets(
    shared: &Shared,
    stream: &Arc<Statement>,
    plans: &[LookupTable],
    before: u64,
    now: Timestamp,
) -> Result<Vec<u64>, NodeError> {
    let mut tables = Vec::from_iter(plans.iter().map(|plan| (EntryTable::new(plan.is_timed(), true), &plan.key)));
    shared.read_entries(stream, &[before], None, |entry| {
        for (table, key) in &mut tables {
            table.insert(&entry, key, |_| true);
            table.prune(now);
        }
    })?;
    let live = || tables.iter().flat_map(|(table, _)| table.entries()).filter(|entry| !entry.is_deletion);
    let mut offsets = BTreeSet::from_iter(live().map(|entry| entry.event.order().origin.offset));
    // An entry that stays for one table must stay deleted in another.
    for (table, key) in &tables {
        let keys = foldhash::HashSet::from_iter(live().filter_map(|entry| lookup_key(key, entry.event.values())));
        let deletions = table.entries().filter(|entry| entry.is_deletion && !entry.is_tombstone());
        let needed =
            deletions.filter(|entry| lookup_key(key, entry.event.values()).is_some_and(|key| keys.contains(&key)));
        offsets.extend(needed.map(|entry| entry.event.order().origin.offset));
    }
    Ok(offsets.into_iter().collect())
}

impl Retainer {
    /// Removes the records that are past the retention limits, if that is due. Returns whether it is under way.
    pub(super) fn expire(&mut self, shared: &Arc<Shared>, now: Now, io: &mut Io) -> Result<bool, NodeError> {
        if let Some(expiry) = self.expiry.take_if(|expiry| expiry.is_answered()) {
            self.expired = expiry.get().transpose()?.cloned().unwrap_or_default();
            self.last_expiry = Some(now.steady);
        }
        let settings = &shared.settings;
        let is_due =
            now.is_past(self.last_expiry, EXPIRY_INTERVAL) || self.bytes_since_expiry > settings.retention_bytes / 16;
        if is_due && self.expiry.is_none() && shared.log.capabilities().is_on_local_disk {
            let unread = unread_offsets(shared)?;
            let looked_up = BTreeSet::from_iter(shared.view.catalog.read().tables().map(|table| table.input.id));
            self.compacted =
                looked_up.into_iter().map(|id| (id, self.compacted.get(&id).copied().unwrap_or_default())).collect();
            let compacted = self.compacted.clone();
            let retention =
                Retention { before: now.wall.minus(settings.retention).micros(), max_bytes: settings.retention_bytes };
            let shared = shared.clone();
            self.bytes_since_expiry = 0;
            self.expiry = Some(io.ask(move |_| {
                let mut rules = Rules { shared: &shared, unread, compacted, expired: BTreeMap::new() };
                shared.metrics.retained_bytes.set(shared.log.expire(retention, &mut rules)? as i64);
                Ok(rules.expired)
            }));
        }
        Ok(self.expiry.is_some())
    }

    /// Begins a compaction if one is due, and returns the operation of one that is ready. That must be committed
    /// before the next call of `expire`.
    pub(super) fn compact(
        &mut self,
        shared: &Arc<Shared>,
        now: Now,
        io: &mut Io,
    ) -> Result<Option<Operation>, NodeError> {
        if let Some((id, before, offsets)) = self.compaction.take_if(|(.., offsets)| offsets.is_answered()) {
            let offsets = offsets.get().transpose()?.cloned().unwrap_or_default();
            // A reading that has begun since could get an entry, and then miss its deletion.
            if unread_offsets(shared)?.get(&id).is_some_and(|&first| before <= first) {
                self.compacted.insert(id, Compacted { before, kept: offsets.len() as u64, at: Some(now.steady) });
                return Ok(Some(Operation::Compact(Topic::Source(id.0), before, offsets)));
            }
        }
        while self.compaction.is_none()
            && let Some((id, before)) = self.expired.pop_first()
        {
            let last = self.compacted.get(&id).copied().unwrap_or_default();
            let is_due = before.saturating_sub(last.before) > (last.kept / 4).min(MAX_EXPIRED_RECORDS);
            let catalog = shared.view.catalog.read();
            if let Some(stream) =
                catalog.get(id).filter(|_| is_due || now.is_past(last.at, MAX_COMPACTION_DELAY)).cloned()
            {
                let plans = Vec::from_iter(catalog.tables().filter(|table| table.input.id == id).cloned());
                let shared = shared.clone();
                let ask = || (id, before, io.ask(move |_| needed_offsets(&shared, &stream, &plans, before, now.wall)));
                self.compaction = catalog.tables().any(|table| table.input.id == id).then(ask);
            }
        }
        Ok(None)
    }
}
