//! Whether filtering pays for one object. Every message is charged against the readings that the object has taken,
//! and a filter is given only out of credit, so no run of bad luck costs more than the allowance.

/// The share of sending everything that may be spent on filters that do not pay.
const ALLOWANCE: f64 = 0.03;
/// The filter itself, a probe, and its answer.
const COST_OF_A_FILTER: f64 = 3.0;
/// Old savings cannot pay for more waste than this.
const MOST_CREDIT: f64 = 100.0;
const LONGEST_WAIT: u32 = 127;

#[derive(Debug)]
pub(super) struct Account {
    credit: f64,
    /// How many readings its edge had taken at the last word.
    taken: Option<u64>,
    /// The messages saved since the last filter was given, until that filter is judged.
    gain: Option<f64>,
    /// How many readings it waited after the last failure, and how many of them are left.
    wait: u32,
    left: u32,
}

impl Default for Account {
    fn default() -> Self {
        Self { credit: COST_OF_A_FILTER, taken: None, gain: None, wait: 0, left: 0 }
    }
}

impl Account {
    fn book(&mut self, saved: f64, allowed: f64) {
        self.credit = (self.credit + saved + allowed).min(MOST_CREDIT);
        self.gain = self.gain.map(|gain| gain + saved);
    }

    pub(super) fn hear(&mut self, taken: u64) {
        let readings = self.taken.replace(taken).and_then(|before| taken.checked_sub(before)).unwrap_or(1);
        self.book(readings as f64 - 1.0, readings as f64 * ALLOWANCE);
        self.left = self.left.saturating_sub(1);
    }

    pub(super) fn pay_for_probe(&mut self) {
        self.book(-1.0, 0.0);
    }

    pub(super) fn pay_for_filter(&mut self) {
        self.gain = Some(0.0);
        self.book(-1.0, 0.0);
    }

    /// For an object that has no filter now.
    pub(super) fn can_afford_filter(&mut self) -> bool {
        match self.gain.take() {
            Some(..=0.0) => self.back_off(),
            Some(_) => self.wait = 0,
            None => {}
        }
        self.left == 0 && self.credit >= COST_OF_A_FILTER
    }

    pub(super) fn back_off(&mut self) {
        self.wait = (2 * self.wait + 1).min(LONGEST_WAIT);
        self.left = self.left.max(self.wait);
    }

    /// After a probe that came to nothing in time.
    pub(super) fn distrust(&mut self) {
        (self.wait, self.left) = (LONGEST_WAIT, LONGEST_WAIT);
    }
}
