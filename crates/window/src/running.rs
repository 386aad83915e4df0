//! The running functions, such as `LAG` and `EWMA`, whose value at an event depends on its key's earlier events.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use surmise_event::{Key, Value};
use surmise_keyed::{Divisible, KeyedStore, ShareOf};
use surmise_lang::expr::{Comparison, Scope};
use surmise_lang::plan::RunningFunction;

/// The state of each of a statement's running functions, for each key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunningFunctions(KeyedStore<Key, Box<[FunctionState]>>);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum FunctionState {
    /// The one value that `LAG`, `LATEST`, `EWMA` or `ZONE` keeps.
    Value(Value),
    /// The values of a moving average, with the oldest first.
    RecentValues(VecDeque<f64>),
    RsiState(RsiState),
}

/// The state of a relative strength index: Wilder's averages of a value's rises and falls. They are plain means over
/// the first period, and are smoothed from then on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct RsiState {
    last: Option<f64>,
    count: usize,
    rise: f64,
    fall: f64,
}

impl RsiState {
    fn add(&mut self, value: f64, period: usize) {
        let Some(last) = self.last.replace(value) else { return };
        // Halving keeps the difference from overflowing, and only the ratio of rises to falls counts.
        let change = value / 2.0 - last / 2.0;
        self.count = period.min(self.count + 1);
        self.rise += (change.max(0.0) - self.rise) / self.count as f64;
        self.fall += ((-change).max(0.0) - self.fall) / self.count as f64;
    }

    /// The index from 0 to 100, or null until a whole period has been seen.
    fn strength(&self, period: usize) -> Value {
        match self.rise + self.fall {
            _ if self.count < period => Value::Null,
            0.0 => Value::Float(50.0),
            all => Value::float(100.0 * (self.rise / all)),
        }
    }
}

impl FunctionState {
    fn of(function: &RunningFunction) -> Self {
        match function {
            RunningFunction::MovingAverage(..) => Self::RecentValues(VecDeque::new()),
            RunningFunction::RelativeStrength(..) => Self::RsiState(RsiState::default()),
            _ => Self::Value(Value::Null),
        }
    }
}

impl RunningFunctions {
    /// Updates every function with the key's next event, even one that the event's row does not use, and fills
    /// `results` with their values. A function may read the results of those before it.
    pub fn process(&mut self, functions: &[RunningFunction], key: &Key, event: Scope<'_>, results: &mut Vec<Value>) {
        results.clear();
        if functions.is_empty() {
            return;
        }
        let states = self.0.get_or_insert_with(key, || functions.iter().map(FunctionState::of).collect());
        for (function, state) in functions.iter().zip(states) {
            let result = update(function, state, &Scope { running: results, ..event });
            results.push(result);
        }
    }

    pub fn forget(&mut self, key: &Key) {
        self.0.remove(key);
    }

    /// The number of keys.
    pub fn state_size(&self) -> usize {
        self.0.len()
    }
}

/// Updates one function's state with the event in `scope`, and returns the function's value.
fn update(function: &RunningFunction, state: &mut FunctionState, scope: &Scope<'_>) -> Value {
    match (function, state) {
        (RunningFunction::MovingAverage(value, period), FunctionState::RecentValues(recent)) => {
            if let Some(value) = value.value(scope).as_f64() {
                recent.push_back(value);
            }
            if recent.len() > *period {
                recent.pop_front();
            }
            Value::float(recent.iter().sum::<f64>() / recent.len() as f64)
        }
        (RunningFunction::RelativeStrength(value, period), FunctionState::RsiState(moves)) => {
            if let Some(value) = value.value(scope).as_f64() {
                moves.add(value, *period);
            }
            moves.strength(*period)
        }
        (RunningFunction::Lag(value), FunctionState::Value(state)) => std::mem::replace(state, value.value(scope)),
        (_, FunctionState::Value(state)) => {
            if let Some(new) = replacement(function, state, scope) {
                *state = new;
            }
            state.clone()
        }
        _ => Value::Null,
    }
}

/// The new value of a function whose value is its state. `None` means that the old value stays.
fn replacement(function: &RunningFunction, old: &Value, scope: &Scope<'_>) -> Option<Value> {
    match function {
        RunningFunction::Latest(value) => Some(value.value(scope)).filter(|value| !value.is_null()),
        RunningFunction::Ewma { value, alpha } => {
            let new = value.value(scope).as_f64()?;
            let alpha = alpha.value(scope).as_f64()?;
            Some(Value::float(old.as_f64().map_or(new, |old| alpha * new + (1.0 - alpha) * old)))
        }
        RunningFunction::Zone { value, zones } => {
            let value = value.value(scope);
            let is = |comparison: Comparison, bound: &Value| comparison.apply(&value, bound) == Some(true);
            let [name, ..] = zones.iter().find(|[_, low, high]| {
                is(Comparison::AtLeast, &low.value(scope)) && is(Comparison::AtMost, &high.value(scope))
            })?;
            Some(name.value(scope))
        }
        _ => None,
    }
}

impl Divisible for RunningFunctions {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        self.0.divide_field(shares, |share| &mut share.0, share_of);
    }
}
