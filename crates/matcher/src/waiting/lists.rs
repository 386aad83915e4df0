//! The part of the waiting index that holds the first few runs at each address, in one short list. Nearly all runs are
//! here. An entry has the ranges that an event must lie in, so a run that the event cannot move is not even read.
//!
//! `probe_batch` finds out in advance which events of a batch have a hit. Runs are inserted while the batch is
//! processed, so `insert` records the events for which that answer may be stale. `find` then reads a list only for an
//! event that had a hit or is stale.

use std::collections::BTreeSet;

use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};
use smallvec::SmallVec;
use surmise_event::{EventRef, StreamId, Value, prefetch_from};
use wide::f32x4;

use crate::automaton::{Condition, each_bit};
use crate::index::{AddressHasher, Addresses, Bounds, position};
use crate::probe::{MAX_PROBE_BATCH, ProbeResults};
use crate::runs::RunKey;

/// Further runs at an address go into buckets.
const MAX_LIST_LEN: usize = 32;
/// How many columns the ranges of one table can be on, which is the width of a SIMD vector.
const AXES: usize = 4;

new_key_type! { pub(crate) struct TableKey; }

/// Where the runs that wait for one condition are listed.
#[derive(Clone, Copy, Default)]
pub(crate) struct ListPlacement {
    pub(super) table: TableKey,
    /// The table's axis for each of the condition's two ranges, and then for its threshold.
    axes: [u8; 3],
}

/// The result of probing one table for a batch of events.
pub(crate) struct TableProbe {
    table: TableKey,
    /// The index in `Addresses::all` of the first event's address in this table.
    addresses: usize,
    /// A bit for each event that matched an entry when the batch was probed.
    pub(crate) hits: u64,
}

/// A run that waits for a condition, and the range on each of the table's axes that an event must lie in. The edges are
/// rounded to `f32`, which keeps their order, so no event is missed.
struct ListEntry {
    lows: f32x4,
    highs: f32x4,
    run: RunKey,
    condition: u32,
}

/// A bit for each entry whose ranges the point is not outside. A null (NaN) is outside no range, since its axis may be
/// one that the entry does not use.
#[inline(always)]
fn matching_entries(list: &[ListEntry], point: f32x4) -> u64 {
    let fits = |entry: &ListEntry| (point.simd_lt(entry.lows) | point.simd_gt(entry.highs)).to_bitmask() == 0;
    list.iter().rev().fold(0, |bits, entry| bits << 1 | u64::from(fits(entry)))
}

/// A small Bloom-like filter. It maps an address to all events of the probe batch that have it, and to few others.
struct AddressFilter {
    /// One table for each of the address's two lowest groups of 6 bits. Each slot has a bit for each event.
    by_part: [[u64; 64]; 2],
}

impl Default for AddressFilter {
    fn default() -> Self {
        Self { by_part: [[0; 64]; 2] }
    }
}

impl AddressFilter {
    #[inline(always)]
    fn add(&mut self, address: u64, events: u64) {
        self.by_part[0][address as usize % 64] |= events;
        self.by_part[1][address as usize / 64 % 64] |= events;
    }

    #[inline(always)]
    fn at(&self, address: u64) -> u64 {
        self.by_part[0][address as usize % 64] & self.by_part[1][address as usize / 64 % 64]
    }
}

/// The lists of the conditions that hash the same columns of one stream, and whose ranges fit on the same axes.
struct ListTable {
    stream: StreamId,
    /// The hashed columns.
    columns: SmallVec<[usize; 2]>,
    /// The columns that the entries' ranges are on.
    axes: SmallVec<[usize; AXES]>,
    /// How many conditions are registered here.
    conditions: usize,
    /// By address. An empty list stays for a while, since its address often gets a run again soon.
    lists: HashMap<u64, Vec<ListEntry>>,
    non_empty_lists: usize,
    /// Whether the table is in `Lists::in_use`.
    is_in_use: bool,
}

#[derive(Default)]
pub(super) struct Lists {
    tables: SlotMap<TableKey, ListTable>,
    by_stream: HashMap<StreamId, SmallVec<[TableKey; 2]>>,
    /// The tables that may have runs, which are the only ones probed. An empty table is taken out at the next batch.
    in_use: HashMap<StreamId, SmallVec<[TableKey; 2]>>,
    batch_addresses: AddressFilter,
    /// A bit for each event of the batch at whose address a run may have been inserted since the batch was probed.
    stale: u64,
    /// The tables that have come into use since the batch was probed, which each event must probe for itself.
    newly_in_use: Vec<TableKey>,
}

