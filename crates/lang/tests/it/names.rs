//! Which words may be names, how letter case is treated, and when two statements have the same fingerprint.

use surmise_lang::plan::Body;

use crate::program::{accepted, columns, subscription};

/// Words that must stay usable as names, although most are keywords somewhere. In the tests, `@` stands for each.
const EVERYDAY: &str = "time value state end when window next first last confidence low count key error mode within \
    emit partition having by of one all any in is like between matches timestamp duration text cast zone prev sum \
    format noise with stream rows session to for replace consecutive topic größe 温度";

/// The label of each member of the program's last statement: its alias, or else its stream's name.
fn labels(source: &str) -> Vec<String> {
    let Body::Query(query) = accepted(source).body else { panic!("not a query") };
    query.template.members().map(|member| member.label.to_string()).collect()
}

#[test]
fn everyday_words_name_streams_and_columns() {
    for word in EVERYDAY.split_whitespace() {
        for body in [
            "SELECT @ FROM @ WHERE @ > 1 AND @ IN (2, 3) OR @ BETWEEN @ AND @ PARTITION BY @ EMIT CHANGES",
            "SELECT CASE WHEN @ IS NULL THEN @ ELSE @ END AS @ FROM @",
            "SELECT b.@ FROM @ a NEXT @ b WHERE @ > PREV(@) WITHIN 1m",
            "SELECT SUM(@) AS @ FROM @ WINDOW STATE(@) HAVING MAX(@) > 1",
        ] {
            let source = format!("CREATE STREAM @ (@ INT); CREATE SUBSCRIPTION out AS {body}").replace('@', word);
            assert_eq!(columns(&accepted(&source))[0], word);
        }
    }
}

#[test]
fn everyday_words_are_aliases() {
    for word in EVERYDAY.split_whitespace() {
        for body in [
            "SELECT @.price FROM quotes @ WHERE @.price > 1",
            "SELECT @.* FROM quotes @ THEN quotes b WHERE price > @.price WITHIN 1m",
            "SELECT COUNT(@) AS n FROM quotes @+ WITHIN 1m",
            "SELECT @.price FROM ONE OF (quotes @, probes b)",
            "SELECT @.price FROM quotes @ WITHIN 1m",
            "SELECT @.price FROM quotes @ PARTITION BY symbol",
            "SELECT @.price FROM quotes @ CONFIDENCE 0.9",
            "SELECT SUM(@.price) AS x FROM quotes @ WINDOW TUMBLE(1m)",
            "SELECT @.price FROM quotes AS @ NEXT quotes b WITHIN 1m",
            "SELECT @.price FROM quotes AS @",
        ] {
            assert_eq!(labels(&subscription(&body.replace('@', word)))[0], word);
        }
    }
    assert_eq!(labels(&subscription("SELECT b.* FROM quotes window NEXT quotes b WITHIN 1m")), ["window", "b"]);
}

#[test]
fn names_ignore_case_and_are_output_as_written() {
    let source = r#"CREATE STREAM Ticks ("Close ""P""" FLOAT, Größe INT, "from" TEXT);
        create subscription out as select "close ""p""", GRÖßE, t.from from TICKS T"#;
    assert_eq!(columns(&accepted(source)), ["close \"p\"", "GRÖßE", "from", "time"]);
}

#[test]
fn a_star_gives_each_name_once() {
    let both = accepted(&subscription("SELECT * FROM ONE OF (quotes a, probes b)"));
    assert_eq!(columns(&both), ["ts", "symbol", "price", "volume", "temp", "time"]);
    let one = accepted(&subscription("SELECT b.*, a.ts AS time FROM quotes a THEN probes b WITHIN 1m"));
    assert_eq!(columns(&one), ["ts", "symbol", "temp", "time"]);
}

#[test]
fn a_fingerprint_follows_words_and_output_names_but_not_layout() {
    let fingerprint = |body| accepted(&subscription(body)).fingerprint;
    let plain = fingerprint("SELECT price FROM quotes WHERE symbol = 'a'");
    assert_eq!(plain, fingerprint("select price -- the last\n from QUOTES where Symbol='a'"));
    assert_ne!(plain, fingerprint("SELECT Price FROM quotes WHERE symbol = 'a'"));
    assert_ne!(plain, fingerprint("SELECT price FROM quotes WHERE symbol = 'A'"));
}
