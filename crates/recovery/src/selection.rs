//! Data selection for a `RECOVERY`: keeps one input's recent values, and selects its value at a tick by the input's
//! method (`LATEST`, `INTERPOLATE` or `NEAREST`). Times are microseconds, and `within` is the statement's `WITHIN`.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use surmise_event::Value;
use surmise_lang::expr::{Expr, Scope};
use surmise_lang::plan::{RecoveryInput, SelectionMethod};

/// The value that one event gave an input.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Sample {
    time: i64,
    value: Value,
    /// The coordinates that `NEAREST` compares. Empty for the other methods.
    position: Vec<f64>,
}

/// An input's values that a tick may still need, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct InputHistory(VecDeque<Sample>);

/// Evaluates the expressions as numbers. `None` if any of them has no numeric value.
fn coordinates<'a>(exprs: impl Iterator<Item = &'a Expr>, scope: &Scope<'_>) -> Option<Vec<f64>> {
    exprs.map(|expr| expr.operand(scope).as_f64()).collect()
}

impl InputHistory {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Records the event's value, unless it or a coordinate is null. No tick before `earliest_tick` is still to be
    /// evaluated.
    pub(crate) fn add(&mut self, input: &RecoveryInput, time: i64, event: &Scope<'_>, earliest_tick: i64) {
        let position = match &input.method {
            SelectionMethod::Nearest(pairs) => coordinates(pairs.iter().map(|[reported, _]| reported), event),
            SelectionMethod::Latest | SelectionMethod::Interpolate => Some(Vec::new()),
        };
        let Some(position) = position else { return };
        let value = input.value.value(event);
        if value.is_null() {
            return;
        }
        // Every pending tick prefers this sample to older ones at the same position. Dropping those means that a
        // station that reports often takes no more memory than another.
        if time <= earliest_tick {
            self.0.retain(|older| older.position != position);
        }
        self.0.push_back(Sample { time, value, position });
    }

    /// Drops the samples that no tick from `earliest_tick` on can need.
    pub(crate) fn trim(&mut self, input: &RecoveryInput, earliest_tick: i64, within: i64) {
        let obsolete = match input.method {
            SelectionMethod::Nearest(_) => {
                self.0.partition_point(|sample| sample.time < earliest_tick.saturating_sub(within))
            }
            _ => self.count_up_to(earliest_tick).saturating_sub(1),
        };
        self.0.drain(..obsolete);
    }

    /// How many samples are at or before `time`.
    fn count_up_to(&self, time: i64) -> usize {
        self.0.partition_point(|sample| sample.time <= time)
    }

    /// Whether a sample that has not arrived yet could change the input's value at this tick.
    pub(crate) fn awaits_next(&self, input: &RecoveryInput, tick: i64) -> bool {
        input.method == SelectionMethod::Interpolate && self.0.back().is_some_and(|last| last.time < tick)
    }

    /// The input's value at a tick, or `None` if it has none. The slots of `earlier_inputs` hold the inputs that are
    /// declared before this one, which the target of `NEAREST` may read.
    pub(crate) fn value_at(
        &self,
        input: &RecoveryInput,
        tick: i64,
        within: i64,
        earlier_inputs: &Scope<'_>,
    ) -> Option<Value> {
        let count = self.count_up_to(tick);
        let last = self.0.get(count.checked_sub(1)?)?;
        match (&input.method, self.0.get(count)) {
            (SelectionMethod::Interpolate, Some(next)) if next.time - tick <= within => {
                let fraction = (tick - last.time) as f64 / (next.time - last.time) as f64;
                let from = last.value.as_f64()?;
                // The values are halved first, because the difference of two large floats can overflow.
                Some(Value::float(from + (next.value.as_f64()? / 2.0 - from / 2.0) * fraction * 2.0))
            }
            (SelectionMethod::Latest | SelectionMethod::Interpolate, _) => Some(last.value.clone()),
            (SelectionMethod::Nearest(pairs), _) => {
                let target = coordinates(pairs.iter().map(|[_, target]| target), earlier_inputs)?;
                let distance =
                    |sample: &Sample| sample.position.iter().zip(&target).map(|(a, b)| (a - b).powi(2)).sum();
                let newest_first = self.0.range(..count).rev().take_while(|sample| tick - sample.time <= within);
                let nearest =
                    newest_first.map(|sample| (distance(sample), sample)).min_by(|a, b| f64::total_cmp(&a.0, &b.0));
                nearest.map(|(_, sample)| sample.value.clone())
            }
        }
    }
}
