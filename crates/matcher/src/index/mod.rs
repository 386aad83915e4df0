//! Leads from an event to the entries whose access predicates it satisfies.
//! Equalities are hashed into an address, and the entries at one address are ordered by their ranges.
//! A lookup costs one probe for each set of columns that is hashed on the event's stream.
//! Hashes may collide and bounds are inclusive, so it may find too much, but never too little.

mod address;
mod boxes;
mod sieve;

use std::collections::hash_map::Entry as Slot;

use foldhash::HashMap;

use smallvec::SmallVec;
use surmise_event::{EventRef, StreamId, Value, prefetch};

use crate::automaton::each_bit;
pub(crate) use address::{Addresser, Addresses};
use boxes::{Boxes, Item, Node};

/// A lookup for several events gives up at this many finds, which bounds its memory.
const MOST_FOUND_TOGETHER: usize = 4_096;
/// So many entries stay near the processor without being asked for.
const FITS_IN_CACHE: usize = 4_096;

/// The columns whose ranges are indexed.
pub(crate) type Axes = [Option<u16>; 2];

/// Low and high on the first axis, then on the second. All four are inclusive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bounds(pub(crate) [f64; 4]);

impl Bounds {
    pub(crate) const EVERYTHING: Self = Self([f64::NEG_INFINITY, f64::INFINITY, f64::NEG_INFINITY, f64::INFINITY]);
    const NOTHING: Self = Self([f64::INFINITY, f64::NEG_INFINITY, f64::INFINITY, f64::NEG_INFINITY]);

    #[inline(always)]
    fn holds(&self, [x, y]: [f64; 2]) -> bool {
        (self.0[0] <= x) & (x <= self.0[1]) & (self.0[2] <= y) & (y <= self.0[3])
    }

    fn with(self, other: Self) -> Self {
        let a = self.0;
        let b = other.0;
        Self([a[0].min(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].max(b[3])])
    }
}

/// Where a column's value lies on its axis. A null lies in no range, as NaN does.
#[inline(always)]
pub(crate) fn position(values: &[Value], column: usize) -> f64 {
    values.get(column).and_then(Value::position).unwrap_or(f64::NAN)
}

/// Where in the index something stands.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) stream: StreamId,
    pub(crate) columns: &'a [usize],
    pub(crate) address: u64,
    pub(crate) axes: Axes,
    pub(crate) bounds: Bounds,
}

struct Shape {
    columns: SmallVec<[usize; 4]>,
    entries: usize,
}

type Address = (StreamId, u64);
type Tree = (Address, Axes);
type Trees<T> = SmallVec<[(Axes, Boxes<T>); 1]>;

pub(crate) struct Index<T> {
    shapes: HashMap<StreamId, SmallVec<[Shape; 1]>>,
    addresses: HashMap<Address, Trees<T>>,
    /// Entries that no lookup finds yet. Many are filed far more cheaply together than one by one.
    unfiled: Vec<(Tree, Item<T>)>,
    entries: usize,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self { shapes: HashMap::default(), addresses: HashMap::default(), unfiled: Vec::new(), entries: 0 }
    }
}

impl<T: Copy + Ord> Index<T> {
    pub(crate) fn len(&self) -> usize {
        self.addresses.len() + self.shapes.len()
    }

    /// It takes effect at `file`.
    pub(crate) fn insert(&mut self, entry: Entry<'_>, value: T) {
        let shapes = self.shapes.entry(entry.stream).or_default();
        match shapes.iter_mut().find(|shape| shape.columns.iter().eq(entry.columns)) {
            Some(shape) => shape.entries += 1,
            None => shapes.push(Shape { columns: entry.columns.into(), entries: 1 }),
        }

        self.entries += 1;
        self.unfiled.push((((entry.stream, entry.address), entry.axes), (entry.bounds, value)));
    }

    pub(crate) fn file(&mut self) {
        self.unfiled.sort_unstable_by_key(|(tree, _)| *tree);
        let mut items = SmallVec::<[_; 1]>::new();

        while let Some(&(tree @ (address, axes), _)) = self.unfiled.last() {
            let first = self.unfiled.iter().rposition(|(other, _)| *other != tree).map_or(0, |before| before + 1);
            items.clear();
            items.extend(self.unfiled.drain(first..).map(|(_, item)| item));
            let trees = self.addresses.entry(address).or_default();
            match trees.iter_mut().find(|(known, _)| *known == axes) {
                Some((_, boxes)) => boxes.extend(&items),
                None => trees.push((axes, Boxes::of(&mut items))),
            }
        }
        self.unfiled.shrink_to(64);
    }

