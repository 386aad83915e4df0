//! Finds the ranges that hold a point, in two dimensions at once: a k-d tree over the four edges of each box.
//! It only compares edges, so columns of any scale and ranges open at one end suit it equally.
//! A change is O(log n) amortised, because a subtree is rebuilt when it grows lopsided.

use std::cmp::Ordering;

use smallvec::SmallVec;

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

const LEAF_CAPACITY: usize = 16;

type Item<T> = (Bounds, T);

pub(crate) enum Boxes<T> {
    Leaf(SmallVec<[Item<T>; 1]>),
    Branch(Box<Branch<T>>),
}

pub(crate) struct Branch<T> {
    hulls: [Bounds; 2],
    children: [Boxes<T>; 2],
    edge: usize,
    /// Items that sort before it on that edge are in the first child, and those after it in the second.
    pivot: Item<T>,
    len: usize,
}

fn order<T: Ord>(edge: usize, a: &Item<T>, b: &Item<T>) -> Ordering {
    a.0.0[edge].total_cmp(&b.0.0[edge]).then_with(|| a.1.cmp(&b.1))
}

impl<T: Copy + Ord> Boxes<T> {
    pub(crate) fn of(item: Item<T>) -> Self {
        Self::Leaf(SmallVec::from_buf([item]))
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Leaf(items) => items.len(),
            Self::Branch(branch) => branch.len,
        }
    }

    #[inline(always)]
    pub(crate) fn stab(&self, point: [f64; 2], found: &mut impl FnMut(T)) {
        match self {
            Self::Leaf(items) => {
                items.iter().filter(|(bounds, _)| bounds.holds(point)).for_each(|(_, value)| found(*value))
            }
            Self::Branch(branch) => branch.stab(point, found),
        }
    }

    pub(crate) fn insert(&mut self, item: Item<T>) {
        self.insert_at(item, 0);
    }

    fn insert_at(&mut self, item: Item<T>, depth: usize) {
        match self {
            Self::Leaf(items) => items.push(item),
            Self::Branch(branch) => {
                let side = usize::from(order(branch.edge, &item, &branch.pivot).is_ge());
                branch.hulls[side] = branch.hulls[side].with(item.0);
                branch.children[side].insert_at(item, depth + 1);
                branch.len += 1;
            }
        }
        self.keep_in_shape(depth);
    }

    pub(crate) fn remove(&mut self, item: Item<T>) {
        let removed = self.remove_at(item, 0);
        debug_assert!(removed, "only what was inserted is removed");
    }

    fn remove_at(&mut self, item: Item<T>, depth: usize) -> bool {
        match self {
            Self::Leaf(items) => {
                let Some(index) = items.iter().position(|held| *held == item) else { return false };
                items.swap_remove(index);
            }
            Self::Branch(branch) => {
                let mut sides = match order(branch.edge, &item, &branch.pivot) {
                    Ordering::Less => 0..1,
                    Ordering::Equal => 0..2,
                    Ordering::Greater => 1..2,
                };
                let Some(side) = sides.find(|&side| branch.children[side].remove_at(item, depth + 1)) else {
                    return false;
                };
                branch.hulls[side] = branch.children[side].hull();
                branch.len -= 1;
                self.keep_in_shape(depth);
            }
        }
        true
    }

    fn hull(&self) -> Bounds {
        match self {
            Self::Leaf(items) => items.iter().fold(Bounds::NOTHING, |hull, (bounds, _)| hull.with(*bounds)),
            Self::Branch(branch) => branch.hulls[0].with(branch.hulls[1]),
        }
    }

    #[inline]
    fn keep_in_shape(&mut self, depth: usize) {
        let is_misshapen = match &*self {
            Self::Leaf(items) => items.len() > LEAF_CAPACITY,
            Self::Branch(branch) => {
                branch.len <= LEAF_CAPACITY / 2 || branch.children.iter().any(|child| child.len() * 5 > branch.len * 4)
            }
        };
        if is_misshapen {
            let mut items = Vec::with_capacity(self.len());
            self.gather(&mut items);
            *self = Self::build(&mut items, depth);
        }
    }

    fn gather(&self, into: &mut Vec<Item<T>>) {
        match self {
            Self::Leaf(items) => into.extend_from_slice(items),
            Self::Branch(branch) => branch.children.iter().for_each(|child| child.gather(into)),
        }
    }

    fn build(items: &mut [Item<T>], depth: usize) -> Self {
        if items.len() <= LEAF_CAPACITY {
            return Self::Leaf(SmallVec::from_slice(items));
        }
        let (edge, len) = (best_edge(items, depth), items.len());
        let pivot = *items.select_nth_unstable_by(len / 2, |a, b| order(edge, a, b)).1;
        let (low, high) = items.split_at_mut(len / 2);
        let children = [Self::build(low, depth + 1), Self::build(high, depth + 1)];
        Self::Branch(Box::new(Branch { hulls: [children[0].hull(), children[1].hull()], children, edge, pivot, len }))
    }
}

impl<T: Copy + Ord> Branch<T> {
    fn stab(&self, point: [f64; 2], found: &mut impl FnMut(T)) {
        for (hull, child) in self.hulls.iter().zip(&self.children) {
            if hull.holds(point) {
                child.stab(point, found);
            }
        }
    }
}

/// Edges take turns, unless one is the same for all boxes, or its axis cuts through many more than the other.
fn best_edge<T: Copy + Ord>(items: &[Item<T>], depth: usize) -> usize {
    let mut sample: SmallVec<[Bounds; 64]> =
        items.iter().step_by(items.len().div_ceil(64)).map(|item| item.0).collect();
    let in_turn = (0..4).map(|turn| [0, 2, 1, 3][(depth + turn) % 4]);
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

    fn depth(boxes: &Boxes<u32>) -> usize {
        match boxes {
            Boxes::Leaf(_) => 0,
            Boxes::Branch(branch) => 1 + branch.children.iter().map(depth).max().unwrap_or(0),
        }
    }

    #[test]
    fn finds_what_a_scan_finds_while_boxes_come_and_go() {
        let mut dice = fastrand::Rng::with_seed(1);
        let (mut boxes, mut all) = (Boxes::Leaf(SmallVec::new()), Vec::new());
        for round in 0..6_000 {
            if dice.u32(..6_000) < round && !all.is_empty() {
                boxes.remove(all.swap_remove(dice.usize(..all.len())));
            } else {
                let [x, y] = [0, 0].map(|_| f64::from(dice.u8(..100)));
                let high = if dice.bool() { f64::INFINITY } else { x + f64::from(dice.u8(..10)) };
                let item = (Bounds([x, high, y, y + 20.0]), dice.u32(..50));
                boxes.insert(item);
                all.push(item);
            }
            let point = [0, 0].map(|_| f64::from(dice.u8(..120)));
            let mut found = Vec::new();
            boxes.stab(point, &mut |value| found.push(value));
            let mut wanted: Vec<_> =
                all.iter().filter(|(bounds, _)| bounds.holds(point)).map(|(_, value)| *value).collect();
            found.sort_unstable();
            wanted.sort_unstable();
            assert_eq!(found, wanted, "round {round}");
        }
    }

    #[test]
    fn sorted_inserts_leave_it_shallow() {
        let item = |index: u32| (Bounds([index.into(), index.into(), 0.0, 0.0]), index);
        let mut boxes = Boxes::of(item(0));
        (1..50_000).for_each(|index| boxes.insert(item(index)));
        assert!(depth(&boxes) < 30, "{}", depth(&boxes));
    }
}
