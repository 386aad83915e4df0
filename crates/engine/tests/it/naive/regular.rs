//! The naive evaluator of patterns with sequences, `GREEDY`, `UNTIL`, `NEXT NOT`, `GAP`, optional first steps and `EMIT
//! SKIP`. It follows the manual's rules over one key's certain events, and lists every match.

use std::cmp::Reverse;

/// An event's `id` is its place among the events of all worlds.
#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub(crate) id: usize,
    pub(crate) millis: i64,
    pub(crate) x: i64,
}

#[derive(Clone, Copy)]
pub(crate) enum Test {
    Between(i64, i64),
    NotBelowPrevious,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Connector {
    Next,
    Then,
    ThenAny,
}

#[derive(Clone, Copy)]
pub(crate) struct Repeat {
    pub(crate) min: usize,
    pub(crate) max: Option<usize>,
    pub(crate) joined_by: Option<Connector>,
    pub(crate) is_greedy: bool,
    pub(crate) until: Option<Test>,
}

pub(crate) enum Body {
    Step { alias: usize, test: Test, gap: Option<i64> },
    Sequence(Vec<Element>),
}

pub(crate) enum Element {
    ThenNot(Test),
    NextNot(Test),
    /// The connector of the first element of a pattern or a sequence is not used.
    Binds(Connector, Body, Option<Repeat>),
}

#[derive(Clone, Copy)]
pub(crate) enum Emit {
    All,
    First,
    Latest,
    Disjoint,
    PastLast,
    ToFirst(usize),
    ToLast(usize),
}

/// Something that applies from a run's last bound event to its next.
#[derive(Clone)]
struct Ban {
    test: Test,
    /// Whether an event that satisfies it cannot be bound either.
    vetoes: bool,
    is_for_next_event: bool,
    is_greed: bool,
    /// An event that satisfies one of these ends the ban.
    lifted_by: Vec<Test>,
}

#[derive(Clone, Default)]
struct Run {
    /// Each bound event's alias and index.
    bound: Vec<(usize, usize)>,
    bans: Vec<Ban>,
    /// The `UNTIL` of each repeat that the run is in, with the number of events that were bound before that began.
    untils: Vec<(Test, usize)>,
}

struct Search<'a> {
    events: &'a [Event],
    within: i64,
}

impl Search<'_> {
    fn holds(&self, test: Test, run: &Run, event: &Event) -> bool {
        match test {
            Test::Between(low, high) => (low..=high).contains(&event.x),
            Test::NotBelowPrevious => run.bound.last().is_some_and(|&(_, last)| event.x >= self.events[last].x),
        }
    }

    /// The events that the run can still meet, with their indexes.
    fn ahead(&self, run: &Run) -> impl Iterator<Item = (usize, &Event)> + use<'_> {
        let deadline = run.bound.first().map_or(i64::MAX, |&(_, first)| self.events[first].millis + self.within);
        let next = run.bound.last().map_or(0, |(_, last)| last + 1);
        self.events.iter().enumerate().skip(next).take_while(move |(_, event)| event.millis <= deadline)
    }

    fn elements(&self, elements: &[Element], entry: Connector, mut runs: Vec<Run>) -> Vec<Run> {
        for (index, element) in elements.iter().enumerate() {
            let mut ban = |test, is_next| {
                let ban =
                    Ban { test, vetoes: is_next, is_for_next_event: is_next, is_greed: false, lifted_by: Vec::new() };
                runs.iter_mut().filter(|run| !run.bound.is_empty()).for_each(|run| run.bans.push(ban.clone()));
            };
            match element {
                Element::ThenNot(test) => ban(*test, false),
                Element::NextNot(test) => ban(*test, true),
                Element::Binds(connector, body, repeat) => {
                    let once = Repeat { min: 1, max: Some(1), joined_by: None, is_greedy: false, until: None };
                    runs = self.repeat(body, if index == 0 { entry } else { *connector }, repeat.unwrap_or(once), runs);
                }
            }
        }
        runs
    }

    fn repeat(&self, body: &Body, entry: Connector, repeat: Repeat, mut runs: Vec<Run>) -> Vec<Run> {
        runs.iter_mut().for_each(|run| run.untils.extend(repeat.until.map(|test| (test, run.bound.len()))));
        let mut done = Vec::new();
        for count in 0..=self.events.len() {
            let connector = repeat.joined_by.filter(|_| count > 0).unwrap_or(entry);
            for mut run in runs.iter().filter(|_| count >= repeat.min).cloned() {
                if let Body::Step { test, .. } = *body
                    && repeat.is_greedy
                    && repeat.max != Some(count)
                {
                    let lifted_by = run.untils.iter().map(|(test, _)| *test).collect();
                    let is_for_next_event = connector == Connector::Next;
                    run.bans.push(Ban { test, vetoes: true, is_for_next_event, is_greed: true, lifted_by });
                }
                run.untils.truncate(run.untils.len() - usize::from(repeat.until.is_some()));
                done.push(run);
            }
            if repeat.max == Some(count) {
                break;
            }
            runs = match *body {
                Body::Step { alias, test, gap } => {
                    runs.into_iter().flat_map(|run| self.bind(run, connector, (alias, test, gap))).collect()
                }
                Body::Sequence(ref elements) => self.sequence(elements, [entry, connector], runs),
            };
        }
        done
    }

    /// One turn of a sequence. The first step has the sequence's connector as its own, but is reached by `connector`.
    fn sequence(&self, elements: &[Element], [own, connector]: [Connector; 2], runs: Vec<Run>) -> Vec<Run> {
        let Element::Binds(_, body, repeat) = &elements[0] else { unreachable!("a sequence begins by binding") };
        let once = Repeat { min: 1, max: Some(1), joined_by: None, is_greedy: false, until: None };
        let repeat = repeat.unwrap_or(once);
        let runs = self.repeat(body, connector, Repeat { joined_by: repeat.joined_by.or(Some(own)), ..repeat }, runs);
        let Some(Element::Binds(second, ..)) = elements.get(1) else { return self.elements(&elements[1..], own, runs) };
        self.elements(&elements[1..], *second, runs)
    }

    /// Every way for the run to bind one more event.
    fn bind(&self, mut run: Run, connector: Connector, (alias, test, gap): (usize, Test, Option<i64>)) -> Vec<Run> {
        let mut longer = Vec::new();
        let last_time = run.bound.last().map(|&(_, last)| self.events[last].millis);
        for (index, event) in self.ahead(&run) {
            let holds = |test: &Test| self.holds(*test, &run, event);
            let in_force = Vec::from_iter(run.bans.iter().filter(|ban| !ban.lifted_by.iter().any(holds)).cloned());
            let broken = || in_force.iter().filter(|ban| holds(&ban.test) && (ban.is_greed || last_time.is_some()));
            let met_untils = || run.untils.iter().filter(|(test, _)| holds(test));
            let satisfies = holds(&test) && gap.zip(last_time).is_none_or(|(gap, last)| event.millis - last <= gap);
            if satisfies && !broken().any(|ban| ban.vetoes) && met_untils().next().is_none() {
                let bound = [&run.bound[..], &[(alias, index)]].concat();
                longer.push(Run { bound, bans: Vec::new(), untils: run.untils.clone() });
            }
            if last_time.is_none() {
                continue;
            }
            let is_taken = connector == Connector::Next || connector == Connector::Then && satisfies;
            if is_taken || broken().next().is_some() || met_untils().any(|(_, before)| run.bound.len() > *before) {
                break;
            }
            run.bans = in_force.into_iter().filter(|ban| !ban.is_for_next_event).collect();
        }
        longer
    }

    /// When the run's match ends, as a time and an index that is past all events for a deadline.
    fn end(&self, run: &Run) -> Option<(i64, usize)> {
        let (first, last) = (run.bound[0].1, run.bound[run.bound.len() - 1].1);
        if run.bans.is_empty() {
            return Some((self.events[last].millis, last));
        }
        let is_broken = self.ahead(run).any(|(_, event)| run.bans.iter().any(|ban| self.holds(ban.test, run, event)));
        (!is_broken).then_some((self.events[first].millis + self.within, usize::MAX))
    }
}

