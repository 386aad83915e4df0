//! Finds one key's windows, and works out each one's row from its events alone.

use std::collections::BTreeSet;

use super::eval::{Contents, Scope};
use super::{alerting, chance, reaches_confidence};
use crate::model::{Fact, SECOND, Subscription, Window};

/// Each with its chance of being in.
type Held<'a> = [(&'a Fact, f64)];

pub(super) fn rows(subscription: &Subscription, window: &Window, events: &[&Fact]) -> Vec<Fact> {
    let member = &subscription.steps[0].members[0];
    let chances = events.iter().map(|&event| {
        let passes = chance::that(event, &[], &[member], |satisfied| satisfied[0]);
        (event, passes * alerting::unprecedented(subscription, events, (0, event)))
    });
    let held: Vec<_> = chances.filter(|(_, chance)| *chance >= 1e-9).collect();
    let empty_for = subscription.alerting.empty_for.unwrap_or(0) * SECOND;
    let mut windows = windows(window, &held, events, empty_for / SECOND);
    let follows = |end: i64| held.iter().any(|(event, _)| event.time < end && end <= event.time + empty_for);
    windows.retain(|(contents, _)| !contents.events.is_empty() || follows(contents.end));
    windows.sort_by_key(|(contents, _)| contents.end);
    let rows = windows.iter().map(|(contents, scale)| {
        // Any of its events will do for the key and the state.
        let sample = contents.events.first().unwrap_or(&held[0]).0;
        let place = match window {
            Window::Sliding(_) | Window::Rows(_) => contents.events.last().unwrap().0.place,
            // The rows of one time come in the order of their first events.
            Window::State(_) => sample.place,
            _ => None,
        };
        let last = contents.events.last().map(|(event, _)| *event);
        let completed_by = match window {
            Window::Sliding(_) | Window::Rows(_) => last,
            Window::State(_) => held.iter().map(|(event, _)| *event).find(|event| event.place > last.unwrap().place),
            _ => None,
        };
        Fact {
            stream: subscription.name.clone(),
            time: contents.end,
            probability: scale * chance_of_having(subscription, contents),
            values: subscription
                .items
                .iter()
                .map(|item| Scope { window: Some(contents), ..Scope::of(&sample) }.value(item))
                .collect(),
            place,
            origin: completed_by.and_then(|event| event.origin),
            ..Fact::default()
        }
    });
    rows.filter(|row| reaches_confidence(subscription, row.probability)).collect()
}

fn chance_of_having(subscription: &Subscription, contents: &Contents<'_>) -> f64 {
    let mut by_count = vec![1.0];
    for (_, chance) in &contents.events {
        let (absent, present) = (by_count.iter().chain(&[0.0]), [0.0].iter().chain(&by_count));
        by_count = absent.zip(present).map(|(absent, present)| absent * (1.0 - chance) + present * chance).collect();
    }
    let holds = |count: usize| {
        let world = Contents { count: count as f64, events: contents.events.clone(), ..*contents };
        Scope { window: Some(&world), ..Scope::default() }.holds(subscription.having.as_ref())
    };
    by_count.iter().enumerate().filter(|&(count, &chance)| chance > 0.0 && holds(count)).map(|(_, chance)| chance).sum()
}

/// Each with the chance that it was opened.
fn windows<'a>(window: &Window, held: &Held<'a>, all: &[&Fact], empty_for: i64) -> Vec<(Contents<'a>, f64)> {
    let of = |start, end, events: &Held<'a>| {
        let count = events.iter().map(|(_, chance)| chance).sum();
        (Contents { start, end, events: events.to_vec(), count }, 1.0)
    };
    let spanning = |start: i64, end: i64| {
        of(
            start,
            end,
            &held.iter().filter(|(event, _)| (start..end).contains(&event.time)).copied().collect::<Vec<_>>(),
        )
    };
    let prefixes = (0..held.len()).map(|last| (&held[..=last], held[last].0.time));
    match window {
        Window::Tumble(size) => windows(&Window::Hop(*size, *size), held, all, empty_for),
        Window::Hop(size, every) => {
            let seconds = held.iter().map(|(event, _)| event.time.div_euclid(SECOND));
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
        Window::Session(gap) => held
            .chunk_by(|(a, _), (b, _)| b.time - a.time <= gap * SECOND)
            .map(|session| of(session[0].0.time, session[session.len() - 1].0.time + gap * SECOND, session))
            .collect(),
        Window::State(state) => {
            let runs: Vec<_> =
                held.chunk_by(|(a, _), (b, _)| Scope::of(a).value(state) == Scope::of(b).value(state)).collect();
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
