//! Holds the runs of an address that has few, as nearly all do, in one short list. An entry carries the ranges that
//! the event must lie in, so a run that it cannot move is not even read.

use std::collections::BTreeSet;

use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};
use smallvec::SmallVec;
use surmise_event::{EventRef, StreamId, Value, prefetch_from};
use wide::f32x4;

use crate::automaton::{Test, each_bit};
use crate::index::{Addresser, Addresses, Bounds, position};
use crate::lookups::{Lookups, MOST_AHEAD};
use crate::runs::RunKey;

const LONGEST_LIST: usize = 32;
/// How many columns the ranges of one shelf can be on.
const AXES: usize = 4;

new_key_type! { pub(crate) struct ShelfKey; }

/// Where the runs that wait for one test are listed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Listing {
    pub(super) shelf: ShelfKey,
    /// Those of its ranges, and then of its threshold.
    axes: [u8; 3],
}

/// A shelf that some events must look at.
pub(crate) struct ShelfVisit {
    shelf: ShelfKey,
    /// Where their addresses start.
    addresses: usize,
    /// A bit for each of them that fitted a run when they were looked up.
    pub(crate) fitted: u64,
}

/// The edges are rounded, which keeps their order.
struct Listed {
    lows: f32x4,
    highs: f32x4,
    run: RunKey,
    test: u32,
}

/// A bit for each entry that the point is not outside. A null is outside nothing, since the axis may not be the entry's.
#[inline(always)]
fn fitting(list: &[Listed], point: f32x4) -> u64 {
    let fits = |listed: &Listed| (point.simd_lt(listed.lows) | point.simd_gt(listed.highs)).to_bitmask() == 0;
    list.iter().rev().fold(0, |bits, listed| bits << 1 | u64::from(fits(listed)))
}

/// Leads from an address to the events of the last look ahead that have it, and to few others.
struct Expected {
    /// Each is for one part of an address, and has a bit for each event.
    by_part: [[u64; 64]; 2],
}

impl Default for Expected {
    fn default() -> Self {
        Self { by_part: [[0; 64]; 2] }
    }
}

impl Expected {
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

/// The lists whose addresses are made of one set of columns.
struct Shelf {
    stream: StreamId,
    columns: SmallVec<[usize; 2]>,
    /// The columns that its ranges are on.
    axes: SmallVec<[usize; AXES]>,
    tests: usize,
    /// Empty ones stay for a while, since their address often has a run again soon.
    lists: HashMap<u64, Vec<Listed>>,
    filled: usize,
    /// Whether it is among its stream's shelves in use.
    is_in_use: bool,
}

#[derive(Default)]
pub(super) struct Lists {
    shelves: SlotMap<ShelfKey, Shelf>,
    by_stream: HashMap<StreamId, SmallVec<[ShelfKey; 2]>>,
    /// The only ones that an event looks at. One that is empty is taken out at the next look ahead.
    in_use: HashMap<StreamId, SmallVec<[ShelfKey; 2]>>,
    expected: Expected,
    /// Since the last look ahead: the events at whose addresses runs have entered, and shelves come into use.
    overtaken: u64,
    newly_in_use: Vec<ShelfKey>,
}

impl Lists {
    pub(super) fn len(&self) -> usize {
        self.shelves.values().map(|shelf| 1 + shelf.filled).sum()
    }

