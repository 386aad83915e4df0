//! Bounds the memory that request bodies take once they are received: their unpacked text, events and dead letters.
//!
//! Invariant: all requests together hold at most three units of the budget, plus [`FREE_BYTES`] each.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use surmise_dataflow::Resources;

use super::PublishError;

/// Each request may hold this much without using the budget, so that small requests get through an overload.
const FREE_BYTES: usize = 32 << 10;
/// The unit does not shrink below this with the limit on bodies, since a short body can have long dead letters.
const MIN_UNIT: usize = 4 << 20;

/// While the node uses this percentage of its memory limit, only one request at a time may use the budget.
const TIGHT_PERCENT: u64 = 80;

/// The memory budget that all publish requests share. Clones share one count of the bytes in use.
#[derive(Clone)]
pub struct BodyBudget {
    pub(super) max_body_bytes: usize,
    used: Arc<AtomicUsize>,
}

impl BodyBudget {
    pub fn new(max_body_bytes: usize) -> Self {
        Self { max_body_bytes, used: Arc::default() }
    }

    /// The size that the memory and storage limits are multiples of: the limit on a body, or at least [`MIN_UNIT`].
    pub(super) fn unit(&self) -> usize {
        self.max_body_bytes.max(MIN_UNIT)
    }
}

/// One request's share of the budget, which is given back when this is dropped.
pub(crate) struct Reservation {
    budget: BodyBudget,
    resources: Arc<Resources>,
    bytes: usize,
}

impl Reservation {
    pub(super) fn new(budget: &BodyBudget, resources: &Arc<Resources>) -> Self {
        Self { budget: budget.clone(), resources: resources.clone(), bytes: 0 }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The bytes that count against the shared budget.
    fn charged_bytes(&self) -> usize {
        self.bytes.saturating_sub(FREE_BYTES)
    }

    /// Reserves `more` bytes, or fails at once. Waiting could deadlock, since each waiting request holds a share.
    pub(super) fn grow(&mut self, more: usize) -> Result<(), PublishError> {
        let max = 3 * self.budget.unit();
        if self.bytes + more > max {
            return Err(PublishError::ExpandsTooMuch(max));
        }
        let extra = (self.bytes + more).saturating_sub(FREE_BYTES) - self.charged_bytes();
        let is_tight = self.resources.resident() >= self.resources.percent_of_limit(TIGHT_PERCENT);
        let max = if is_tight && extra > 0 { self.charged_bytes() + extra } else { max };
        let added =
            self.budget.used.fetch_update(Relaxed, Relaxed, |used| Some(used + extra).filter(|&sum| sum <= max));
        added.map_err(|_| PublishError::NoMemory)?;
        self.bytes += more;
        Ok(())
    }

    pub(super) fn shrink(&mut self, less: usize) {
        let before = self.charged_bytes();
        self.bytes -= less;
        self.budget.used.fetch_sub(before - self.charged_bytes(), Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use surmise_dataflow::Memory;

    use super::*;

    #[test]
    fn requests_share_the_budget_and_give_it_back() {
        let budget = BodyBudget::new(MIN_UNIT);
        let resources = Arc::new(Resources::new(Memory::UNLIMITED));
        let [mut first, mut second, mut small] = [(); 3].map(|()| Reservation::new(&budget, &resources));
        first.grow(3 * MIN_UNIT).unwrap();
        assert!(matches!(first.grow(1), Err(PublishError::ExpandsTooMuch(_))));
        second.grow(2 * FREE_BYTES).unwrap();
        assert!(matches!(second.grow(1), Err(PublishError::NoMemory)));
        small.grow(FREE_BYTES).unwrap();
        drop(first);
        second.grow(2 * MIN_UNIT).unwrap();
        drop((second, small));
        assert_eq!(budget.used.load(Relaxed), 0);
    }

    #[test]
    fn a_node_whose_memory_is_tight_takes_one_large_request_at_a_time() {
        let budget = BodyBudget::new(MIN_UNIT);
        let resources = Arc::new(Resources::new(Memory { limit: 1_000, measure: || 900, release: || {} }));
        let [mut first, mut second] = [(); 2].map(|()| Reservation::new(&budget, &resources));
        first.grow(MIN_UNIT).unwrap();
        second.grow(FREE_BYTES).unwrap();
        assert!(matches!(second.grow(1), Err(PublishError::NoMemory)));
        first.grow(MIN_UNIT).unwrap();
    }
}
