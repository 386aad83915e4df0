//! Typical mistakes in streams and subscriptions: the message, the help and the position that each gets.

use crate::program::{Program, STREAMS, refused, subscription};

/// Asserts that a program has one error. `marked` is the program, with `»` where the error must start. The error's
/// message and help must contain `message` and `help`.
#[track_caller]
pub(crate) fn says(marked: &str, message: &str, help: &str) {
    let source = marked.replace('»', "");
    let error = refused(&source);
    assert!(error.message.contains(message), "{marked}: {error:?}");
    assert!(error.help.as_deref().unwrap_or_default().contains(help), "{marked}: {error:?}");
    assert_eq!(Some(error.span.start), marked.find('»'), "{marked}: {error:?}");
}

/// Each case is a subscription's body with a `»`, a part of the message, and a part of the help.
fn subscriptions_say(cases: &[(&str, &str, &str)]) {
    for (body, message, help) in cases {
        says(&subscription(body), message, help);
    }
}

#[test]
fn a_slip_gets_the_near_name() {
    subscriptions_say(&[
        ("SELECT * FROM »qoutes", "there is no stream `qoutes`", "did you mean `quotes`?"),
        ("SELECT »prcie FROM quotes", "stream `quotes` has no column `prcie`", "did you mean `price`?"),
        ("SELECT »cost FROM quotes", "no column `cost`", "its columns are ts, symbol, price, volume"),
        ("SELECT »SQTR(price) AS x FROM quotes", "there is no function `SQTR`", "`SQRT`"),
        ("SELECT »tpo.price FROM quotes top", "there is no alias `tpo`", "`top`"),
        ("SELECT * FROM quotes EMIT »FRIST", "but found `FRIST`", "`FIRST`"),
        ("SELECT * FROM quotes a »WITHN 5m", "but found `WITHN`", "`WITHIN`"),
        ("SELECT * FROM quotes »WHRE price > 1", "`WHRE` reads as an alias", "`WHERE`"),
        ("SELECT * FROM quotes »WITHN 5m", "`WITHN` reads as an alias", "`WITHIN`"),
        ("SELECT »WINDOW_STRAT FROM quotes WINDOW TUMBLE(1m)", "no column", "`WINDOW_START`"),
    ]);
}

#[test]
fn habits_from_other_languages_are_explained() {
    subscriptions_say(&[
        ("SELECT * FROM quotes WHERE price =»= 1", "expected an expression", "one `=`"),
        ("SELECT * FROM quotes WHERE price > »1 && volume > 1", "`&&` does not apply", "AND, OR and NOT"),
        ("SELECT * FROM quotes WHERE symbol = »\"ACME\"", "no column `ACME`", "single quotes"),
        ("SELECT * FROM quotes WHERE symbol = »‘ACME’", "unexpected character", "straight single quotes"),
        ("SELECT »/* all */ * FROM quotes", "expected an expression", "`--`"),
        ("SELECT price /»* one */ FROM quotes", "expected an expression", "`--`"),
        ("SELECT * FROM quotes GROUP »BY symbol", "expected a clause", "PARTITION BY"),
        ("SELECT * FROM quotes WITHIN »5 minutes", "expected a duration", ""),
        ("SELECT * FROM quotes WITHIN »5min", "no known unit", "us, ms, s, m, h and d"),
        ("SELECT * FROM quotes WHERE symbol = »'ACME", "never closed", ""),
        ("SELECT * FROM quotes\n»CREATE STREAM s (x INT)", "but found `CREATE`", "with `;`"),
        ("SELECT * FROM quotes PARTITION BY symbol »WHERE price > 1", "expected a clause", "before every clause"),
    ]);
}

#[test]
fn types_are_checked() {
    subscriptions_say(&[
        ("SELECT * FROM quotes WHERE »symbol > 1", "TEXT and INT cannot be compared", "CAST"),
        ("SELECT * FROM quotes WHERE »ts > 'yesterday'", "TIMESTAMP and TEXT", "'2026-01-05T09:00:00Z'"),
        ("SELECT * FROM quotes WHERE »price", "must have the type BOOL, but this is FLOAT", ""),
        ("SELECT * FROM quotes WHERE »volume IS TRUE", "the operands of IS must have one type", ""),
        ("SELECT * FROM quotes WHERE »price LIKE '1%'", "this operand of LIKE must have the type TEXT", ""),
        ("SELECT * FROM quotes WHERE volume IN (1, »'2')", "INT and TEXT", ""),
        ("SELECT * FROM quotes WHERE symbol MATCHES »'(a'", "unclosed group", ""),
        ("SELECT »ts + 5 AS x FROM quotes", "`+` does not apply", "such as 5s"),
        ("SELECT »-symbol AS x FROM quotes", "`-` does not apply to the type TEXT", ""),
        ("SELECT »SQRT(1, 2) AS x FROM quotes", "SQRT takes 1 argument, not 2", ""),
        ("SELECT »CAST(ts AS BOOL) AS x FROM quotes", "TIMESTAMP cannot be cast to BOOL", ""),
        ("SELECT CASE WHEN TRUE THEN 1 ELSE »'a' END AS x FROM quotes", "the results of CASE", ""),
        ("SELECT »LEAST(LIST(price), LIST(volume)) AS x FROM quotes WINDOW ROWS(2)", "cannot be compared", ""),
    ]);
}