    pub(super) fn register(&mut self, test: &Test) -> Listing {
        let known = self.by_stream.entry(test.stream).or_default();
        let columns = test.list_access.hashed_columns();
        let ranges = test.list_access.ranges.iter().map(|range| Some(range.column)).chain([None; 2]).take(2);
        let ranged: Vec<_> = ranges.chain([test.threshold.as_ref().map(|threshold| threshold.column)]).collect();
        let has_room =
            |axes: &[usize]| axes.iter().chain(ranged.iter().flatten()).collect::<BTreeSet<_>>().len() <= AXES;
        let found = known
            .iter()
            .copied()
            .find(|&key| self.shelves[key].columns[..] == *columns && has_room(&self.shelves[key].axes));
        let key = found.unwrap_or_else(|| {
            let (axes, lists) = Default::default();
            let shelf = Shelf {
                stream: test.stream,
                columns: columns.into(),
                axes,
                tests: 0,
                lists,
                filled: 0,
                is_in_use: false,
            };
            known.push(self.shelves.insert(shelf));
            known[known.len() - 1]
        });
        let shelf = &mut self.shelves[key];
        shelf.tests += 1;
        let mut axis_of = |column: usize| {
            shelf.axes.iter().position(|&known| known == column).unwrap_or_else(|| {
                shelf.axes.push(column);
                shelf.axes.len() - 1
            })
        };
        // What it does not have is without bounds, so any axis will do for that.
        Listing { shelf: key, axes: std::array::from_fn(|place| ranged[place].map_or(0, &mut axis_of) as u8) }
    }

    /// For a test that no run waits for.
    pub(super) fn release(&mut self, listing: Listing) {
        self.shelves[listing.shelf].tests -= 1;
        if self.shelves[listing.shelf].tests == 0
            && let Some(shelf) = self.shelves.remove(listing.shelf)
            && let Some(known) = self.by_stream.get_mut(&shelf.stream)
        {
            known.retain(|key| *key != listing.shelf);
            if known.is_empty() {
                self.by_stream.remove(&shelf.stream);
                self.in_use.remove(&shelf.stream);
            }
        }
    }

    pub(super) fn clear(&mut self) {
        self.shelves.values_mut().for_each(|shelf| (shelf.lists, shelf.filled) = Default::default());
    }

    /// Returns whether the list had room.
    #[inline(always)]
    pub(super) fn enter(
        &mut self,
        listing: Listing,
        address: u64,
        (Bounds(ranges), threshold): (Bounds, [f64; 2]),
        (run, test): (RunKey, usize),
    ) -> bool {
        let shelf = &mut self.shelves[listing.shelf];
        if !std::mem::replace(&mut shelf.is_in_use, true) {
            self.in_use.entry(shelf.stream).or_default().push(listing.shelf);
            self.newly_in_use.push(listing.shelf);
        }
        if shelf.lists.len() > 4 * shelf.filled + 4_096 {
            shelf.lists.retain(|_, list| !list.is_empty());
        }
        let list = shelf.lists.entry(address).or_default();
        if list.len() == LONGEST_LIST {
            return false;
        }
        shelf.filled += usize::from(list.is_empty());
        let mut lows = f32x4::splat(f32::NEG_INFINITY);
        let mut highs = f32x4::splat(f32::INFINITY);
        for (axis, [low, high]) in
            listing.axes.into_iter().zip([[ranges[0], ranges[1]], [ranges[2], ranges[3]], threshold])
        {
            let is_own = f32x4::from_array([0.0, 1.0, 2.0, 3.0]).simd_eq(f32x4::splat(axis.into()));
            lows = is_own.select(lows.fast_max(f32x4::splat(low as f32)), lows);
            highs = is_own.select(highs.fast_min(f32x4::splat(high as f32)), highs);
        }
        list.push(Listed { lows, highs, run, test: test as u32 });
        self.overtaken |= self.expected.at(address);
        true
    }

    /// Takes out one of the run's entries at this address.
    #[inline]
    pub(super) fn leave(&mut self, shelf: ShelfKey, address: u64, run: RunKey) {
        let shelf = &mut self.shelves[shelf];
        if let Some(list) = shelf.lists.get_mut(&address)
            && let Some(index) = list.iter().position(|listed| listed.run == run)
        {
            list.swap_remove(index);
            shelf.filled -= usize::from(list.is_empty());
        }
    }

