//! Diagnoses a key's recent errors: how well each signature (an expected curve of the error) fits them, and which
//! signature, if any, is clearly the best. That signature is the tick's **mode**.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use surmise_event::{Timestamp, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Number, Recovery};
use surmise_prob::round_probability;

/// A smaller distance is rounding error, and counts as a perfect fit.
const MIN_DISTANCE: f64 = 1e-9;

/// What a tick's mode means for its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The first signature fits, so no input has failed.
    Normal,
    /// A failure's signature fits, and its corrections have been applied.
    Recovered,
    /// A failure's signature fits, but it has no corrections.
    Unrecoverable,
    /// No signature is clearly the best.
    Unknown,
}

impl Status {
    pub const ALL: [Self; 4] = [Self::Normal, Self::Recovered, Self::Unrecoverable, Self::Unknown];

    pub(crate) fn of(recovery: &Recovery, mode: Option<usize>) -> Self {
        match mode {
            None => Self::Unknown,
            Some(0) => Self::Normal,
            Some(mode) if recovery.signatures[mode].corrections.is_empty() => Self::Unrecoverable,
            Some(_) => Self::Recovered,
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::Recovered => "recovered",
            Self::Unrecoverable => "unrecoverable",
            Self::Unknown => "unknown",
        }
    }
}

/// One key's sliding window of residuals. A residual is a tick's error minus the value of a signature's curve.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Residuals {
    /// The time of the key's first tick, from which a curve's `t` is measured.
    first_tick: Option<Timestamp>,
    /// Each signature's residuals, oldest first. A residual is infinite where the curve has no value.
    by_signature: Vec<VecDeque<f64>>,
}

impl Residuals {
    /// Adds a tick's error, keeping the last `window` ticks, and returns each signature's likelihood. That is the best
    /// signature's distance divided by the signature's own, so the best has 1.
    pub fn likelihoods(
        &mut self,
        recovery: &Recovery,
        constants: &[Value],
        window: usize,
        time: Timestamp,
        error: f64,
    ) -> Vec<f64> {
        // A curve reads `t` and its constant. The constant is 0 here, since `distance` fits it as an offset.
        let slots = [Value::Float(time.since(*self.first_tick.get_or_insert(time)).seconds()), Value::Float(0.0)];
        let scope = Scope { slots: &slots, constants, ..Scope::default() };
        let mut scratch = Vec::new();
        self.by_signature.resize_with(recovery.signatures.len(), VecDeque::new);
        let distances = recovery.signatures.iter().zip(&mut self.by_signature).map(|(signature, residuals)| {
            residuals.drain(..(residuals.len() + 1).saturating_sub(window));
            residuals.push_back(signature.curve.value(&scope).as_f64().map_or(f64::INFINITY, |curve| error - curve));
            distance(residuals, &signature.offsets, &mut scratch)
        });
        let distances: Vec<_> = distances.collect();
        let min_distance = distances.iter().copied().fold(f64::INFINITY, f64::min);
        let likelihood = |distance: f64| match distance {
            0.0 => 1.0,
            f64::INFINITY => 0.0,
            _ => round_probability(min_distance / distance),
        };
        distances.into_iter().map(likelihood).collect()
    }

    /// How many residuals are stored, over all signatures.
    pub(crate) fn len(&self) -> usize {
        self.by_signature.iter().map(VecDeque::len).sum()
    }
}

/// The min sum of absolute differences between the residuals and one offset from the intervals `offsets`.
///
/// The sum is convex in the offset and smallest at the median, so in each interval only the point nearest to the median
/// is tried.
fn distance(residuals: &VecDeque<f64>, offsets: &[[Number; 2]], scratch: &mut Vec<f64>) -> f64 {
    if residuals.iter().any(|residual| residual.is_infinite()) {
        return f64::INFINITY;
    }
    scratch.clear();
    scratch.extend(residuals);
    let median = *scratch.select_nth_unstable_by(residuals.len() / 2, f64::total_cmp).1;
    let sum_at = |offset: f64| residuals.iter().map(|residual| (residual - offset).abs()).sum::<f64>();
    let min_distance =
        offsets.iter().map(|[low, high]| sum_at(median.clamp(low.0, high.0))).fold(f64::INFINITY, f64::min);
    if min_distance < MIN_DISTANCE { 0.0 } else { min_distance }
}

/// The index of the likeliest signature. It is `None` if no signature fits at all, or if another one's likelihood is
/// above `threshold`.
pub fn select_mode(likelihoods: &[f64], threshold: f64) -> Option<usize> {
    let best = likelihoods.iter().position(|&likelihood| likelihood == 1.0)?;
    let is_clear = likelihoods.iter().enumerate().all(|(index, &likelihood)| index == best || likelihood <= threshold);
    is_clear.then_some(best)
}
