//! Tests each limit from both sides. The largest statements would take minutes if checking them were quadratic.

use surmise_event::Value;
use surmise_lang::limits::*;
use surmise_lang::plan::{Body, Output};

use crate::program::{accepted, refused, subscription};
use crate::values::value;

/// `count` parts, each made from its index, with `separator` between them.
fn joined(count: usize, separator: &str, part: impl Fn(usize) -> String) -> String {
    (0..count).map(part).collect::<Vec<_>>().join(separator)
}

/// A program whose subscription filters `quotes` by this condition.
fn filter(condition: &str) -> String {
    subscription(&format!("SELECT * FROM quotes WHERE {condition}"))
}

/// Asserts that `program(max)` is accepted, and that `program(max + 1)` is refused with `message` and the limit.
#[track_caller]
fn assert_limit(max: usize, message: &str, program: impl Fn(usize) -> String) {
    accepted(&program(max));
    let error = refused(&program(max + 1));
    assert!(error.message.contains(message) && error.message.contains("limit"), "{error:?}");
}

#[test]
fn streams_are_bounded() {
    assert_limit(MAX_STATEMENT_BYTES, "too long", |n| format!("CREATE STREAM s (x INT{});", " ".repeat(n - 23)));
    assert_limit(MAX_NAME_BYTES, "name is too long", |n| format!("CREATE STREAM {} (x INT)", "s".repeat(n)));
    assert_limit(MAX_COLUMNS, "too many columns", |n| {
        format!("CREATE STREAM s ({})", joined(n, ",", |i| format!("c{i} INT")))
    });
    assert_limit(MAX_FIELD_DEPTH, "too deeply", |n| {
        format!("CREATE STREAM s (x INT FROM {})", joined(n, ".", |_| "a".into()))
    });
    assert_limit(MAX_DURATION_DAYS as usize, "too long", |n| format!("CREATE STREAM s (x INT) WITH (idle = {n}d)"));
}

#[test]
fn patterns_and_windows_are_bounded() {
    let from = |rest: String| subscription(&format!("SELECT 1 AS x FROM {rest}"));
    assert_limit(MAX_MEMBERS, "too many steps", |n| from(joined(n, " THEN ", |_| "quotes".into()) + " WITHIN 1m"));
    assert_limit(MAX_ALL_OF_MEMBERS, "ALL OF", |n| {
        from(format!("ALL OF ({}) WITHIN 1m", joined(n, ",", |_| "quotes".into())))
    });
    assert_limit(MAX_REPEATS as usize, "too many repeats", |n| from(format!("quotes{{1,{n}}} WITHIN 1m")));
    assert_limit(MAX_REPEATS as usize, "too many rows", |n| from(format!("quotes WINDOW ROWS({n})")));
    assert_limit(MAX_HOP_OVERLAP as usize, "overlap", |n| from(format!("quotes WINDOW HOP({n}s, 1s)")));
    assert_limit(MAX_COLUMNS - 4, "too many selected", |n| {
        subscription(&format!("SELECT {}, * FROM quotes", joined(n, ",", |i| format!("1 AS c{i}"))))
    });
    assert_limit(MAX_NOISY_COLUMNS, "noisy columns", |n| {
        let columns = joined(n, ",", |i| format!("c{i} FLOAT NOISE UNIFORM(1)"));
        let tests = joined(n, " OR ", |i| format!("c{i} > 0"));
        format!("CREATE STREAM s ({columns}); CREATE SUBSCRIPTION out AS SELECT * FROM s WHERE {tests}")
    });
}

#[test]
fn expressions_are_bounded() {
    assert_limit(MAX_EXPRESSION_TERMS - 2, "too many terms", |n| {
        filter(&format!("volume IN ({})", joined(n, ",", |i| i.to_string())))
    });
    assert_limit(MAX_REGEXES, "regular expressions", |n| {
        filter(&joined(n, " OR ", |i| format!("symbol MATCHES 'a{i}'")))
    });
    assert_limit(MAX_REGEX_TEXT_BYTES, "regular expressions", |n| {
        filter(&format!("symbol MATCHES '(?x){}'", " ".repeat(n - 4)))
    });
    assert_limit(MAX_CASELESS_REGEX_CLASSES, "classes", |n| {
        filter(&format!("symbol MATCHES '(?si){}'", "[a-c]".repeat(n)))
    });
    accepted(&filter(&format!("symbol MATCHES '(?:i){}'", "[a-c]".repeat(2 * MAX_CASELESS_REGEX_CLASSES))));
    assert!(refused(&filter("symbol MATCHES '(a{1000}){1000}'")).message.contains("size limit"));
}

