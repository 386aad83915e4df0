//! Diagnostics for the alerting forms (`FOR`, `UNLESS PRECEDED BY`, `LOOKUP`), for a stream's record options, and for
//! defaults that may surprise.

use crate::diagnostics::says;
use crate::program::{Program, subscription};

#[test]
fn a_misplaced_form_is_explained() {
    for (body, message, help) in [
        ("SELECT * FROM quotes »FOR 5m", "FOR needs a WHERE", ""),
        (
            "SELECT a.price FROM quotes a WHERE price > 1 »FOR 5m THEN quotes WITHIN 1h",
            "FOR follows",
            "later statement",
        ),
        ("SELECT * FROM quotes WHERE price > 1 PARTITION BY symbol »FOR 5m", "found `FOR`", "right after its step"),
        ("SELECT * FROM quotes UNLESS PRECEDED BY probes »WITHIN 5m", "FOR", "how far back"),
        ("SELECT * FROM quotes LOOKUP probes p ON »symbl", "no column `symbl`", "`symbol`"),
        ("SELECT PERCENTILE(price, »99) AS p FROM quotes WINDOW TUMBLE(1m)", "from 0 to 1", "0.99"),
    ] {
        says(&subscription(body), message, help);
    }
}

#[test]
fn a_mistake_about_records_is_explained() {
    for (rest, message) in [
        ("(a TEXT FROM »items[*].sku)", "must be LIST"),
        ("(a TEXT FROM »RECORD TIME)", "is a TIMESTAMP"),
        ("(a INT AS »b + 1, b INT AS 2)", "not computed yet"),
        ("(a INT) WITH (delimiter = »'ab')", "one mark"),
        ("(a INT) WITH (encoding = »'utf-16')", "extends ASCII"),
        ("(a INT) WITH (schema = »'../secret.avsc')", "`schema_dir`"),
        ("(a INT) WITH (message = »'Order')", "goes with a `schema`"),
    ] {
        says(&format!("CREATE STREAM s {rest}"), message, "");
    }
}

#[test]
fn a_surprising_default_is_warned_of_until_a_choice_is_made() {
    for (body, choice, warning) in [
        ("SELECT symbol FROM quotes a+ PARTITION BY symbol WITHIN 1m", "EMIT ALL", "with no EMIT"),
        ("SELECT symbol FROM quotes a THEN ANY quotes b PARTITION BY symbol WITHIN 1m", "EMIT FIRST", "with no EMIT"),
        ("SELECT a.price FROM quotes a THEN quotes b WITHIN 1m", "PARTITION BY symbol", "with no PARTITION BY"),
        ("SELECT * FROM probes WHERE temp > 3 AND symbol = 'A'", "CONFIDENCE 0.5", "under 0.5"),
    ] {
        let warnings = |body: &str| Program::of(&subscription(body)).warnings;
        assert!(
            matches!(&warnings(body)[..], [only] if only.message.contains(warning)),
            "{body}: {:?}",
            warnings(body)
        );
        assert_eq!(warnings(&format!("{body} {choice}")), [], "{body}");
    }
}

#[test]
fn a_condition_that_no_index_serves_is_warned_of_among_many_statements() {
    let warnings = |others: usize, from: &str| {
        let others: String = (0..others).map(|n| format!("CREATE STREAM s{n} (x INT);")).collect();
        Program::of(&(others + &subscription(&format!("SELECT * FROM {from} CONFIDENCE 0.5")))).warnings
    };
    for unindexed in
        ["price > volume", "symbol NOT LIKE '%A'", "symbol LIKE '%A' OR ABS(price) > 1", "symbol MATCHES '.{9}'"]
    {
        let from = format!("quotes WHERE {unindexed}");
        assert!(matches!(&warnings(100, &from)[..], [only] if only.message.contains("no index")), "{unindexed}");
        assert_eq!(warnings(50, &from), [], "{unindexed}");
    }
    for indexed in
        ["quotes WHERE symbol LIKE '%A' OR price > 1", r"quotes WHERE symbol MATCHES 'A\d+'", "probes WHERE temp > 3"]
    {
        assert_eq!(warnings(100, indexed), [], "{indexed}");
    }
}

#[test]
fn empty_windows_that_can_never_come_are_warned_of() {
    let body = |length| format!("SELECT COUNT(*) AS n FROM quotes WINDOW TUMBLE(1m) EMIT EMPTY FOR {length}");
    assert_eq!(["1m", "2m"].map(|length| Program::of(&subscription(&body(length))).warnings.len()), [1, 0]);
}
