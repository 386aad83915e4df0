//! An engine's tables: one for each stream and key that its statements look up, however many do.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use surmise_event::{Batch, StreamId, Timestamp, Version, estimate_bytes};
use surmise_lang::plan::{LookupTable, TableId};
use surmise_matcher::{EarlierEvents, Entry, Heirs, Overrun, Shard, SharedTable, Table};

use crate::catalog::{CatchUp, Change, Statement, Timeline};
use crate::engine::Engine;

/// A table, and who reads it.
struct Held {
    plan: LookupTable,
    table: SharedTable,
    /// The catalog version since which it has had readers.
    since: Version,
    /// The readers' timelines, each with whether they need order, and with their number.
    readers: BTreeMap<(Arc<Timeline>, bool), i32>,
    /// How many statements of catch-ups read it. They may be at any time, so no version is dropped meanwhile.
    pins: i32,
    /// Whether another engine fills, prunes and saves it.
    is_borrowed: bool,
    disuse: Disuse,
}

/// A table may be what its readers were suspended for, and the catalog drops it only some records later.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Disuse {
    /// The readers that have been suspended here for their memory. One that was catching up is counted twice, as it is
    /// among the table's readers.
    readers: BTreeMap<StreamId, i32>,
    /// Set once all were. The table then stays empty.
    emptied_for: Option<Overrun>,
}

#[derive(Default)]
pub(crate) struct Tables {
    by_id: BTreeMap<TableId, Held>,
    /// Whether entries come apart from events, and tables are loaded from their topics. If not, each event of a
    /// table's stream is an entry.
    takes_entries: bool,
    /// While there are tables: for each stream and partition, the offset after the events so far, and their latest
    /// time.
    arrived: BTreeMap<(StreamId, u32), (u64, Timestamp)>,
}

/// What a snapshot has of [`Tables`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SavedTables {
    tables: Vec<(TableId, Version, Table, Disuse)>,
    arrived: BTreeMap<(StreamId, u32), (u64, Timestamp)>,
}

/// A table that takes its stream's events as they pass serves the statements of one catalog version, since it has no
/// entries from before they were created.
pub(crate) fn id_of(plan: &LookupTable, reader: &Statement) -> TableId {
    TableId(plan.id().0.wrapping_add(if plan.is_awaited { reader.version.0 } else { 0 }))
}

impl Tables {
    /// Counts the change's readers in and out. A table is made for its first reader, and dropped with its last.
    pub(crate) fn apply(&mut self, change: &Change) {
        for (statement, delta) in change.counted() {
            for plan in statement.tables() {
                let held = self.by_id.entry(id_of(plan, statement)).or_insert_with(|| Held {
                    plan: plan.clone(),
                    table: Arc::new(Table::new(plan.is_timed(), self.takes_entries).into()),
                    since: if plan.is_awaited { statement.version } else { change.version },
                    readers: BTreeMap::new(),
                    pins: 0,
                    is_borrowed: false,
                    disuse: Disuse::default(),
                });
                *held.readers.entry((statement.timeline.clone(), statement.needs_order())).or_default() += delta;
                held.disuse.readers.remove(&statement.id);
            }
        }
        for (statement, delta) in change.counted_for_catch_ups() {
            for plan in statement.tables() {
                self.by_id.entry(plan.id()).and_modify(|held| held.pins += delta);
            }
        }
        self.by_id.retain(|_, held| {
            held.readers.retain(|_, count| *count > 0);
            !held.readers.is_empty()
        });
    }

    /// The tables for a catch-up's engine. They are these, except where it needs its own.
    pub(crate) fn lend(&self, catch_up: &CatchUp) -> Self {
        let plans = catch_up.statements().flat_map(|statement| statement.tables()).filter(|it| !catch_up.has_own(it));
        let lent = plans.filter_map(|plan| self.by_id.get_key_value(&plan.id())).map(|(id, held)| {
            let (plan, table) = (held.plan.clone(), held.table.clone());
            (
                *id,
                Held {
                    plan,
                    table,
                    since: held.since,
                    readers: BTreeMap::new(),
                    pins: 0,
                    is_borrowed: true,
                    disuse: Disuse::default(),
                },
            )
        });
        Self { by_id: lent.collect(), takes_entries: true, arrived: BTreeMap::new() }
    }

