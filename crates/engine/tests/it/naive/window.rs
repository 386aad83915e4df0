//! The naive evaluator of windows. It finds one key's windows, and computes each window's row from its events alone.

use std::collections::BTreeSet;

use super::eval::{Scope, WindowContents};
use super::{alerting, probability, reaches_confidence};
use crate::model::{Record, SECOND, Subscription, Window};

/// Events, each with its probability of being in a window.
type WeightedEvents<'a> = [(&'a Record, f64)];

/// The rows for one key's events.
pub(super) fn rows(subscription: &Subscription, window: &Window, events: &[&Record]) -> Vec<Record> {
    let member = &subscription.steps[0].members[0];
    let with_probabilities = events.iter().map(|&event| {
        let passes = probability::of_test(event, &[], &[member], |satisfied| satisfied[0]);
        (event, passes * alerting::probability_not_preceded(subscription, events, (0, event)))
    });
    let weighted: Vec<_> = with_probabilities.filter(|(_, probability)| *probability >= 1e-9).collect();
    let empty_for = subscription.alerting.empty_for.unwrap_or(0) * SECOND;
    let mut windows = windows(window, &weighted, events, empty_for / SECOND);
    let is_soon_after_an_event =
        |end: i64| weighted.iter().any(|(event, _)| event.time < end && end <= event.time + empty_for);
    windows.retain(|(contents, _)| !contents.events.is_empty() || is_soon_after_an_event(contents.end));
    windows.sort_by_key(|(contents, _)| contents.end);
    let rows = windows.iter().map(|(contents, opened_probability)| {
        // Any event of the window gives the key and the state. An empty window takes any event of the key.
        let sample = contents.events.first().unwrap_or(&weighted[0]).0;
        let index = match window {
            Window::Sliding(_) | Window::Rows(_) => contents.events.last().unwrap().0.index,
            // The rows of one time come in the order of their first events.
            Window::State(_) => sample.index,
            _ => None,
        };
        let last = contents.events.last().map(|(event, _)| *event);
        let completed_by = match window {
            Window::Sliding(_) | Window::Rows(_) => last,
            Window::State(_) => {
                weighted.iter().map(|(event, _)| *event).find(|event| event.index > last.unwrap().index)
            }
            _ => None,
        };
        Record {
            stream: subscription.name.clone(),
            time: contents.end,
            probability: opened_probability * having_probability(subscription, contents),
            values: subscription
                .items
                .iter()
                .map(|item| Scope { window: Some(contents), ..Scope::of(&sample) }.value(item))
                .collect(),
            index,
            origin: completed_by.and_then(|event| event.origin),
            ..Record::default()
        }
    });
    rows.filter(|row| reaches_confidence(subscription, row.probability)).collect()
}

/// The probability that the `HAVING` condition holds, summed over every possible number of events in the window.
fn having_probability(subscription: &Subscription, contents: &WindowContents<'_>) -> f64 {
    // `by_count[n]` is the probability that exactly `n` of the events so far are in the window.
    let mut by_count = vec![1.0];
    for (_, probability) in &contents.events {
        let absent = by_count.iter().chain(&[0.0]);
        let present = [0.0].iter().chain(&by_count);
        by_count =
            absent.zip(present).map(|(absent, present)| absent * (1.0 - probability) + present * probability).collect();
    }
    let holds = |count: usize| {
        let world = WindowContents { count: count as f64, events: contents.events.clone(), ..*contents };
        Scope { window: Some(&world), ..Scope::default() }.holds(subscription.having.as_ref())
    };
    by_count
        .iter()
        .enumerate()
        .filter(|&(count, &probability)| probability > 0.0 && holds(count))
        .map(|(_, probability)| probability)
        .sum()
}

/// Lists the windows, each with the probability that it was opened. `weighted` has the events that pass the condition,
/// and `all` includes those that open `DURING` windows. `empty_for` is in seconds.
fn windows<'a>(
    window: &Window,
    weighted: &WeightedEvents<'a>,
    all: &[&Record],
    empty_for: i64,
) -> Vec<(WindowContents<'a>, f64)> {
    let of = |start, end, events: &WeightedEvents<'a>| {
        let count = events.iter().map(|(_, probability)| probability).sum();
        (WindowContents { start, end, events: events.to_vec(), count }, 1.0)
    };
    let spanning = |start: i64, end: i64| {
        of(
            start,
            end,
            &weighted.iter().filter(|(event, _)| (start..end).contains(&event.time)).copied().collect::<Vec<_>>(),
        )
    };
    let prefixes = (0..weighted.len()).map(|last| (&weighted[..=last], weighted[last].0.time));
    match window {
        Window::Tumble(size) => windows(&Window::Hop(*size, *size), weighted, all, empty_for),
        Window::Hop(size, every) => {
            let seconds = weighted.iter().map(|(event, _)| event.time.div_euclid(SECOND));
            let starts: BTreeSet<_> = seconds.flat_map(|second| second - size..=second + empty_for).collect();
            let starts = starts.into_iter().filter(|start| start % every == 0);
            starts.map(|start| spanning(start * SECOND, (start + size) * SECOND)).collect()
        }
        Window::Sliding(size) => prefixes
            .map(|(so_far, time)| {
                let start = time - size * SECOND;
                of(start, time, &so_far[so_far.partition_point(|(event, _)| event.time < start)..])
            })
            .collect(),
        Window::Rows(count) => prefixes
            .map(|(so_far, time)| {
                let last = &so_far[so_far.len().saturating_sub(*count)..];
                of(last[0].0.time, time, last)
            })
            .collect(),
        Window::Session(gap) => weighted
            .chunk_by(|(a, _), (b, _)| b.time - a.time <= gap * SECOND)
            .map(|session| of(session[0].0.time, session[session.len() - 1].0.time + gap * SECOND, session))
            .collect(),
        Window::State(state) => {
            let runs: Vec<_> =
                weighted.chunk_by(|(a, _), (b, _)| Scope::of(a).value(state) == Scope::of(b).value(state)).collect();
            runs.windows(2).map(|pair| of(pair[0][0].0.time, pair[1][0].0.time, pair[0])).collect()
        }
        Window::During(stream, length) => {
            let openers = all.iter().filter(|event| event.stream == stream.name);
            let opened = openers.filter_map(|opener| {
                let seconds = Scope::of(opener).value(length).number()? as i64;
                Some((spanning(opener.time, opener.time + seconds * SECOND).0, opener.probability))
            });
            opened.collect()
        }
    }
}
