//! Tests `MATCH_RECOGNIZE`. Random patterns are compared with a matcher that backtracks, as the standard describes it.

use fastrand::Rng;
use serde_json::{Value as Json, json};
use surmise_engine::{Budget, Overrun, Watermarks};
use surmise_event::Timestamp;

use crate::harness::{Harness, advance_fully};

const VARIABLES: [&str; 3] = ["A", "B", "C"];

enum Regular {
    Variable(usize),
    Start,
    End,
    Sequence(Vec<Regular>),
    Either(Box<[Regular; 2]>),
    Permutation(Box<[Regular; 2]>),
    Repeat(Box<Regular>, u32, Option<u32>, bool),
}

impl Regular {
    fn random(rng: &mut Rng, depth: u8) -> Self {
        let part = |rng: &mut Rng| Self::random(rng, depth - 1);
        match if depth == 0 { 0 } else { rng.u8(0..14) } {
            0..3 => Self::Variable(rng.usize(0..3)),
            3 if rng.u8(0..3) == 0 => {
                if rng.bool() {
                    Self::Start
                } else {
                    Self::End
                }
            }
            3..6 => Self::Sequence(vec![part(rng), part(rng)]),
            6..8 => Self::Either(Box::new([part(rng), part(rng)])),
            8 => Self::Permutation(Box::new([part(rng), part(rng)])),
            _ => {
                // A loop whose body may take no row is left to the conformance cases.
                let body = Self::Sequence(vec![Self::Variable(rng.usize(0..3)), part(rng)]);
                let body = if rng.bool() { body } else { Self::Variable(rng.usize(0..3)) };
                let min = rng.u32(0..3);
                Self::Repeat(Box::new(body), min, rng.bool().then(|| min + rng.u32(1..3)), rng.u8(0..3) > 0)
            }
        }
    }

    fn text(&self) -> String {
        match self {
            Self::Variable(variable) => VARIABLES[*variable].to_owned(),
            Self::Start => "^".to_owned(),
            Self::End => "$".to_owned(),
            Self::Sequence(parts) => format!("({})", Vec::from_iter(parts.iter().map(Self::text)).join(" ")),
            Self::Either(parts) => format!("({} | {})", parts[0].text(), parts[1].text()),
            Self::Permutation(parts) => format!("PERMUTE({}, {})", parts[0].text(), parts[1].text()),
            Self::Repeat(body, min, max, is_greedy) => {
                let max = max.map_or(String::new(), |max| max.to_string());
                format!("({}{{{min},{max}}}{})", body.text(), if *is_greedy { "" } else { "?" })
            }
        }
    }
}

/// A row being tested: the partition's values, the match's first row, and the variables of the match's rows so far.
struct Tested<'a> {
    values: &'a [i64],
    start: usize,
    labels: &'a [usize],
}

impl Tested<'_> {
    fn x(&self, shift: isize) -> Option<i64> {
        self.values.get((self.start + self.labels.len() - 1).checked_add_signed(shift)?).copied()
    }

    fn of(&self, variable: usize) -> Vec<i64> {
        let rows = self.labels.iter().zip(&self.values[self.start..]);
        rows.filter(|(label, _)| **label == variable).map(|(_, x)| *x).collect()
    }
}

type Condition = (&'static str, fn(&Tested<'_>) -> bool);

const CONDITIONS: [Condition; 12] = [
    ("x >= 1", |it| it.x(0) >= Some(1)),
    ("x <= 3", |it| it.x(0) <= Some(3)),
    ("x = 0", |it| it.x(0) == Some(0)),
    ("x < 9", |_| true),
    ("x >= 2 AND x <= FIRST(x)", |it| it.x(0) >= Some(2) && it.x(0) <= Some(it.values[it.start])),
    ("x >= PREV(x)", |it| it.x(-1).is_some() && it.x(0) >= it.x(-1)),
    ("x <> PREV(x, 2)", |it| it.x(-2).is_some() && it.x(0) != it.x(-2)),
    ("x > 0 AND x <= NEXT(x)", |it| it.x(0) > Some(0) && it.x(0) <= it.x(1)),
    ("COALESCE(SUM(A.x), 0) % 3 <> 1", |it| it.of(0).iter().sum::<i64>() % 3 != 1),
    ("x IS DISTINCT FROM LAST(B.x, 1)", |it| it.x(0) != it.of(1).iter().rev().nth(1).copied()),
    ("PREV(CLASSIFIER()) IS DISTINCT FROM 'A'", |it| it.labels.iter().rev().nth(1) != Some(&0)),
    ("COUNT(C.*) < 3", |it| it.of(2).len() < 3),
];

/// Finds the first match at one start, by trying every way in order of preference.
struct Backtracker<'a> {
    conditions: [Condition; 3],
    values: &'a [i64],
    start: usize,
    /// The first row that is too late for the match.
    limit: usize,
}