impl Lists {
    pub(super) fn len(&self) -> usize {
        self.tables.values().map(|table| 1 + table.non_empty_lists).sum()
    }

    /// Finds or makes a table for the condition, and gives axes to its ranges and its threshold.
    pub(super) fn register(&mut self, condition: &Condition) -> ListPlacement {
        let known = self.by_stream.entry(condition.stream).or_default();
        let columns = condition.list_access.hashed_columns();
        let ranges = condition.list_access.ranges.iter().map(|range| Some(range.column)).chain([None; 2]).take(2);
        let range_columns: Vec<_> =
            ranges.chain([condition.threshold.as_ref().map(|threshold| threshold.column)]).collect();
        let has_room =
            |axes: &[usize]| axes.iter().chain(range_columns.iter().flatten()).collect::<BTreeSet<_>>().len() <= AXES;
        let found = known
            .iter()
            .copied()
            .find(|&key| self.tables[key].columns[..] == *columns && has_room(&self.tables[key].axes));
        let key = found.unwrap_or_else(|| {
            let table = ListTable {
                stream: condition.stream,
                columns: columns.into(),
                axes: SmallVec::new(),
                conditions: 0,
                lists: HashMap::default(),
                non_empty_lists: 0,
                is_in_use: false,
            };
            known.push(self.tables.insert(table));
            known[known.len() - 1]
        });
        let table = &mut self.tables[key];
        table.conditions += 1;
        let mut axis_of = |column: usize| {
            table.axes.iter().position(|&known| known == column).unwrap_or_else(|| {
                table.axes.push(column);
                table.axes.len() - 1
            })
        };
        // A range or threshold that the condition lacks is unbounded, so it can be on any axis.
        ListPlacement {
            table: key,
            axes: std::array::from_fn(|index| range_columns[index].map_or(0, &mut axis_of) as u8),
        }
    }

    /// Undoes `register`. No run may still wait for the condition.
    pub(super) fn release(&mut self, placement: ListPlacement) {
        self.tables[placement.table].conditions -= 1;
        if self.tables[placement.table].conditions == 0
            && let Some(table) = self.tables.remove(placement.table)
            && let Some(known) = self.by_stream.get_mut(&table.stream)
        {
            known.retain(|key| *key != placement.table);
            if known.is_empty() {
                self.by_stream.remove(&table.stream);
                self.in_use.remove(&table.stream);
            }
        }
    }

    /// Drops all entries, and keeps the registrations.
    pub(super) fn clear(&mut self) {
        for table in self.tables.values_mut() {
            table.lists = HashMap::default();
            table.non_empty_lists = 0;
        }
    }

