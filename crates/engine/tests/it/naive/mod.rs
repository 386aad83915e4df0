//! What the language reference says a statement emits, worked out the slow and obvious way from all its events.

mod alerting;
mod chance;
mod eval;
mod pattern;
mod window;

use std::slice::from_ref;

use surmise_event::Event;

use crate::model::{Datum, Emit, Fact, Subscription};

/// Some of the work is cubic in the events.
const MOST_EVENTS: usize = 500;

/// An event's turn, where no statement reads a later one. The origin of each row is checked along with its data.
pub(crate) fn turn(event: &Event) -> impl Ord + use<> {
    let (order, origin) = (event.order(), event.order().origin);
    let completing_statement = (order.stream != origin.source).then_some(order.stream);
    (order.time, origin.source, origin.partition, origin.offset, completing_statement, order.tie)
}

/// `events` are those of the streams that it names, in order. `None` if they, or their matches, are too many.
pub(crate) fn rows(subscription: &Subscription, events: &[Fact]) -> Option<Vec<Fact>> {
    if events.len() > MOST_EVENTS {
        return None;
    }
    let events = alerting::with_lookups(subscription, events);
    let members: Vec<_> = subscription.members().chain(subscription.precedent()).collect();
    let key_of = |event: &Fact, alias| subscription.key_of(alias).map(|column| event.get(column)).collect::<Vec<_>>();
    let (mut keys, mut rows) = (Vec::new(), Vec::new());
    for key in events.iter().flat_map(|event| members.iter().map(|member| key_of(event, member.alias))) {
        if key.contains(&Datum::Null) || keys.contains(&key) {
            continue;
        }
        let as_seen = |event: &Fact| {
            let foreign_to = members.iter().map(|member| member.alias).filter(|&alias| key_of(event, alias) != key);
            Fact { foreign_to: foreign_to.collect(), ..event.clone() }
        };
        let events: Vec<_> = events
            .iter()
            .filter(|event| members.iter().any(|member| key_of(event, member.alias) == key))
            .map(as_seen)
            .collect();
        let events: Vec<_> = events.iter().collect();
        let mut of_key = match (&subscription.window, subscription.alerting.lasts) {
            (Some(window), _) => window::rows(subscription, window, &events),
            (None, Some(seconds)) if subscription.steps.len() == 1 => {
                alerting::episodes(subscription, seconds, &events)
            }
            _ => pattern::rows(subscription, &events)?,
        };
        if subscription.emit == Emit::Changes {
            of_key.dedup_by(|row, before| row.values == before.values);
        }
        rows.extend(alerting::throttled(subscription, of_key));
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
    // A row that leaves a choice open must not take the match of one that does not.
    let mut expected: Vec<_> = expected.iter().collect();
    let fitting = |row: &Fact| actual.iter().filter(|it| it.time == row.time && fit(&row.values, &it.values)).count();
    let is_open = |row: &Fact| row.values.iter().any(|value| matches!(value, Datum::AnyOf(_)));
    expected.sort_by_cached_key(|row| if is_open(row) { fitting(row) } else { 0 });
    for row in expected {
        let is_same = |other: &&Fact| {
            (row.time, row.origin) == (other.time, other.origin)
                && is_close(row.probability, other.probability)
                && fit(&row.values, &other.values)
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
            (Datum::AnyOf(choices), chosen) => choices.iter().any(|choice| fit(from_ref(choice), from_ref(chosen))),
            (a, b) => a == b,
        })
}
