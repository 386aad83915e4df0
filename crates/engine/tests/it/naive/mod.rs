//! The naive evaluator computes the rows that the language reference asks of a statement, in the slow and obvious way,
//! from all of its events at once. The property tests compare the engine with it.

mod alerting;
mod eval;
mod pattern;
mod probability;
pub(crate) mod regular;
mod text;
mod window;

use std::slice::from_ref;

use surmise_event::{Event, Order, StreamId};

use crate::model::{Datum, Emit, Record, Subscription};

/// The input is limited because some of the work is cubic in the number of events.
const MAX_EVENTS: usize = 500;

/// The order in which statements see events. It is valid only if no statement reads one that was created later. It
/// relies on each row's origin, which `difference` checks along with the row's data.
///
/// `source` is the stream of the event's source event, which the rows of filters follow directly.
pub(crate) fn sort_key(event: &Event, source: StreamId) -> impl Ord + use<> {
    let Order { time, stream, origin, tie } = *event.order();
    (time, origin, (source != origin.source).then_some((source, tie)), stream != origin.source, stream)
}

/// The expected rows. `events` are the events of the streams that the subscription reads, in order. Returns `None` if
/// there are too many events or matches.
pub(crate) fn rows(subscription: &Subscription, events: &[Record]) -> Option<Vec<Record>> {
    if events.len() > MAX_EVENTS {
        return None;
    }
    let events = alerting::with_lookups(subscription, events);
    let members: Vec<_> = subscription.members().chain(subscription.unless_member()).collect();
    let key_of = |event: &Record, alias| subscription.key_of(alias).map(|column| event.get(column)).collect::<Vec<_>>();
    let mut keys = Vec::new();
    let mut rows = Vec::new();
    for key in events.iter().flat_map(|event| members.iter().map(|member| key_of(event, member.alias))) {
        if key.contains(&Datum::Null) || keys.contains(&key) {
            continue;
        }
        let for_this_key = |event: &Record| {
            let other_key_members =
                members.iter().map(|member| member.alias).filter(|&alias| key_of(event, alias) != key);
            Record { other_key_members: other_key_members.collect(), ..event.clone() }
        };
        let events: Vec<_> = events
            .iter()
            .filter(|event| members.iter().any(|member| key_of(event, member.alias) == key))
            .map(for_this_key)
            .collect();
        let events: Vec<_> = events.iter().collect();
        let mut key_rows = match (&subscription.window, subscription.alerting.for_seconds) {
            (Some(window), _) => window::rows(subscription, window, &events),
            (None, Some(seconds)) if subscription.steps.len() == 1 => {
                alerting::episodes(subscription, seconds, &events)
            }
            _ => pattern::rows(subscription, &events)?,
        };
        if subscription.emit == Emit::Changes {
            key_rows.dedup_by(|row, before| row.values == before.values);
        }
        rows.extend(alerting::throttled(subscription, key_rows));
        keys.push(key);
    }
    Some(rows)
}

/// The tolerance keeps rounding from rejecting a product that equals the confidence.
fn reaches_confidence(subscription: &Subscription, probability: f64) -> bool {
    probability >= subscription.confidence.unwrap_or(0.5) - 1e-12
}

/// Pairs off equal rows. Describes an expected row that is missing, or else an actual row that is left over. Returns
/// `None` if all rows pair off.
pub(crate) fn difference(expected: &[Record], actual: &[Record]) -> Option<String> {
    let mut unpaired: Vec<_> = actual.iter().collect();
    // Rows with `AnyOf` values go last, so that they do not take the only partner of a stricter row.
    let mut expected: Vec<_> = expected.iter().collect();
    let candidate_count = |row: &Record| {
        actual.iter().filter(|other| other.time == row.time && values_match(&row.values, &other.values)).count()
    };
    let has_choice = |row: &Record| row.values.iter().any(|value| matches!(value, Datum::AnyOf(_)));
    expected.sort_by_cached_key(|row| if has_choice(row) { candidate_count(row) } else { 0 });
    for row in expected {
        let is_same = |other: &&Record| {
            (row.time, row.origin) == (other.time, other.origin)
                && is_close(row.probability, other.probability)
                && values_match(&row.values, &other.values)
        };
        let Some(index) = unpaired.iter().position(is_same) else {
            let near: Vec<_> = unpaired.iter().filter(|other| other.time == row.time).take(5).collect();
            return Some(format!("missing: {row:?}\nunpaired at that time: {near:?}"));
        };
        unpaired.remove(index);
    }
    unpaired.first().map(|row| format!("not expected: {row:?}"))
}

fn is_close(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-8 * a.abs().max(1.0)
}

fn values_match(expected: &[Datum], actual: &[Datum]) -> bool {
    expected.len() == actual.len()
        && expected.iter().zip(actual).all(|pair| match pair {
            (Datum::Number(a), Datum::Number(b)) => is_close(*a, *b),
            (Datum::AnyOf(choices), chosen) => {
                choices.iter().any(|choice| values_match(from_ref(choice), from_ref(chosen)))
            }
            (a, b) => a == b,
        })
}
