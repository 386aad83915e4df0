//! Tests patterns that are not flat against the naive evaluator, on certain events and over possible worlds.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;
use surmise_engine::{Budget, Catalog};
use surmise_event::Value;

use crate::harness::Harness;
use crate::naive::regular::{Body, Connector, Element, Emit, Event, Repeat, Test, matches};

/// Makes a random pattern, and writes its text as it goes.
struct Generator {
    rng: Rng,
    text: String,
    aliases: usize,
}

impl Generator {
    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(0..count) == 0
    }

    fn test(&mut self, is_rare: bool) -> Test {
        if !is_rare && self.aliases > 1 && self.one_in(6) {
            self.text += " WHERE x >= PREV(x)";
            return Test::NotBelowPrevious;
        }
        let low = self.rng.i64(0..5);
        let high = if is_rare { low } else { low + self.rng.i64(0..4) };
        self.text += &format!(" WHERE x BETWEEN {low} AND {high}");
        Test::Between(low, high)
    }

    fn connector(&mut self, words: [&str; 3]) -> Connector {
        let index = [0, 1, 1, 2][self.rng.usize(0..4)];
        self.text += words[index];
        [Connector::Next, Connector::Then, Connector::ThenAny][index]
    }

    fn quantifier(&mut self, may_be_greedy: bool) -> Repeat {
        let min = self.rng.usize(0..3);
        let max = self.rng.bool().then(|| min.max(1) + self.rng.usize(0..2));
        self.text += &format!("{{{min},{}}}", max.map_or(String::new(), |max| max.to_string()));
        let is_greedy = may_be_greedy && self.one_in(3);
        self.text += if is_greedy { " GREEDY" } else { "" };
        let joined_by = self.rng.bool().then(|| self.connector([" CONSECUTIVE", " RELAXED", " COMBINATIONS"]));
        Repeat { min, max, joined_by, is_greedy, until: None }
    }

    fn elements(&mut self, depth: u8) -> Vec<Element> {
        (0..self.rng.usize(1..4) + usize::from(depth == 0)).map(|index| self.element(depth, index == 0)).collect()
    }

    fn element(&mut self, depth: u8, is_first: bool) -> Element {
        if !is_first && self.one_in(5) {
            let is_next = self.rng.bool();
            self.text += if is_next { " NEXT NOT s" } else { " THEN NOT s" };
            return if is_next { Element::NextNot(self.test(true)) } else { Element::ThenNot(self.test(true)) };
        }
        let connector = if is_first { Connector::Then } else { self.connector([" NEXT", " THEN", " THEN ANY"]) };
        let (body, mut repeat) = if depth < 2 && self.one_in(4 + 2 * depth) {
            self.text += " (";
            let elements = self.elements(depth + 1);
            self.text += ")";
            (Body::Sequence(elements), Some(self.quantifier(false)))
        } else {
            let alias = self.aliases;
            self.aliases += 1;
            self.text += &format!(" s a{alias}");
            let repeat = (self.rng.u8(0..5) < 2).then(|| self.quantifier(true));
            let test = self.test(false);
            let gap = (repeat.is_none_or(|it| !it.is_greedy) && self.one_in(8)).then(|| self.rng.i64(0..3));
            self.text.extend(gap.map(|gap| format!(" GAP {gap}ms")));
            (Body::Step { alias, test, gap }, repeat)
        };
        if let Some(repeat) = repeat.as_mut().filter(|_| self.one_in(4)) {
            self.text += " UNTIL s";
            repeat.until = Some(self.test(true));
        }
        Element::Binds(connector, body, repeat)
    }

    fn emit(&mut self) -> Emit {
        let alias = self.rng.usize(..self.aliases);
        let (emit, words) = match self.rng.u8(0..9) {
            0 => (Emit::First, "FIRST".to_owned()),
            1 => (Emit::Latest, "LATEST".to_owned()),
            2 => (Emit::Disjoint, "DISJOINT".to_owned()),
            3 => (Emit::PastLast, "SKIP PAST LAST".to_owned()),
            4 => (Emit::ToFirst(alias), format!("SKIP TO FIRST a{alias}")),
            5 => (Emit::ToLast(alias), format!("SKIP TO LAST a{alias}")),
            _ => (Emit::All, "ALL".to_owned()),
        };
        self.text += &format!(" EMIT {words}");
        emit
    }
}

