//! Leads from an event to the entries whose access predicates it satisfies.
//! Equalities are hashed into an address, and the entries at one address are ordered by their ranges.
//! A lookup costs one probe for each set of columns that is hashed on the event's stream.
//! Hashes may collide and bounds are inclusive, so it may find too much, but never too little.

mod boxes;
mod sieve;

use std::collections::hash_map::Entry as Slot;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use smallvec::SmallVec;
use surmise_event::{EventRef, StreamId, Value};

use boxes::{Boxes, Item};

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
        let (a, b) = (self.0, other.0);
        Self([a[0].min(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].max(b[3])])
    }
}

/// Where a column's value lies on its axis. A null lies in no range, as NaN does.
/// A deleted statement's runs may outlive the column that they wait on, so that too may be missing.
#[inline(always)]
pub(crate) fn position(values: &[Value], column: usize) -> f64 {
    values.get(column).and_then(Value::position).unwrap_or(f64::NAN)
}

/// An address is the sum of its parts, so its constant and its changing parts can be worked out apart.
#[derive(Clone, Default)]
pub(crate) struct Addresser(RandomState);

impl Addresser {
    #[inline]
    pub(crate) fn part(&self, column: usize, value: &Value) -> u64 {
        self.0.hash_one((column, value))
    }

    #[inline(always)]
    pub(crate) fn of(&self, columns: &[usize], values: &[Value]) -> u64 {
        let parts = columns.iter().filter_map(|&column| Some(self.part(column, values.get(column)?)));
        parts.fold(0, u64::wrapping_add)
    }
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
type Trees<T> = SmallVec<[(Axes, Boxes<T>); 1]>;

pub(crate) struct Index<T> {
    shapes: HashMap<StreamId, SmallVec<[Shape; 1]>>,
    addresses: HashMap<Address, Trees<T>>,
    /// Entries that no lookup finds yet. Many are filed far more cheaply together than one by one.
    unfiled: Vec<((Address, Axes), Item<T>)>,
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

    #[inline(always)]
    pub(crate) fn find(&self, event: &EventRef<'_>, addresser: &Addresser, mut found: impl FnMut(T)) {
        debug_assert!(self.unfiled.is_empty());
        self.trees_for(event, addresser, |boxes, point| boxes.stab(point, &mut found));
    }

    #[inline(always)]
    fn trees_for<'a>(
        &'a self,
        event: &EventRef<'_>,
        addresser: &Addresser,
        mut each: impl FnMut(&'a Boxes<T>, [f64; 2]),
    ) {
        let (stream, values) = (event.stream(), event.values());
        let Some(shapes) = self.shapes.get(&stream) else { return };
        for shape in shapes {
            let Some(trees) = self.addresses.get(&(stream, addresser.of(&shape.columns, values))) else { continue };
            for (axes, boxes) in trees {
                let along = |axis: Option<u16>| axis.map_or(0.0, |column| position(values, column.into()));
                each(boxes, [along(axes[0]), along(axes[1])]);
            }
        }
    }

    /// Whether it is too large for a processor's nearer caches.
    #[inline]
    pub(crate) fn is_large(&self) -> bool {
        self.entries > 50_000
    }

    /// Brings what these events will look at into the cache. It goes down the trees a level at a time for all of
    /// them, so that their waits for memory overlap.
    pub(crate) fn look_ahead<'e>(&self, events: impl Iterator<Item = EventRef<'e>>, addresser: &Addresser) {
        const MOST_NODES: usize = 512;
        let (mut level, mut next) = (Vec::with_capacity(128), Vec::with_capacity(128));
        for event in events {
            self.trees_for(&event, addresser, |boxes, point| {
                if let Boxes::Many(node) = boxes {
                    level.push((node, point));
                }
            });
        }
        while (1..=MOST_NODES).contains(&level.len()) {
            level.iter().for_each(|(node, _)| node.prefetch());
            for (node, point) in level.drain(..) {
                node.look_ahead(point, |child| next.push((child, point)));
            }
            std::mem::swap(&mut level, &mut next);
        }
    }
}
