//! The running functions: what each remembers for each key, for good.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Key, Value};
use surmise_lang::expr::{Comparison, Scope};
use surmise_lang::plan::Running;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RunningFunctions(HashMap<Key, Box<[Remembered]>>);

#[derive(Debug, Serialize, Deserialize)]
enum Remembered {
    Value(Value),
    /// The last values, the oldest first.
    Recent(VecDeque<f64>),
    Moves(Moves),
}

/// Wilder's averages of a value's rises and falls: plain means over the first period, and smoothed from then on.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Moves {
    last: Option<f64>,
    count: usize,
    rise: f64,
    fall: f64,
}

impl Moves {
    fn add(&mut self, value: f64, period: usize) {
        let Some(last) = self.last.replace(value) else { return };
        // Halves cannot overflow, and only the ratio counts.
        let change = value / 2.0 - last / 2.0;
        self.count = period.min(self.count + 1);
        self.rise += (change.max(0.0) - self.rise) / self.count as f64;
        self.fall += ((-change).max(0.0) - self.fall) / self.count as f64;
    }

    fn strength(&self, period: usize) -> Value {
        match self.rise + self.fall {
            _ if self.count < period => Value::Null,
            0.0 => Value::Float(50.0),
            all => Value::float(100.0 * (self.rise / all)),
        }
    }
}

impl Remembered {
    fn of(function: &Running) -> Self {
        match function {
            Running::MovingAverage(..) => Self::Recent(VecDeque::new()),
            Running::RelativeStrength(..) => Self::Moves(Moves::default()),
            _ => Self::Value(Value::Null),
        }
    }
}

impl RunningFunctions {
    /// Shows the event to every function, used or not, and fills `results`.
    pub fn step(&mut self, functions: &[Running], key: &Key, event: Scope<'_>, results: &mut Vec<Value>) {
        results.clear();
        if functions.is_empty() {
            return;
        }
        let memory = self.0.entry(key.clone()).or_insert_with(|| functions.iter().map(Remembered::of).collect());
        for (function, remembered) in functions.iter().zip(memory) {
            let result = step(function, remembered, &Scope { running: results, ..event });
            results.push(result);
        }
    }

    pub fn held(&self) -> usize {
        self.0.len()
    }
}

fn step(function: &Running, remembered: &mut Remembered, scope: &Scope<'_>) -> Value {
    match (function, remembered) {
        (Running::MovingAverage(value, period), Remembered::Recent(recent)) => {
            recent.extend(value.value(scope).position());
            if recent.len() > *period {
                recent.pop_front();
            }
            Value::float(recent.iter().sum::<f64>() / recent.len() as f64)
        }
        (Running::RelativeStrength(value, period), Remembered::Moves(moves)) => {
            value.value(scope).position().into_iter().for_each(|value| moves.add(value, *period));
            moves.strength(*period)
        }
        (Running::Lag(value), Remembered::Value(remembered)) => std::mem::replace(remembered, value.value(scope)),
        (_, Remembered::Value(remembered)) => {
            if let Some(new) = replacement(function, remembered, scope) {
                *remembered = new;
            }
            remembered.clone()
        }
        _ => Value::Null,
    }
}

/// For the functions that give what they remember. `None` keeps it.
fn replacement(function: &Running, old: &Value, scope: &Scope<'_>) -> Option<Value> {
    match function {
        Running::Latest(value) => Some(value.value(scope)).filter(|value| !value.is_null()),
        Running::Ewma { value, alpha } => {
            let new = value.value(scope).position()?;
            let alpha = alpha.value(scope).position()?;
            Some(Value::float(old.position().map_or(new, |old| alpha * new + (1.0 - alpha) * old)))
        }
        Running::Zone { value, zones } => {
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
