//! Tests that the stream which `surmise infer` prints can read its file without any edit.

use serde_json::{Value, json};

use crate::support::Scratch;

/// Infers a stream from the file, runs the file through it, and returns the time and the data of each event.
#[track_caller]
fn infer_and_read(file: &str) -> Vec<(String, Value)> {
    let scratch = Scratch::with(&[("input", file)]);
    let stream = scratch.run(&["infer", "input", "--name", "s"]);
    assert_eq!(stream.status, Some(0), "{}", stream.stderr);
    std::fs::write(scratch.join("program"), format!("{}CREATE SUBSCRIPTION o AS SELECT * FROM s", stream.stdout))
        .unwrap();
    let run = scratch.run(&["run", "program", "s=input"]);
    assert_eq!(run.status, Some(0), "{}{}", stream.stdout, run.stderr);
    run.rows().iter().map(|row| (row["time"].as_str().unwrap().to_owned(), row["data"].clone())).collect()
}

#[test]
fn the_time_is_found_however_it_is_written() {
    for file in [
        "when,n\n2026-01-25T09:30:00Z,1\n",
        "Daily report\n\nZeit;Wert\n25.01.2026 09:30;1,5\n",
        "Date,Time,n\n2026/01/25,09:30:00,1\n",
        "date\tn\n01/25/2026 9:30 AM\t1\n",
        "AAPL,202601250930,1.5\nAAPL,202601250931,1.6\n",
        r#"{"ts":1769333400000,"n":1}"#,
        r#"[{"timestamp":1769333400,"n":1}]"#,
    ] {
        assert_eq!(infer_and_read(file)[0].0, "2026-01-25T09:30:00.000Z", "{file}");
    }
}

#[test]
fn text_stays_text_and_an_unnamed_column_shifts_nothing() {
    let file = "\"date\",\"case\",\"zip\",\"temp\"\n\"1\",2026-01-05,NA,01234,NA\n\"2\",2026-01-06,XJ,20095,3.5\n";
    let events = infer_and_read(file);
    let found = Vec::from_iter(events.iter().map(|(_, data)| json!([data["case_"], data["zip"], data["temp"]])));
    assert_eq!(found, [json!(["NA", "01234", null]), json!(["XJ", "20095", 3.5])]);
}

#[test]
fn nested_fields_and_odd_names_become_columns() {
    let events = infer_and_read(r#"{"ts":"2026-01-05","a":{"b":true},"tags":["x"],"from":1,"it's \"odd\"; --":2.5}"#);
    let values = Vec::from_iter(events[0].1.as_object().unwrap().values());
    assert!(
        [json!(true), json!(["x"]), json!(1), json!(2.5)].iter().all(|value| values.contains(&value)),
        "{values:?}"
    );
}

#[test]
fn a_file_with_nothing_to_go_by_is_refused() {
    let scratch = Scratch::with(&[("empty", ""), ("sheet", "PK\x03\x04....")]);
    scratch.run(&["infer", "sheet"]).assert_exit(2, "Excel");
    scratch.run(&["infer", "empty"]).assert_exit(2, "empty");
    scratch.run(&["infer", "absent"]).assert_exit(2, "absent");
}

#[test]
fn addresses_are_no_numbers_and_a_total_leaves_the_times_alone() {
    let events = infer_and_read("ts,ip,secs\n2026-01-05,192.168.100.200,1.250\n2026-01-06,192.168.100.201,2.375\n");
    assert_eq!([&events[0].1["ip"], &events[0].1["secs"]], [&json!("192.168.100.200"), &json!(1.25)]);
    let scratch = Scratch::with(&[("input", &format!("at,n\n{}Total,20\n", "2026-01-05 09:00,1\n".repeat(20)))]);
    assert!(scratch.run(&["infer", "input"]).stdout.contains("time = at"));
}