    pub(crate) fn remove(&mut self, entry: Entry<'_>, value: T) {
        self.file();
        self.entries -= 1;

        if let Slot::Occupied(mut shapes) = self.shapes.entry(entry.stream)
            && let Some(index) = shapes.get().iter().position(|shape| shape.columns.iter().eq(entry.columns))
        {
            shapes.get_mut()[index].entries -= 1;
            if shapes.get()[index].entries == 0 {
                shapes.get_mut().swap_remove(index);
            }
            if shapes.get().is_empty() {
                shapes.remove();
            }
        }
        if let Slot::Occupied(mut trees) = self.addresses.entry((entry.stream, entry.address))
            && let Some(index) = trees.get().iter().position(|(axes, _)| *axes == entry.axes)
        {
            if trees.get_mut()[index].1.remove((entry.bounds, value)) {
                trees.get_mut().swap_remove(index);
            }
            if trees.get().is_empty() {
                trees.remove();
            }
        }
    }

    pub(crate) fn find(&self, event: &EventRef<'_>, addresser: &Addresser, mut found: impl FnMut(T)) {
        debug_assert!(self.unfiled.is_empty());
        let stream = event.stream();
        let values = event.values();
        for shape in self.shapes.get(&stream).into_iter().flatten() {
            let trees = self.addresses.get(&(stream, addresser.of(&shape.columns, values)));
            trees.into_iter().flatten().for_each(|(axes, boxes)| boxes.stab(point(*axes, values), &mut found));
        }
    }

    /// `find` for each of up to 64 events, with its place among them. Each step is taken for all of them before the next,
    /// so that their waits for memory overlap. Returns `None` if there are several events and too many finds.
    pub(crate) fn find_all(
        &self,
        stream: StreamId,
        rows: &[&[Value]],
        (addresser, addresses): (&Addresser, &mut Addresses),
        found: &mut Vec<(u32, T)>,
    ) -> Option<()> {
        debug_assert!(self.unfiled.is_empty());
        let has_room = |count: usize| (rows.len() == 1 || count <= MOST_FOUND_TOGETHER).then_some(());
        let mut reached = SmallVec::<[_; 64]>::new();
        let mut items = SmallVec::<[_; 64]>::new();
        let mut level = SmallVec::<[_; 128]>::new();
        let mut next = SmallVec::<[_; 128]>::new();
        let mut level = &mut level;
        let mut next = &mut next;
        for shape in self.shapes.get(&stream).into_iter().flatten() {
            reached.clear();
            if shape.columns.is_empty() {
                for (axes, boxes) in self.addresses.get(&(stream, 0)).into_iter().flatten() {
                    let points = (0..).zip(rows.iter().map(|row| point(*axes, row)));
                    match boxes {
                        Boxes::Many(node) => level.extend(points.map(|(place, point)| (place, point, node))),
                        Boxes::One((bounds, value)) => {
                            let bits = points.fold(0, |bits, (place, at)| bits | u64::from(bounds.holds(at)) << place);
                            found.extend(each_bit(bits).map(|place| (place as u32, *value)));
                        }
                    }
                }
            } else {
                let start = addresses.add(&shape.columns, rows, addresser);
                for (place, &address) in (0..).zip(&addresses.all[start..][..rows.len()]) {
                    if let Some(trees) = self.addresses.get(&(stream, address)) {
                        prefetch(trees);
                        reached.push((place, trees));
                    }
                }
            }
            for &(place, trees) in &reached {
                for (axes, boxes) in trees {
                    let point = point(*axes, rows[place as usize]);
                    match boxes {
                        Boxes::Many(node) => level.push((place, point, node)),
                        // Written and perhaps taken back, since a branch here could not be predicted.
                        Boxes::One((bounds, value)) => {
                            found.push((place, *value));
                            found.truncate(found.len() - usize::from(!bounds.holds(point)));
                        }
                    }
                }
            }
        }
        while !level.is_empty() {
            if self.entries > FITS_IN_CACHE {
                level.iter().for_each(|(_, _, node): &(_, _, &Node<T>)| node.prefetch());
            }
            for &(place, point, node) in level.iter() {
                node.descend(point, |child| next.push((place, point, child)), |item| items.push((place, point, item)));
                has_room(next.len() + items.len())?;
            }
            level.clear();
            std::mem::swap(&mut level, &mut next);
        }
        let holding = items.iter().filter(|(_, point, (bounds, _))| bounds.holds(*point));
        found.extend(holding.map(|&(place, _, &(_, value))| (place, value)));
        Some(())
    }
}

#[inline(always)]
fn point(axes: Axes, values: &[Value]) -> [f64; 2] {
    let along = |axis: Option<u16>| axis.map_or(0.0, |column| position(values, column.into()));
    [along(axes[0]), along(axes[1])]
}
