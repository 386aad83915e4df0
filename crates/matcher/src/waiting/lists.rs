//! Holds the runs of an address that has few, as nearly all do, in one short list. An entry carries two ranges that
//! the event must lie in, so a run that it cannot move is not even read.

use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};
use smallvec::SmallVec;
use surmise_event::{StreamId, Value, prefetch_from};

use crate::automaton::{Test, each_bit};
use crate::index::{Addresser, Addresses, Bounds, position};
use crate::lookups::Lookups;
use crate::runs::RunKey;

const LONGEST_LIST: usize = 32;
/// The first is no column, and the ranges of any past the last are left to the condition.
const AXES: usize = 16;
/// So many lists stay near the processor without being asked for.
const FITS_IN_CACHE: usize = 64;

new_key_type! { pub(crate) struct ShelfKey; }

/// Where the runs that wait for one test are listed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Listing {
    pub(super) shelf: ShelfKey,
    axes: [u8; 2],
}

/// A shelf that some events must look at.
pub(crate) struct ShelfVisit {
    shelf: ShelfKey,
    /// Where their addresses start, unless it was empty.
    addresses: Option<usize>,
}

struct Listed {
    /// Rounded, which keeps their order.
    bounds: [f32; 4],
    run: RunKey,
    test: u16,
    axes: [u8; 2],
}

/// The lists whose addresses are made of one set of columns.
struct Shelf {
    stream: StreamId,
    columns: SmallVec<[usize; 2]>,
    /// The columns that its ranges are on.
    axes: SmallVec<[usize; 4]>,
    tests: usize,
    /// Empty ones stay for a while, since their address often has a run again soon.
    lists: HashMap<u64, Vec<Listed>>,
    filled: usize,
}

#[derive(Default)]
pub(super) struct Lists {
    shelves: SlotMap<ShelfKey, Shelf>,
    by_stream: HashMap<StreamId, SmallVec<[ShelfKey; 2]>>,
}

impl Lists {
    pub(super) fn len(&self) -> usize {
        self.shelves.values().map(|shelf| 1 + shelf.filled).sum()
    }

    pub(super) fn register(&mut self, test: &Test) -> Listing {
        let (known, columns) = (self.by_stream.entry(test.stream).or_default(), test.list_access.hashed_columns());
        let found = known.iter().copied().find(|&key| self.shelves[key].columns[..] == *columns);
        let key = found.unwrap_or_else(|| {
            let (axes, lists) = Default::default();
            let shelf = Shelf { stream: test.stream, columns: columns.into(), axes, tests: 0, lists, filled: 0 };
            known.push(self.shelves.insert(shelf));
            known[known.len() - 1]
        });
        let shelf = &mut self.shelves[key];
        shelf.tests += 1;
        let mut listing = Listing { shelf: key, axes: [0; 2] };
        let ranges = test.list_access.ranges.iter().map(|range| range.column);
        for (axis, column) in listing.axes.iter_mut().zip(test.threshold.iter().map(|it| it.column).chain(ranges)) {
            if !shelf.axes.contains(&column) && shelf.axes.len() + 1 < AXES {
                shelf.axes.push(column);
            }
            *axis = shelf.axes.iter().position(|&known| known == column).map_or(0, |index| index as u8 + 1);
        }
        listing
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
            }
        }
    }

    pub(super) fn clear(&mut self) {
        self.shelves.values_mut().for_each(|shelf| (shelf.lists, shelf.filled) = Default::default());
    }

    /// Returns whether the list had room. `bounds` are the threshold's if the test has one, then its ranges'.
    #[inline]
    pub(super) fn enter(&mut self, listing: Listing, address: u64, bounds: Bounds, run: RunKey, test: usize) -> bool {
        let shelf = &mut self.shelves[listing.shelf];
        if shelf.lists.len() > 4 * shelf.filled + 4_096 {
            shelf.lists.retain(|_, list| !list.is_empty());
        }
        let list = shelf.lists.entry(address).or_default();
        if list.len() == LONGEST_LIST {
            return false;
        }
        shelf.filled += usize::from(list.is_empty());
        let edge = |edge: usize| if listing.axes[edge / 2] == 0 { 0.0 } else { bounds.0[edge] as f32 };
        list.push(Listed { bounds: std::array::from_fn(edge), run, test: test as u16, axes: listing.axes });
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

    /// Fills `visits` for these events, and asks for the memory of the lists that they will read.
    pub(super) fn look_ahead(
        &self,
        stream: StreamId,
        rows: &[&[Value]],
        (addresser, addresses): (&Addresser, &mut Addresses),
        visits: &mut Vec<ShelfVisit>,
    ) {
        visits.clear();
        for &key in self.by_stream.get(&stream).into_iter().flatten() {
            let shelf = &self.shelves[key];
            let start = (shelf.filled > 0).then(|| addresses.add(&shelf.columns, rows, addresser));
            if let Some(start) = start.filter(|_| shelf.lists.len() > FITS_IN_CACHE) {
                addresses.all[start..][..rows.len()].iter().for_each(|&address| self.prefetch(key, address));
            }
            visits.push(ShelfVisit { shelf: key, addresses: start });
        }
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, shelf: ShelfKey, address: u64) {
        if let Some(list) = self.shelves[shelf].lists.get(&address) {
            // Always two lines, since a loop by its length would wait for that to be read.
            prefetch_from(list.as_ptr(), 128);
        }
    }

    /// Gives each run, with its test, whose address and ranges the event fits.
    #[inline(always)]
    pub(super) fn find(
        &self,
        values: &[Value],
        (lookups, place): (&Lookups, usize),
        addresser: &Addresser,
        mut found: impl FnMut(RunKey, u32),
    ) {
        for visit in &lookups.shelves {
            let Some(shelf) = self.shelves.get(visit.shelf).filter(|shelf| shelf.filled > 0) else { continue };
            let address = match visit.addresses {
                Some(start) => lookups.addresses.all[start + place],
                None => addresser.of(&shelf.columns, values),
            };
            let Some(list) = shelf.lists.get(&address) else { continue };
            let mut point = [0.0; AXES];
            for (along, &column) in point[1..].iter_mut().zip(&shelf.axes) {
                *along = position(values, column) as f32;
            }
            let fits = |Listed { bounds, axes, .. }: &Listed| {
                let [x, y] = [0, 1].map(|side| point[usize::from(axes[side]) % AXES]);
                (bounds[0] <= x) & (x <= bounds[1]) & (bounds[2] <= y) & (y <= bounds[3])
            };
            let fitting = list.iter().rev().fold(0, |bits, listed| bits << 1 | u64::from(fits(listed)));
            each_bit(fitting).for_each(|index| found(list[index].run, u32::from(list[index].test)));
        }
    }
}
