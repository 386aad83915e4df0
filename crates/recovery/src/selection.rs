//! What one input remembers of its stream, and its value at a tick.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use surmise_event::Value;
use surmise_lang::expr::{Expr, Scope};
use surmise_lang::plan::{Method, Selected};

#[derive(Debug, Serialize, Deserialize)]
struct Report {
    time: i64,
    value: Value,
    /// For `NEAREST`.
    position: Vec<f64>,
}

/// An input's values that a tick may still need, oldest first.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reports(VecDeque<Report>);

fn coordinates<'a>(exprs: impl Iterator<Item = &'a Expr>, scope: &Scope<'_>) -> Option<Vec<f64>> {
    exprs.map(|expr| expr.operand(scope).position()).collect()
}

impl Reports {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// No tick is left before `first_tick`.
    pub(crate) fn add(&mut self, input: &Selected, time: i64, event: &Scope<'_>, first_tick: i64) {
        let position = match &input.method {
            Method::Nearest(pairs) => coordinates(pairs.iter().map(|[reported, _]| reported), event),
            Method::Latest | Method::Interpolate => Some(Vec::new()),
        };
        let (Some(position), value) = (position, input.value.value(event)) else { return };
        if value.is_null() {
            return;
        }
        // The newest from one place always wins, so a station that reports often costs no more than another.
        if time <= first_tick {
            self.0.retain(|older| older.position != position);
        }
        self.0.push_back(Report { time, value, position });
    }

    /// Forgets what no tick from this time on can need.
    pub(crate) fn forget(&mut self, input: &Selected, first_tick: i64, within: i64) {
        let needless = match input.method {
            Method::Nearest(_) => self.0.partition_point(|report| report.time < first_tick.saturating_sub(within)),
            _ => self.count_up_to(first_tick).saturating_sub(1),
        };
        self.0.drain(..needless);
    }

    fn count_up_to(&self, time: i64) -> usize {
        self.0.partition_point(|report| report.time <= time)
    }

    /// Whether a value that has yet to come could change the input at this tick.
    pub(crate) fn awaits_next(&self, input: &Selected, tick: i64) -> bool {
        input.method == Method::Interpolate && self.0.back().is_some_and(|last| last.time < tick)
    }

    /// `earlier` has the inputs before this one as its slots.
    pub(crate) fn at(&self, input: &Selected, tick: i64, within: i64, earlier: &Scope<'_>) -> Option<Value> {
        let count = self.count_up_to(tick);
        let last = self.0.get(count.checked_sub(1)?)?;
        match (&input.method, self.0.get(count)) {
            (Method::Interpolate, Some(next)) if next.time - tick <= within => {
                let (share, from) =
                    ((tick - last.time) as f64 / (next.time - last.time) as f64, last.value.position()?);
                // In halves, because the distance between two floats may not be one.
                Some(Value::float(from + (next.value.position()? / 2.0 - from / 2.0) * share * 2.0))
            }
            (Method::Latest | Method::Interpolate, _) => Some(last.value.clone()),
            (Method::Nearest(pairs), _) => {
                let wanted = coordinates(pairs.iter().map(|[_, wanted]| wanted), earlier)?;
                let distance =
                    |report: &Report| report.position.iter().zip(&wanted).map(|(a, b)| (a - b).powi(2)).sum();
                let newest_first = self.0.range(..count).rev().take_while(|report| tick - report.time <= within);
                let nearest =
                    newest_first.map(|report| (distance(report), report)).min_by(|a, b| f64::total_cmp(&a.0, &b.0));
                nearest.map(|(_, report)| report.value.clone())
            }
        }
    }
}
