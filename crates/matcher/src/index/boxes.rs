//! Finds the ranges that hold a point, in two dimensions at once: a k-d tree over the four edges of each box.
//! It only compares edges, so columns of any scale and ranges open at one end suit it equally.
//! Five levels of cuts make one wide node, so a million boxes are four nodes deep.
//! A change is O(log n) amortised, because a subtree is rebuilt when it grows lopsided.

use std::cmp::Ordering;

use smallvec::SmallVec;
use surmise_event::prefetch;

use super::Bounds;
use super::sieve::Sieve;
use crate::automaton::each_bit;

const LEAF_CAPACITY: usize = 48;
const MOST_CHILDREN: usize = 32;
/// A child may have this many times its share.
const MOST_LOPSIDED: usize = 8;

pub(super) type Item<T> = (Bounds, T);

pub(super) enum Boxes<T> {
    One(Item<T>),
    Many(Node<T>),
}

pub(super) struct Node<T> {
    /// Over its items, or over its children's hulls.
    sieve: Sieve,
    content: Content<T>,
}

enum Content<T> {
    Leaf(Vec<Item<T>>),
    Branch(Box<[Node<T>]>, Box<Plan<T>>),
}

/// What only a change needs of a branch.
struct Plan<T> {
    /// Each halves the children that are left. It is followed by the cuts of its first half, then of its second.
    cuts: Vec<Cut<T>>,
    hulls: Vec<Bounds>,
    len: usize,
    built_len: usize,
}

/// Items that sort before the pivot on this edge are in the first half, and those after it in the second.
struct Cut<T> {
    edge: usize,
    pivot: Item<T>,
}

fn order<T: Ord>(edge: usize, a: &Item<T>, b: &Item<T>) -> Ordering {
    a.0.0[edge].total_cmp(&b.0.0[edge]).then_with(|| a.1.cmp(&b.1))
}

impl<T: Copy + Ord> Boxes<T> {
    pub(super) fn of(items: &mut [Item<T>]) -> Self {
        if let [only] = items { Self::One(*only) } else { Self::Many(Node::build(items, 0)) }
    }

    #[inline(always)]
    pub(super) fn stab(&self, point: [f64; 2], found: &mut impl FnMut(T)) {
        match self {
            Self::One((bounds, value)) if bounds.holds(point) => found(*value),
            Self::One(_) => {}
            Self::Many(node) => node.stab(point, found),
        }
    }

    pub(super) fn extend(&mut self, items: &[Item<T>]) {
        match self {
            Self::One(only) => *self = Self::of(&mut [&[*only], items].concat()),
            Self::Many(node) if items.len() > node.len() / 8 => node.rebuild(items.to_vec(), 0),
            Self::Many(node) => items.iter().for_each(|item| node.insert(*item, 0)),
        }
    }

    /// Returns whether that was the last, in which case the rest is to be dropped.
    pub(super) fn remove(&mut self, item: Item<T>) -> bool {
        let Self::Many(node) = self else { return true };
        let removed = node.remove(item, 0);
        debug_assert!(removed, "only what was inserted is removed");
        node.len() == 0
    }
}

impl<T: Copy + Ord> Plan<T> {
    /// The child that an item belongs in. `is_second` judges its order against a pivot.
    fn child_for(&self, item: &Item<T>, is_second: fn(Ordering) -> bool) -> usize {
        let mut first = 0;
        let mut count = self.hulls.len();
        let mut at = 0;
        while count > 1 {
            let Cut { edge, pivot } = &self.cuts[at];
            let half = count / 2;
            (first, count, at) = match is_second(order(*edge, item, pivot)) {
                true => (first + half, count - half, at + half),
                false => (first, half, at + 1),
            };
        }
        first
    }
}

impl<T: Copy + Ord> Node<T> {
    fn len(&self) -> usize {
        match &self.content {
            Content::Leaf(items) => items.len(),
            Content::Branch(_, plan) => plan.len,
        }
    }

    fn stab(&self, point: [f64; 2], found: &mut impl FnMut(T)) {
        let passing = each_bit(self.sieve.passing(point));
        match &self.content {
            Content::Leaf(items) => {
                passing.map(|index| &items[index]).filter(|item| item.0.holds(point)).for_each(|item| found(item.1))
            }
            Content::Branch(children, _) => passing.for_each(|index| children[index].stab(point, found)),
        }
    }

