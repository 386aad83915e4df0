//! `DELAY`, `TIMING` and `JOIN`: their diagnostics, their limits, and the constraint graph that is compiled.

use surmise_lang::limits;
use surmise_lang::plan::{Body, Output, Pruned};

use crate::diagnostics::says;
use crate::program::{Program, STREAMS, accepted, columns, refused, subscription};

fn timing(body: &str) -> String {
    format!("{STREAMS}CREATE TIMING out AS FROM {body};")
}

/// A comma-separated list of `count` items, each made from its index.
pub(crate) fn repeated(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_wrong_delay_is_explained() {
    for (delay, message, help) in [
        ("»GAUSIAN(1s, 1)", "expected `GAUSSIAN`, `UNIFORM`, `HISTOGRAM` or `BY`", "`GAUSSIAN`"),
        ("GAUSSIAN(1s»)", "expected `,` and kappa", "deviations"),
        ("GAUSSIAN(1s, -»1)", "kappa must be from 0 to 100", ""),
        ("UNIFORM(»5)", "expected a duration", ""),
        ("UNIFORM(blur»)", "expected `BETWEEN`", "`blur BETWEEN 1ms AND 50ms`"),
        ("UNIFORM(blur BETWEEN »2s AND 1s)", "the lower bound must come first", ""),
        ("UNIFORM(»name BETWEEN 1s AND 2s)", "is a DURATION, but the type of `name` is TEXT", ""),
        ("UNIFORM(»blurr BETWEEN 1s AND 2s)", "no column `blurr`", "`blur`"),
        ("HISTOGRAM(»blur BETWEEN 1s AND 2s)", "is a TEXT, but", ""),
        ("»HISTOGRAM(0s TO 2s = 0.5, 1s TO 3s = 0.5)", "overlap", ""),
        ("»HISTOGRAM(1s TO 1s = 1)", "must end after it starts", ""),
        ("»HISTOGRAM(0s TO 1s = 0.3, 1s TO 2s = 0.6)", "they sum to 0.9", ""),
        ("HISTOGRAM(0s TO 1s = »1.5)", "from 0 to 1", ""),
        ("BY name ('a' = UNIFORM(1s), »'a' = UNIFORM(2s))", "listed twice", ""),
        ("BY name (»7 = UNIFORM(1s))", "does not have the type of `name`, TEXT", ""),
        ("BY »blur ('a' = UNIFORM(1s))", "a sensor is a TEXT, an INT or an INET", ""),
        ("UNIFORM(1s) »DELAY UNIFORM(2s)", "given twice", ""),
    ] {
        says(&format!("CREATE STREAM s (ts TIMESTAMP DELAY {delay}, blur DURATION, name TEXT)"), message, help);
    }
    says("CREATE STREAM s (a TIMESTAMP, »b TIMESTAMP DELAY UNIFORM(1s)) WITH (time = a)", "holds the event's time", "");
}

#[test]
fn a_wrong_timing_is_explained() {
    for (body, message, help) in [
        ("»quotes a, quotes b REQUIRE x: b <= a", "needs WITHIN", "WITHIN 1h"),
        ("quotes a, quotes b WITHIN 1s»", "expected `REQUIRE`", "add a constraint"),
        ("quotes a, quotes b WITHIN 1s REQUIRE b »<= a", "expected `:`", "soon: b <= a + 1m"),
        ("quotes a, quotes b WITHIN 1s REQUIRE x: b »< a", "expected `<=` or `>=`", ""),
        ("quotes a, quotes b WITHIN 1s REQUIRE x: b <= a, »X: a <= b", "two constraints named `X`", ""),
        ("quotes a, quotes b WITHIN 1s REQUIRE »x: a <= a + 1s", "compares `a` with itself", ""),
        ("quotes a, quotes b WITHIN 1s REQUIRE x: »c <= a", "there is no role `c`", "the roles are a, b"),
        ("quotes, quotes, probes WITHIN 1s REQUIRE x: probes <= »quotes", "more than one role", "alias"),
        ("quotes a»+, quotes b WITHIN 1s REQUIRE x: b <= a", "no quantifier", ""),
        ("quotes a, quotes b CONFIDENCE »0.9 WITHIN 1s REQUIRE x: b <= a", "follows the constraint", ""),
        (
            "quotes a, quotes b WHERE price > »a.price WITHIN 1s REQUIRE x: b <= a",
            "only `b` can be read",
            "PARTITION BY",
        ),
        ("quotes a, probes b WHERE »temp > 1 WITHIN 1s REQUIRE x: b <= a", "noisy", "REPORTED"),
        (
            "quotes a, quotes b, quotes c WITHIN 1s REQUIRE x: b <= a + 1s, idle: b >= a, y: c <= b + 1s, »z: c >= a + 3s",
            "can never hold together: `x`, `y`, `z`",
            "they leave 1s too little",
        ),
    ] {
        says(&timing(body), message, help);
    }
    let prefix =
        "CREATE STREAM s (ts TIMESTAMP DELAY UNIFORM(1s), verdict INT); CREATE TIMING t AS FROM s a, s b WITHIN 1s";
    let close = |confidence| format!("{prefix} REQUIRE x: b <= a + 100ms CONFIDENCE {confidence}, y: b >= a");
    accepted(&close(0.595));
    assert!(refused(&close(0.596)).message.contains("can never hold together"));
    says(
        &format!("{prefix} PARTITION BY »verdict REQUIRE x: b <= a"),
        "a column `verdict` of their own",
        "FROM verdict",
    );
}

#[test]
fn a_wrong_join_is_explained() {
    for (from, message, help) in [
        ("quotes a »JOIN probes b", "a JOIN needs WITHIN", "WITHIN 2s"),
        ("»quotes a+ JOIN probes b WITHIN 1s", "no quantifier", ""),
        ("quotes a JOIN probes b THEN »quotes c WITHIN 1s", "further step", "a later statement"),
        ("quotes a JOIN probes b »JOIN quotes c WITHIN 1s", "expected a clause", "two streams"),
        ("quotes a JOIN probes b WITHIN 1s WINDOW »TUMBLE(1s)", "no WINDOW", ""),
        ("quotes a JOIN probes b WITHIN 1s EMIT »FIRST", "all its pairs", ""),
        ("quotes a WHERE price > »b.temp JOIN probes b WITHIN 1s", "later step", ""),
    ] {
        says(&subscription(&format!("SELECT a.price FROM {from}")), message, help);
    }
}

#[test]
fn no_word_has_become_reserved() {
    for word in ["join", "require", "delay", "timing", "histogram", "gaussian", "by", "within", "confidence"] {
        for statement in [
            "CREATE SUBSCRIPTION out AS SELECT @.@ FROM @ @ WHERE @ > 1s",
            "CREATE SUBSCRIPTION out AS SELECT @.@ FROM @ @ NEXT @ b WITHIN 1s",
            "CREATE SUBSCRIPTION out AS SELECT @.@ FROM @ @ WITHIN 1s",
            "CREATE SUBSCRIPTION out AS SELECT @.@ FROM @ @ JOIN other WITHIN 1s",
            "CREATE SUBSCRIPTION out AS SELECT @.@ FROM other a JOIN @ @ WITHIN 1s",
            "CREATE TIMING out AS FROM other, @ @ REQUIRE @: @ <= other PARTITION BY @ WITHIN 1s",
            "CREATE TIMING out AS FROM @ @, other REQUIRE @: other >= @ PARTITION BY @ WITHIN 1s",
        ] {
            let streams = "CREATE STREAM @ (ts TIMESTAMP DELAY UNIFORM(@ BETWEEN 1s AND 2s), @ DURATION);
                CREATE STREAM other (@ DURATION);";
            assert_eq!(columns(&accepted(&format!("{streams} {statement}").replace('@', word)))[0], word);
        }
    }
    accepted(&subscription("SELECT quotes.price FROM quotes JOIN probes WITHIN 1s"));
    accepted(&subscription("SELECT join.price FROM quotes join"));
}

#[test]
fn each_limit_is_allowed_and_one_more_is_not() {
    let stream = |delay: String| format!("CREATE STREAM s (ts TIMESTAMP DELAY {delay}, n INT);");
    let sensors = |count| stream(format!("BY n ({})", repeated(count, |n| format!("{n} = UNIFORM({n}ms)"))));
    let buckets = |count| repeated(count, |n| format!("{n}s TO {}s = {}", n + 1, 1.0 / count as f64));
    let constraints = |count| repeated(count, |n| format!("c{n}: a <= b + {n}s"));
    type ProgramOfSize<'a> = &'a dyn Fn(usize) -> String;
    let limits: [(&str, usize, ProgramOfSize<'_>); _] = [
        ("Roles", limits::MAX_ROLES, &|n| {
            timing(&format!("{} WITHIN 1s REQUIRE x: r0 <= r1", repeated(n, |n| format!("quotes r{n}"))))
        }),
        ("Constraints", limits::MAX_TIMING_CONSTRAINTS, &|n| {
            timing(&format!("quotes a, quotes b WITHIN 1s REQUIRE {}", constraints(n)))
        }),
        ("Sensors", limits::MAX_SENSORS, &sensors),
        ("Buckets", surmise_prob::MAX_BUCKETS, &|n| stream(format!("HISTOGRAM({})", buckets(n)))),
        ("Pairs of delays", limits::MAX_DELAY_PAIRS as usize, &|n| {
            let constraints = constraints(n.div_ceil(250_000));
            format!("{} CREATE TIMING t AS FROM s a, s b WITHIN 1s REQUIRE {constraints}", sensors(500))
        }),
    ];
    let manual = crate::manual::OTHER_PAGES[0].split_once("## Limits").unwrap().1.replace(',', "");
    for (heading, limit, program) in limits {
        accepted(&program(limit));
        assert!(refused(&program(limit + 1)).message.ends_with(&format!("the limit is {limit}")), "{heading}");
        let line = manual.lines().find(|line| line.starts_with(&format!("| {heading}"))).expect(heading);
        assert!(line.ends_with(&format!("| {limit} |")), "{line}");
    }
}

#[test]
fn the_maximum_durations_do_not_overflow() {
    let roles = repeated(limits::MAX_ROLES, |n| format!("s r{n}"));
    let chain = repeated(limits::MAX_ROLES - 1, |n| format!("c{n}: r{} <= r{n} + 36525d CONFIDENCE 1e-300", n + 1));
    let stream = "CREATE STREAM s (ts TIMESTAMP DELAY GAUSSIAN(blur BETWEEN 0s AND 36525d, 100), blur DURATION);";
    accepted(&format!("{stream} CREATE TIMING t AS FROM {roles} WITHIN 36525d REQUIRE {chain}"));
}

#[test]
fn implied_edges_are_found_and_redundant_ones_pruned() {
    let definition = accepted(&timing(
        "quotes a, quotes b, quotes c, quotes d WITHIN 1s
         REQUIRE ab: b <= a + 100ms, bc: c <= b - 90ms, ac: c <= a + 50ms, cd: d <= c + 5ms",
    ));
    assert_eq!(columns(&definition), ["verdict", "constraint", "satisfaction", "time"]);
    let Body::Query(query) = definition.body else { panic!("not a query") };
    let Output::Timing(timing) = &query.template.output else { panic!("not a timing") };
    let edges: Vec<_> =
        timing.edges.iter().map(|edge| (&edge.path[..], edge.window.max / 1_000, edge.pruned)).collect();
    let wanted: [(&[usize], _, _); _] = [
        (&[0], 100, None),
        (&[0, 1], 10, None),
        (&[0, 1, 3], 15, Some(Pruned::Preempted)),
        (&[1], -90, None),
        (&[1, 3], -85, Some(Pruned::Preempted)),
        (&[2], 50, Some(Pruned::Longer)),
        (&[2, 3], 55, Some(Pruned::Longer)),
        (&[3], 5, None),
    ];
    assert_eq!(edges, wanted);
}

#[test]
fn varying_delays_hide_no_contradiction() {
    let program = |confidence| {
        format!(
            "CREATE STREAM s (ts TIMESTAMP DELAY GAUSSIAN(blur BETWEEN 0s AND 9s, 2), blur DURATION);
             CREATE TIMING t AS FROM s a, s b WITHIN 1h
             REQUIRE x: b <= a + 1s CONFIDENCE {confidence}, y: b >= a + 2s CONFIDENCE {confidence}"
        )
    };
    assert!(refused(&program(0.6)).message.contains("can never hold together"));
    accepted(&program(0.4));
}

#[test]
fn an_unsatisfiable_timing_and_an_outer_join_are_warned_of() {
    for (program, message) in [
        (
            timing("quotes a, quotes b PARTITION BY symbol WITHIN 1s REQUIRE x: b >= a + 2s"),
            "no instance can be satisfied",
        ),
        (
            subscription("SELECT b.price FROM quotes LEFT JOIN quotes b PARTITION BY symbol WITHIN 1s"),
            "is an alias here",
        ),
    ] {
        let warnings = Program::of(&program).warnings;
        assert!(warnings.len() == 1 && warnings[0].message.contains(message), "{warnings:?}");
    }
}