#[test]
fn forms_that_copy_their_subject_cannot_multiply_it() {
    for form in [
        "(@ BETWEEN TRUE AND TRUE)",
        "(@ IN (NULL, NULL, NULL))",
        "CASE @ WHEN TRUE THEN TRUE WHEN FALSE THEN TRUE END",
    ] {
        let nested = (0..20).fold("TRUE".to_owned(), |inner, _| form.replace('@', &inner));
        assert!(refused(&filter(&nested)).message.contains("too many terms"), "{form}");
    }
}

#[test]
fn a_computed_text_over_the_limit_is_null() {
    let kilobyte = "a".repeat(MAX_COMPUTED_TEXT_BYTES.isqrt());
    let longest = format!("REPLACE('{kilobyte}', 'a', '{kilobyte}')");
    assert_eq!(value(&format!("LENGTH({longest})")), Value::Int(MAX_COMPUTED_TEXT_BYTES as i64));
    assert_eq!(value(&format!("{longest} || 'a'")), Value::Null);
    assert_eq!(value(&format!("REPLACE({longest}, 'a', 'aa')")), Value::Null);
}

#[test]
fn the_deepest_nesting_fits_a_small_stack() {
    let all_forms = || {
        for (open, close, expected) in [
            ("(", ")", 1),
            ("ABS(", ")", 1),
            ("COALESCE(", ")", 1),
            ("CAST(", " AS INT)", 1),
            ("CASE WHEN TRUE THEN ", " END", 1),
            ("", " + 1", MAX_EXPRESSION_DEPTH as i64),
            ("", "::INT", 1),
        ] {
            let nested = |depth: usize| format!("{}1{}", open.repeat(depth - 1), close.repeat(depth - 1));
            assert_eq!(value(&nested(MAX_EXPRESSION_DEPTH)), Value::Int(expected), "{open}{close}");
            for depth in [MAX_EXPRESSION_DEPTH + 1, 20_000] {
                assert!(refused(&filter(&nested(depth))).message.contains("too deeply"), "{open}{close}");
            }
        }
        assert_limit(MAX_EXPRESSION_DEPTH - 1, "too deeply", |n| filter(&format!("{}TRUE", "NOT ".repeat(n))));
        assert_limit(MAX_EXPRESSION_DEPTH - 1, "too deeply", |n| {
            subscription(&format!("SELECT {}price{} AS x FROM quotes", "LAG(".repeat(n), ")".repeat(n)))
        });
        for token in ["é", "1", "'a'", "(", "- "] {
            let source = filter(&token.repeat(300_000));
            assert!(refused(&source).render(&source, "long.sql", false).len() < 2_000, "{token}");
        }
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(all_forms).unwrap().join().unwrap();
}

#[test]
fn many_aggregates_are_each_kept_once() {
    let tests = joined(14_000, " AND ", |i| format!("SUM(a.price * {i}) > MAX(a.price)"));
    let query = |body: String| match accepted(&subscription(&body)).body {
        Body::Query(query) => query.template,
        Body::Source(_) => panic!("not a query"),
    };
    let pattern = query(format!("SELECT a.* FROM quotes a+ WHERE {tests} WITHIN 1m"));
    assert_eq!(pattern.patterns[0].registers.0.len(), 2 * 14_000 + 1);
    let windowed = query(format!("SELECT 1 AS x FROM quotes a WINDOW ROWS(2) HAVING {tests}"));
    assert!(matches!(&windowed.output, Output::Windows(window) if window.aggregates.len() == 14_000 + 1));
}

#[test]
fn wide_streams_with_long_names_are_read_many_times() {
    let long = "é".repeat(120);
    let columns = joined(MAX_COLUMNS - 1, ",", |i| format!("{long}{i} INT"));
    let members = joined(MAX_MEMBERS - 1, ",", |i| format!("wide {long}{i}"));
    let tests = joined(5_000, " AND ", |_| "PREV(z) = b.z".into());
    let definition = accepted(&format!(
        "CREATE STREAM wide ({columns}, z INT);
         CREATE SUBSCRIPTION many AS SELECT b.z FROM ONE OF ({members}) THEN wide b WHERE {tests} WITHIN 1m;
         CREATE SUBSCRIPTION star AS SELECT * FROM ONE OF ({members})"
    ));
    assert_eq!(definition.schema().columns.len(), MAX_COLUMNS + 1);
}

#[test]
fn checking_does_no_work_on_text() {
    let run = "a".repeat(300_000);
    let alpha = format!("CASE WHEN '{run}{run}' LIKE '%{run}b' THEN 1 ELSE 0.5 END");
    let error = refused(&subscription(&format!("SELECT EWMA(price, {alpha}) AS x FROM quotes")));
    assert!(error.message.contains("must be a constant"), "{error:?}");
    accepted(&subscription("SELECT EWMA(price, 1 - EXP(-2 / (9 + 1))) AS x FROM quotes"));
}
