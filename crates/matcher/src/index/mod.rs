//! An index of access predicates, which leads from an event to the entries whose predicates it satisfies. The start
//! index, the text index and the buckets of the waiting index each have an [`Index`].
//!
//! An entry's equalities are hashed into an address, and the ranges of the entries at one address are in a k-d tree. So
//! an event costs one hash probe for each distinct set of hashed columns on its stream. Hashes may collide and bounds
//! are inclusive, so a probe may find too much, but never too little.

mod address;
mod box_filter;
mod kd_tree;

use std::collections::hash_map::Entry as MapEntry;
use std::hash::Hash;

use foldhash::HashMap;

use smallvec::SmallVec;
use surmise_event::{Value, prefetch};

use crate::automaton::each_bit;
pub(crate) use address::{AddressHasher, Addresses};
use kd_tree::{Item, KdTree, TreeNode};

/// A batch probe gives up when the trees give more candidates than this, which bounds its memory.
pub(crate) const MAX_BATCH_CANDIDATES: usize = 4_096;
/// An index with up to this many entries stays in the processor's cache, so its nodes are not prefetched.
const MAX_WITHOUT_PREFETCH: usize = 4_096;

/// The one or two columns whose ranges an entry has.
pub(crate) type Axes = [Option<u16>; 2];

/// A box: the low and high edges on the first axis, and then on the second. All four are inclusive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bounds(pub(crate) [f64; 4]);

impl Bounds {
    pub(crate) const EVERYTHING: Self = Self([f64::NEG_INFINITY, f64::INFINITY, f64::NEG_INFINITY, f64::INFINITY]);
    const NOTHING: Self = Self([f64::INFINITY, f64::NEG_INFINITY, f64::INFINITY, f64::NEG_INFINITY]);

    #[inline(always)]
    fn contains(&self, [x, y]: [f64; 2]) -> bool {
        (self.0[0] <= x) & (x <= self.0[1]) & (self.0[2] <= y) & (y <= self.0[3])
    }

    /// The smallest box around both.
    fn union(self, other: Self) -> Self {
        let a = self.0;
        let b = other.0;
        Self([a[0].min(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].max(b[3])])
    }
}

/// A column's value as a coordinate. A null gives NaN, which lies in no range.
#[inline(always)]
pub(crate) fn position(values: &[Value], column: usize) -> f64 {
    values.get(column).and_then(Value::as_f64).unwrap_or(f64::NAN)
}

/// An access predicate with its constants filled in. An event satisfies it if the event's `columns` hash to `address`,
/// and its values on `axes` lie within `bounds`.
#[derive(Clone, Copy)]
pub(crate) struct IndexEntry<'a> {
    pub(crate) columns: &'a [usize],
    pub(crate) address: u64,
    pub(crate) axes: Axes,
    pub(crate) bounds: Bounds,
}

/// A set of hashed columns, and how many entries use it.
struct ColumnSet {
    columns: SmallVec<[usize; 4]>,
    entries: usize,
}

type Address<S> = (S, u64);
type TreeKey<S> = (Address<S>, Axes);
/// The trees at one address: one for each pair of axes.
type Trees<T> = SmallVec<[(Axes, KdTree<T>); 1]>;

/// Maps entries to values of `T`. Each entry is in a section of type `S`, such as a stream, and a probe reads one
/// section. After `insert`, `flush` must be called before the next probe.
pub(crate) struct Index<S, T> {
    /// For each section, the sets of columns by which its events must be hashed.
    column_sets: HashMap<S, SmallVec<[ColumnSet; 1]>>,
    addresses: HashMap<Address<S>, Trees<T>>,
    /// The entries that wait for `flush`. Building a tree from many at once is far cheaper than inserting each.
    pending: Vec<(TreeKey<S>, Item<T>)>,
    entries: usize,
}

impl<S, T> Default for Index<S, T> {
    fn default() -> Self {
        Self { column_sets: HashMap::default(), addresses: HashMap::default(), pending: Vec::new(), entries: 0 }
    }
}

impl<S: Copy + Ord + Hash, T: Copy + Ord> Index<S, T> {
    /// The size of the hash tables, for statistics.
    pub(crate) fn len(&self) -> usize {
        self.addresses.len() + self.column_sets.len()
    }

    pub(crate) fn has_section(&self, section: S) -> bool {
        self.column_sets.contains_key(&section)
    }

    /// Adds an entry, which probes find only after `flush`.
    pub(crate) fn insert(&mut self, section: S, entry: IndexEntry<'_>, value: T) {
        let column_sets = self.column_sets.entry(section).or_default();
        match column_sets.iter_mut().find(|column_set| column_set.columns.iter().eq(entry.columns)) {
            Some(column_set) => column_set.entries += 1,
            None => column_sets.push(ColumnSet { columns: entry.columns.into(), entries: 1 }),
        }

        self.entries += 1;
        self.pending.push((((section, entry.address), entry.axes), (entry.bounds, value)));
    }

    /// Moves the pending entries into their trees.
    pub(crate) fn flush(&mut self) {
        self.pending.sort_unstable_by_key(|(tree_key, _)| *tree_key);
        let mut items = SmallVec::<[_; 1]>::new();

        while let Some(&(tree_key @ (address, axes), _)) = self.pending.last() {
            let first = self.pending.iter().rposition(|(other, _)| *other != tree_key).map_or(0, |before| before + 1);
            items.clear();
            items.extend(self.pending.drain(first..).map(|(_, item)| item));
            let trees = self.addresses.entry(address).or_default();
            match trees.iter_mut().find(|(known, _)| *known == axes) {
                Some((_, tree)) => tree.extend(&items),
                None => trees.push((axes, KdTree::of(&mut items))),
            }
        }
        self.pending.shrink_to(64);
    }