    /// Fills `visits` for these events, and gives a run for each event that fits one as things stand.
    pub(super) fn look_ahead(
        &mut self,
        stream: StreamId,
        rows: &[&[Value]],
        (addresser, addresses): (&Addresser, &mut Addresses),
        visits: &mut Vec<ShelfVisit>,
        mut likely: impl FnMut(RunKey),
    ) {
        visits.clear();
        self.overtaken = 0;
        self.newly_in_use.clear();
        let Some(in_use) = self.in_use.get_mut(&stream) else { return };
        self.expected = Expected::default();
        in_use.retain(|&mut key| {
            self.shelves.get_mut(key).is_some_and(|shelf| {
                shelf.is_in_use = shelf.filled > 0;
                shelf.is_in_use
            })
        });
        for &key in in_use.iter() {
            let shelf = &self.shelves[key];
            let start = addresses.add(&shelf.columns, rows, addresser);
            let mut visit = ShelfVisit { shelf: key, addresses: start, fitted: 0 };
            let mut lists = [&[][..]; MOST_AHEAD];
            let mut points = [[0.0; AXES]; MOST_AHEAD];
            let list_at = |address| shelf.lists.get(address).map_or(&[][..], Vec::as_slice);
            if shelf.columns.is_empty() {
                self.expected.add(0, u64::MAX);
                lists.fill(list_at(&0));
            } else {
                for (place, (list, address)) in lists.iter_mut().zip(&addresses.all[start..][..rows.len()]).enumerate()
                {
                    self.expected.add(*address, 1 << place);
                    *list = list_at(address);
                    prefetch_list(list);
                }
            }
            for (axis, &column) in (0..AXES).zip(&shelf.axes) {
                points.iter_mut().zip(rows).for_each(|(point, row)| point[axis] = position(row, column) as f32);
            }
            let mut found = [0; MOST_AHEAD];
            for place in 0..rows.len() {
                found[place] = fitting(lists[place], f32x4::from_array(points[place]));
                visit.fitted |= u64::from(found[place] != 0) << place;
            }
            each_bit(visit.fitted).for_each(|place| likely(lists[place][found[place].trailing_zeros() as usize].run));
            visits.push(visit);
        }
    }

    #[inline(always)]
    pub(super) fn unforeseen(&self) -> u64 {
        if self.newly_in_use.is_empty() { self.overtaken } else { u64::MAX }
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, shelf: ShelfKey, address: u64) {
        if let Some(list) = self.shelves[shelf].lists.get(&address) {
            prefetch_list(list);
        }
    }

    /// Gives each run, with its test, whose address and ranges the event fits.
    #[inline(always)]
    pub(super) fn find(
        &self,
        event: &EventRef<'_>,
        (lookups, place): (&Lookups, usize),
        addresser: &Addresser,
        mut found: impl FnMut(RunKey, u32),
    ) {
        for visit in &lookups.shelves {
            if (visit.fitted | self.overtaken) >> place & 1 == 1
                && let Some(shelf) = self.shelves.get(visit.shelf)
            {
                shelf.find(lookups.addresses.all[visit.addresses + place], event.values(), &mut found);
            }
        }
        let unforeseen = self.newly_in_use.iter().filter_map(|&key| self.shelves.get(key));
        for shelf in unforeseen.filter(|shelf| shelf.stream == event.stream()) {
            shelf.find(addresser.of(&shelf.columns, event.values()), event.values(), &mut found);
        }
    }
}

impl Shelf {
    #[inline(always)]
    fn find(&self, address: u64, values: &[Value], found: &mut impl FnMut(RunKey, u32)) {
        let Some(list) = self.lists.get(&address) else { return };
        let along = |axis: usize| self.axes.get(axis).map_or(0.0, |&column| position(values, column) as f32);
        let point = f32x4::from_array([along(0), along(1), along(2), along(3)]);
        each_bit(fitting(list, point)).for_each(|index| found(list[index].run, list[index].test));
    }
}

/// Always as much, since a loop by its length would have to wait for that to be read.
#[inline(always)]
fn prefetch_list(list: &[Listed]) {
    prefetch_from(list.as_ptr(), 4 * size_of::<Listed>());
}
