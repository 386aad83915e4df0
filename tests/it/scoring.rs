//! Tests `surmise model score` on recordings that are short enough to score by hand.

use serde_json::{Value, json};

use crate::support::Scratch;

const PROGRAM: &str = "
    CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', k TEXT, sky TEXT, x FLOAT);
    CREATE MODEL weather AS FROM s
      VARIABLE v (sun, rain) FROM sky RULES (IF PREV(v) IS sun THEN (sun = 0.8, rain = 0.2), ELSE (sun = 0.6, rain = 0.4))
      PREDICT NEXT v IS sun CONFIDENCE 0.7;
    CREATE MODEL level AS FROM s VARIABLE v (any = TRAPEZOID(0, 0, 99, 99)) FROM x PREDICT NEXT 2 VALUE OF v;
    CREATE MODEL ticking AS FROM s EVERY 2s WITHIN 2s
      EACH k (VARIABLE v (any = TRAPEZOID(0, 0, 99, 99)) FROM x) PREDICT NEXT VALUE OF v;
    CREATE MODEL hidden AS FROM s VARIABLE v (sun, rain) RULES (ELSE (sun = 0.9, rain = 0.1)) PREDICT v AFTER 1 STEPS;
    CREATE SUBSCRIPTION clearing AS SELECT a.x FROM s a WHERE sky = 'sun' NEXT s WHERE sky = 'sun' WITHIN 1s FORECAST EVERY 1s;";
const EVENTS: &str = "ts,k,sky,x\n1,a,sun,10\n2,a,sun,20\n3,b,rain,40\n4,a,sun,10\n5,a,sun,50\n";

/// The fields of each line of the output, with numbers rounded to four decimals.
fn scores(arguments: &[&str], fields: &[&str]) -> Value {
    let scratch = Scratch::with(&[("p", PROGRAM), ("s.csv", EVENTS)]);
    let done = scratch.run(&[&["model", "score", "p"], arguments, &["s=s.csv", "--json"]].concat());
    let rounded = |value: &Value| value.as_f64().map_or(value.clone(), |it| json!((it * 1e4).round() / 1e4));
    done.assert_exit(0, "");
    done.rows().iter().map(|row| Value::from_iter(fields.iter().map(|field| rounded(&row[field])))).collect()
}

#[test]
fn states_are_scored_beside_no_change_and_the_base_rate() {
    let fields = ["method", "rows", "accuracy", "brier", "calibration_error"];
    let wanted = json!([
        ["model", 4.0, 0.75, 0.22, 0.2],
        ["no change", 4.0, 0.5, 0.5, 0.5],
        ["base rate", 4.0, 0.75, 0.1875, 0.0]
    ]);
    assert_eq!(scores(&["weather"], &fields), wanted);
    assert_eq!(scores(&["weather", "--from", "1970-01-01T00:00:03Z"], &["rows", "brier"])[0], json!([2.0, 0.1]));
    let wanted = json!([["model", 4.0, 0.21], ["base rate", 4.0, 0.1875]]);
    assert_eq!(scores(&["hidden", "--truth", "sky"], &["method", "rows", "brier"]), wanted);
}

#[test]
fn values_are_compared_with_those_of_the_step_that_they_predict() {
    // The means 10, 15 and 23.3 predict 40, 10 and 50.
    assert_eq!(scores(&["level"], &["rows", "mape"]), json!([[3.0, 59.4444], [3.0, 65.0]]));
    assert_eq!(scores(&["level", "--no-change", "10"], &["mae"])[1], json!([23.3333]));
    // The member `a` has 20, 10 and 50 at its ticks, and `b` has no second one.
    assert_eq!(scores(&["ticking"], &["rows", "mae"]), json!([[2.0, 22.5], [2.0, 25.0]]));
}

#[test]
fn a_forecast_is_scored_on_the_starts_whose_deadlines_the_recording_reaches() {
    // The three starts have the chances 1/2, 1/2 and 1/2, and the second does not match.
    assert_eq!(scores(&["clearing"], &["rows", "brier"]), json!([[3.0, 0.25], [3.0, 0.2222]]));
}

#[test]
fn what_cannot_be_scored_is_refused_with_the_cause() {
    let scratch = Scratch::with(&[("p", PROGRAM), ("s.csv", EVENTS)]);
    for (arguments, cause) in [
        (&["s"][..], "neither a model"),
        (&["hidden"], "is hidden"),
        (&["hidden", "--truth", "x"], "says nothing of `v`"),
        (&["hidden", "--truth", "k"], "no row"),
        (&["clearing", "--truth", "sky"], "takes no --truth"),
    ] {
        scratch.run(&[&["model", "score", "p"], arguments, &["s=s.csv"]].concat()).assert_exit(2, cause);
    }
}
