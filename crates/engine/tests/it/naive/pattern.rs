//! Lists every match of a pattern among one key's events, and then lets `EMIT` choose.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::eval::Scope;
use super::{alerting, chance, reaches_confidence};
use crate::model::{Connector, Emit, Fact, Member, Repeat, SECOND, Subscription};

/// The most events that one key's search may look at.
const PATIENCE: usize = 1_000_000;

/// A time, and an index among the key's events. Deadlines come after every index.
type Position = (i64, usize);
const DEADLINE: usize = usize::MAX;

#[derive(Clone)]
struct Run<'a> {
    bound: Vec<(usize, &'a Fact)>,
    indexes: Vec<usize>,
    /// The `THEN NOT` steps since the last bound event.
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
    /// Those that its steps can meet, and those with the ones that only precede.
    events: &'a [&'a Fact],
    all: &'a [&'a Fact],
    patience: usize,
}

pub(super) fn rows(subscription: &Subscription, all: &[&Fact]) -> Option<Vec<Fact>> {
    let is_met = |event: &&Fact| {
        subscription
            .members()
            .any(|member| member.stream.name == event.stream && !event.foreign_to.contains(&member.alias))
    };
    let events = &all.iter().copied().filter(is_met).collect::<Vec<_>>();
    let matches = choose(subscription.emit, Search { subscription, events, all, patience: PATIENCE }.matches()?);
    let last_events: Vec<_> = matches.iter().map(|found| found.run.bound.last().unwrap().1).collect();
    let rows = matches.iter().enumerate().map(|(place, Match { run, end, .. })| {
        let scope = Scope { history: &last_events[..=place], bound: &run.bound, ..Scope::default() };
        let values = subscription.items.iter().map(|item| scope.value(item)).collect();
        let place = events.get(end.1).and_then(|event| event.place);
        Fact {
            stream: subscription.name.clone(),
            time: end.0,
            probability: run.probability,
            values,
            place,
            origin: events.get(end.1).and_then(|event| event.origin),
            ..Fact::default()
        }
    });
    Some(rows.collect())
}

impl<'a> Search<'a> {
    fn matches(mut self) -> Option<Vec<Match<'a>>> {
        let mut runs = vec![Run { bound: Vec::new(), indexes: Vec::new(), forbidden: Vec::new(), probability: 1.0 }];
        for step in &self.subscription.steps {
            if step.connector == Connector::ThenNot {
                runs.iter_mut().for_each(|run| run.forbidden.push(&step.members[0]));
                continue;
            }
            let times = if step.is_all_of { step.members.len() } else { 1 };
            let repeat = step.repeat.unwrap_or(Repeat { least: times, most: Some(times), is_consecutive: false });
            // After `count` turns, `runs` are those of the expansion with that many repeats.
            let (mut expansions, mut count) = (Vec::new(), 0);
            while !runs.is_empty() {
                if count >= repeat.least {
                    expansions.extend(runs.iter().cloned());
                }
                if Some(count) == repeat.most {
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

    /// The events after the last bound one, up to the deadline.
    fn ahead(&self, run: &Run<'_>) -> impl Iterator<Item = (usize, &'a Fact)> + use<'a> {
        let (next, deadline) = (run.indexes.last().map_or(0, |last| last + 1), self.deadline(run));
        self.events.iter().copied().enumerate().skip(next).take_while(move |(_, event)| event.time <= deadline)
    }

    /// Every way for the run to bind one more event, to the first of `open` that it satisfies.
    fn bind_one(&mut self, run: &Run<'a>, connector: Connector, open: &[&'a Member]) -> Option<Vec<Run<'a>>> {
        let connector = if run.bound.is_empty() { Connector::ThenAny } else { connector };
        let (mut longer, mut so_far) = (Vec::new(), run.probability);
        for (index, event) in self.ahead(run) {
            self.patience = self.patience.checked_sub(1)?;
            for (place, member) in open.iter().enumerate() {
                let is_first = |satisfied: &[bool]| satisfied.iter().position(|&is| is) == Some(place);
                let mut probability = so_far * chance::that(event, &run.bound, open, is_first);
                if run.bound.is_empty() {
                    probability *= alerting::unprecedented(self.subscription, self.all, (member.alias, event));
                }
                if reaches_confidence(self.subscription, probability) {
                    let bound = [&run.bound[..], &[(member.alias, event)]].concat();
                    let indexes = [&run.indexes[..], &[index]].concat();
                    longer.push(Run { bound, indexes, forbidden: Vec::new(), probability });
                }
            }
            let takers = if connector == Connector::Then { open } else { &[] };
            let is_harmful = |satisfied: &[bool]| connector == Connector::Next || satisfied.contains(&true);
            so_far *= 1.0 - chance::that(event, &run.bound, &[takers, &run.forbidden].concat(), is_harmful);
            if !reaches_confidence(self.subscription, so_far) {
                break;
            }
        }
        Some(longer)
    }

    fn finish(&self, mut run: Run<'a>) -> Match<'a> {
        let position = |index: usize| (self.events[index].time, index);
        let (start, mut end) = (position(run.indexes[0]), position(run.indexes[run.indexes.len() - 1]));
        let last = self.subscription.members().last().unwrap().alias;
        let deadline_of = |member: &Member| match self.subscription.alerting.lasts {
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
            run.probability *= 1.0 - chance::that(event, &run.bound, &in_force, |satisfied| satisfied.contains(&true));
        }
        end = deadlines.iter().map(|(_, until)| (*until, DEADLINE)).max().unwrap_or(end);
        Match { run, start, end }
    }
}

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
