//! The manual agrees with the code.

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

pub(crate) fn examples_of(pages: &[&'static str]) -> Vec<&'static str> {
    pages.iter().flat_map(|page| page.split("```sql").skip(1)).map(|rest| rest.split("```").next().unwrap()).collect()
}

pub(crate) fn examples() -> Vec<&'static str> {
    examples_of(&[MANUAL, include_str!("../../../../docs/models.md")])
}

/// The texts in a table that the crate keeps private.
fn table<'a>(source: &'a str, name: &str) -> Vec<&'a str> {
    let (_, rest) = source.split_once(&format!("const {name}:")).unwrap();
    let words: Vec<_> = rest.split_once("];\n").unwrap().0.split('"').skip(1).step_by(2).collect();
    assert!(!words.is_empty(), "{name}");
    words
}

#[test]
fn the_examples_are_one_valid_program() {
    for examples in [examples(), examples_of(&OTHER_PAGES)] {
        let mut program = Program::of(&examples.concat());
        program.warnings.retain(|warning| !warning.message.starts_with("no index can serve"));
        assert_eq!((program.errors, program.warnings), (vec![], vec![]));
        assert!(program.definitions.len() >= examples.len().max(5));
    }
}

#[test]
fn the_reserved_words_are_those_listed() {
    let listed = MANUAL.split_once("### Reserved words").unwrap().1.trim_start().lines().next().unwrap();
    let listed: Vec<_> = listed.split(' ').map(|word| word.trim_matches('`')).collect();
    assert_eq!(listed, table(include_str!("../../src/syntax/cursor.rs"), "RESERVED"));
}

#[test]
fn every_function_is_described() {
    let calls = include_str!("../../src/check/call.rs");
    let special = [table(calls, "AGGREGATES"), table(calls, "RUNNING"), vec!["PREV", "REPORTED", "CAST", "POSITION"]];
    for name in Function::names().chain(special.concat()) {
        assert!(MANUAL.contains(&format!("`{name}(")), "{name}");
    }
}

#[test]
fn every_limit_has_its_value() {
    let section = MANUAL.split_once("## Limits").unwrap().1.replace(',', "");
    for (row, limit) in [
        ("A statement's text", limits::STATEMENT_BYTES),
        ("A name", limits::NAME_BYTES),
        ("Columns", limits::COLUMNS),
        ("Names in", limits::FIELD_DEPTH),
        ("Nesting", limits::EXPRESSION_DEPTH),
        ("Terms", limits::EXPRESSION_TERMS),
        ("Steps", limits::MEMBERS),
        ("Members", limits::ALL_OF_MEMBERS),
        ("A quantifier", limits::REPEATS as usize),
        ("Noisy", limits::NOISY_COLUMNS),
        ("`HOP`", limits::HOP_OVERLAP as usize),
        ("A duration", limits::DURATION_DAYS as usize),
        ("Regular", limits::REGEXES),
        ("Regular", limits::REGEX_TEXT_BYTES),
        ("Character classes", limits::CASELESS_REGEX_CLASSES),
        ("A compiled", limits::COMPILED_REGEX_BYTES),
        ("Text made", limits::COMPUTED_TEXT_BYTES),
        ("The period", limits::RUNNING_PERIOD),
        ("A model's variables", limits::MODEL_VARIABLES),
        ("A variable's states", limits::MODEL_STATES),
        ("A statement's lookups", limits::LOOKUPS),
        ("Sums and products", limits::MODEL_STEP_COST),
        ("Rows of tables", limits::MODEL_RULE_ROWS),
        ("A monitor's constraints", limits::BANDS),
        ("A recovery's inputs", limits::RECOVERY_INPUTS),
        ("A recovery's signatures", limits::SIGNATURES),
        ("Bounds in a signature", limits::SIGNATURE_BOUNDS),
        ("A recovery's `WINDOW`", limits::RECOVERY_WINDOW),
        ("A recovery's `WITHIN`", limits::TICKS_WITHIN as usize),
    ] {
        let line = section.lines().find(|line| line.starts_with(&format!("| {row}"))).expect(row);
        assert!(line.rsplit('|').nth(1).unwrap().contains(&format!(" {limit} ")), "{line}");
    }
}
