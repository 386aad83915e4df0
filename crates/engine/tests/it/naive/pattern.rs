//! The naive evaluator of patterns. It lists every match among one key's events, and then lets `EMIT` choose among
//! them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::eval::Scope;
use super::{alerting, probability, reaches_confidence};
use crate::model::{Connector, Emit, Member, Record, Repeat, SECOND, Subscription};

/// The search for one key gives up after examining this many events.
const MAX_SEARCH_STEPS: usize = 1_000_000;

/// A time, and an index among the key's events. A deadline has the index `DEADLINE`, so it follows every event of its
/// time.
type Position = (i64, usize);
const DEADLINE: usize = usize::MAX;

/// A partial match.
#[derive(Clone)]
struct Run<'a> {
    /// The bound events, each with the alias of its member.
    bound: Vec<(usize, &'a Record)>,
    /// The indexes of the bound events in `Search::events`.
    indexes: Vec<usize>,
    /// The members of the `THEN NOT` steps since the last bound event.
    forbidden: Vec<&'a Member>,
    probability: f64,
}

struct Match<'a> {
    run: Run<'a>,
    start: Position,
    end: Position,
}

struct Search<'a> {
    subscription: &'a Subscription,
    /// The key's events that the pattern's steps can match.
    events: &'a [&'a Record],
    /// All the key's events, including those that matter only to `UNLESS PRECEDED BY`.
    all: &'a [&'a Record],
    steps_left: usize,
}

/// The rows for one key's events, or `None` if the search gives up.
pub(super) fn rows(subscription: &Subscription, all: &[&Record]) -> Option<Vec<Record>> {
    let can_match = |event: &&Record| {
        subscription
            .members()
            .any(|member| member.stream.name == event.stream && !event.other_key_members.contains(&member.alias))
    };
    let events = &all.iter().copied().filter(can_match).collect::<Vec<_>>();
    let matches =
        choose(subscription.emit, Search { subscription, events, all, steps_left: MAX_SEARCH_STEPS }.matches()?);
    let last_events: Vec<_> = matches.iter().map(|found| found.run.bound.last().unwrap().1).collect();
    let rows = matches.iter().enumerate().map(|(match_index, Match { run, end, .. })| {
        let scope = Scope { history: &last_events[..=match_index], bound: &run.bound, ..Scope::default() };
        let values = subscription.items.iter().map(|item| scope.value(item)).collect();
        let index = events.get(end.1).and_then(|event| event.index);
        Record {
            stream: subscription.name.clone(),
            time: end.0,
            probability: run.probability,
            values,
            index,
            origin: events.get(end.1).and_then(|event| event.origin),
            ..Record::default()
        }
    });
    Some(rows.collect())
}

