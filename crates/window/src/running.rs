//! `LAG`, `EWMA` and `ZONE`: one remembered value for each function and key, kept for good.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Key, Value};
use surmise_lang::expr::{Comparison, Scope};
use surmise_lang::plan::Running;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RunningFunctions(HashMap<Key, Box<[Value]>>);

impl RunningFunctions {
    /// Shows the event to every function, used or not, and fills `results`.
    pub fn step(&mut self, functions: &[Running], key: &Key, event: Scope<'_>, results: &mut Vec<Value>) {
        results.clear();
        if functions.is_empty() {
            return;
        }
        let memory = self.0.entry(key.clone()).or_insert_with(|| vec![Value::Null; functions.len()].into());
        for (function, remembered) in functions.iter().zip(memory) {
            let result = step(function, remembered, &Scope { running: results, ..event });
            results.push(result);
        }
    }

    pub fn held(&self) -> usize {
        self.0.len()
    }
}

fn step(function: &Running, remembered: &mut Value, scope: &Scope<'_>) -> Value {
    match function {
        Running::Lag(value) => return std::mem::replace(remembered, value.value(scope)),
        Running::Ewma { value, alpha } => {
            if let Some((new, alpha)) = value.value(scope).position().zip(alpha.value(scope).position()) {
                *remembered = Value::float(remembered.position().map_or(new, |old| alpha * new + (1.0 - alpha) * old));
            }
        }
        Running::Zone { value, zones } => {
            let value = value.value(scope);
            let is = |comparison: Comparison, bound: &Value| comparison.apply(&value, bound) == Some(true);
            let mut inside = zones.iter().filter(|[_, low, high]| {
                is(Comparison::AtLeast, &low.value(scope)) && is(Comparison::AtMost, &high.value(scope))
            });
            if let Some([name, ..]) = inside.next() {
                *remembered = name.value(scope);
            }
        }
    }
    remembered.clone()
}
