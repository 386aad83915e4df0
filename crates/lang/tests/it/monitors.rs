//! Diagnostics for `CREATE MONITOR`, and its limit on constraints.

use surmise_lang::limits;

use crate::diagnostics::says;
use crate::program::{STREAMS, accepted, columns, refused};
use crate::timing::repeated;

fn monitor(body: &str) -> String {
    format!("{STREAMS}CREATE MONITOR out AS FROM probes {body};")
}

#[test]
fn a_mistake_in_a_constraint_is_explained() {
    for (constraints, message, help) in [
        ("»'a' BETWEEN 0 AND 1", "expected a name for the constraint", ""),
        ("x: »a BETWEEN 0 AND 1", "in single quotes", "name: EACH"),
        ("x: EACH »> 1", "expected `BETWEEN`", "BETWEEN 0 AND 60"),
        ("x: EACH BETWEEN »2 AND 1", "nothing lies between", "the lower comes first"),
        ("x: 'a' - »'a' BETWEEN 0 AND 1", "from itself", ""),
        ("x: »7 BETWEEN 0 AND 1", "PER has the type TEXT", "single quotes"),
        ("x: EACH BETWEEN 0 AND 1, »X: EACH BETWEEN 0 AND 2", "two constraints named `X`", ""),
    ] {
        says(&monitor(&format!("VALUE temp PER symbol REQUIRE {constraints}")), message, help);
    }
}

#[test]
fn a_mistake_in_a_clause_is_explained() {
    for (clauses, message, help) in [
        ("VALUE »tmep PER symbol", "no column `tmep`", "`temp`"),
        ("VALUE »symbol PER symbol", "VALUE cannot be a column of the type TEXT", ""),
        ("VALUE temp PER »UPPER(symbol)", "PER is a bare column", ""),
        ("WHERE »temp > 1 VALUE temp PER symbol", "noisy", "REPORTED"),
        ("VALUE temp PER symbol CONFIDENCE »0.9", "follows the constraint", ""),
    ] {
        says(&monitor(&format!("{clauses} REQUIRE x: EACH BETWEEN 0 AND 1")), message, help);
    }
    says(&monitor("VALUE temp REQUIRE x: EACH BETWEEN 0 AND 1»"), "expected `PER`", "PER sensor");
    says("CREATE STREAM s (ts TIMESTAMP) WITH (heartbeat = »10ms)", "at least 1s", "");
}

#[test]
fn constraints_are_limited() {
    let with = |count| {
        let constraints = repeated(count, |number| format!("c{number}: EACH BETWEEN -1 AND {number}"));
        monitor(&format!("PARTITION BY ts VALUE temp PER symbol REQUIRE {constraints}"))
    };
    assert_eq!(
        columns(&accepted(&with(limits::MAX_MONITOR_CONSTRAINTS))),
        ["ts", "constraint", "object", "verdict", "satisfaction", "time"]
    );
    assert!(refused(&with(limits::MAX_MONITOR_CONSTRAINTS + 1)).message.contains("too many constraints"));
}
