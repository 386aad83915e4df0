//! What the language reference says a statement emits, worked out the slow and obvious way from all its events.

mod chance;
mod eval;
mod pattern;
mod window;

use crate::model::{Datum, Emit, Fact, Subscription};

/// Some of the work is cubic in the events.
const MOST_EVENTS: usize = 500;

/// `events` are those of the streams that it names, in order. `None` if they, or their matches, are too many.
pub(crate) fn rows(subscription: &Subscription, events: &[Fact]) -> Option<Vec<Fact>> {
    if events.len() > MOST_EVENTS {
        return None;
    }
    let key_of = |event: &Fact| subscription.key.iter().map(|column| event.get(column)).collect::<Vec<_>>();
    let (mut keys, mut rows) = (Vec::new(), Vec::new());
    for key in events.iter().map(key_of) {
        if key.contains(&Datum::Null) || keys.contains(&key) {
            continue;
        }
        let events: Vec<_> = events.iter().filter(|event| key_of(event) == key).collect();
        let mut of_key = match &subscription.window {
            Some(window) => window::rows(subscription, window, &events),
            None => pattern::rows(subscription, &events)?,
        };
        if subscription.emit == Emit::Changes {
            of_key.dedup_by(|row, before| row.values == before.values);
        }
        rows.extend(of_key);
        keys.push(key);
    }
    Some(rows)
}

/// A product that equals the confidence must not lose to rounding.
fn reaches_confidence(subscription: &Subscription, probability: f64) -> bool {
    probability >= subscription.confidence.unwrap_or(0.5) - 1e-12
}

/// Pairs off equal rows, and returns an expected one that is missing or else an actual one that is left over.
pub(crate) fn difference(expected: &[Fact], actual: &[Fact]) -> Option<String> {
    let mut unpaired: Vec<_> = actual.iter().collect();
    for row in expected {
        let is_same = |other: &&Fact| {
            row.time == other.time && is_close(row.probability, other.probability) && fit(&row.values, &other.values)
        };
        let Some(place) = unpaired.iter().position(is_same) else {
            let near: Vec<_> = unpaired.iter().filter(|other| other.time == row.time).take(5).collect();
            return Some(format!("missing: {row:?}\nunpaired at that time: {near:?}"));
        };
        unpaired.remove(place);
    }
    unpaired.first().map(|row| format!("not expected: {row:?}"))
}

fn is_close(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-8 * a.abs().max(1.0)
}

fn fit(expected: &[Datum], actual: &[Datum]) -> bool {
    expected.len() == actual.len()
        && expected.iter().zip(actual).all(|pair| match pair {
            (Datum::Number(a), Datum::Number(b)) => is_close(*a, *b),
            (Datum::AnyOf(choices), chosen) => choices.contains(chosen),
            (a, b) => a == b,
        })
}
