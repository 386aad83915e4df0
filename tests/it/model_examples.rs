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
fn stock_advice_buys_after_a_fall_and_sells_in_a_rally_below_the_average() {
    let mut advice = ExampleRows::of("stocks").from("advice");
    advice.retain(|row| row["data"]["state"] != "hold");
    assert_eq!(column(&advice, "state"), json!(["buy", "buy", "sell"]));
    assert_eq!(column(&advice, "price"), json!([39.7, 36.7, 43.8]));
}

#[test]
fn four_stock_prices_are_forecast_for_a_day_a_week_and_a_month() {
    let rows = ExampleRows::of("stocks");
    let last = |stream| {
        let row = rows.from(stream).pop().unwrap();
        ["open", "high", "low", "close"].map(|price| row["data"][price].as_f64().unwrap())
    };
    assert_eq!(last("next_day"), [42.62, 42.96, 42.03, 42.34]);
    assert_eq!(last("next_week"), [41.73, 42.07, 41.17, 41.46]);
    assert_eq!(last("next_month"), [36.87, 37.24, 36.31, 36.75]);
}

#[test]
fn a_falling_sector_lowers_the_chance_of_the_share_that_rose() {
    let rows = ExampleRows::of("sector").from("market");
    let last_percentage = |symbol: &str| {
        let row = rows.iter().rfind(|row| row["data"]["symbol"] == symbol).unwrap();
        (100.0 * row["probability"].as_f64().unwrap()).round()
    };
    assert_eq!(rows.len(), 30);
    assert_eq!(["AXLE", "BOLT", "COG"].map(last_percentage), [19.0, 18.0, 43.0]);
}

#[test]
fn warnings_come_before_every_missed_deadline_but_the_first() {
    let rows = ExampleRows::of("warning");
    assert_eq!(rows.column("missed", "patient"), json!(["P3", "P7", "P10", "P13"]));
    assert_eq!(rows.column("at_risk", "patient"), json!(["P7", "P7", "P9", "P10", "P10", "P13", "P13"]));
    assert_eq!(rows.column("at_risk", "elapsed"), json!([1800.0, 2700.0, 1800.0, 1800.0, 2700.0, 1800.0, 2700.0]));
    assert_eq!(rows.column("at_risk", "support"), json!([1, 1, 2, 3, 2, 4, 3]));
    assert_eq!(rows.from("at_risk")[6]["probability"], 0.8);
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
