//! Lookups, `UNLESS PRECEDED BY`, a condition with `FOR`, and `THROTTLE`, each by looking through all events.

use super::eval::Scope;
use super::{chance, is_close, reaches_confidence};
use crate::model::{Datum, Fact, SECOND, Subscription};

/// The events, each with its place and with what it looks up.
pub(super) fn with_lookups(subscription: &Subscription, events: &[Fact]) -> Vec<Fact> {
    let complete = |(place, event): (usize, &Fact)| {
        let is_found = |other: &&Fact| {
            subscription.alerting.lookup.as_ref().is_some_and(|stream| stream.name == other.stream)
                && other.get("g") == event.get("g")
                && event.get("g") != Datum::Null
        };
        let looked_up = events[..place].iter().rfind(is_found).cloned().map(Box::new);
        Fact { looked_up, place: Some(place), ..event.clone() }
    };
    events.iter().enumerate().map(complete).collect()
}

/// The chance that none of the key's events keeps this one, bound to that alias, from starting a run.
pub(super) fn unprecedented(subscription: &Subscription, events: &[&Fact], first: (usize, &Fact)) -> f64 {
    let Some((member, seconds)) = &subscription.alerting.unless else { return 1.0 };
    let before =
        events.iter().filter(|event| event.place < first.1.place && first.1.time - event.time <= seconds * SECOND);
    before.map(|event| 1.0 - chance::that(event, &[first], &[member], |satisfied| satisfied[0])).product()
}

pub(super) fn episodes(subscription: &Subscription, seconds: i64, events: &[&Fact]) -> Vec<Fact> {
    let member = &subscription.steps[0].members[0];
    let events: Vec<_> = events.iter().copied().filter(|event| event.stream == member.stream.name).collect();
    let comes_out =
        |event: &Fact, wanted: bool| chance::that(event, &[], &[member], |satisfied| satisfied[0] == wanted);
    let absent = |events: &[&Fact]| events.iter().map(|event| 1.0 - event.probability).product::<f64>();
    let row = |(place, first): (usize, &&Fact)| {
        let after_a_failure: f64 =
            (0..place).map(|last| comes_out(events[last], false) * absent(&events[last + 1..place])).sum();
        let time = first.time + seconds * SECOND;
        let later = events[place + 1..].iter().filter(|event| event.time <= time);
        let lasts: f64 = later.map(|event| 1.0 - comes_out(event, false)).product();
        let probability = (absent(&events[..place]) + after_a_failure) * comes_out(first, true) * lasts;
        let values = subscription.items.iter().map(|item| Scope::of(first).value(item)).collect();
        Fact { stream: subscription.name.clone(), time, probability, values, ..Fact::default() }
    };
    events.iter().enumerate().map(row).filter(|row| reaches_confidence(subscription, row.probability)).collect()
}

/// Of one key's rows.
pub(super) fn throttled(subscription: &Subscription, mut rows: Vec<Fact>) -> Vec<Fact> {
    let Some(seconds) = subscription.alerting.throttle else { return rows };
    let cause = |row: &Fact| (row.time, row.place.unwrap_or(usize::MAX));
    rows.sort_by_key(cause);
    let mut kept = Vec::<Fact>::new();
    for rivals in rows.chunk_by(|a, b| cause(a) == cause(b)) {
        if kept.last().is_none_or(|last| rivals[0].time >= last.time + seconds * SECOND) {
            let probability = rivals.iter().map(|row| row.probability).fold(0.0, f64::max);
            let likeliest = || rivals.iter().filter(|row| is_close(row.probability, probability));
            let choice = |column: usize| Datum::AnyOf(likeliest().map(|row| row.values[column].clone()).collect());
            kept.push(Fact {
                probability,
                values: (0..rivals[0].values.len()).map(choice).collect(),
                ..rivals[0].clone()
            });
        }
    }
    kept
}
