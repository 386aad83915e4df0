//! Tests the running functions that the naive evaluator lacks, against figures worked out by hand.

use serde_json::json;

use crate::harness::Harness;

#[test]
fn moving_avg_rsi_and_latest_skip_nulls_and_survive_snapshots() {
    let mut harness = Harness::new(
        "CREATE SUBSCRIPTION r AS SELECT LATEST(NULLIF(x, 0)) AS latest, MOVING_AVG(NULLIF(x, 0), 2) AS mean,
           ROUND(RSI(NULLIF(x, 0), 2), 6) AS rsi, RSI(7, 2) AS flat FROM s PARTITION BY key",
    );
    for (time, x) in (0..).zip([0, 10, 13, 0, 12, 14]) {
        harness.push(time, 1, x);
        harness.advance(time + 1);
        harness.restart();
    }
    let column = |name: &str| json!(Vec::from_iter(harness.data("r").iter().map(|data| data[name].clone())));
    assert_eq!(column("latest"), json!([null, 10, 13, 13, 12, 14]));
    assert_eq!(column("mean"), json!([null, 10.0, 11.5, 11.5, 12.5, 13.0]));
    // Rises and falls average 1.5 and 0.5, and then 1.75 and 0.25.
    assert_eq!(column("rsi"), json!([null, null, null, null, 75.0, 87.5]));
    assert_eq!(column("flat"), json!([null, null, 50.0, 50.0, 50.0, 50.0]));
}