type Rest<'a> = &'a dyn Fn(&mut Vec<usize>) -> bool;

impl Backtracker<'_> {
    /// Whether `part` and then `rest` can match. If so, `labels` has the whole match.
    fn matches(&self, part: &Regular, labels: &mut Vec<usize>, rest: Rest<'_>) -> bool {
        let row = self.start + labels.len();
        match part {
            Regular::Variable(variable) => {
                labels.push(*variable);
                let tested = Tested { values: self.values, start: self.start, labels };
                let is_match = row < self.limit && self.conditions[*variable].1(&tested) && rest(labels);
                labels.truncate(if is_match { labels.len() } else { row - self.start });
                is_match
            }
            Regular::Start => row == 0 && rest(labels),
            Regular::End => row == self.values.len() && rest(labels),
            Regular::Sequence(parts) => self.all(&Vec::from_iter(parts), labels, rest),
            Regular::Either(parts) => parts.iter().any(|part| self.matches(part, labels, rest)),
            Regular::Permutation(parts) => {
                self.all(&[&parts[0], &parts[1]], labels, rest) || self.all(&[&parts[1], &parts[0]], labels, rest)
            }
            Regular::Repeat(body, min, max, is_greedy) => self.repeat((body, *min, *max, *is_greedy), labels, rest),
        }
    }

    fn all(&self, parts: &[&Regular], labels: &mut Vec<usize>, rest: Rest<'_>) -> bool {
        let Some((first, others)) = parts.split_first() else { return rest(labels) };
        self.matches(first, labels, &|labels| self.all(others, labels, rest))
    }

    fn repeat(&self, repeat: (&Regular, u32, Option<u32>, bool), labels: &mut Vec<usize>, rest: Rest<'_>) -> bool {
        let (body, min, max, is_greedy) = repeat;
        let again = |labels: &mut Vec<usize>| {
            let fewer = |max| (body, min.saturating_sub(1), max, is_greedy);
            max != Some(0)
                && self.matches(body, labels, &|labels| self.repeat(fewer(max.map(|max| max - 1)), labels, rest))
        };
        match (min, is_greedy) {
            (1.., _) => again(labels),
            (0, true) => again(labels) || rest(labels),
            (0, false) => rest(labels) || again(labels),
        }
    }
}

struct Query {
    pattern: Regular,
    conditions: [Condition; 3],
    within: Option<i64>,
    skip: &'static str,
    shows_unmatched: bool,
}

impl Query {
    fn random(rng: &mut Rng) -> Self {
        // Every variable is named, so that any condition can read it.
        let unused =
            Regular::Repeat(Box::new(Regular::Sequence((0..3).map(Regular::Variable).collect())), 0, Some(0), true);
        let skips = ["PAST LAST ROW", "PAST LAST ROW", "TO NEXT ROW", "TO FIRST B", "TO LAST A"];
        Self {
            pattern: Regular::Sequence(vec![Regular::random(rng, 2), Regular::random(rng, 2), unused]),
            conditions: [(); 3].map(|()| CONDITIONS[rng.usize(..CONDITIONS.len())]),
            within: rng.bool().then(|| rng.i64(2..40)),
            skip: skips[rng.usize(..skips.len())],
            shows_unmatched: rng.u8(0..4) == 0,
        }
    }

    fn text(&self) -> String {
        let [a, b, c] = self.conditions.map(|(text, _)| text);
        format!(
            "CREATE SUBSCRIPTION o AS SELECT key, x, label, number FROM s MATCH_RECOGNIZE (PARTITION BY key ORDER BY ts
             MEASURES CLASSIFIER() AS label, MATCH_NUMBER() AS number ALL ROWS PER MATCH {} AFTER MATCH SKIP {}
             PATTERN ({}) {} DEFINE A AS {a}, B AS {b}, C AS {c})",
            if self.shows_unmatched { "WITH UNMATCHED ROWS" } else { "" },
            self.skip,
            self.pattern.text(),
            self.within.map_or(String::new(), |millis| format!("WITHIN {millis}ms")),
        )
    }

    /// The rows of one partition, in order.
    fn rows(&self, key: i64, times: &[i64], values: &[i64]) -> Vec<Json> {
        let (mut rows, mut start, mut number, mut matched_until) = (Vec::new(), 0, 0, 0);
        while start < values.len() {
            let limit = times.partition_point(|time| self.within.is_none_or(|within| *time < times[start] + within));
            let mut labels = Vec::new();
            let backtracker = Backtracker { conditions: self.conditions, values, start, limit };
            let is_match = backtracker.matches(&self.pattern, &mut labels, &|_| true);
            number += i64::from(is_match);
            let mut add = |row: usize, label: Option<&str>| {
                rows.push(json!({"key": key, "x": values[row], "label": label, "number": is_match.then_some(number)}));
            };
            if labels.is_empty() && (is_match || self.shows_unmatched && start >= matched_until) {
                add(start, None);
            }
            (start..).zip(&labels).for_each(|(row, label)| add(row, Some(VARIABLES[*label])));
            matched_until = matched_until.max(start + labels.len());
            let skipped = match self.skip {
                "PAST LAST ROW" => Some(labels.len()),
                "TO FIRST B" => labels.iter().position(|label| *label == 1),
                "TO LAST A" => labels.iter().rposition(|label| *label == 0),
                _ => None,
            };
            start += skipped.unwrap_or(1).max(1);
        }
        rows
    }
}

