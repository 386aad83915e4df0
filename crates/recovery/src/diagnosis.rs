//! How well each signature fits the errors of a key's last ticks, and which mode that makes it.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use surmise_event::{Timestamp, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Number, Recovery};
use surmise_prob::reported;

const LEAST_DISTANCE: f64 = 1e-9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Normal,
    Recovered,
    Unrecoverable,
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

/// One key's window.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Residuals {
    first_tick: Option<Timestamp>,
    /// For each signature: the error less its curve, at each tick. It is infinite where the curve has no value.
    by_signature: Vec<VecDeque<f64>>,
}

impl Residuals {
    /// Adds a tick to a window of this many, and gives each signature's likelihood.
    pub fn likelihoods(
        &mut self,
        (recovery, constants): (&Recovery, &[Value]),
        window: usize,
        time: Timestamp,
        error: f64,
    ) -> Vec<f64> {
        let slots = [Value::Float(time.since(*self.first_tick.get_or_insert(time)).seconds()), Value::Float(0.0)];
        let (scope, mut scratch) = (Scope { slots: &slots, constants, ..Scope::default() }, Vec::new());
        self.by_signature.resize_with(recovery.signatures.len(), VecDeque::new);
        let distances = recovery.signatures.iter().zip(&mut self.by_signature).map(|(signature, residuals)| {
            residuals.drain(..(residuals.len() + 1).saturating_sub(window));
            residuals.push_back(signature.curve.value(&scope).position().map_or(f64::INFINITY, |curve| error - curve));
            distance(residuals, &signature.offsets, &mut scratch)
        });
        let distances: Vec<_> = distances.collect();
        let least = distances.iter().copied().fold(f64::INFINITY, f64::min);
        let likelihood = |distance: f64| match distance {
            0.0 => 1.0,
            f64::INFINITY => 0.0,
            _ => reported(least / distance),
        };
        distances.into_iter().map(likelihood).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.by_signature.iter().map(VecDeque::len).sum()
    }
}

/// The sum of absolute differences is convex in the offset, and least at the median. So in each interval it is least
/// at the point nearest to that.
fn distance(residuals: &VecDeque<f64>, offsets: &[[Number; 2]], scratch: &mut Vec<f64>) -> f64 {
    if residuals.iter().any(|residual| residual.is_infinite()) {
        return f64::INFINITY;
    }
    scratch.clear();
    scratch.extend(residuals);
    let median = *scratch.select_nth_unstable_by(residuals.len() / 2, f64::total_cmp).1;
    let sum_at = |offset: f64| residuals.iter().map(|residual| (residual - offset).abs()).sum::<f64>();
    let least = offsets.iter().map(|[low, high]| sum_at(median.clamp(low.0, high.0))).fold(f64::INFINITY, f64::min);
    if least < LEAST_DISTANCE { 0.0 } else { least }
}

/// The place of the likeliest signature, unless another is too likely as well.
pub fn mode(likelihoods: &[f64], threshold: f64) -> Option<usize> {
    let best = likelihoods.iter().position(|&likelihood| likelihood == 1.0)?;
    let is_clear = likelihoods.iter().enumerate().all(|(place, &likelihood)| place == best || likelihood <= threshold);
    is_clear.then_some(best)
}