    /// The statement's tables, each with the index of its lookup.
    pub(crate) fn of(&self, statement: &Statement) -> Vec<(usize, SharedTable)> {
        let table_of = |plan: &LookupTable| Some((plan.lookup, self.by_id.get(&id_of(plan, statement))?.table.clone()));
        statement.tables().iter().filter_map(table_of).collect()
    }

    fn own(&self) -> impl Iterator<Item = (&TableId, &Held)> {
        self.by_id.iter().filter(|(_, held)| !held.is_borrowed)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// How many keys the tables hold, without those that are borrowed.
    pub(crate) fn key_count(&self) -> usize {
        self.own().map(|(_, held)| held.table.read().key_count()).sum()
    }

    /// For each table that is not borrowed, the approximate share of its memory that falls to one reader.
    pub(crate) fn bytes_per_reader(&self) -> BTreeMap<TableId, u64> {
        let reader_count = |held: &Held| (held.readers.values().sum::<i32>() - held.pins).max(1) as u64;
        let share = |held: &Held| estimate_bytes(&*held.table.read()) as u64 / reader_count(held);
        self.own().map(|(id, held)| (*id, share(held))).collect()
    }

    /// The approximate memory of the tables that every shard has whole.
    pub(crate) fn whole_bytes(&self) -> u64 {
        let whole = self.own().filter(|(_, held)| !held.plan.is_divisible);
        whole.map(|(_, held)| estimate_bytes(&*held.table.read()) as u64).sum()
    }

    pub(crate) fn save(&self) -> SavedTables {
        let tables =
            self.own().map(|(id, held)| (*id, held.since, held.table.read().clone(), held.disuse.clone())).collect();
        SavedTables { tables, arrived: self.arrived.clone() }
    }

    /// Empties the tables, and returns what each of the `shards` needs of them.
    pub(crate) fn divide(&mut self, shards: &Heirs) -> Vec<SavedTables> {
        let empty = SavedTables { tables: Vec::new(), arrived: self.arrived.clone() };
        let mut shares = vec![empty; shards.shares().len()];
        for (id, held) in self.own() {
            let table = std::mem::replace(&mut *held.table.write(), Table::new(held.plan.is_timed(), true));
            let tables = if held.plan.is_divisible && shares.len() > 1 {
                table.divide(&held.plan.key, shares.len(), &|key| shards.position_of(key))
            } else {
                vec![table; shares.len()]
            };
            for (share, table) in shares.iter_mut().zip(tables) {
                share.tables.push((*id, held.since, table, held.disuse.clone()));
            }
        }
        shares
    }

    /// Adds saved tables to those of the shares before, if there were any.
    pub(crate) fn load(&mut self, saved: SavedTables) {
        for (partition, (end, newest)) in saved.arrived {
            let known = self.arrived.entry(partition).or_insert((end, newest));
            *known = (end.max(known.0), newest.max(known.1));
        }
        for (id, since, table, disuse) in saved.tables {
            let Some(held) = self.by_id.get_mut(&id).filter(|held| held.disuse.emptied_for.is_none()) else { continue };
            held.since = since;
            held.disuse.readers.extend(disuse.readers);
            held.disuse.emptied_for = disuse.emptied_for;
            match disuse.emptied_for {
                Some(_) => *held.table.write() = table,
                None => held.table.write().merge(table),
            }
        }
    }
}

impl Engine {
    /// Makes the engine's tables take their entries from `feed_entries` and `load_entries`, and no longer from the
    /// events of their streams. Call it before `apply`.
    pub fn take_entries_apart(&mut self) {
        self.tables.takes_entries = true;
    }

    /// Gives new entries, all of one stream, to its tables.
    pub fn feed_entries(&mut self, entries: &[Entry]) {
        let Some(first) = entries.first() else { return };
        for (_, held) in self.tables.own().filter(|(_, held)| held.plan.input.id == first.event.stream()) {
            self.insert_entries(held, entries, self.earlier_events(held));
        }
    }

