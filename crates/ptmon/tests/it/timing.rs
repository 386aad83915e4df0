//! `TIMING` against its definition: every delay is tried for every missing event.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use fastrand::Rng;
use surmise_event::{Key, Timestamp, Value};
use surmise_lang::plan::{Output, Query};
use surmise_ptmon::{Judgement, Monitor, Verdict};

use crate::delays::{Stream, any_confidence};
use crate::program::{event, query, through_a_snapshot};

const WITHIN: i64 = 400;
const KEYS: i64 = 6;
const FAR: i64 = 1 << 40;

/// `late <= early + slack`.
struct Rule {
    early: usize,
    late: usize,
    slack: i64,
    confidence: f64,
}

#[derive(Clone, Copy)]
struct Sighting {
    time: i64,
    stream: usize,
    key: i64,
    n: i64,
    choice: usize,
}

struct Case {
    streams: Vec<Stream>,
    /// Each role's stream, and the least `n` that it takes.
    roles: Vec<(usize, i64)>,
    rules: Vec<Rule>,
    sightings: Vec<Sighting>,
    /// By rule, and the choices of its early and its late event.
    longest_gaps: HashMap<[usize; 3], i64>,
}

type Rows = BTreeMap<i64, Vec<(i64, Verdict)>>;

impl Case {
    fn any(seed: u64, may_vary: bool) -> Self {
        let dice = &mut Rng::with_seed(seed);
        let count = dice.usize(2..=if may_vary { 4 } else { 6 });
        let streams: Vec<_> = (0..dice.usize(count - 1..=count)).map(|_| Stream::any(dice, may_vary)).collect();
        let roles: Vec<_> = (0..count).map(|role| (role % streams.len(), dice.i64(0..2))).collect();
        // Rules and events lie around one schedule, so that all verdicts are common.
        let schedule: Vec<_> = (0..count).map(|_| dice.i64(0..250)).collect();
        let rules = (0..dice.usize(1..=2 * count)).map(|_| {
            let early = dice.usize(..count);
            let late = (early + dice.usize(1..count)) % count;
            let slack = schedule[late] - schedule[early] + dice.i64(-5..90);
            Rule { early, late, slack, confidence: any_confidence(dice) }
        });
        let (rules, mut sightings): (Vec<_>, Vec<_>) = (rules.collect(), Vec::new());
        for (key, start) in (0..KEYS).flat_map(|key| (0..3).map(move |turn| (key, turn * 600))) {
            let jitter = dice.choice([5, 30, 150]).unwrap();
            for (&(stream, _), planned) in roles.iter().zip(&schedule) {
                let (time, choice) =
                    (start + planned + dice.i64(0..jitter), dice.usize(..streams[stream].choices.len()));
                let sighting = Sighting { time, stream, key, n: dice.i64(0..12), choice };
                sightings.extend(std::iter::repeat_n(sighting, dice.choice([0, 1, 1, 1, 1, 1, 1, 1, 2]).unwrap()));
            }
        }
        sightings.sort_by_key(|sighting| (sighting.time, sighting.stream));
        let mut case = Self { streams, roles, rules, sightings, longest_gaps: HashMap::new() };
        for (index, rule) in case.rules.iter().enumerate() {
            for (early, late) in (0..case.choices(rule.early))
                .flat_map(|early| (0..case.choices(rule.late)).map(move |late| (early, late)))
                .collect::<Vec<_>>()
            {
                let gaps: Vec<_> = (-700..700).collect();
                let holding = gaps.partition_point(|&gap| case.chance(rule, [early, late], gap) >= rule.confidence);
                case.longest_gaps.insert([index, early, late], gaps[holding - 1]);
            }
        }
        case
    }

    fn choices(&self, role: usize) -> usize {
        self.streams[self.roles[role].0].choices.len()
    }