    /// Lists a run that waits for a condition. An event must lie within `ranges`, and between the two ends of
    /// `threshold`. Returns `false`, and adds no entry, if the list is full.
    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        placement: ListPlacement,
        address: u64,
        Bounds(ranges): Bounds,
        threshold: [f64; 2],
        run: RunKey,
        condition: usize,
    ) -> bool {
        let table = &mut self.tables[placement.table];
        if !table.is_in_use {
            table.is_in_use = true;
            self.in_use.entry(table.stream).or_default().push(placement.table);
            self.newly_in_use.push(placement.table);
        }
        if table.lists.len() > 4 * table.non_empty_lists + 4_096 {
            table.lists.retain(|_, list| !list.is_empty());
        }
        let list = table.lists.entry(address).or_default();
        if list.len() == MAX_LIST_LEN {
            return false;
        }
        table.non_empty_lists += usize::from(list.is_empty());
        let mut lows = f32x4::splat(f32::NEG_INFINITY);
        let mut highs = f32x4::splat(f32::INFINITY);
        for (axis, [low, high]) in
            placement.axes.into_iter().zip([[ranges[0], ranges[1]], [ranges[2], ranges[3]], threshold])
        {
            let is_own = f32x4::from_array([0.0, 1.0, 2.0, 3.0]).simd_eq(f32x4::splat(axis.into()));
            lows = is_own.select(lows.fast_max(f32x4::splat(low as f32)), lows);
            highs = is_own.select(highs.fast_min(f32x4::splat(high as f32)), highs);
        }
        list.push(ListEntry { lows, highs, run, condition: condition as u32 });
        self.stale |= self.batch_addresses.at(address);
        true
    }

    /// Takes out one of the run's entries at this address.
    #[inline]
    pub(super) fn remove(&mut self, table: TableKey, address: u64, run: RunKey) {
        let table = &mut self.tables[table];
        if let Some(list) = table.lists.get_mut(&address)
            && let Some(index) = list.iter().position(|entry| entry.run == run)
        {
            list.swap_remove(index);
            table.non_empty_lists -= usize::from(list.is_empty());
        }
    }

    /// Probes the stream's tables for a batch of events, and fills `table_probes`. For each hit, `on_likely_run` gets
    /// one of the runs found, for prefetching.
    pub(super) fn probe_batch(
        &mut self,
        stream: StreamId,
        events: &[&[Value]],
        hasher: &AddressHasher,
        addresses: &mut Addresses,
        table_probes: &mut Vec<TableProbe>,
        mut on_likely_run: impl FnMut(RunKey),
    ) {
        table_probes.clear();
        self.stale = 0;
        self.newly_in_use.clear();
        let Some(in_use) = self.in_use.get_mut(&stream) else { return };
        self.batch_addresses = AddressFilter::default();
        in_use.retain(|&mut key| {
            self.tables.get_mut(key).is_some_and(|table| {
                table.is_in_use = table.non_empty_lists > 0;
                table.is_in_use
            })
        });
        for &key in in_use.iter() {
            let table = &self.tables[key];
            let start = addresses.add(&table.columns, events, hasher);
            let mut probe = TableProbe { table: key, addresses: start, hits: 0 };
            let mut lists = [&[][..]; MAX_PROBE_BATCH];
            let mut points = [[0.0; AXES]; MAX_PROBE_BATCH];
            let list_at = |address| table.lists.get(address).map_or(&[][..], Vec::as_slice);
            if table.columns.is_empty() {
                self.batch_addresses.add(0, u64::MAX);
                lists.fill(list_at(&0));
            } else {
                for (index, (list, address)) in
                    lists.iter_mut().zip(&addresses.all[start..][..events.len()]).enumerate()
                {
                    self.batch_addresses.add(*address, 1 << index);
                    *list = list_at(address);
                    prefetch_list(list);
                }
            }
            for (axis, &column) in (0..AXES).zip(&table.axes) {
                for (point, values) in points.iter_mut().zip(events) {
                    point[axis] = position(values, column) as f32;
                }
            }
            let mut found = [0; MAX_PROBE_BATCH];
            for index in 0..events.len() {
                found[index] = matching_entries(lists[index], f32x4::from_array(points[index]));
                probe.hits |= u64::from(found[index] != 0) << index;
            }
            for index in each_bit(probe.hits) {
                on_likely_run(lists[index][found[index].trailing_zeros() as usize].run);
            }
            table_probes.push(probe);
        }
    }

    /// A bit for each event of the batch that may have a hit which `probe_batch` did not see.
    #[inline(always)]
    pub(super) fn stale_events(&self) -> u64 {
        if self.newly_in_use.is_empty() { self.stale } else { u64::MAX }
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, table: TableKey, address: u64) {
        if let Some(list) = self.tables[table].lists.get(&address) {
            prefetch_list(list);
        }
    }

    /// Gives each run whose address and ranges the event matches, with the index of the awaited condition. `index` is
    /// the event's index in the probe batch.
    #[inline(always)]
    pub(super) fn find(
        &self,
        event: &EventRef<'_>,
        probes: &ProbeResults,
        index: usize,
        hasher: &AddressHasher,
        mut found: impl FnMut(RunKey, u32),
    ) {
        for probe in &probes.tables {
            if (probe.hits | self.stale) >> index & 1 == 1
                && let Some(table) = self.tables.get(probe.table)
            {
                table.find(probes.addresses.all[probe.addresses + index], event.values(), &mut found);
            }
        }
        let unprobed = self.newly_in_use.iter().filter_map(|&key| self.tables.get(key));
        for table in unprobed.filter(|table| table.stream == event.stream()) {
            table.find(hasher.of(&table.columns, event.values()), event.values(), &mut found);
        }
    }
}

impl ListTable {
    #[inline(always)]
    fn find(&self, address: u64, values: &[Value], found: &mut impl FnMut(RunKey, u32)) {
        let Some(list) = self.lists.get(&address) else { return };
        let along = |axis: usize| self.axes.get(axis).map_or(0.0, |&column| position(values, column) as f32);
        let point = f32x4::from_array([along(0), along(1), along(2), along(3)]);
        each_bit(matching_entries(list, point)).for_each(|index| found(list[index].run, list[index].condition));
    }
}

/// Prefetches a fixed number of entries, since a loop over the list's length would have to wait for that length.
#[inline(always)]
fn prefetch_list(list: &[ListEntry]) {
    prefetch_from(list.as_ptr(), 4 * size_of::<ListEntry>());
}