/// Compares the engine with the naive evaluator for one seed. Returns the number of rows, or `None` if the pattern is
/// refused for a reason that the manual gives.
fn check(seed: u64, is_uncertain: bool) -> Option<usize> {
    let mut generator = Generator { rng: Rng::with_seed(seed), text: String::new(), aliases: 0 };
    let pattern = generator.elements(0);
    let emit = if is_uncertain { Emit::All } else { generator.emit() };
    let Generator { mut rng, text, aliases } = generator;
    let within = rng.i64(3..14);
    let items = Vec::from_iter((0..aliases).map(|alias| format!("LIST(a{alias}.id) AS a{alias}"))).join(", ");
    let program = format!(
        "CREATE STREAM s (id INT, x INT, p FLOAT, ts TIMESTAMP) {};
         CREATE SUBSCRIPTION o AS SELECT {items} FROM {text} WITHIN {within}ms CONFIDENCE 0.001",
        if is_uncertain { "WITH (probability = p)" } else { "" }
    );
    if let Err(refusal) = Catalog::default().propose(&program) {
        let causes = ["is ambiguous", "at least one event", "must be followed", "needs certain", "GAP counts"];
        let errors = format!("{:?}", refusal.errors);
        assert!(causes.iter().any(|cause| errors.contains(cause)), "{program}\n{errors}");
        return None;
    }
    let mut harness = Harness::of_program(&program, Budget::default());
    let (mut events, mut doubtful, mut millis) = (Vec::new(), Vec::new(), 0);
    for id in 0..if is_uncertain { 9 } else { 13 } {
        millis += rng.i64(0..3);
        let (x, is_doubtful) = (rng.i64(0..6), is_uncertain && doubtful.len() < 4 && rng.bool());
        events.push(Event { id, millis, x });
        doubtful.extend(is_doubtful.then_some(id));
        let values = vec![Value::Int(id as i64), Value::Int(x), Value::Null];
        harness.push_uncertain(millis, values, if is_doubtful { 0.5 } else { 1.0 });
        if rng.u8(0..5) == 0 {
            harness.advance(millis);
            harness.restart();
        }
    }
    harness.advance(1_000);
    let mut wanted = BTreeMap::<String, f64>::new();
    for world in 0..1_u32 << doubtful.len() {
        let happened =
            |event: &&Event| doubtful.iter().position(|id| *id == event.id).is_none_or(|bit| world >> bit & 1 == 1);
        for found in matches(&pattern, within, emit, &Vec::from_iter(events.iter().filter(happened).copied())) {
            let ids = |alias| Vec::from_iter(found.iter().filter(|(own, _)| *own == alias).map(|(_, id)| id));
            let row = serde_json::Map::from_iter((0..aliases).map(|alias| (format!("a{alias}"), json!(ids(alias)))));
            *wanted.entry(json!(row).to_string()).or_default() += 0.5_f64.powi(doubtful.len() as i32);
        }
    }
    let probabilities = harness.output.rows.iter().map(|row| row.event.probability());
    let mut rows = Vec::from_iter(harness.data("o").iter().map(ToString::to_string).zip(probabilities));
    rows.sort_by(|a, b| a.0.cmp(&b.0));
    let xs = Vec::from_iter(events.iter().map(|event| (event.millis, event.x)));
    assert_eq!(rows, Vec::from_iter(wanted), "seed {seed}: {program}\n{xs:?}");
    assert_eq!(harness.engine.stats().runs, 0, "seed {seed}: {program}");
    Some(rows.len())
}

#[test]
fn random_patterns_give_the_matches_of_the_naive_evaluator_across_restarts() {
    let counts = Vec::from_iter((0..6_000).filter_map(|seed| check(seed, false)));
    assert!(counts.iter().filter(|&&rows| rows > 0).count() > 1_200);
}

#[test]
fn a_match_has_the_probability_of_the_worlds_in_which_it_is_one() {
    let counts = Vec::from_iter((0..3_000).filter_map(|seed| check(seed, true)));
    assert!(counts.iter().filter(|&&rows| rows > 0).count() > 400);
}

#[test]
fn a_run_ends_with_its_gap() {
    let mut harness = Harness::new(
        "CREATE SUBSCRIPTION o AS SELECT a.x FROM s a THEN s b WHERE x = a.x + 10 GAP 5ms WITHIN 1h EMIT SKIP PAST LAST",
    );
    [1, 2, 12].into_iter().zip(0..).for_each(|(x, millis)| harness.push(millis, 0, x));
    harness.advance(6);
    assert_eq!((harness.data("o"), harness.engine.stats().runs), (vec![json!({"x": 2})], 0));
}

#[test]
fn a_skip_holds_a_match_only_while_an_earlier_start_has_a_run() {
    let pattern =
        "s a WHERE x > 0 THEN NOT s WHERE x = -10 * a.x THEN s b WHERE x = -a.x WITHIN 100ms EMIT SKIP PAST LAST";
    for (last, wanted) in [(-1, (40, 1)), (-10, (40, 2)), (0, (110, 2))] {
        let mut harness = Harness::new(&format!("CREATE SUBSCRIPTION o AS SELECT a.x FROM {pattern}"));
        [(10, 1), (20, 2), (30, -2), (40, last)].into_iter().for_each(|(millis, x)| harness.push(millis, 0, x));
        harness.advance(1_000);
        assert_eq!(harness.data("o"), [json!({"x": wanted.1})]);
        assert_eq!(harness.output.rows[0].event.time().micros(), wanted.0 * 1_000);
    }
}