impl<'a> Search<'a> {
    /// Extends all runs through one step after another. Returns `None` if the search gives up.
    fn matches(mut self) -> Option<Vec<Match<'a>>> {
        let mut runs = vec![Run { bound: Vec::new(), indexes: Vec::new(), forbidden: Vec::new(), probability: 1.0 }];
        for step in &self.subscription.steps {
            if step.connector == Connector::ThenNot {
                for run in &mut runs {
                    run.forbidden.push(&step.members[0]);
                }
                continue;
            }
            let times = if step.is_all_of { step.members.len() } else { 1 };
            let repeat = step.repeat.unwrap_or(Repeat { min: times, max: Some(times), is_consecutive: false });
            // In each round, `runs` have bound `count` events to this step. `expansions` collects those with enough.
            let mut expansions = Vec::new();
            let mut count = 0;
            while !runs.is_empty() {
                if count >= repeat.min {
                    expansions.extend(runs.iter().cloned());
                }
                if Some(count) == repeat.max {
                    break;
                }
                let connector = if count > 0 && repeat.is_consecutive { Connector::Next } else { step.connector };
                for run in std::mem::take(&mut runs) {
                    let is_filled = |member: &Member| run.bound.iter().any(|(alias, _)| *alias == member.alias);
                    let open: Vec<_> =
                        step.members.iter().filter(|member| !step.is_all_of || !is_filled(member)).collect();
                    runs.extend(self.bind_one(&run, connector, &open)?);
                }
                count += 1;
            }
            runs = expansions;
        }
        let matches = runs.into_iter().map(|run| self.finish(run));
        Some(matches.filter(|found| reaches_confidence(self.subscription, found.run.probability)).collect())
    }

    fn deadline(&self, run: &Run<'_>) -> i64 {
        run.bound.first().map_or(i64::MAX, |(_, first)| first.time + self.subscription.within.unwrap_or(0) * SECOND)
    }

    /// The events after the run's last bound event and up to its deadline, with their indexes.
    fn ahead(&self, run: &Run<'_>) -> impl Iterator<Item = (usize, &'a Record)> + use<'a> {
        let next = run.indexes.last().map_or(0, |last| last + 1);
        let deadline = self.deadline(run);
        self.events.iter().copied().enumerate().skip(next).take_while(move |(_, event)| event.time <= deadline)
    }

    /// Every way for the run to bind one more event. An event is bound to the first member of `open` that it satisfies.
    /// Returns `None` if the search gives up.
    fn bind_one(&mut self, run: &Run<'a>, connector: Connector, open: &[&'a Member]) -> Option<Vec<Run<'a>>> {
        let connector = if run.bound.is_empty() { Connector::ThenAny } else { connector };
        let mut longer = Vec::new();
        let mut survival = run.probability;
        for (index, event) in self.ahead(run) {
            self.steps_left = self.steps_left.checked_sub(1)?;
            for (member_index, member) in open.iter().enumerate() {
                let is_first = |satisfied: &[bool]| satisfied.iter().position(|&is| is) == Some(member_index);
                let mut probability = survival * probability::of_test(event, &run.bound, open, is_first);
                if run.bound.is_empty() {
                    probability *=
                        alerting::probability_not_preceded(self.subscription, self.all, (member.alias, event));
                }
                if reaches_confidence(self.subscription, probability) {
                    let bound = [&run.bound[..], &[(member.alias, event)]].concat();
                    let indexes = [&run.indexes[..], &[index]].concat();
                    longer.push(Run { bound, indexes, forbidden: Vec::new(), probability });
                }
            }
            // The run reaches later events only if this event is neither forced on it nor forbidden.
            let consuming = if connector == Connector::Then { open } else { &[] };
            let is_harmful = |satisfied: &[bool]| connector == Connector::Next || satisfied.contains(&true);
            survival *=
                1.0 - probability::of_test(event, &run.bound, &[consuming, &run.forbidden].concat(), is_harmful);
            if !reaches_confidence(self.subscription, survival) {
                break;
            }
        }
        Some(longer)
    }

    /// Completes a run. If the pattern ends with `THEN NOT`, the match ends at the deadline, and its probability
    /// includes that no forbidden event came.
    fn finish(&self, mut run: Run<'a>) -> Match<'a> {
        let position = |index: usize| (self.events[index].time, index);
        let start = position(run.indexes[0]);
        let mut end = position(run.indexes[run.indexes.len() - 1]);
        let last = self.subscription.members().last().unwrap().alias;
        let deadline_of = |member: &Member| match self.subscription.alerting.for_seconds {
            Some(seconds) if member.alias == last => end.0 + seconds * SECOND,
            _ => self.deadline(&run),
        };
        let deadlines: Vec<_> = run.forbidden.iter().map(|&member| (member, deadline_of(member))).collect();
        for event in &self.events[end.1 + 1..] {
            let in_force: Vec<_> =
                deadlines.iter().filter(|(_, until)| event.time <= *until).map(|(member, _)| *member).collect();
            if in_force.is_empty() {
                break;
            }
            run.probability *=
                1.0 - probability::of_test(event, &run.bound, &in_force, |satisfied| satisfied.contains(&true));
        }
        end = deadlines.iter().map(|(_, until)| (*until, DEADLINE)).max().unwrap_or(end);
        Match { run, start, end }
    }
}

/// The matches that `emit` keeps.
fn choose(emit: Emit, mut matches: Vec<Match<'_>>) -> Vec<Match<'_>> {
    // The sorts below are stable, so this order settles their ties.
    matches.sort_by_cached_key(|Match { run, .. }| {
        let aliases: Vec<_> = run.bound.iter().map(|(alias, _)| *alias).collect();
        (Reverse(run.indexes.len()), run.indexes.clone(), aliases)
    });
    match emit {
        Emit::All | Emit::Changes => matches.sort_by_key(|found| found.end),
        Emit::First => {
            matches.sort_by_key(|found| (found.start, found.end));
            matches.dedup_by_key(|found| found.start);
        }
        Emit::Latest => {
            matches.sort_by_key(|found| (found.end, Reverse(found.start)));
            matches.dedup_by_key(|found| found.end);
        }
        Emit::Disjoint => {
            matches.sort_by_key(|found| (found.end, found.start));
            let mut kept = BTreeMap::new();
            for found in matches {
                if kept.last_key_value().is_none_or(|(ended, _)| found.start > *ended) {
                    kept.insert(found.end, found);
                }
            }
            matches = kept.into_values().collect();
        }
    }
    matches
}
