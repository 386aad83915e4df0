//! Diagnostics and limits for `CREATE RECOVERY`, and the intervals that a signature's `WHERE` allows its constant.

use surmise_lang::limits;
use surmise_lang::plan::Body;

use crate::diagnostics::says;
use crate::program::{STREAMS, accepted, refused};
use crate::timing::repeated;

fn recovery(inputs: &str, signatures: &str) -> String {
    format!(
        "{STREAMS}CREATE RECOVERY out AS INPUT {inputs} ERROR a SIGNATURE {signatures} WINDOW ROWS(3) THRESHOLD 0.8;"
    )
}

/// A valid input, for the tests of other clauses.
const INPUT: &str = "a = LATEST(quotes.price)";

#[test]
fn a_mistake_in_an_input_is_explained() {
    for (inputs, message, help) in [
        ("a = LATEST(»price)", "names no stream", "LATEST(stream.column)"),
        ("a = »LASTEST(quotes.price)", "but found `LASTEST`", "`LATEST`"),
        ("a = »INTERPOLATE(quotes.price)", "need WITHIN", "WITHIN 5s"),
        ("a = INTERPOLATE(»quotes.symbol) WITHIN 1s", "must be a number", ""),
        ("a = NEAREST(quotes.price») WITHIN 1s", "expected `,`", "give a position"),
        ("a = NEAREST(quotes.price, quotes.volume = »a) WITHIN 1s", "no input `a`", "come earlier"),
        ("a = LATEST(quotes.price) EVERY »0s WITHIN 1s", "above zero", ""),
        ("a = LATEST(quotes.price) EVERY »1us WITHIN 1h", "too many ticks", ""),
        ("a = LATEST(quotes.price), »mode = LATEST(quotes.volume)", "of their own", ""),
    ] {
        says(&recovery(inputs, "normal: 0"), message, help);
    }
}

#[test]
fn a_mistake_in_a_signature_is_explained() {
    for (signature, message, help) in [
        ("»unknown: 1", "fits no signature", ""),
        ("»Normal: 1", "two signatures named", ""),
        ("x(k», j): k", "at most one constant", ""),
        ("x(»t): t", "another name", ""),
        ("x: »a", "cannot read `a`", "function of t"),
        ("x(k): »k * t", "must be added, once", "+ k"),
        ("x: t WHERE »t > 1", "has none", ""),
        ("x(k): k WHERE »k * k > 1", "does not confine", "ABS(k)"),
        ("x(k): k WHERE »k > 2 AND k < 1", "holds for no value", ""),
        ("x(k): k CORRECT a = 1 »WHERE k > 1", "comes before CORRECT", ""),
        ("x: 1 CORRECT »b = 1", "no input `b`", ""),
        ("x: 1 CORRECT a = 1 AND »a = 2", "corrected twice", ""),
    ] {
        says(&recovery(INPUT, &format!("normal: 0, {signature}")), message, help);
    }
}

#[test]
fn a_constant_is_confined_to_closed_intervals() {
    const INF: f64 = f64::INFINITY;
    let cases: [(_, &[[f64; 2]]); _] = [
        ("t + k", &[[-INF, INF]]),
        ("k WHERE ABS(k) > 20", &[[-INF, -20.0], [20.0, INF]]),
        ("t - k WHERE k BETWEEN 1 AND 2", &[[-2.0, -1.0]]),
        ("k WHERE k IN (3, 5) OR NOT k >= -1", &[[-INF, -1.0], [3.0, 3.0], [5.0, 5.0]]),
    ];
    for (signature, wanted) in cases {
        let Body::Query(query) = accepted(&recovery(INPUT, &format!("x(k): {signature}"))).body else { panic!() };
        let offsets = &query.template.recovery().unwrap().signatures[0].offsets;
        assert_eq!(Vec::from_iter(offsets.iter().map(|ends| ends.map(|end| end.0))), wanted, "{signature}");
    }
}

#[test]
fn the_parts_of_a_recovery_are_limited() {
    type ProgramOfSize = fn(usize) -> String;
    let cases: [(usize, ProgramOfSize); _] = [
        (limits::MAX_SIGNATURES, |count| recovery(INPUT, &repeated(count, |number| format!("s{number}: {number}")))),
        (limits::MAX_SIGNATURE_BOUNDS, |count| {
            recovery(INPUT, &format!("x(k): k WHERE k IN ({})", repeated(count, |number| number.to_string())))
        }),
        (limits::MAX_RECOVERY_INPUTS, |count| {
            let others = repeated(count - 1, |number| format!("i{number} = LATEST(quotes.volume)"));
            recovery(&format!("{INPUT}, {others}"), "normal: 0")
        }),
        (limits::MAX_RECOVERY_WINDOW, |count| recovery(INPUT, "normal: 0").replace("(3)", &format!("({count})"))),
    ];
    for (limit, program) in cases {
        accepted(&program(limit));
        assert!(refused(&program(limit + 1)).message.contains("too many"), "{limit}");
    }
}