#[test]
fn patterns_are_checked() {
    subscriptions_say(&[
        ("SELECT a.price FROM quotes a THEN »quotes b", "needs WITHIN", "WITHIN 5m"),
        ("SELECT »price FROM quotes a THEN quotes b WITHIN 1m", "not a key column", "write a.price"),
        ("SELECT »* FROM quotes a THEN quotes b WITHIN 1m", "more than one step", "a.*"),
        ("SELECT a.price, b.»price FROM quotes a THEN quotes b WITHIN 1m", "two selected items", "AS"),
        ("SELECT »price + 1 FROM quotes", "needs a name", "AS"),
        ("SELECT a.* FROM quotes a WHERE »b.price > 1 THEN quotes b WITHIN 1m", "a later step", ""),
        ("SELECT »b.price FROM quotes a THEN NOT quotes b WITHIN 1m", "binds no event", ""),
        ("SELECT a.* FROM quotes a THEN quotes »A WITHIN 1m", "used twice", ""),
        ("SELECT a.* FROM »quotes a* WITHIN 1m", "at least one event", ""),
        ("SELECT a.* FROM quotes a»{3,2} WITHIN 1m", "under its lower bound", ""),
        ("SELECT a.* FROM quotes a+ WITHIN 1m EMIT »CHANGES", "for a filter or a window", ""),
        ("SELECT »PREV(price) AS x FROM quotes", "only in the WHERE", ""),
        ("SELECT * FROM quotes CONFIDENCE »0", "above 0 and at most 1", ""),
        ("SELECT * FROM quotes EMIT ALL »EMIT ALL", "given twice", ""),
        ("SELECT * FROM probes WHERE »temp + 1 > 2", "is noisy", "REPORTED"),
        ("SELECT a.* FROM probes a THEN probes WHERE temp > a.»temp WITHIN 1m", "is noisy", "REPORTED"),
    ]);
}

#[test]
fn windows_and_running_functions_are_checked() {
    subscriptions_say(&[
        ("SELECT »COUNT(*) AS n FROM quotes", "needs a WINDOW", ""),
        ("SELECT * FROM quotes HAVING »price > 1", "HAVING needs a WINDOW", "WHERE"),
        ("SELECT »price FROM quotes WINDOW TUMBLE(1m)", "not a key column", "LAST(price)"),
        ("SELECT SUM(»MAX(price)) AS x FROM quotes WINDOW TUMBLE(1m)", "is not allowed here", ""),
        ("SELECT COUNT(*) AS n FROM quotes WINDOW TUMBLE(»0s)", "above zero", ""),
        ("SELECT »MAX(temp) AS x FROM probes WHERE temp > 1 WINDOW TUMBLE(1m)", "uncertain", "SUM and AVG"),
        ("SELECT COUNT(*) AS n FROM probes WHERE temp > 1 WINDOW »ROWS(2)", "uncertain", "TUMBLE"),
        ("SELECT »other.symbol FROM quotes q WINDOW STATE(symbol)", "only `q` can be read", ""),
        ("SELECT »volume + 1.0 AS x FROM quotes WINDOW STATE(volume + 1)", "not a key column", ""),
        ("SELECT * FROM quotes WHERE »LAG(price) > 1", "only in the SELECT of a filter", ""),
        ("SELECT EWMA(price, »2) AS x FROM quotes", "above 0 and at most 1", ""),
        ("SELECT ZONE(price, 'a' = »2 TO -1) AS x FROM quotes", "ends before it starts", ""),
    ]);
}

#[test]
fn streams_are_checked() {
    for (rest, message, help) in [
        ("(x »FLAOT)", "but found `FLAOT`", "`FLOAT`"),
        ("(»from TEXT)", "expected a column's name", "write \"from\""),
        ("(é INT, »É INT)", "two columns named `É`", ""),
        ("(a TIMESTAMP, »b TIMESTAMP)", "more than one TIMESTAMP", "WITH (time = a)"),
        ("(a TIMESTAMP FORMAT »'epoch_sm')", "not a FORMAT", "did you mean"),
        ("(a TIMESTAMP FORMAT »'%H:%M')", "cannot give a date", ""),
        ("(»a TEXT NOISE GAUSSIAN(1))", "NOISE is for numbers", ""),
        ("(a FLOAT NOISE UNIFORM(»-1))", "from 0 up", ""),
        ("(a INT) WITH (time = »a)", "must have the type TIMESTAMP", ""),
        ("(a INT) WITH (»latenes = 1s)", "but found `latenes`", "`lateness`"),
        ("(a INT) WITH (topic = »'a b')", "a topic's name", ""),
    ] {
        says(&format!("CREATE STREAM s {rest};"), message, help);
    }
}

#[test]
fn lines_count_from_one_and_columns_count_characters() {
    let source = subscription("-- café\r\nSELECT 'größe' AS x, prcie FROM quotes");
    let error = refused(&source);
    assert_eq!(error.line_and_column(&source), (4, 22));
    let shown = error.render(&source, "alerts.sql", false);
    for part in ["(line 4, column 22)", "alerts.sql:4:22", "AS x, prcie FROM", " ^^^^^\n", "did you mean `price`?"] {
        assert!(shown.contains(part), "{shown}");
    }
}

#[test]
fn a_mistake_spoils_only_its_own_statement() {
    let program =
        Program::of(&format!("CREATE STREAM a (x #); CREATE STREAM b (x); {STREAMS} CREATE STREAM c (x INT)"));
    assert_eq!((program.errors.len(), program.definitions.len()), (2, 3));
}

#[test]
fn clauses_with_no_effect_are_warned_of() {
    for (body, warning) in [
        ("SELECT SUM(price) AS x FROM quotes", "this aggregate covers only the one event of its row"),
        ("SELECT COUNT(*) AS n FROM quotes WINDOW ROWS(2) WITHIN 1m", "WITHIN has no effect on a WINDOW"),
    ] {
        let warnings = Program::of(&subscription(body)).warnings;
        assert_eq!(warnings.iter().map(|warning| &warning.message).collect::<Vec<_>>(), [warning]);
    }
}