fn end_input(harness: &mut Harness) {
    let watermarks = Watermarks::of_sources(vec![(harness.catalog.find("s").unwrap().id, Timestamp::END)]);
    advance_fully(&mut harness.engine, &watermarks, &mut harness.output);
}

#[test]
fn random_patterns_give_the_rows_of_a_backtracking_matcher_across_restarts() {
    let mut row_count = 0;
    for seed in 0..4_000 {
        let mut rng = Rng::with_seed(seed);
        let query = Query::random(&mut rng);
        let mut harness = Harness::new(&query.text());
        let mut partitions = [(); 2].map(|()| (Vec::new(), Vec::new()));
        // Some seeds seldom have a 0, which makes long runs and long failures.
        let (mut time, zero_share) = (0, rng.u8(2..25));
        let events = if query.within.is_some_and(|within| within < 25) { 90 } else { 44 };
        for index in 1..=events {
            time += rng.i64(0..3);
            let (key, x) = (rng.usize(0..2), if rng.u8(0..zero_share) == 0 { 0 } else { rng.i64(1..5) });
            harness.push(time, key as i64, x);
            partitions[key].0.push(time);
            partitions[key].1.push(x);
            if rng.bool() {
                harness.advance(time);
            }
            if index < events && rng.u8(0..20) == 0 {
                harness.restart();
            }
        }
        end_input(&mut harness);
        assert!(harness.output.suspended.is_empty(), "seed {seed}: {}", query.text());
        let rows = harness.data("o");
        for (key, (times, values)) in (0..).zip(&partitions) {
            let own = Vec::from_iter(rows.iter().filter(|row| row["key"] == key).cloned());
            assert_eq!(own, query.rows(key, times, values), "seed {seed}: {}", query.text());
        }
        row_count += rows.len();
    }
    assert!(row_count > 20_000, "{row_count}");
}