    fn chance(&self, rule: &Rule, [early, late]: [usize; 2], gap: i64) -> f64 {
        let law = |role: usize, choice: usize| &self.streams[self.roles[role].0].choices[choice].law;
        law(rule.late, late).no_later(law(rule.early, early), gap - rule.slack)
    }

    fn program(&self) -> String {
        let streams: String =
            self.streams.iter().enumerate().map(|(index, stream)| stream.declared(index, "")).collect();
        let roles = self
            .roles
            .iter()
            .enumerate()
            .map(|(role, (stream, least))| format!("s{stream} r{role} WHERE n >= {least}"));
        let signed = |length: i64| format!("{} {}us", if length < 0 { '-' } else { '+' }, length.abs());
        let rules =
            self.rules.iter().enumerate().map(|(index, Rule { early, late, slack, confidence })| match index % 2 {
                0 => format!("c{index}: r{late} <= r{early} {} CONFIDENCE {confidence}", signed(*slack)),
                _ => format!("c{index}: r{early} >= r{late} {} CONFIDENCE {confidence}", signed(-slack)),
            });
        let (roles, rules) = (roles.collect::<Vec<_>>().join(", "), rules.collect::<Vec<_>>().join(",\n"));
        format!("{streams}CREATE TIMING t AS FROM {roles} PARTITION BY k WITHIN {WITHIN}us REQUIRE {rules}")
    }

    fn roles_of(&self, sighting: &Sighting) -> impl Iterator<Item = usize> {
        (0..self.roles.len()).filter(|&role| self.roles[role].0 == sighting.stream && sighting.n >= self.roles[role].1)
    }

    /// The last instant from which some future detections satisfy these rules: under `-FAR / 2` if none do.
    fn last_hope(&self, known: &[Option<Sighting>], rules: std::ops::Range<usize>) -> i64 {
        let options = |role: usize| known[role].map_or(0..self.choices(role), |known| known.choice..known.choice + 1);
        let extended = |all: Vec<Vec<usize>>, role| {
            all.iter().flat_map(|start| options(role).map(move |choice| [&start[..], &[choice]].concat())).collect()
        };
        let with_delays = |choices: Vec<usize>| {
            // Bellman and Ford: the latest time of each role. A known one cannot give way.
            let mut latest: Vec<_> = known.iter().map(|known| known.map_or(FAR, |known| known.time)).collect();
            for _ in 0..=known.len() {
                let before = latest.clone();
                for index in rules.clone() {
                    let Rule { early, late, .. } = self.rules[index];
                    latest[late] =
                        latest[late].min(latest[early] + self.longest_gaps[&[index, choices[early], choices[late]]]);
                }
                let is_pushed =
                    known.iter().zip(&latest).any(|(known, &time)| known.is_some_and(|known| time < known.time));
                if latest == before && !is_pushed {
                    return known
                        .iter()
                        .zip(latest)
                        .filter(|(known, _)| known.is_none())
                        .map(|(_, time)| time)
                        .min()
                        .unwrap_or(FAR);
                }
            }
            -FAR
        };
        (0..known.len()).fold(vec![Vec::new()], extended).into_iter().map(with_delays).max().unwrap()
    }

    /// One key's instances: when each ends, and its roles after each of its events.
    fn instances(&self, key: i64) -> Vec<(i64, Vec<(i64, Known)>)> {
        let mut instances: Vec<(i64, Vec<(i64, Known)>)> = Vec::new();
        for sighting in
            self.sightings.iter().filter(|sighting| sighting.key == key && self.roles_of(sighting).count() > 0)
        {
            let open =
                instances.last().filter(|(ends, _)| sighting.time <= *ends).map(|(_, steps)| &steps[steps.len() - 1].1);
            let mut known = open.filter(|known| known.iter().any(Option::is_none)).cloned().unwrap_or_else(|| {
                instances.push((sighting.time + WITHIN, Vec::new()));
                vec![None; self.roles.len()]
            });
            if let Some(role) = self.roles_of(sighting).find(|&role| known[role].is_none()) {
                known[role] = Some(*sighting);
                instances.last_mut().unwrap().1.push((sighting.time, known));
            }
        }
        instances
    }

