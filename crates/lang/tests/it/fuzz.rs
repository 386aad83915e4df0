//! Seeded fuzzing by mutating valid programs. Each result must be accepted or refused without a panic, and every
//! diagnostic must point inside the text.

use fastrand::Rng;
use surmise_event::Value;
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Body, Output};

use crate::manual;
use crate::program::{Program, STREAMS};

/// Pieces of text that are likely to trip a lexer or a parser.
const AWKWARD_TEXTS: [&str; 29] = [
    "é",
    "温",
    "İ",
    "😀",
    "\u{301}",
    "\u{FEFF}",
    "\u{202E}",
    "\0",
    "\r",
    "\n",
    "\t",
    "'",
    "\"",
    ";",
    "--",
    "(",
    ")",
    "*",
    ".",
    ",",
    "{",
    "0",
    "99999999999999999999",
    "1e999",
    "0x",
    "<<",
    "~",
    "\\",
    "}",
];

/// Queries with forms that add to those of the manual's examples.
const EXTRA_QUERIES: [&str; 4] = [
    "SELECT COUNT(a) AS n, LIST(c.temp) AS l FROM quotes a{2,3} CONSECUTIVE THEN ANY ALL OF (quotes b, probes c WHERE \
     NOT temp < SUM(a.price)) THEN NOT probes PARTITION BY symbol WITHIN 1.5s EMIT DISJOINT",
    "SELECT volume > 1 AS up, STDDEV(price) AS sd FROM quotes WINDOW STATE(volume > 1) HAVING COUNT(DISTINCT symbol) > 1",
    "SELECT SUM(temp) AS x FROM probes WHERE temp > 1 WINDOW DURING(quotes, volume * 1s) HAVING COUNT(*) > 1",
    "SELECT * FROM ONE OF (quotes a WHERE symbol MATCHES 'é+', probes b)",
];

/// Splits a program roughly into words and separators, which together give back the text.
fn tokens(text: &str) -> Vec<&str> {
    let pieces = text.split_inclusive([' ', '(', ')', ',', '.']);
    pieces
        .flat_map(|piece| <[&str; 2]>::from(piece.split_at(piece.trim_end_matches([' ', '(', ')', ',', '.']).len())))
        .collect()
}

/// Makes one to three random edits to `parts`, and joins them. A part may be replaced with one from `vocabulary`.
fn mutate<'a>(mut parts: Vec<&'a str>, vocabulary: &[&'a str], rng: &mut Rng) -> String {
    for _ in 0..rng.usize(1..=3) {
        let at = rng.usize(..parts.len());
        let other = rng.usize(..parts.len());
        match rng.u8(..8) {
            0 => parts[at] = "",
            1 => parts.swap(at, other),
            2 => parts.insert(at, parts[other]),
            3 => parts.truncate(at + 1),
            4 => parts.insert(at, AWKWARD_TEXTS[rng.usize(..AWKWARD_TEXTS.len())]),
            _ => parts[at] = vocabulary[rng.usize(..vocabulary.len())],
        }
    }
    parts.concat()
}

/// Checks a program, asserts that its diagnostics and constants are sound, and returns whether it is valid.
fn check_invariants(source: &str) -> bool {
    let program = Program::of(source);
    for diagnostic in program.errors.iter().chain(&program.warnings) {
        assert!(source.get(diagnostic.span.start..diagnostic.span.end).is_some(), "{diagnostic:?}");
        let (line, column) = diagnostic.line_and_column(source);
        assert!(diagnostic.render(source, "fuzz.sql", false).contains(&format!("(line {line}, column {column})")));
    }
    // Constant items are evaluated too.
    for definition in &program.definitions {
        if let Body::Query(query) = &definition.body
            && let Output::Matches(projection) = &query.template.output
        {
            for item in projection.items.iter().filter(|item| item.is_constant()) {
                let value = item.value(&Scope { constants: &query.constants, ..Scope::default() });
                assert!(!matches!(value, Value::Float(number) if !number.is_finite()));
            }
        }
    }
    program.errors.is_empty()
}

#[test]
fn mutated_programs_never_panic() {
    let expressions = include_str!("values.txt").lines().filter_map(|case| case.split_once(" => "));
    let selections = expressions.map(|(expression, _)| format!("SELECT {expression} AS x FROM quotes"));
    let statement = |body: String| format!("CREATE SUBSCRIPTION out AS {body};");
    let small: Vec<_> = selections.map(statement).collect();
    let mut large: Vec<_> = EXTRA_QUERIES.map(str::to_owned).map(statement).into();
    large.extend(manual::examples().into_iter().map(str::to_owned));
    let vocabulary: Vec<_> = small.iter().chain(&large).flat_map(|text| tokens(text)).collect();
    let streams = STREAMS.to_owned() + manual::examples()[1];
    let mut valid = 0;
    for seed in 0..30_000 {
        let rng = &mut Rng::with_seed(seed);
        let texts = if rng.bool() { &small } else { &large };
        let text = &texts[rng.usize(..texts.len())];
        let mutated = match rng.u8(..3) {
            0 => mutate(text.split_inclusive(|_| true).collect(), &AWKWARD_TEXTS, rng),
            _ => mutate(tokens(text), &vocabulary, rng),
        };
        let outcome = std::panic::catch_unwind(|| check_invariants(&format!("{streams}{mutated}")));
        valid += usize::from(outcome.unwrap_or_else(|_| panic!("seed {seed}: {mutated:?}")));
    }
    assert!((300..29_000).contains(&valid), "{valid} were valid, so the mangling tests little");
}

#[test]
fn mutated_timings_monitors_and_recoveries_never_panic() {
    let examples = manual::examples_of(&manual::OTHER_PAGES);
    let vocabulary: Vec<_> = examples.iter().flat_map(|text| tokens(text)).collect();
    let valid = (0..12_000).filter(|&seed| {
        let rng = &mut Rng::with_seed(seed);
        let mutated = mutate(tokens(examples[rng.usize(..examples.len())]), &vocabulary, rng);
        std::panic::catch_unwind(|| check_invariants(&mutated)).unwrap_or_else(|_| panic!("seed {seed}: {mutated:?}"))
    });
    assert!((100..11_000).contains(&valid.count()), "the mangling tests little");
}
