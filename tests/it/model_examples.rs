//! Tests that the examples of models give the rows that their READMEs describe.

use serde_json::json;

use crate::support::{ExampleRows, column};

#[test]
fn health_screening_refers_on_repeated_evidence() {
    let rows = ExampleRows::of("health");
    assert_eq!(rows.column("referral", "patient"), json!(["P1", "P1"]));
    assert_eq!(rows.column("anaemia", "patient"), json!(["P3"]));
}

#[test]
fn the_assembly_line_raises_each_alarm_once() {
    let rows = ExampleRows::of("assembly");
    let alarms = ["wrong_part", "out_of_step", "delayed"].map(|alarm| rows.times(alarm));
    assert_eq!(alarms, [["06:01:07"], ["06:02:22"], ["06:07:20"]]);
    assert_eq!(rows.times("jamming"), ["06:05:20", "06:08:10"]);
}

#[test]
fn stock_advice_comes_at_the_turns() {
    let rows = ExampleRows::of("stocks");
    assert_eq!(
        [rows.column("advice", "state"), rows.column("advice", "price")],
        [json!(["buy", "sell"]), json!([43.5, 57.4])]
    );
}

#[test]
fn slow_fulfilment_strains_one_region() {
    let rows = ExampleRows::of("fulfilment");
    assert_eq!(rows.column("overdue", "id"), json!(["A6"]));
    let north = |stream, name| {
        column(&Vec::from_iter(rows.from(stream).into_iter().filter(|row| row["data"]["region"] == "north")), name)
    };
    assert_eq!(north("weekly", "lead_time"), json!([1.5 * 86_400.0, 5.0 * 86_400.0]));
    assert_eq!(north("service", "state"), json!(["good", "strained"]));
}

#[test]
fn the_room_is_lit_by_rules_and_by_the_model() {
    let rows = ExampleRows::of("room");
    assert_eq!(rows.times("light"), ["09:00:00", "09:10:00", "09:15:00", "09:20:00"]);
    assert_eq!(rows.times("model_light"), ["09:01:30", "09:11:30", "09:15:30", "09:25:30"]);
    assert_eq!(
        [rows.column("light", "lit"), rows.column("model_light", "lit")],
        [(); 2].map(|()| json!([true, false, true, false]))
    );
    assert_eq!(rows.column("stays", "mean_level"), json!([42.0, 49.0]));
    assert_eq!([rows.column("overlaps", "lasted"), rows.column("gaps", "lasted")], [json!([480.0]), json!([180.0])]);
}