    /// The rows, if an instance is violated once `hope` is past.
    fn rows(&self, hope: impl Fn(&[Option<Sighting>]) -> i64) -> Rows {
        let row = |(ends, steps): (i64, Vec<(i64, Known)>)| {
            for (index, (now, known)) in steps.iter().enumerate() {
                let (hope, next) = (hope(known), steps.get(index + 1).map_or(ends + 1, |next| next.0));
                if hope < next {
                    return (hope.max(*now), self.violation(known, hope.max(*now)));
                }
                if known.iter().all(Option::is_some) {
                    return (*now, Verdict::Satisfied);
                }
            }
            (ends, Verdict::Unknown)
        };
        (0..KEYS).map(|key| (key, self.instances(key).into_iter().map(row).collect())).collect()
    }

    fn violation(&self, known: &[Option<Sighting>], now: i64) -> Verdict {
        // If an event brought it about, another of the same instant may yet meet a constraint.
        let passed = if self.last_hope(known, 0..self.rules.len()) < now { now - 1 } else { now };
        let constraint = (0..self.rules.len()).find(|&index| self.last_hope(known, index..index + 1) <= passed);
        let satisfaction = constraint.map(|index| &self.rules[index]).and_then(|rule| {
            let (early, late) = (known[rule.early]?, known[rule.late]?);
            Some(self.chance(rule, [early.choice, late.choice], late.time - early.time))
        });
        Verdict::Violated { constraint, satisfaction }
    }

    fn exact_rows(&self) -> Rows {
        self.rows(|known| self.last_hope(known, 0..self.rules.len()))
    }

    /// The monitor's rows. It goes through a snapshot now and then.
    fn run(&self, query: &Query) -> Rows {
        let (mut monitor, mut rows) = (Monitor::default(), (0..KEYS).map(|key| (key, Vec::new())).collect::<Rows>());
        let mut keep = |Judgement { key, time, verdict, .. }: Judgement<'_>| {
            rows.get_mut(&(key[0].position().unwrap() as i64)).unwrap().push((time.micros(), verdict));
        };
        for (offset, sighting @ &Sighting { time, stream, key, n, choice }) in self.sightings.iter().enumerate() {
            let values =
                [key, n].map(Value::Int).into_iter().chain(self.streams[stream].choices[choice].values.clone());
            if let Some(role) = self.roles_of(sighting).next() {
                monitor.take(
                    query,
                    &Key::from([Value::Int(key)]),
                    role,
                    &event(stream, offset, time, values),
                    &mut keep,
                );
            }
            if offset % 16 == 0 {
                monitor = through_a_snapshot(&monitor);
            }
        }
        monitor.advance(query, Timestamp::END, &mut keep);
        assert_eq!((monitor.held(), monitor.next_due()), (0, None));
        rows
    }
}

type Known = Vec<Option<Sighting>>;

/// The cases that are accepted. One is refused only if no events at all could satisfy it.
fn cases(seeds: std::ops::Range<u64>, may_vary: bool) -> impl Iterator<Item = (u64, Case, Query)> {
    seeds.filter_map(move |seed| {
        let case = Case::any(seed, may_vary);
        let can_hold = case.last_hope(&vec![None; case.roles.len()], 0..case.rules.len()) > -FAR;
        match query(&case.program()) {
            Ok(query) => {
                assert!(can_hold || may_vary, "seed {seed} can never hold");
                Some((seed, case, query))
            }
            Err(cause) => {
                assert!(!can_hold && cause.contains("can never hold together"), "seed {seed}: {cause}");
                None
            }
        }
    })
}

