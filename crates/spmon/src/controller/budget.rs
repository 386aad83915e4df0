//! Decides whether filtering saves messages for one object. Each reading that its edge takes earns credit, and each
//! record, filter and probe costs some. A filter is given only out of credit, so the messages can exceed the readings
//! by no more than a small allowance. After a filter that saved nothing, the next one is delayed with exponential
//! backoff.

/// The credit that each reading earns on top of its own message, which pays for trying filters that save nothing.
const ALLOWANCE: f64 = 0.03;
/// The messages that a filter may cost: the filter itself, a probe, and the probe's answer.
const FILTER_COST: f64 = 3.0;
/// Caps the credit, so that old savings cannot pay for much waste.
const MAX_CREDIT: f64 = 100.0;
/// The max backoff, in records.
const MAX_BACKOFF: u32 = 127;

/// One object's credit, in messages. The controller reports each record, probe and filter to it, and asks
/// `can_afford_filter` before it gives a filter.
#[derive(Debug)]
pub(super) struct MessageBudget {
    credit: f64,
    /// How many readings the edge had taken, as of its last record.
    taken: Option<u64>,
    /// The net messages saved since the last filter was given. `None` once that filter has been assessed.
    filter_savings: Option<f64>,
    /// The length of the last backoff, in records.
    backoff: u32,
    /// How many more records must arrive before the next filter.
    backoff_left: u32,
}

impl Default for MessageBudget {
    fn default() -> Self {
        Self { credit: FILTER_COST, taken: None, filter_savings: None, backoff: 0, backoff_left: 0 }
    }
}

impl MessageBudget {
    /// Adds to the credit. Only `saved`, which is negative for a cost, counts towards the current filter's savings.
    fn add_credit(&mut self, saved: f64, allowance: f64) {
        self.credit = (self.credit + saved + allowance).min(MAX_CREDIT);
        self.filter_savings = self.filter_savings.map(|filter_savings| filter_savings + saved);
    }

    /// Accounts for a record whose status says that the edge has taken `taken` readings in all.
    pub(super) fn observe_record(&mut self, taken: u64) {
        let readings = self.taken.replace(taken).and_then(|before| taken.checked_sub(before)).unwrap_or(1);
        self.add_credit(readings as f64 - 1.0, readings as f64 * ALLOWANCE);
        self.backoff_left = self.backoff_left.saturating_sub(1);
    }

    pub(super) fn pay_for_probe(&mut self) {
        self.add_credit(-1.0, 0.0);
    }

    pub(super) fn pay_for_filter(&mut self) {
        self.filter_savings = Some(0.0);
        self.add_credit(-1.0, 0.0);
    }

    /// Whether the object, which must have no filter now, may get one. It first assesses the last filter, and backs off
    /// if that saved nothing.
    pub(super) fn can_afford_filter(&mut self) -> bool {
        match self.filter_savings.take() {
            Some(..=0.0) => self.back_off(),
            Some(_) => self.backoff = 0,
            None => {}
        }
        self.backoff_left == 0 && self.credit >= FILTER_COST
    }

    /// Delays the next filter by about twice as many records as last time.
    pub(super) fn back_off(&mut self) {
        self.backoff = (2 * self.backoff + 1).min(MAX_BACKOFF);
        self.backoff_left = self.backoff_left.max(self.backoff);
    }

    /// Delays the next filter by the max backoff, after a probe that was not answered in time or in full.
    pub(super) fn back_off_fully(&mut self) {
        self.backoff = MAX_BACKOFF;
        self.backoff_left = MAX_BACKOFF;
    }
}
