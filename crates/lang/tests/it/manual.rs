//! Tests that the manual agrees with the code: its examples compile, and its lists and limits are the real ones.

use surmise_lang::expr::Function;
use surmise_lang::limits;

use crate::program::Program;

const MANUAL: &str = include_str!("../../../../docs/language.md");

/// Pages whose examples each declare the streams that they read.
pub(crate) const OTHER_PAGES: [&str; 4] = [
    include_str!("../../../../docs/timing.md"),
    include_str!("../../../../docs/monitors.md"),
    include_str!("../../../../docs/recovery.md"),
    include_str!("../../../../docs/formats.md"),
];

/// The `sql` code blocks of these pages.
pub(crate) fn examples_of(pages: &[&'static str]) -> Vec<&'static str> {
    pages.iter().flat_map(|page| page.split("```sql").skip(1)).map(|rest| rest.split("```").next().unwrap()).collect()
}

/// The examples of the pages on the language and on models, which together are one program.
pub(crate) fn examples() -> Vec<&'static str> {
    examples_of(&[MANUAL, include_str!("../../../../docs/models.md")])
}

/// The string literals in the constant array `name` of a source file. The crate keeps these arrays private.
fn constant_strings<'a>(source: &'a str, name: &str) -> Vec<&'a str> {
    let (_, rest) = source.split_once(&format!("const {name}:")).unwrap();
    let words: Vec<_> = rest.split_once("];\n").unwrap().0.split('"').skip(1).step_by(2).collect();
    assert!(!words.is_empty(), "{name}");
    words
}

#[test]
fn the_examples_are_one_valid_program() {
    for examples in [examples(), examples_of(&OTHER_PAGES)] {
        let program = Program::of(&examples.concat());
        assert_eq!((program.errors, program.warnings), (vec![], vec![]));
        assert!(program.definitions.len() >= examples.len().max(5));
    }
}

#[test]
fn the_reserved_words_are_those_listed() {
    let listed = MANUAL.split_once("### Reserved words").unwrap().1.trim_start().lines().next().unwrap();
    let listed: Vec<_> = listed.split(' ').map(|word| word.trim_matches('`')).collect();
    assert_eq!(listed, constant_strings(include_str!("../../src/syntax/parser.rs"), "RESERVED"));
}

#[test]
fn every_function_is_described() {
    let calls = include_str!("../../src/check/call.rs");
    let special = [
        constant_strings(calls, "AGGREGATES"),
        constant_strings(calls, "RUNNING"),
        vec!["PREV", "REPORTED", "CAST", "POSITION"],
    ];
    for name in Function::names().chain(special.concat()) {
        assert!(MANUAL.contains(&format!("`{name}(")), "{name}");
    }
}

#[test]
fn every_limit_has_its_value() {
    let section = MANUAL.split_once("## Limits").unwrap().1.replace(',', "");
    for (heading, limit) in [
        ("A statement's text", limits::MAX_STATEMENT_BYTES),
        ("A name", limits::MAX_NAME_BYTES),
        ("Columns", limits::MAX_COLUMNS),
        ("Names in", limits::MAX_FIELD_DEPTH),
        ("Nesting", limits::MAX_EXPRESSION_DEPTH),
        ("Terms", limits::MAX_EXPRESSION_TERMS),
        ("Steps", limits::MAX_MEMBERS),
        ("Members", limits::MAX_ALL_OF_MEMBERS),
        ("A quantifier", limits::MAX_REPEATS as usize),
        ("Noisy", limits::MAX_NOISY_COLUMNS),
        ("`HOP`", limits::MAX_HOP_OVERLAP as usize),
        ("A duration", limits::MAX_DURATION_DAYS as usize),
        ("Regular", limits::MAX_REGEXES),
        ("Regular", limits::MAX_REGEX_TEXT_BYTES),
        ("Character classes", limits::MAX_CASELESS_REGEX_CLASSES),
        ("A compiled", limits::MAX_COMPILED_REGEX_BYTES),
        ("Text made", limits::MAX_COMPUTED_TEXT_BYTES),
        ("The period", limits::MAX_RUNNING_PERIOD),
        ("A model's variables", limits::MAX_MODEL_VARIABLES),
        ("A variable's states", limits::MAX_MODEL_STATES),
        ("A statement's lookups", limits::MAX_LOOKUPS),
        ("Sums and products", limits::MAX_MODEL_STEP_COST),
        ("Combinations of parent states that", limits::MAX_MODEL_RULE_DISTRIBUTIONS),
        ("A monitor's constraints", limits::MAX_MONITOR_CONSTRAINTS),
        ("A recovery's inputs", limits::MAX_RECOVERY_INPUTS),
        ("A recovery's signatures", limits::MAX_SIGNATURES),
        ("Bounds in a signature", limits::MAX_SIGNATURE_BOUNDS),
        ("A recovery's `WINDOW`", limits::MAX_RECOVERY_WINDOW),
        ("A recovery's `WITHIN`", limits::MAX_TICKS_WITHIN as usize),
    ] {
        let line = section.lines().find(|line| line.starts_with(&format!("| {heading}"))).expect(heading);
        assert!(line.rsplit('|').nth(1).unwrap().contains(&format!(" {limit} ")), "{line}");
    }
}