    /// Removes an entry that was inserted with this value.
    pub(crate) fn remove(&mut self, section: S, entry: IndexEntry<'_>, value: T) {
        self.flush();
        self.entries -= 1;

        if let MapEntry::Occupied(mut column_sets) = self.column_sets.entry(section)
            && let Some(index) =
                column_sets.get().iter().position(|column_set| column_set.columns.iter().eq(entry.columns))
        {
            column_sets.get_mut()[index].entries -= 1;
            if column_sets.get()[index].entries == 0 {
                column_sets.get_mut().swap_remove(index);
            }
            if column_sets.get().is_empty() {
                column_sets.remove();
            }
        }
        if let MapEntry::Occupied(mut trees) = self.addresses.entry((section, entry.address))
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

    /// Gives the value of each entry that the event may satisfy.
    pub(crate) fn find(&self, section: S, values: &[Value], hasher: &AddressHasher, mut found: impl FnMut(T)) {
        debug_assert!(self.pending.is_empty());
        for column_set in self.column_sets.get(&section).into_iter().flatten() {
            let trees = self.addresses.get(&(section, hasher.of(&column_set.columns, values)));
            for (axes, tree) in trees.into_iter().flatten() {
                tree.find_containing(point(*axes, values), &mut found);
            }
        }
    }

    /// Does `find` for up to 64 events, and adds each value to `found` with its event's index. Each stage is done for
    /// all events before the next, so that their cache misses overlap. Returns `None` if there are several events and
    /// too many candidates, and `found` is then incomplete.
    pub(crate) fn find_all(
        &self,
        section: S,
        events: &[&[Value]],
        hasher: &AddressHasher,
        addresses: &mut Addresses,
        found: &mut Vec<(u32, T)>,
    ) -> Option<()> {
        debug_assert!(self.pending.is_empty());
        let has_room = |count: usize| (events.len() == 1 || count <= MAX_BATCH_CANDIDATES).then_some(());
        let mut reached = SmallVec::<[_; 64]>::new();
        let mut items = SmallVec::<[_; 64]>::new();
        let mut level = SmallVec::<[_; 128]>::new();
        let mut next_level = SmallVec::<[_; 128]>::new();
        let mut level = &mut level;
        let mut next_level = &mut next_level;
        // Stage 1: hash each event to its trees. A single box is tested at once, and a root node is put in `level`.
        for column_set in self.column_sets.get(&section).into_iter().flatten() {
            reached.clear();
            if column_set.columns.is_empty() {
                for (axes, tree) in self.addresses.get(&(section, 0)).into_iter().flatten() {
                    let points = (0..).zip(events.iter().map(|values| point(*axes, values)));
                    match tree {
                        KdTree::Many(node) => {
                            level.extend(points.map(|(event_index, point)| (event_index, point, node)))
                        }
                        // With no hashed columns, all events share this box, so they are tested against it together.
                        KdTree::One((bounds, value)) => {
                            let bits = points.fold(0, |bits, (event_index, at)| {
                                bits | u64::from(bounds.contains(at)) << event_index
                            });
                            found.extend(each_bit(bits).map(|event_index| (event_index as u32, *value)));
                        }
                    }
                }
            } else {
                let start = addresses.add(&column_set.columns, events, hasher);
                for (event_index, &address) in (0..).zip(&addresses.all[start..][..events.len()]) {
                    if let Some(trees) = self.addresses.get(&(section, address)) {
                        prefetch(trees);
                        reached.push((event_index, trees));
                    }
                }
            }
            // The trees were prefetched above, and are read only now.
            for &(event_index, trees) in &reached {
                for (axes, tree) in trees {
                    let point = point(*axes, events[event_index as usize]);
                    match tree {
                        KdTree::Many(node) => level.push((event_index, point, node)),
                        // The hit is pushed and then dropped if wrong, since a branch could not be predicted.
                        KdTree::One((bounds, value)) => {
                            found.push((event_index, *value));
                            found.truncate(found.len() - usize::from(!bounds.contains(point)));
                        }
                    }
                }
            }
        }
        // Stage 2: descend all the trees together, one level at a time.
        while !level.is_empty() {
            if self.entries > MAX_WITHOUT_PREFETCH {
                level.iter().for_each(|(_, _, node): &(_, _, &TreeNode<T>)| node.prefetch());
            }
            for &(event_index, point, node) in level.iter() {
                node.descend(
                    point,
                    |child| next_level.push((event_index, point, child)),
                    |item| items.push((event_index, point, item)),
                );
                has_room(next_level.len() + items.len())?;
            }
            level.clear();
            std::mem::swap(&mut level, &mut next_level);
        }
        // Stage 3: the nodes' filters are approximate, so test the candidates exactly.
        let containing = items.iter().filter(|(_, point, (bounds, _))| bounds.contains(*point));
        found.extend(containing.map(|&(event_index, _, &(_, value))| (event_index, value)));
        Some(())
    }
}

/// An event's coordinates on these axes.
#[inline(always)]
fn point(axes: Axes, values: &[Value]) -> [f64; 2] {
    let along = |axis: Option<u16>| axis.map_or(0.0, |column| position(values, column.into()));
    [along(axes[0]), along(axes[1])]
}
