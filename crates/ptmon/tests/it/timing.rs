//! Checks `TIMING` against its definition, with a reference evaluator that tries every delay for every missing event.
//! Times are microseconds.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use fastrand::Rng;
use surmise_event::{Key, Timestamp, Value};
use surmise_lang::plan::{Output, Query};
use surmise_ptmon::{InstanceVerdict, TimingMonitor, Verdict};

use crate::delays::{TestStream, random_confidence};
use crate::program::{event, query, snapshot_and_restore};

const WITHIN: i64 = 400;
const KEYS: i64 = 6;
/// A time that stands for infinity.
const INFINITY: i64 = 1 << 40;

/// The constraint `late <= early + slack`, where `early` and `late` are indexes of roles.
struct Constraint {
    early: usize,
    late: usize,
    slack: i64,
    confidence: f64,
}

/// An event of a test case.
#[derive(Clone, Copy)]
struct TestEvent {
    time: i64,
    stream: usize,
    key: i64,
    /// The value that the roles' conditions test.
    n: i64,
    /// The index of the event's delay among its stream's choices.
    choice: usize,
}

/// A random `TIMING` and its events.
struct Case {
    streams: Vec<TestStream>,
    /// Each role's stream, and the min `n` that the role accepts.
    roles: Vec<(usize, i64)>,
    constraints: Vec<Constraint>,
    test_events: Vec<TestEvent>,
    /// The max gap at which a constraint holds, by the constraint's index and the delay choices of its early and late
    /// event.
    max_gaps: HashMap<[usize; 3], i64>,
}

/// For each key, the time and verdict of each instance.
type Rows = BTreeMap<i64, Vec<(i64, Verdict)>>;