    pub(super) fn prefetch(&self) {
        self.sieve.prefetch();
    }

    /// One level of `stab`, which only asks for the memory of what it leads to.
    #[inline(always)]
    pub(super) fn descend<'a>(
        &'a self,
        point: [f64; 2],
        mut child: impl FnMut(&'a Self),
        mut item: impl FnMut(&'a Item<T>),
    ) {
        for index in each_bit(self.sieve.passing(point)) {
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

    fn insert(&mut self, item: Item<T>, level: usize) {
        match &mut self.content {
            Content::Leaf(items) => {
                items.reserve_exact(1);
                items.push(item);
                self.keep_in_shape(None, level);
            }
            Content::Branch(children, plan) => {
                let child = plan.child_for(&item, Ordering::is_ge);
                children[child].insert(item, level + 1);
                plan.len += 1;
                let hull = plan.hulls[child].with(item.0);
                self.keep_in_shape(Some((child, hull)), level);
            }
        }
    }

    fn remove(&mut self, item: Item<T>, level: usize) -> bool {
        match &mut self.content {
            Content::Leaf(items) => {
                let Some(index) = items.iter().position(|held| *held == item) else { return false };
                items.swap_remove(index);
                self.keep_in_shape(None, level);
            }
            Content::Branch(children, plan) => {
                // One that ties with a pivot may be on either side.
                let mut candidates = plan.child_for(&item, Ordering::is_gt)..=plan.child_for(&item, Ordering::is_ge);
                let Some(child) = candidates.find(|&child| children[child].remove(item, level + 1)) else {
                    return false;
                };
                plan.len -= 1;
                let hull = children[child].hull();
                self.keep_in_shape(Some((child, hull)), level);
            }
        }
        true
    }

    fn hull(&self) -> Bounds {
        match &self.content {
            Content::Leaf(items) => items.iter().fold(Bounds::NOTHING, |hull, (bounds, _)| hull.with(*bounds)),
            Content::Branch(_, plan) => plan.hulls.iter().fold(Bounds::NOTHING, |hull, bounds| hull.with(*bounds)),
        }
    }

    /// For a branch, `changed` is the child that changed and its hull.
    fn keep_in_shape(&mut self, changed: Option<(usize, Bounds)>, level: usize) {
        match (&mut self.content, changed) {
            (Content::Leaf(items), _) if items.len() <= LEAF_CAPACITY => {
                self.sieve = Sieve::of(items.iter().map(|item| item.0));
            }
            (Content::Branch(children, plan), Some((child, hull)))
                if plan.len > (plan.built_len / 4).max(LEAF_CAPACITY / 2)
                    && (children.len() == MOST_CHILDREN || plan.len < 2 * plan.built_len)
                    && children[child].len() * children.len() <= MOST_LOPSIDED * plan.len =>
            {
                if std::mem::replace(&mut plan.hulls[child], hull) != hull {
                    self.sieve = Sieve::of(plan.hulls.iter().copied());
                }
            }
            _ => self.rebuild(Vec::new(), level),
        }
    }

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
            return Self { sieve: Sieve::of(items.iter().map(|item| item.0)), content: Content::Leaf(items.to_vec()) };
        }
        let count = len.div_ceil(LEAF_CAPACITY / 2).min(MOST_CHILDREN);
        let mut cuts = Vec::with_capacity(count - 1);
        let mut children = Vec::with_capacity(count);
        divide(items, count, level, &mut cuts, &mut |part| children.push(Self::build(part, level + 1)));
        let hulls: Vec<_> = children.iter().map(Self::hull).collect();
        Self {
            sieve: Sieve::of(hulls.iter().copied()),
            content: Content::Branch(children.into(), Box::new(Plan { cuts, hulls, len, built_len: len })),
        }
    }
}

/// Cuts the items into `count` equal parts, and gives them in order.
fn divide<T: Copy + Ord>(
    items: &mut [Item<T>],
    count: usize,
    turn: usize,
    cuts: &mut Vec<Cut<T>>,
    part: &mut dyn FnMut(&mut [Item<T>]),
) {
    if count == 1 {
        return part(items);
    }
    let edge = best_edge(items, turn);
    let middle = items.len() * (count / 2) / count;
    cuts.push(Cut { edge, pivot: *items.select_nth_unstable_by(middle, |a, b| order(edge, a, b)).1 });
    let (low, high) = items.split_at_mut(middle);
    divide(low, count / 2, turn + 1, cuts, part);
    divide(high, count - count / 2, turn + 1, cuts, part);
}

/// Edges take turns, unless one is the same for all boxes, or its axis cuts through many more than the other.
fn best_edge<T: Copy + Ord>(items: &[Item<T>], turn: usize) -> usize {
    let mut sample: SmallVec<[Bounds; 64]> =
        items.iter().step_by(items.len().div_ceil(64)).map(|item| item.0).collect();
    let in_turn = (turn..turn + 4).map(|turn| [0, 2, 1, 3][turn % 4]);
    let mut cost = |edge: usize| {
        let middle = sample.len() / 2;
        let cut = sample.select_nth_unstable_by(middle, |a, b| a.0[edge].total_cmp(&b.0[edge])).1.0[edge];
        if sample.iter().all(|bounds| bounds.0[edge] == cut) {
            return usize::MAX;
        }
        let low = edge & !1;
        sample.iter().filter(|bounds| bounds.0[low] < cut && cut < bounds.0[low + 1]).count() * 5 / sample.len()
    };
    in_turn.min_by_key(|&edge| cost(edge)).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn depth(node: &Node<u32>) -> usize {
        match &node.content {
            Content::Leaf(_) => 1,
            Content::Branch(children, _) => 1 + children.iter().map(depth).max().unwrap_or(0),
        }
    }

    #[test]
    fn finds_what_a_scan_finds_while_boxes_come_and_go() {
        // The last is about now, in microseconds, where 32 bits cannot tell one minute from the next.
        for (seed, offset) in [(1, 0.0), (2, -50.3), (3, 1.8e15)] {
            let mut dice = fastrand::Rng::with_seed(seed);
            let mut boxes = Node::build(&mut [], 0);
            let mut all = Vec::new();
            for round in 0..9_000 {
                let mut place = |most: u8| offset + f64::from(dice.u8(..most));
                let [x, y] = [place(100), place(100)];
                let point = [place(120), place(120)];
                if dice.u32(..8_000) < round && !all.is_empty() {
                    assert!(boxes.remove(all.swap_remove(dice.usize(..all.len())), 0));
                } else {
                    let high = if dice.bool() { f64::INFINITY } else { x + f64::from(dice.u8(..10)) };
                    let fresh = (Bounds([x, high, y, y + 20.0]), dice.u32(..50));
                    let item = all.last().copied().filter(|_| dice.u8(..10) == 0).unwrap_or(fresh);
                    boxes.insert(item, 0);
                    all.push(item);
                }
                let mut found = Vec::new();
                boxes.stab(point, &mut |value| found.push(value));
                let mut wanted: Vec<_> =
                    all.iter().filter(|(bounds, _)| bounds.holds(point)).map(|(_, value)| *value).collect();
                found.sort_unstable();
                wanted.sort_unstable();
                assert_eq!(found, wanted, "seed {seed}, round {round}");
            }
        }
    }

    #[test]
    fn sorted_inserts_leave_it_shallow() {
        let mut boxes = Node::build(&mut [], 0);
        (0..50_000).for_each(|index: u32| boxes.insert((Bounds([index.into(), index.into(), 0.0, 0.0]), index), 0));
        assert!(depth(&boxes) <= 7, "{}", depth(&boxes));
    }

    #[test]
    fn a_sieve_tells_near_boxes_apart_far_from_zero() {
        let instant = |micros: u8| 1.8e15 + f64::from(micros);
        let sieve = Sieve::of((0..40).map(|n| Bounds([instant(n), instant(n), f64::NEG_INFINITY, f64::INFINITY])));
        assert_eq!(sieve.passing([instant(37), 0.0]), 1 << 37);
    }
}
