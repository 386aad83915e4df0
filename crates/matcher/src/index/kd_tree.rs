//! Finds the boxes that contain a point, where a box is a range on each of two columns. The `Index` has one such tree
//! for the entries at each address.
//!
//! It is a k-d tree over the four edges of each box. It only compares edges, so it suits columns of any scale and
//! ranges that are open at one end. Five levels of splits make one wide node, so a million boxes are four nodes deep. A
//! change is O(log n) amortised, because a subtree is rebuilt when it becomes unbalanced.

use std::cmp::Ordering;

use smallvec::SmallVec;
use surmise_event::prefetch;

use super::Bounds;
use super::box_filter::BoxFilter;
use crate::automaton::each_bit;

const LEAF_CAPACITY: usize = 48;
const MAX_CHILDREN: usize = 32;
/// A branch is rebuilt when a child has more than this many times the mean number of items.
const MAX_IMBALANCE: usize = 8;

/// A box, and the value that a probe finds through it.
pub(super) type Item<T> = (Bounds, T);

/// A set of boxes that is never empty. Most addresses have a single box, which needs no node.
pub(super) enum KdTree<T> {
    One(Item<T>),
    Many(TreeNode<T>),
}

pub(super) struct TreeNode<T> {
    /// Tests a point against a leaf's items, or against the hulls of a branch's children.
    filter: BoxFilter,
    content: Content<T>,
}

enum Content<T> {
    Leaf(Vec<Item<T>>),
    Branch(Box<[TreeNode<T>]>, Box<BranchLayout<T>>),
}

/// The parts of a branch that only inserts and removals read. They are boxed, to keep the nodes small for probes.
struct BranchLayout<T> {
    /// A binary tree in preorder, in which each split halves the children that are left.
    splits: Vec<Split<T>>,
    /// For each child, a box around all its items.
    hulls: Vec<Bounds>,
    /// How many items are under the branch now, and how many were when it was built.
    len: usize,
    built_len: usize,
}

/// Items that sort before the pivot on this edge are in the first half, and those after it in the second.
struct Split<T> {
    edge: usize,
    pivot: Item<T>,
}

/// Orders items by one of their four edges, and then by value.
fn order<T: Ord>(edge: usize, a: &Item<T>, b: &Item<T>) -> Ordering {
    a.0.0[edge].total_cmp(&b.0.0[edge]).then_with(|| a.1.cmp(&b.1))
}

impl<T: Copy + Ord> KdTree<T> {
    pub(super) fn of(items: &mut [Item<T>]) -> Self {
        if let [only] = items { Self::One(*only) } else { Self::Many(TreeNode::build(items, 0)) }
    }

    /// Gives the value of each box that contains the point.
    #[inline(always)]
    pub(super) fn find_containing(&self, point: [f64; 2], found: &mut impl FnMut(T)) {
        match self {
            Self::One((bounds, value)) if bounds.contains(point) => found(*value),
            Self::One(_) => {}
            Self::Many(node) => node.find_containing(point, found),
        }
    }

    pub(super) fn extend(&mut self, items: &[Item<T>]) {
        match self {
            Self::One(only) => *self = Self::of(&mut [&[*only], items].concat()),
            Self::Many(node) if items.len() > node.len() / 8 => node.rebuild(items.to_vec(), 0),
            Self::Many(node) => items.iter().for_each(|item| node.insert(*item, 0)),
        }
    }

    /// Removes an item that is in the tree. Returns whether it was the last, in which case the caller must drop the
    /// tree.
    pub(super) fn remove(&mut self, item: Item<T>) -> bool {
        let Self::Many(node) = self else { return true };
        let removed = node.remove(item, 0);
        debug_assert!(removed, "only what was inserted is removed");
        node.len() == 0
    }
}

impl<T: Copy + Ord> BranchLayout<T> {
    /// The child that an item belongs in. `is_second` says, from the item's order against a pivot, whether the item
    /// goes in the second half.
    fn child_for(&self, item: &Item<T>, is_second: fn(Ordering) -> bool) -> usize {
        let mut first = 0;
        let mut count = self.hulls.len();
        let mut at = 0;
        while count > 1 {
            let Split { edge, pivot } = &self.splits[at];
            let half = count / 2;
            if is_second(order(*edge, item, pivot)) {
                first += half;
                count -= half;
                at += half;
            } else {
                count = half;
                at += 1;
            }
        }
        first
    }
}

impl<T: Copy + Ord> TreeNode<T> {
    fn len(&self) -> usize {
        match &self.content {
            Content::Leaf(items) => items.len(),
            Content::Branch(_, layout) => layout.len,
        }
    }