    /// Gives a table entries from before it had readers, which it has had `since` that catalog version.
    pub fn load_entries(&mut self, table: TableId, since: Version, entries: &[Entry], is_last: bool) {
        let held = self.tables.by_id.get(&table).filter(|held| held.since == since && held.table.read().is_loading());
        if let Some(held) = held {
            self.insert_entries(held, entries, None);
            if is_last {
                held.table.write().finish_loading();
            }
        }
    }

    /// Notes that a statement has been suspended for its memory, here or in a catch-up's engine, and empties the tables
    /// that then have no other reader.
    pub fn abandon_tables(&mut self, statement: &Statement, is_private: bool, overrun: Overrun) {
        for plan in statement.tables() {
            let Some(held) = self.tables.by_id.get_mut(&id_of(plan, statement)) else { continue };
            held.disuse.readers.insert(statement.id, 1 + i32::from(is_private));
            if held.disuse.readers.values().sum::<i32>() == held.readers.values().sum::<i32>() {
                held.disuse.emptied_for = Some(overrun);
                *held.table.write() = Table::new(plan.is_timed(), true);
            }
        }
    }

    /// Why one of the statement's tables has been emptied, if one has. The statement must not run then.
    pub fn emptied_table(&self, statement: &Statement) -> Option<Overrun> {
        let held = statement.tables().iter().filter_map(|it| self.tables.by_id.get(&id_of(it, statement)));
        held.filter_map(|held| held.disuse.emptied_for).next()
    }

    fn insert_entries(&self, held: &Held, entries: &[Entry], earlier: Option<EarlierEvents>) {
        if held.disuse.emptied_for.is_some() {
            return;
        }
        let shard = Shard { index: self.cell.shard, count: self.grid.shards };
        let floor = self.floor_of(held);
        let mut table = held.table.write();
        table.begin_arrival(earlier);
        let is_in_time = |entry: &&Entry| !entry.event.header().late && entry.event.header().version >= held.since;
        for entry in entries.iter().filter(|entry| !held.plan.is_awaited || is_in_time(entry)) {
            table.insert(entry, &held.plan.key, |key| !held.plan.is_divisible || shard.owns(key));
        }
        table.prune(floor);
    }

    /// The events that have come for the table's readers, if some may have yet to read it.
    fn earlier_events(&self, held: &Held) -> Option<EarlierEvents> {
        let is_read = |source| held.readers.keys().any(|(timeline, _)| timeline.sources.contains(source));
        let arrived = || self.tables.arrived.iter().filter(|((source, _), _)| is_read(source));
        let newest = arrived().map(|(_, (_, newest))| *newest).max().filter(|&newest| newest >= self.floor_of(held))?;
        Some(EarlierEvents { ends: arrived().map(|(partition, (end, _))| (*partition, *end)).collect(), newest })
    }

    /// The time before which no event that is in time will read the table.
    fn floor_of(&self, held: &Held) -> Timestamp {
        let floors = held.readers.keys().map(|(timeline, needs_order)| match (needs_order, held.plan.is_timed()) {
            _ if held.pins > 0 => Timestamp::BEGINNING,
            (true, _) => self.watermarks.of(timeline, self.grid),
            (false, true) => self.watermarks.of_filters(timeline, self.grid),
            (false, false) => Timestamp::END,
        });
        floors.min().unwrap_or(Timestamp::END)
    }

    pub(crate) fn prune_tables(&self) {
        for (_, held) in self.tables.own() {
            held.table.write().prune(self.floor_of(held));
        }
    }

    /// Notes events that are about to be fed, and takes them as entries unless those come apart.
    pub(crate) fn note_arrivals(&mut self, batch: &Batch, indexes: &[u32]) {
        let events = || indexes.iter().map(|&index| batch.get(index as usize));
        for event in events().filter(|event| event.stream() == event.order().origin.source) {
            let origin = event.order().origin;
            let arrived = self.tables.arrived.entry((origin.source, origin.partition));
            let (end, newest) = arrived.or_insert((0, Timestamp::BEGINNING));
            (*end, *newest) = (origin.offset + 1, event.time().max(*newest));
        }
        let is_looked_up = |stream| self.tables.own().any(|(_, held)| held.plan.input.id == stream);
        if !self.tables.takes_entries && events().next().is_some_and(|first| is_looked_up(first.stream())) {
            self.feed_entries(&Vec::from_iter(events().map(|event| Entry::of(event.to_event()))));
        }
    }
}
