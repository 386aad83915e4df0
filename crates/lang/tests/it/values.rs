//! The results of operators and functions. The cases in `values.txt` write each result as a literal, so that its type
//! is compared too.

use surmise_event::{Type, Value};
use surmise_lang::expr::{Function, Scope};
use surmise_lang::plan::{Body, Output};

use crate::program::{accepted, subscription};

/// Evaluates an expression over `quotes`, and asserts that the value has the checked type. Every column is null, which
/// gives the cases a null of each type.
pub(crate) fn value(expression: &str) -> Value {
    let definition = accepted(&subscription(&format!("SELECT {expression} AS x FROM quotes")));
    let Body::Query(query) = &definition.body else { panic!("not a query") };
    let Output::Matches(projection) = &query.template.output else { panic!("not a filter") };
    let scope = Scope { columns: &[const { Value::Null }; 4], constants: &query.constants, ..Scope::default() };
    let value = projection.items[0].value(&scope);
    let kind = match value {
        Value::Null | Value::List(_) => return value,
        Value::Bool(_) => Type::Bool,
        Value::Int(_) => Type::Int,
        Value::Float(_) => Type::Float,
        Value::Text(_) | Value::Compiled(_) => Type::Text,
        Value::Timestamp(_) => Type::Timestamp,
        Value::Duration(_) => Type::Duration,
        Value::Object(_) => Type::Object,
        Value::Inet(_) => Type::Inet,
    };
    assert_eq!(kind, definition.schema().columns[0].kind, "{expression}");
    value
}

const CASES: &str = include_str!("values.txt");

#[test]
fn expressions_have_their_values() {
    let cases: Vec<_> = CASES.lines().filter(|line| !line.is_empty() && !line.starts_with("--")).collect();
    let wrong = cases.iter().filter_map(|case| {
        let (expression, expected) = case.split_once(" => ").expect(case);
        let got = value(expression);
        let right = match (expected.strip_prefix('~'), &got) {
            (Some(about), Value::Float(got)) => (got - about.parse::<f64>().unwrap()).abs() < 1e-9,
            _ => got.to_string() == expected,
        };
        (!right).then(|| format!("{case}, but got {got}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
    assert!(!cases.is_empty());
}

#[test]
fn every_function_has_a_case() {
    for name in Function::names() {
        assert!(CASES.contains(&format!("\n{name}(")), "{name}");
    }
}

#[test]
fn a_list_has_its_length() {
    let definition = accepted(&subscription("SELECT CARDINALITY(LIST(a.price)) AS n FROM quotes a+ WITHIN 1m"));
    let Body::Query(query) = &definition.body else { panic!("not a query") };
    let Output::Matches(projection) = &query.template.output else { panic!("not a pattern") };
    let slots = [Value::List([Value::Null, Value::Float(1.0)].into())];
    assert_eq!(projection.items[0].value(&Scope { slots: &slots, ..Scope::default() }), Value::Int(2));
}