/// A statement that gives the length of each match.
fn lengths(pattern_and_definitions: &str) -> String {
    format!(
        "CREATE SUBSCRIPTION o AS SELECT n FROM s
         MATCH_RECOGNIZE (PARTITION BY key MEASURES COUNT(*) AS n PATTERN {pattern_and_definitions}"
    )
}

/// The time in milliseconds and the length of each match so far.
fn timed(harness: &Harness) -> Vec<(i64, i64)> {
    let times = harness.output.rows.iter().map(|row| row.event.time().micros() / 1_000);
    times.zip(harness.data("o").iter().map(|row| row["n"].as_i64().unwrap())).collect()
}

#[test]
fn a_match_has_the_time_at_which_no_preferred_one_could_come() {
    for (pattern, time, length) in [
        ("(A A) DEFINE A AS x > 0)", 20, 2),
        ("(A{2,}?) DEFINE A AS x > 0)", 20, 2),
        ("(A+) DEFINE A AS x > 0)", 40, 3),
        ("(A{2,}) WITHIN INTERVAL '0.015' SECOND DEFINE A AS x > 0)", 25, 2),
        ("(A) DEFINE A AS x = 1 AND NEXT(x, 2) = 3)", 30, 1),
        ("(A B+) DEFINE A AS x = 1)", 90, 4),
        ("(A B+) DEFINE A AS x = 1) FORGET AFTER 11ms", 51, 4),
    ] {
        let mut harness = Harness::new(&lengths(pattern));
        [(10, 1), (20, 2), (30, 3), (40, 0)].into_iter().for_each(|(millis, x)| harness.push(millis, 0, x));
        harness.push(90, 1, 0);
        harness.advance(90);
        assert_eq!(harness.output.rows.is_empty(), time == 90, "{pattern}");
        end_input(&mut harness);
        assert_eq!(timed(&harness), [(time, length)], "{pattern}");
    }
}

#[test]
fn a_reader_gets_the_rows_that_the_end_of_the_input_decides() {
    let mut harness = Harness::new(
        "CREATE SUBSCRIPTION counts AS SELECT COUNT(*) AS events FROM s WINDOW TUMBLE(1s);
         CREATE SUBSCRIPTION runs AS SELECT * FROM counts MATCH_RECOGNIZE (MEASURES SUM(events) AS events PATTERN (A+));
         CREATE SUBSCRIPTION o AS SELECT SUM(events) AS n FROM runs WINDOW TUMBLE(1m)",
    );
    harness.engine.set_slice_rows(1);
    (0..25).for_each(|index| harness.push(index * 100, 0, 0));
    harness.advance(2_400);
    end_input(&mut harness);
    assert_eq!(harness.data("o"), [json!({"n": 25})]);
}

#[test]
fn a_long_failure_is_not_passed_over_once_for_each_start_and_leaves_no_state() {
    let mut harness = Harness::new(&lengths("((A | B)+ C) DEFINE A AS x = 1, B AS x = 1, C AS x = 2)"));
    // Twenty thousand starts would take more steps than one event may.
    (0..20_000).for_each(|millis| harness.push(millis, 0, 1));
    (20_000..).zip([0, 1, 2]).for_each(|(millis, x)| harness.push(millis, 0, x));
    harness.advance(30_000);
    assert_eq!(timed(&harness), [(20_002, 2)]);
    assert_eq!(harness.engine.state_size(harness.catalog.find("o").unwrap().id), 0);
}

#[test]
fn starts_that_run_out_of_time_are_not_passed_over_again() {
    let mut harness = Harness::new(&lengths("(A+ B) WITHIN 20s DEFINE A AS x = 1, B AS x = 2)"));
    // These starts expire together, and going over the rows for each would take more steps than one event may.
    (0..15_000).for_each(|_| harness.push(0, 0, 1));
    (30_000..100_000).for_each(|millis| harness.push(millis, 0, 1));
    harness.advance(100_000);
    assert!(harness.engine.state_size(harness.catalog.find("o").unwrap().id) < 25_000);
    harness.push(100_000, 0, 2);
    harness.advance(200_000);
    assert_eq!(timed(&harness), [(100_000, 20_000)]);
}

#[test]
fn a_long_match_keeps_its_path_while_others_are_dropped() {
    let mut harness = Harness::new(
        "CREATE SUBSCRIPTION o AS SELECT * FROM s MATCH_RECOGNIZE (MEASURES COUNT(A.*) AS a, COUNT(B.*) AS b
         PATTERN ((A B)+ C | A+ D) DEFINE C AS x = 1, D AS x = 2)",
    );
    (0..=6_000).for_each(|millis| harness.push(millis, 0, i64::from(millis == 4_000)));
    end_input(&mut harness);
    assert_eq!(harness.data("o"), [json!({"a": 2_000, "b": 2_000})]);
}

#[test]
fn a_pattern_with_too_many_ways_or_rows_is_suspended() {
    let suspension = |pattern: &str, events: i64| {
        let mut harness = Harness::with_budget(&lengths(pattern), Budget { runs: 1_000_000, rows: 1_000 });
        (0..events).for_each(|index| harness.push(index, 0, 1 << (index % 40)));
        harness.advance(events);
        harness.output.suspended.first().map(|(_, overrun)| *overrun)
    };
    assert!(matches!(suspension("((A | B)* C) DEFINE C AS SUM(A.x) < 0)", 40), Some(Overrun::Ambiguity { .. })));
    assert_eq!(suspension("((A | B)* C) DEFINE C AS x < 0)", 40), None);
    assert_eq!(suspension("(A* C) DEFINE C AS x < 0) BUDGET (runs = 100)", 200), Some(Overrun::Runs(100)));
}

#[test]
fn a_skip_that_cannot_advance_goes_to_the_next_row_and_is_counted() {
    let mut harness = Harness::new(
        "CREATE SUBSCRIPTION o AS SELECT * FROM s
         MATCH_RECOGNIZE (MEASURES COUNT(*) AS n AFTER MATCH SKIP TO FIRST A PATTERN (A B))",
    );
    (0..4).for_each(|millis| harness.push(millis, 0, 0));
    harness.advance(10);
    assert_eq!(timed(&harness), [(1, 2), (2, 2), (3, 2)]);
    assert_eq!(Vec::from_iter(harness.output.stalled_skips.into_values()), [3]);
}

#[test]
fn statements_with_within_share_a_template_and_see_only_the_events_that_the_index_finds() {
    let statement = |x| {
        lengths(&format!("(A B) WITHIN 1s DEFINE A AS x = {x}, B AS x < PREV(x));")).replace(" o ", &format!(" o{x} "))
    };
    let mut harness = Harness::new(&String::from_iter((1..=500).map(statement)));
    (0..100).for_each(|index| harness.push(index, 0, if index == 50 { 7 } else { 0 }));
    harness.advance(5_000);
    assert_eq!(harness.data("o7"), [json!({"n": 2})]);
    let stats = harness.engine.stats();
    assert!(stats.automata == 2 && stats.visits < 200, "{stats:?}");
}
