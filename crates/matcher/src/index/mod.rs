//! Leads from an event to the entries whose access predicates it satisfies.
//! Equalities are hashed into an address, and the entries at one address are ordered by their ranges.
//! A lookup costs one probe for each set of columns that is hashed on the event's stream.
//! Hashes may collide and bounds are inclusive, so it may find too much, but never too little.

mod boxes;

use std::collections::hash_map::Entry as Slot;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use smallvec::SmallVec;
use surmise_event::{Event, StreamId, Value};

pub(crate) use boxes::Bounds;
use boxes::Boxes;

/// The columns whose ranges are indexed.
pub(crate) type Axes = [Option<u16>; 2];

/// An address is the sum of its parts, so its constant and its changing parts can be worked out apart.
#[derive(Clone, Default)]
pub(crate) struct Addresser(RandomState);

impl Addresser {
    #[inline]
    pub(crate) fn part(&self, column: usize, value: &Value) -> u64 {
        self.0.hash_one((column, value))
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

type Trees<T> = SmallVec<[(Axes, Boxes<T>); 1]>;

pub(crate) struct Index<T> {
    shapes: HashMap<StreamId, SmallVec<[Shape; 1]>>,
    addresses: HashMap<(StreamId, u64), Trees<T>>,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self { shapes: HashMap::default(), addresses: HashMap::default() }
    }
}

impl<T: Copy + Ord> Index<T> {
    pub(crate) fn len(&self) -> usize {
        self.addresses.len() + self.shapes.len()
    }

    pub(crate) fn insert(&mut self, entry: Entry<'_>, value: T) {
        let shapes = self.shapes.entry(entry.stream).or_default();
        match shapes.iter_mut().find(|shape| shape.columns.iter().eq(entry.columns)) {
            Some(shape) => shape.entries += 1,
            None => shapes.push(Shape { columns: entry.columns.into(), entries: 1 }),
        }
        let trees = self.addresses.entry((entry.stream, entry.address)).or_default();
        match trees.iter_mut().find(|(axes, _)| *axes == entry.axes) {
            Some((_, boxes)) => boxes.insert((entry.bounds, value)),
            None => trees.push((entry.axes, Boxes::of((entry.bounds, value)))),
        }
    }

    pub(crate) fn remove(&mut self, entry: Entry<'_>, value: T) {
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
            trees.get_mut()[index].1.remove((entry.bounds, value));
            if trees.get()[index].1.len() == 0 {
                trees.get_mut().swap_remove(index);
            }
            if trees.get().is_empty() {
                trees.remove();
            }
        }
    }

    #[inline]
    pub(crate) fn find(&self, event: &Event, addresser: &Addresser, mut found: impl FnMut(T)) {
        let Some(shapes) = self.shapes.get(&event.stream()) else { return };
        let values = event.values();
        for shape in shapes {
            let address = shape
                .columns
                .iter()
                .fold(0_u64, |sum, &column| sum.wrapping_add(addresser.part(column, &values[column])));
            for (axes, boxes) in self.addresses.get(&(event.stream(), address)).into_iter().flatten() {
                // A null lies in no range, and NaN in no box.
                let along = |axis: Option<u16>| {
                    axis.map_or(0.0, |column| values[usize::from(column)].position().unwrap_or(f64::NAN))
                };
                boxes.stab([along(axes[0]), along(axes[1])], &mut found);
            }
        }
    }
}