/// The matches that `emit` keeps. Each lists its events' aliases and ids.
pub(crate) fn matches(pattern: &[Element], within: i64, emit: Emit, events: &[Event]) -> Vec<Vec<(usize, usize)>> {
    let search = Search { events, within };
    let runs = search.elements(pattern, Connector::Then, vec![Run::default()]);
    let mut all =
        Vec::from_iter(runs.into_iter().filter_map(|run| Some((run.bound[0].1, search.end(&run)?, run.bound))));
    all.sort_by_cached_key(|(_, _, bound)| {
        let (aliases, indexes): (Vec<_>, Vec<_>) = bound.iter().copied().unzip();
        (Reverse(bound.len()), indexes, aliases)
    });
    // An optional sequence of optional steps binds nothing in two ways, which are one match.
    all.dedup();
    let mut first_kept = 0;
    match emit {
        Emit::All => {}
        Emit::Latest => {
            all.sort_by_key(|(start, end, _)| (*end, Reverse(*start)));
            all.dedup_by_key(|(_, end, _)| *end);
        }
        Emit::Disjoint => {
            let mut last_end = None;
            all.sort_by_key(|(start, end, _)| (*end, *start));
            all.retain(|(start, end, _)| {
                last_end < Some((events[*start].millis, *start)) && last_end.insert(*end) == end
            });
        }
        Emit::First | Emit::PastLast | Emit::ToFirst(_) | Emit::ToLast(_) => {
            all.sort_by_key(|(start, end, _)| (*start, *end));
            all.dedup_by_key(|(start, ..)| *start);
            all.retain(|(start, _, bound)| {
                let of =
                    |wanted: usize| bound.iter().filter(move |(alias, _)| *alias == wanted).map(|(_, index)| *index);
                let target = match emit {
                    Emit::PastLast => bound.last().map(|(_, last)| last + 1),
                    Emit::ToFirst(alias) => of(alias).min(),
                    Emit::ToLast(alias) => of(alias).max(),
                    _ => None,
                };
                let is_kept = *start >= first_kept;
                first_kept = target.filter(|_| is_kept).unwrap_or(first_kept);
                is_kept
            });
        }
    }
    all.into_iter()
        .map(|(.., bound)| bound.into_iter().map(|(alias, index)| (alias, events[index].id)).collect())
        .collect()
}
