//! The naive evaluator of `LOOKUP`, `UNLESS PRECEDED BY`, a condition with `FOR`, and `THROTTLE`. Each one searches all
//! the events.

use super::eval::Scope;
use super::{is_close, probability, reaches_confidence};
use crate::model::{Datum, Record, SECOND, Subscription};

/// Copies the events, and gives each its index and the event that its `LOOKUP` finds.
pub(super) fn with_lookups(subscription: &Subscription, events: &[Record]) -> Vec<Record> {
    let complete = |(index, event): (usize, &Record)| {
        let is_found = |other: &&Record| {
            subscription.alerting.lookup.as_ref().is_some_and(|stream| stream.name == other.stream)
                && other.get("g") == event.get("g")
                && event.get("g") != Datum::Null
        };
        let looked_up = events[..index].iter().rfind(is_found).cloned().map(Box::new);
        Record { looked_up, index: Some(index), ..event.clone() }
    };
    events.iter().enumerate().map(complete).collect()
}

/// The probability that `UNLESS PRECEDED BY` lets a run start. `first` is the alias and the event that would start the
/// run, and `events` are all the events of its key.
pub(super) fn probability_not_preceded(
    subscription: &Subscription,
    events: &[&Record],
    first: (usize, &Record),
) -> f64 {
    let Some((member, seconds)) = &subscription.alerting.unless else { return 1.0 };
    let before =
        events.iter().filter(|event| event.index < first.1.index && first.1.time - event.time <= seconds * SECOND);
    before.map(|event| 1.0 - probability::of_test(event, &[first], &[member], |satisfied| satisfied[0])).product()
}

/// The rows of a condition with `FOR`, for one key. An event starts an episode if it satisfies the condition and the
/// last event that happened before it, if any, did not. No event may fail the condition in the next `seconds`.
pub(super) fn episodes(subscription: &Subscription, seconds: i64, events: &[&Record]) -> Vec<Record> {
    let member = &subscription.steps[0].members[0];
    let events: Vec<_> = events.iter().copied().filter(|event| event.stream == member.stream.name).collect();
    let probability_of =
        |event: &Record, wanted: bool| probability::of_test(event, &[], &[member], |satisfied| satisfied[0] == wanted);
    let absent = |events: &[&Record]| events.iter().map(|event| 1.0 - event.probability).product::<f64>();
    let row = |(index, first): (usize, &&Record)| {
        let after_a_failure: f64 =
            (0..index).map(|last| probability_of(events[last], false) * absent(&events[last + 1..index])).sum();
        let time = first.time + seconds * SECOND;
        let later = events[index + 1..].iter().filter(|event| event.time <= time);
        let lasts: f64 = later.map(|event| 1.0 - probability_of(event, false)).product();
        let probability = (absent(&events[..index]) + after_a_failure) * probability_of(first, true) * lasts;
        let values = subscription.items.iter().map(|item| Scope::of(first).value(item)).collect();
        Record { stream: subscription.name.clone(), time, probability, values, ..Record::default() }
    };
    events.iter().enumerate().map(row).filter(|row| reaches_confidence(subscription, row.probability)).collect()
}

/// Applies `THROTTLE` to one key's rows. Among the rows with the same cause, any of the likeliest may be the one that
/// is kept.
pub(super) fn throttled(subscription: &Subscription, mut rows: Vec<Record>) -> Vec<Record> {
    let Some(seconds) = subscription.alerting.throttle else { return rows };
    let cause = |row: &Record| (row.time, row.index.unwrap_or(usize::MAX));
    rows.sort_by_key(cause);
    let mut kept = Vec::<Record>::new();
    for rivals in rows.chunk_by(|a, b| cause(a) == cause(b)) {
        if kept.last().is_none_or(|last| rivals[0].time >= last.time + seconds * SECOND) {
            let probability = rivals.iter().map(|row| row.probability).fold(0.0, f64::max);
            let likeliest = || rivals.iter().filter(|row| is_close(row.probability, probability));
            let choice = |column: usize| Datum::AnyOf(likeliest().map(|row| row.values[column].clone()).collect());
            kept.push(Record {
                probability,
                values: (0..rivals[0].values.len()).map(choice).collect(),
                ..rivals[0].clone()
            });
        }
    }
    kept
}