impl Case {
    /// Only with `may_vary` can the events of one stream have different delays.
    fn random(seed: u64, may_vary: bool) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let count = rng.usize(2..=if may_vary { 4 } else { 6 });
        let streams: Vec<_> = (0..rng.usize(count - 1..=count)).map(|_| TestStream::random(rng, may_vary)).collect();
        let roles: Vec<_> = (0..count).map(|role| (role % streams.len(), rng.i64(0..2))).collect();
        // Constraints and events are both drawn around one schedule, so that every verdict is common.
        let schedule: Vec<_> = (0..count).map(|_| rng.i64(0..250)).collect();
        let constraints = (0..rng.usize(1..=2 * count)).map(|_| {
            let early = rng.usize(..count);
            let late = (early + rng.usize(1..count)) % count;
            let slack = schedule[late] - schedule[early] + rng.i64(-5..90);
            Constraint { early, late, slack, confidence: random_confidence(rng) }
        });
        let constraints: Vec<_> = constraints.collect();
        let mut test_events = Vec::new();
        for (key, start) in (0..KEYS).flat_map(|key| (0..3).map(move |turn| (key, turn * 600))) {
            let jitter = rng.choice([5, 30, 150]).unwrap();
            for (&(stream, _), planned) in roles.iter().zip(&schedule) {
                let time = start + planned + rng.i64(0..jitter);
                let choice = rng.usize(..streams[stream].choices.len());
                let test_event = TestEvent { time, stream, key, n: rng.i64(0..12), choice };
                test_events.extend(std::iter::repeat_n(test_event, rng.choice([0, 1, 1, 1, 1, 1, 1, 1, 2]).unwrap()));
            }
        }
        test_events.sort_by_key(|test_event| (test_event.time, test_event.stream));
        let mut case = Self { streams, roles, constraints, test_events, max_gaps: HashMap::new() };
        for (index, constraint) in case.constraints.iter().enumerate() {
            for early in 0..case.choice_count(constraint.early) {
                for late in 0..case.choice_count(constraint.late) {
                    let gaps: Vec<_> = (-700..700).collect();
                    let holding = gaps.partition_point(|&gap| {
                        case.probability(constraint, [early, late], gap) >= constraint.confidence
                    });
                    case.max_gaps.insert([index, early, late], gaps[holding - 1]);
                }
            }
        }
        case
    }

    /// How many different delays an event in this role can have.
    fn choice_count(&self, role: usize) -> usize {
        self.streams[self.roles[role].0].choices.len()
    }

    /// The constraint's probability when its events have these delay choices, and are detected `gap` apart.
    fn probability(&self, constraint: &Constraint, [early, late]: [usize; 2], gap: i64) -> f64 {
        let distribution = |role: usize, choice: usize| &self.streams[self.roles[role].0].choices[choice].distribution;
        distribution(constraint.late, late)
            .probability_no_later(distribution(constraint.early, early), gap - constraint.slack)
    }

    fn program(&self) -> String {
        let streams: String =
            self.streams.iter().enumerate().map(|(index, stream)| stream.declaration(index, "")).collect();
        let roles =
            self.roles.iter().enumerate().map(|(role, (stream, min))| format!("s{stream} r{role} WHERE n >= {min}"));
        let signed = |length: i64| format!("{} {}us", if length < 0 { '-' } else { '+' }, length.abs());
        let constraints = self.constraints.iter().enumerate().map(
            |(index, Constraint { early, late, slack, confidence })| match index % 2 {
                0 => format!("c{index}: r{late} <= r{early} {} CONFIDENCE {confidence}", signed(*slack)),
                _ => format!("c{index}: r{early} >= r{late} {} CONFIDENCE {confidence}", signed(-slack)),
            },
        );
        let roles = roles.collect::<Vec<_>>().join(", ");
        let constraints = constraints.collect::<Vec<_>>().join(",\n");
        format!("{streams}CREATE TIMING t AS FROM {roles} PARTITION BY k WITHIN {WITHIN}us REQUIRE {constraints}")
    }

    /// The roles that the event satisfies.
    fn roles_of(&self, test_event: &TestEvent) -> impl Iterator<Item = usize> {
        (0..self.roles.len())
            .filter(|&role| self.roles[role].0 == test_event.stream && test_event.n >= self.roles[role].1)
    }

    /// The latest time by which the next missing event must be detected, for the constraints in this range to hold with
    /// some choice of delays. It is `-INFINITY` if no times make them hold, and at most `INFINITY`.
    fn exact_deadline(&self, known: &[Option<TestEvent>], constraints: std::ops::Range<usize>) -> i64 {
        // Every combination of delay choices is tried. A known event has only its own choice.
        let options =
            |role: usize| known[role].map_or(0..self.choice_count(role), |known| known.choice..known.choice + 1);
        let extended = |all: Vec<Vec<usize>>, role| {
            all.iter().flat_map(|start| options(role).map(move |choice| [&start[..], &[choice]].concat())).collect()
        };
        let with_delays = |choices: Vec<usize>| {
            // Bellman-Ford gives the latest possible time of each role. A known role's time must not move.
            let mut latest: Vec<_> = known.iter().map(|known| known.map_or(INFINITY, |known| known.time)).collect();
            for _ in 0..=known.len() {
                let before = latest.clone();
                for index in constraints.clone() {
                    let Constraint { early, late, .. } = self.constraints[index];
                    latest[late] =
                        latest[late].min(latest[early] + self.max_gaps[&[index, choices[early], choices[late]]]);
                }
                let moves_a_known_role =
                    known.iter().zip(&latest).any(|(known, &time)| known.is_some_and(|known| time < known.time));
                if latest == before && !moves_a_known_role {
                    return known
                        .iter()
                        .zip(latest)
                        .filter(|(known, _)| known.is_none())
                        .map(|(_, time)| time)
                        .min()
                        .unwrap_or(INFINITY);
                }
            }
            -INFINITY
        };
        (0..known.len()).fold(vec![Vec::new()], extended).into_iter().map(with_delays).max().unwrap()
    }

    /// Splits one key's events into instances.
    fn instances(&self, key: i64) -> Vec<Instance> {
        let mut instances: Vec<Instance> = Vec::new();
        for test_event in
            self.test_events.iter().filter(|test_event| test_event.key == key && self.roles_of(test_event).count() > 0)
        {
            let open = instances
                .last()
                .filter(|last| test_event.time <= last.expires_at)
                .map(|Instance { steps, .. }| &steps[steps.len() - 1].1);
            let mut known = open.filter(|known| known.iter().any(Option::is_none)).cloned().unwrap_or_else(|| {
                instances.push(Instance { expires_at: test_event.time + WITHIN, steps: Vec::new() });
                vec![None; self.roles.len()]
            });
            if let Some(role) = self.roles_of(test_event).find(|&role| known[role].is_none()) {
                known[role] = Some(*test_event);
                instances.last_mut().unwrap().steps.push((test_event.time, known));
            }
        }
        instances
    }

    /// The expected rows, if an instance is violated once the time that `deadline` gives for its roles has passed.
    fn rows(&self, deadline: impl Fn(&[Option<TestEvent>]) -> i64) -> Rows {
        let row = |Instance { expires_at, steps }| {
            for (index, (now, known)) in steps.iter().enumerate() {
                let deadline = deadline(known);
                let next = steps.get(index + 1).map_or(expires_at + 1, |next| next.0);
                if deadline < next {
                    return (deadline.max(*now), self.violation(known, deadline.max(*now)));
                }
                if known.iter().all(Option::is_some) {
                    return (*now, Verdict::Satisfied);
                }
            }
            (expires_at, Verdict::Unknown)
        };
        (0..KEYS).map(|key| (key, self.instances(key).into_iter().map(row).collect())).collect()
    }

    /// The verdict of an instance that is found to be violated at the time `now`.
    fn violation(&self, known: &[Option<TestEvent>], now: i64) -> Verdict {
        // If an event caused the violation, another event with the same time may still meet a constraint.
        let passed = if self.exact_deadline(known, 0..self.constraints.len()) < now { now - 1 } else { now };
        let constraint =
            (0..self.constraints.len()).find(|&index| self.exact_deadline(known, index..index + 1) <= passed);
        let satisfaction = constraint.map(|index| &self.constraints[index]).and_then(|constraint| {
            let early = known[constraint.early]?;
            let late = known[constraint.late]?;
            Some(self.probability(constraint, [early.choice, late.choice], late.time - early.time))
        });
        Verdict::Violated { constraint, satisfaction }
    }

    /// The expected rows, if every violation is found at the earliest possible time.
    fn exact_rows(&self) -> Rows {
        self.rows(|known| self.exact_deadline(known, 0..self.constraints.len()))
    }

    /// The rows that the monitor gives. It is restored from a snapshot after every sixteenth event.
    fn run(&self, query: &Query) -> Rows {
        let mut monitor = TimingMonitor::default();
        let mut rows = (0..KEYS).map(|key| (key, Vec::new())).collect::<Rows>();
        let mut collect = |InstanceVerdict { key, time, verdict, .. }: InstanceVerdict<'_>| {
            rows.get_mut(&(key[0].as_f64().unwrap() as i64)).unwrap().push((time.micros(), verdict));
        };
        for (offset, test_event @ &TestEvent { time, stream, key, n, choice }) in self.test_events.iter().enumerate() {
            let values =
                [key, n].map(Value::Int).into_iter().chain(self.streams[stream].choices[choice].values.clone());
            if let Some(role) = self.roles_of(test_event).next() {
                monitor.process(
                    query,
                    &Key::from([Value::Int(key)]),
                    role,
                    &event(stream, offset, time, values),
                    &mut collect,
                );
            }
            if offset % 16 == 0 {
                monitor = snapshot_and_restore(&monitor);
            }
        }
        monitor.advance(query, Timestamp::END, &mut collect);
        assert_eq!((monitor.state_size(), monitor.next_due()), (0, None));
        rows
    }
}

