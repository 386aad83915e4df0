//! A small set that counts how many users each of its items has, and drops an item with its last user.

use smallvec::SmallVec;

pub(crate) struct Tally<T>(SmallVec<[(T, u32); 1]>);

impl<T> Default for Tally<T> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

impl<T: Copy + PartialEq> Tally<T> {
    /// Counts a user in (`delta` is 1) or out (-1). It takes time linear in the number of items.
    pub(crate) fn count(&mut self, item: T, delta: i32) {
        match self.0.iter_mut().find(|(known, _)| *known == item) {
            Some((_, users)) => *users = users.saturating_add_signed(delta),
            None => self.0.push((item, 1)),
        }
        self.0.retain(|(_, users)| *users > 0);
    }

    #[inline(always)]
    pub(crate) fn iter(&self) -> impl Iterator<Item = T> {
        self.0.iter().map(|(item, _)| *item)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