fn agree(one: (i64, Verdict), other: (i64, Verdict)) -> bool {
    let parts = |(time, verdict)| match verdict {
        Verdict::Violated { constraint, satisfaction: Some(chance) } => {
            (time, Verdict::Violated { constraint, satisfaction: Some(0.0) }, chance)
        }
        _ => (time, verdict, 0.0),
    };
    let (one, other) = (parts(one), parts(other));
    (one.0, one.1) == (other.0, other.1) && (one.2 - other.2).abs() < 1e-6
}

fn side_by_side(one: Rows, other: Rows) -> impl Iterator<Item = ((i64, Verdict), (i64, Verdict))> {
    one.into_values().zip(other.into_values()).flat_map(|(one, other)| {
        assert_eq!(one.len(), other.len(), "each instance has exactly one row");
        one.into_iter().zip(other)
    })
}

fn kind(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Satisfied => "satisfied",
        Verdict::Unknown => "unknown",
        Verdict::Violated { constraint: None, .. } => "implied",
        Verdict::Violated { satisfaction: None, .. } => "missing",
        Verdict::Violated { .. } => "improbable",
    }
}

#[track_caller]
fn assert_all_kinds_are_common(kinds: &BTreeMap<&str, usize>) {
    assert!(kinds.len() == 5 && kinds.values().all(|&count| count > 200), "{kinds:?}");
}

#[test]
fn with_fixed_delays_every_verdict_comes_at_its_very_instant() {
    let mut kinds = BTreeMap::new();
    for (seed, case, query) in cases(0..1_000, false) {
        for (found, wanted) in side_by_side(case.run(&query), case.exact_rows()) {
            assert!(agree(found, wanted), "seed {seed}: {found:?} for {wanted:?}\n{}", case.program());
            *kinds.entry(kind(found.1)).or_default() += 1;
        }
    }
    assert_all_kinds_are_common(&kinds);
}

#[test]
fn no_instance_is_violated_while_a_later_event_could_satisfy_it() {
    let (mut kinds, mut later) = (BTreeMap::new(), 0);
    for (seed, case, query) in cases(0..500, true) {
        for (found, exact) in side_by_side(case.run(&query), case.exact_rows()) {
            let is_sound = match (found.1, exact.1) {
                (Verdict::Violated { .. } | Verdict::Unknown, Verdict::Violated { .. }) => found.0 >= exact.0,
                _ => found == exact,
            };
            assert!(is_sound, "seed {seed}: {found:?} for {exact:?}\n{}", case.program());
            *kinds.entry(kind(found.1)).or_default() += 1;
            later += usize::from(found.0 > exact.0);
        }
    }
    assert_all_kinds_are_common(&kinds);
    assert!(later * 4 < kinds.values().sum(), "{later} of {kinds:?} came later than they could have");
}

#[test]
fn no_violation_comes_later_than_that_of_one_constraint_alone() {
    // The most favourable histogram that an event can bring is a limit, which none of the choices is.
    for (seed, case, query) in cases(0..400, true).filter(|(_, case, _)| !case.program().contains("(lag")) {
        let alone =
            |known: &[_]| (0..case.rules.len()).map(|index| case.last_hope(known, index..index + 1)).min().unwrap();
        for (found, wanted) in side_by_side(case.run(&query), case.rows(alone)) {
            let is_in_time = if case.rules.len() == 1 { agree(found, wanted) } else { found.0 <= wanted.0 };
            assert!(is_in_time, "seed {seed}: {found:?} for {wanted:?}\n{}", case.program());
        }
    }
}

#[test]
fn pruning_changes_no_row() {
    let mut pruned = 0;
    for (seed, case, mut query) in cases(1_000..1_600, true) {
        let rows = case.run(&query);
        let Output::Timing(timing) = &mut Arc::get_mut(&mut query.template).unwrap().output else { unreachable!() };
        pruned += timing.edges.iter_mut().filter_map(|edge| edge.pruned.take()).count();
        assert_eq!(rows, case.run(&query), "seed {seed}\n{}", case.program());
    }
    assert!(pruned > 500, "only {pruned} edges were pruned");
}