/// The event in each role of an instance, if the role is filled.
type FilledRoles = Vec<Option<TestEvent>>;

/// An instance, as the reference evaluator sees it.
struct Instance {
    /// The last time that is inside its `WITHIN`.
    expires_at: i64,
    /// For each of its events, the event's time and the roles after it.
    steps: Vec<(i64, FilledRoles)>,
}

/// The cases that the checker accepts, with their seeds. Asserts that it refuses only those that no events could
/// satisfy.
fn cases(seeds: std::ops::Range<u64>, may_vary: bool) -> impl Iterator<Item = (u64, Case, Query)> {
    seeds.filter_map(move |seed| {
        let case = Case::random(seed, may_vary);
        let can_hold = case.exact_deadline(&vec![None; case.roles.len()], 0..case.constraints.len()) > -INFINITY;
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

/// Whether two rows are equal, apart from rounding in their probabilities.
fn agree(one: (i64, Verdict), other: (i64, Verdict)) -> bool {
    let parts = |(time, verdict)| match verdict {
        Verdict::Violated { constraint, satisfaction: Some(probability) } => {
            (time, Verdict::Violated { constraint, satisfaction: Some(0.0) }, probability)
        }
        _ => (time, verdict, 0.0),
    };
    let one = parts(one);
    let other = parts(other);
    (one.0, one.1) == (other.0, other.1) && (one.2 - other.2).abs() < 1e-6
}

/// Pairs the rows of the same instances.
fn side_by_side(one: Rows, other: Rows) -> impl Iterator<Item = ((i64, Verdict), (i64, Verdict))> {
    one.into_values().zip(other.into_values()).flat_map(|(one, other)| {
        assert_eq!(one.len(), other.len(), "each instance has exactly one row");
        one.into_iter().zip(other)
    })
}

/// Classifies a verdict, so that a test can assert that it has met every kind.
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
fn with_fixed_delays_every_verdict_comes_at_the_exact_time() {
    let mut kinds = BTreeMap::new();
    for (seed, case, query) in cases(0..1_000, false) {
        for (actual, expected) in side_by_side(case.run(&query), case.exact_rows()) {
            assert!(agree(actual, expected), "seed {seed}: {actual:?} for {expected:?}\n{}", case.program());
            *kinds.entry(kind(actual.1)).or_default() += 1;
        }
    }
    assert_all_kinds_are_common(&kinds);
}

#[test]
fn no_instance_is_violated_while_a_later_event_could_satisfy_it() {
    let mut kinds = BTreeMap::new();
    let mut later = 0;
    for (seed, case, query) in cases(0..500, true) {
        for (actual, exact) in side_by_side(case.run(&query), case.exact_rows()) {
            let is_sound = match (actual.1, exact.1) {
                (Verdict::Violated { .. } | Verdict::Unknown, Verdict::Violated { .. }) => actual.0 >= exact.0,
                _ => actual == exact,
            };
            assert!(is_sound, "seed {seed}: {actual:?} for {exact:?}\n{}", case.program());
            *kinds.entry(kind(actual.1)).or_default() += 1;
            later += usize::from(actual.0 > exact.0);
        }
    }
    assert_all_kinds_are_common(&kinds);
    assert!(later * 4 < kinds.values().sum(), "{later} of {kinds:?} came later than they could have");
}

#[test]
fn no_violation_comes_later_than_that_of_one_constraint_alone() {
    // Streams whose events bring their own histograms are left out. The most favourable such histogram is a limit,
    // which is not among the choices.
    for (seed, case, query) in cases(0..400, true).filter(|(_, case, _)| !case.program().contains("(lag")) {
        let alone = |known: &[_]| {
            (0..case.constraints.len()).map(|index| case.exact_deadline(known, index..index + 1)).min().unwrap()
        };
        for (actual, expected) in side_by_side(case.run(&query), case.rows(alone)) {
            let is_in_time = if case.constraints.len() == 1 { agree(actual, expected) } else { actual.0 <= expected.0 };
            assert!(is_in_time, "seed {seed}: {actual:?} for {expected:?}\n{}", case.program());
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
