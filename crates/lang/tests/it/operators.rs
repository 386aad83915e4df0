//! What the subnet operators, the bit operators, `ANY` and `ALL` are checked to, and the mistakes that they refuse.
//! Their results are in `values.txt`.

use surmise_event::Value;
use surmise_lang::expr::{Expr, ExprPrinter, Scope};
use surmise_lang::limits::MAX_COMPUTED_TEXT_BYTES;
use surmise_lang::plan::{Body, Query};

use crate::diagnostics::says;
use crate::program::accepted;

const FLOWS: &str = "CREATE STREAM flows (ip INET, host TEXT, n INT, tags LIST, any INT, all INT, array INT, inet INT, \
    heat FLOAT NOISE GAUSSIAN(1));";

fn filter(condition: &str) -> String {
    format!("{FLOWS} CREATE SUBSCRIPTION out AS SELECT n FROM flows WHERE {condition};")
}

/// The filter's query, and its condition.
fn checked(condition: &str) -> (Query, Expr) {
    let Body::Query(query) = accepted(&filter(condition)).body else { panic!("not a query") };
    let condition = match &query.template.patterns[0].members[0].conjuncts[..] {
        [only] => only.clone(),
        parts => Expr::And(parts.to_vec()),
    };
    (query, condition)
}

fn shown(condition: &str) -> String {
    let (query, condition) = checked(condition);
    let pattern = &query.template.patterns[0];
    ExprPrinter { schema: &pattern.members[0].input.schema, pattern, constants: Some(&query.constants) }
        .show(&condition)
}

/// Whether the condition holds for an event whose first columns have these values.
fn holds(condition: &str, columns: &[Value]) -> bool {
    let (query, condition) = checked(condition);
    condition.holds(&Scope::over(columns, &query.constants))
}

#[test]
fn each_test_has_one_form_which_prints_as_cepsl() {
    for (written, form) in [
        ("ip<<='10.0.0.0/8'", "ip <<= INET '10.0.0.0/8'"),
        ("'10.0.0.0/8'::INET >>= ip", "ip <<= INET '10.0.0.0/8'"),
        ("INET '10/8' >> ip", "ip << INET '10.0.0.0/8'"),
        ("'::/0' && ip", "ip && INET '::/0'"),
        ("ip >>= '10.0.0.1'", "INET '10.0.0.1' <<= ip"),
        ("ip = ANY (ARRAY['::1', '10.0.0.1'])", "ip IN (INET '10.0.0.1', INET '::1')"),
        ("n <> ALL ('{2,1}')", "NOT (n IN (1, 2))"),
        ("'x' = ANY (tags)", "LIST_CONTAINS(tags, 'x')"),
        ("host LIKE ANY ('a%', 'b%', 'c%')", "(host LIKE 'a%') OR (host LIKE 'b%') OR (host LIKE 'c%')"),
        ("host NOT ILIKE ALL ('a%', 'b%')", "(NOT (host ILIKE 'a%')) AND (NOT (host ILIKE 'b%'))"),
        ("heat > ALL (1, 2)", "(heat > 1) AND (heat > 2)"),
        ("~n & 0xF << 1 # n = 0", "((((~n) & 15) << 1) # n) = 0"),
        (
            "CONVERT_FROM(DECODE(host, 'BASE64'), 'utf-16le') = ''",
            "CONVERT_FROM(DECODE(host, 'base64'), 'UTF16LE') = ''",
        ),
        ("n = any AND inet > all AND n < ANY (array)", "(n = any) AND (inet > all) AND (n < array)"),
    ] {
        assert_eq!(shown(written), form);
        assert_eq!(shown(form), form);
    }
}

#[test]
fn a_mistake_is_explained() {
    for (condition, message, help) in [
        ("ip <<= »'10.0.0.0/33'", "not an INET", ""),
        ("ip <<= ANY ('10.0.0.0/8', »'10.0.0')", "not an INET", ""),
        ("ip IN ('::1', »'localhost')", "not an INET", ""),
        ("»'1.2.3' < ip", "not an INET", ""),
        ("ip = CAST(»'x' AS INET)", "not an INET", ""),
        ("ip = INET »''", "not an INET", ""),
        ("»host <<= '10.0.0.0/8'", "the types TEXT and TEXT", "CAST(... AS INET)"),
        ("»ip = host", "cannot be compared", "CAST(... AS INET)"),
        ("»n::INET = ip", "cannot be cast", ""),
        ("»ip << 1", "the types INET and INT", ""),
        ("»n > 1 & n < 5", "cannot be compared", "AND, OR and NOT"),
        ("»(n > 1) | (n < 5)", "the types BOOL and BOOL", "AND, OR and NOT"),
        ("host = »'a' && n > 1", "the types TEXT and INT", "AND, OR and NOT"),
        ("host »~ 'a+'", "but found `~`", "MATCHES"),
        ("n = »0x1G", "not a whole number of 64 bits", ""),
        ("n = »0x10000000000000000", "not a whole number of 64 bits", ""),
        ("n = ANY (»'{1,x}')", "\"x\" does not have the type INT", ""),
        ("n > ANY (1, »'x')", "cannot be compared", ""),
        ("host LIKE ANY ('a', »1)", "must have the type TEXT", ""),
        ("host LIKE ANY (ARRAY[»])", "expected an expression", ""),
        ("host LIKE ANY (»'{a,,b}')", "not an array", "ARRAY["),
        ("host LIKE ANY (»'{\"a}')", "not an array", "ARRAY["),
        ("DECODE(host, »'base32') = ''", "one of 'base64', 'hex'", ""),
        ("CONVERT_FROM(host, »host) = ''", "one of 'UTF8', 'UTF16LE'", ""),
    ] {
        says(&filter(condition), message, help);
    }
    says("CREATE STREAM s (n INT, ip INET AS »n)", "this is INT, but the type of `ip` is INET", "");
    says(
        &format!("{FLOWS} CREATE SUBSCRIPTION out AS SELECT 1 AS n FROM flows WINDOW ROWS(»0xFFFFFFFFFFFFFFFF)"),
        "too many",
        "",
    );
}

#[test]
fn ten_thousand_patterns_are_one_flat_test() {
    let patterns: Vec<_> = (0..10_000).map(|index| format!("'%.host{index}.example'")).collect();
    let (_, condition) = checked(&format!("LOWER(host) LIKE ANY (ARRAY[{}])", patterns.join(", ")));
    assert!(matches!(condition, Expr::Or(tests) if tests.len() == 10_000));
}

#[test]
fn an_address_is_found_in_a_list_of_texts() {
    let tags = Value::List([Value::Int(1), Value::Text("0::1".into())].into());
    let event = [Value::Null, Value::Null, Value::Null, tags];
    assert!(holds("INET '::1' = ANY (tags)", &event));
    assert!(holds("INET '::2' <> ALL (tags)", &event));
}

#[test]
fn an_encoded_text_over_the_limit_is_null() {
    let is_null = |length| holds("ENCODE(host, 'hex') IS NULL", &[Value::Null, Value::Text("a".repeat(length).into())]);
    assert!(!is_null(MAX_COMPUTED_TEXT_BYTES / 2));
    assert!(is_null(MAX_COMPUTED_TEXT_BYTES / 2 + 1));
}