    fn find_containing(&self, point: [f64; 2], found: &mut impl FnMut(T)) {
        let candidates = each_bit(self.filter.candidates(point));
        match &self.content {
            Content::Leaf(items) => candidates
                .map(|index| &items[index])
                .filter(|item| item.0.contains(point))
                .for_each(|item| found(item.1)),
            Content::Branch(children, _) => candidates.for_each(|index| children[index].find_containing(point, found)),
        }
    }

    pub(super) fn prefetch(&self) {
        self.filter.prefetch();
    }

    /// Does one level of `find_containing`: prefetches each child or item that may contain the point, and passes it to
    /// `child` or `item`. The caller must still test the items.
    #[inline(always)]
    pub(super) fn descend<'a>(
        &'a self,
        point: [f64; 2],
        mut child: impl FnMut(&'a Self),
        mut item: impl FnMut(&'a Item<T>),
    ) {
        for index in each_bit(self.filter.candidates(point)) {
            match &self.content {
                Content::Leaf(items) => {
                    prefetch(&items[index]);
                    item(&items[index]);
                }
                Content::Branch(children, _) => {
                    prefetch(&children[index]);
                    child(&children[index]);
                }
            }
        }
    }

    /// `level` is the node's depth, which decides the edge that a rebuild tries first.
    fn insert(&mut self, item: Item<T>, level: usize) {
        match &mut self.content {
            Content::Leaf(items) => {
                items.reserve_exact(1);
                items.push(item);
                self.rebalance(None, level);
            }
            Content::Branch(children, layout) => {
                let child = layout.child_for(&item, Ordering::is_ge);
                children[child].insert(item, level + 1);
                layout.len += 1;
                let hull = layout.hulls[child].union(item.0);
                self.rebalance(Some((child, hull)), level);
            }
        }
    }

    /// Returns whether the item was found.
    fn remove(&mut self, item: Item<T>, level: usize) -> bool {
        match &mut self.content {
            Content::Leaf(items) => {
                let Some(index) = items.iter().position(|stored| *stored == item) else { return false };
                items.swap_remove(index);
                self.rebalance(None, level);
            }
            Content::Branch(children, layout) => {
                // An item that ties with a pivot may be on either side of it.
                let mut candidates =
                    layout.child_for(&item, Ordering::is_gt)..=layout.child_for(&item, Ordering::is_ge);
                let Some(child) = candidates.find(|&child| children[child].remove(item, level + 1)) else {
                    return false;
                };
                layout.len -= 1;
                let hull = children[child].hull();
                self.rebalance(Some((child, hull)), level);
            }
        }
        true
    }

    fn hull(&self) -> Bounds {
        match &self.content {
            Content::Leaf(items) => items.iter().fold(Bounds::NOTHING, |hull, (bounds, _)| hull.union(*bounds)),
            Content::Branch(_, layout) => layout.hulls.iter().fold(Bounds::NOTHING, |hull, bounds| hull.union(*bounds)),
        }
    }

    /// Updates the node's filter after a change, or rebuilds the node if it is too full, too empty or unbalanced. For a
    /// branch, `changed` is the index of the child that changed, and that child's new hull.
    fn rebalance(&mut self, changed: Option<(usize, Bounds)>, level: usize) {
        match (&mut self.content, changed) {
            (Content::Leaf(items), _) if items.len() <= LEAF_CAPACITY => {
                self.filter = BoxFilter::of(items.iter().map(|item| item.0));
            }
            (Content::Branch(children, layout), Some((child, hull)))
                if layout.len > (layout.built_len / 4).max(LEAF_CAPACITY / 2)
                    && (children.len() == MAX_CHILDREN || layout.len < 2 * layout.built_len)
                    && children[child].len() * children.len() <= MAX_IMBALANCE * layout.len =>
            {
                if std::mem::replace(&mut layout.hulls[child], hull) != hull {
                    self.filter = BoxFilter::of(layout.hulls.iter().copied());
                }
            }
            _ => self.rebuild(Vec::new(), level),
        }
    }

    /// Builds the node anew from its own items and these.
    fn rebuild(&mut self, mut items: Vec<Item<T>>, level: usize) {
        items.reserve_exact(self.len());
        self.gather(&mut items);
        self.content = Content::Leaf(Vec::new());
        *self = Self::build(&mut items, level);
    }

    fn gather(&self, into: &mut Vec<Item<T>>) {
        match &self.content {
            Content::Leaf(items) => into.extend_from_slice(items),
            Content::Branch(children, _) => children.iter().for_each(|child| child.gather(into)),
        }
    }

    fn build(items: &mut [Item<T>], level: usize) -> Self {
        let len = items.len();
        if len <= LEAF_CAPACITY {
            return Self {
                filter: BoxFilter::of(items.iter().map(|item| item.0)),
                content: Content::Leaf(items.to_vec()),
            };
        }
        let count = len.div_ceil(LEAF_CAPACITY / 2).min(MAX_CHILDREN);
        let mut splits = Vec::with_capacity(count - 1);
        let mut children = Vec::with_capacity(count);
        divide(items, count, level, &mut splits, &mut |part| children.push(Self::build(part, level + 1)));
        let hulls: Vec<_> = children.iter().map(Self::hull).collect();
        Self {
            filter: BoxFilter::of(hulls.iter().copied()),
            content: Content::Branch(children.into(), Box::new(BranchLayout { splits, hulls, len, built_len: len })),
        }
    }
}

/// Splits the items into `count` equal parts, records the splits, and gives each part to `part` in order.
fn divide<T: Copy + Ord>(
    items: &mut [Item<T>],
    count: usize,
    turn: usize,
    splits: &mut Vec<Split<T>>,
    part: &mut dyn FnMut(&mut [Item<T>]),
) {
    if count == 1 {
        return part(items);
    }
    let edge = best_edge(items, turn);
    let middle = items.len() * (count / 2) / count;
    splits.push(Split { edge, pivot: *items.select_nth_unstable_by(middle, |a, b| order(edge, a, b)).1 });
    let (low, high) = items.split_at_mut(middle);
    divide(low, count / 2, turn + 1, splits, part);
    divide(high, count - count / 2, turn + 1, splits, part);
}

/// Chooses the edge to split on. Edges take turns, but one is passed over if it is the same for all sampled boxes, or
/// if a split there would cross many more boxes than on another edge.
fn best_edge<T: Copy + Ord>(items: &[Item<T>], turn: usize) -> usize {
    let mut sample: SmallVec<[Bounds; 64]> =
        items.iter().step_by(items.len().div_ceil(64)).map(|item| item.0).collect();
    let in_turn = (turn..turn + 4).map(|turn| [0, 2, 1, 3][turn % 4]);
    let mut cost = |edge: usize| {
        let middle = sample.len() / 2;
        let median = sample.select_nth_unstable_by(middle, |a, b| a.0[edge].total_cmp(&b.0[edge])).1.0[edge];
        if sample.iter().all(|bounds| bounds.0[edge] == median) {
            return usize::MAX;
        }
        let low = edge & !1;
        sample.iter().filter(|bounds| bounds.0[low] < median && median < bounds.0[low + 1]).count() * 5 / sample.len()
    };
    in_turn.min_by_key(|&edge| cost(edge)).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn depth(node: &TreeNode<u32>) -> usize {
        match &node.content {
            Content::Leaf(_) => 1,
            Content::Branch(children, _) => 1 + children.iter().map(depth).max().unwrap_or(0),
        }
    }

    #[test]
    fn finds_what_a_scan_finds_while_boxes_come_and_go() {
        // The last offset is a present-day time in microseconds, where an `f32` cannot tell one minute from the next.
        for (seed, offset) in [(1, 0.0), (2, -50.3), (3, 1.8e15)] {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut tree = TreeNode::build(&mut [], 0);
            let mut all = Vec::new();
            for round in 0..9_000 {
                let mut coordinate = |max: u8| offset + f64::from(rng.u8(..max));
                let [x, y] = [coordinate(100), coordinate(100)];
                let point = [coordinate(120), coordinate(120)];
                if rng.u32(..8_000) < round && !all.is_empty() {
                    assert!(tree.remove(all.swap_remove(rng.usize(..all.len())), 0));
                } else {
                    let high = if rng.bool() { f64::INFINITY } else { x + f64::from(rng.u8(..10)) };
                    let fresh = (Bounds([x, high, y, y + 20.0]), rng.u32(..50));
                    let item = all.last().copied().filter(|_| rng.u8(..10) == 0).unwrap_or(fresh);
                    tree.insert(item, 0);
                    all.push(item);
                }
                let mut found = Vec::new();
                tree.find_containing(point, &mut |value| found.push(value));
                let mut expected: Vec<_> =
                    all.iter().filter(|(bounds, _)| bounds.contains(point)).map(|(_, value)| *value).collect();
                found.sort_unstable();
                expected.sort_unstable();
                assert_eq!(found, expected, "seed {seed}, round {round}");
            }
        }
    }

    #[test]
    fn sorted_inserts_leave_the_tree_shallow() {
        let mut tree = TreeNode::build(&mut [], 0);
        for index in 0..50_000_u32 {
            tree.insert((Bounds([index.into(), index.into(), 0.0, 0.0]), index), 0);
        }
        assert!(depth(&tree) <= 7, "{}", depth(&tree));
    }

    #[test]
    fn a_box_filter_tells_near_boxes_apart_far_from_zero() {
        let instant = |micros: u8| 1.8e15 + f64::from(micros);
        let filter = BoxFilter::of((0..40).map(|n| Bounds([instant(n), instant(n), f64::NEG_INFINITY, f64::INFINITY])));
        assert_eq!(filter.candidates([instant(37), 0.0]), 1 << 37);
    }
}
