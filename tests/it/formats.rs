//! Tests input files in many layouts and encodings, the warnings about them, and the output formats of rows.

use std::io::Write;

use serde_json::json;

use crate::support::{Finished, Scratch, Server, column};

const PROGRAM: &str = "CREATE STREAM s (ts TIMESTAMP, name TEXT, price FLOAT, ok BOOL);
    CREATE SUBSCRIPTION o AS SELECT * FROM s";
const PLAIN: &str =
    "ts,name,price,ok\n2026-01-05T09:00:00Z,Zoë,1234.5,true\n2026-01-25T21:30:00Z,\"a,b\",-0.25,false\n";

/// Runs the program with `file` as the input of its stream `s`.
fn run(program: &str, file: impl AsRef<[u8]>, flags: &[&str]) -> Finished {
    let scratch = Scratch::with(&[("program", program)]);
    std::fs::write(scratch.join("input"), file).unwrap();
    scratch.run(&[&["run", "program", "s=input"], flags].concat())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).and_then(|()| packer.finish()).unwrap()
}

/// The data of `PLAIN`, in each layout and each encoding.
fn variants_of_plain() -> Vec<Vec<u8>> {
    let tables = [
        PLAIN,
        "ts;name;price;ok\n05.01.2026 09:00;Zoë;1.234,5;1\n25.01.2026 21:30;a,b;-0,25;0\n",
        "ok\tprice\tname\tts\nyes\t1,234.50\tZoë\t1/5/2026 9:00 AM\nno\t-0.25\ta,b\t1/25/2026 9:30 PM\n",
        "Prices;;;\n;;;\n TS ; Name ;PRICE; Ok\n\n25/01/2026 21:30;a,b;-0,25;F\n;;;\n05/01/2026 09:00;Zoë;1234,5;T\n",
        "5 Jan 2026 09:00,Zoë,1234.5,TRUE\n25 Jan 2026 21:30,\"a,b\",-0.25,FALSE\n",
        "ts|name|price|ok|\n2026/01/05 10:00+01:00|Zoë|1.2345e3|on|\n2026/01/25 21:30|a,b|-.25|off|",
    ];
    let objects = [
        r#"{"ts":"2026-01-05 09:00","name":"Zoë","price":"1234.5","ok":"true"}"#,
        r#"{"TS":"Jan 25, 2026 21:30","Name":"a,b","price":-0.25,"ok":false}"#,
    ];
    let json = [objects.join("\n"), format!("[{}]", objects.join(",")), format!("[\n  {}\n]\n", objects.join(",\n  "))];
    // The first files are in Latin-1.
    let mut files: Vec<_> = tables.iter().map(|text| text.chars().map(|c| c as u8).collect()).collect();
    for text in tables.map(str::to_owned).into_iter().chain(json) {
        let with_bom = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
        let utf16 = Vec::from_iter(with_bom.encode_utf16().flat_map(u16::to_le_bytes));
        files.extend([gzip(text.as_bytes()), gzip(&utf16), text.into_bytes(), with_bom.into_bytes(), utf16]);
    }
    files
}

#[test]
fn the_same_data_gives_the_same_rows_however_it_was_saved() {
    let wanted = run(PROGRAM, PLAIN, &[]).rows();
    assert_eq!((column(&wanted, "name"), column(&wanted, "price")), (json!(["Zoë", "a,b"]), json!([1234.5, -0.25])));
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    for (index, file) in variants_of_plain().into_iter().enumerate() {
        let found = run(PROGRAM, &file, &[]);
        let shown = String::from_utf8_lossy(&file);
        assert_eq!((found.status, &found.rows()), (Some(0), &wanted), "{shown}: {}", found.stderr);

        server.create(
            &format!("{PROGRAM} ").replace(" s ", &format!(" s{index} ")).replace(" o ", &format!(" o{index} ")),
        );
        let headers = Vec::from_iter(file.starts_with(b"\x1f").then_some(("Content-Encoding", "gzip")));
        let reply = server.try_send("POST", &format!("/v1/streams/s{index}/events"), &headers, &file).unwrap();
        assert_eq!(reply.json["accepted"], 2, "{shown}: {reply:?}");
        let served = server.await_rows(&format!("o{index}"), 2);
        assert!(
            wanted.iter().all(|row| served.iter().any(|served_row| served_row["data"] == row["data"])),
            "{shown}: {served:?}"
        );
    }
}

#[test]
fn an_ambiguous_value_names_the_setting_that_settles_it() {
    let with = |from, to| PROGRAM.replacen(from, to, 1);
    let dated = "ts,name,price,ok\n05/01/2026 09:00,a,1,t\n";
    run(PROGRAM, dated, &[]).assert_exit(1, "FORMAT '%d/%m/%Y %H:%M'");
    let settled = run(&with("TIMESTAMP", "TIMESTAMP FORMAT '%d/%m/%Y %H:%M'"), dated, &[]);
    assert_eq!(settled.rows()[0]["time"], "2026-01-05T09:00:00.000Z");

    let grouped = "ts\tname\tprice\tok\n2026-01-05\ta\t1,234\tt\n";
    run(PROGRAM, grouped, &[]).assert_exit(1, "decimal");
    for (option, price) in [("BOOL) WITH (decimal = ',')", 1.234), ("BOOL) WITH (decimal = '.')", 1234.0)] {
        assert_eq!(column(&run(&with("BOOL)", option), grouped, &[]).rows(), "price"), json!([price]));
    }

    assert!(run(PROGRAM, "ts;name;price;ok\n2026-01-05;a;1.000;t\n", &[]).stderr.contains("decimal = ','"));
    run(&with("TIMESTAMP", "TIMESTAMP FORMAT '%d/%m/%Y'"), "ts,name,price,ok\n05/01/26,a,1,t\n", &[])
        .assert_exit(1, "%y");

    let seconds = run(&with("TIMESTAMP", "TIMESTAMP FORMAT 'epoch_ms'"), "ts,name,price,ok\n1767603600,a,1,t\n", &[]);
    assert!(seconds.stderr.contains("FORMAT 'epoch_s'"), "{}", seconds.stderr);
}

#[test]
fn a_column_that_no_record_has_is_reported_with_the_nearest_name() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(PROGRAM);
    for file in ["ts,name,prices,ok\n2026-01-05,a,1,t\n", r#"{"ts":"2026-01-05","name":"a","prices":1,"ok":true}"#] {
        for warnings in [run(PROGRAM, file, &[]).stderr, server.publish("s", file)["warnings"].to_string()] {
            assert!(warnings.contains("field price,") && warnings.contains("the nearest is prices"), "{warnings}");
        }
    }
    assert_eq!(run(PROGRAM, PLAIN, &[]).stderr, "");
}

#[test]
fn columns_are_computed_and_reach_into_arrays() {
    let program = "CREATE STREAM s (day TEXT, clock TEXT, ts TIMESTAMP AS day || ' ' || clock,
            second TEXT FROM items[1].sku, skus LIST FROM items[*].sku, port INT AS REGEXP_EXTRACT(clock, ':(..)'));
        CREATE SUBSCRIPTION o AS SELECT second, port, CARDINALITY(skus) AS n FROM s WHERE LIST_CONTAINS(skus, 'b')";
    let file = r#"{"day":"2026-01-05","clock":"09:07","items":[{"sku":"a"},{"sku":"b"}]}
        {"day":"2026-01-05","clock":"09:08","items":[{"sku":"a"}]}"#;
    let found = Vec::from_iter(run(program, file, &[]).rows().iter().map(|row| json!([row["time"], row["data"]])));
    assert_eq!(found, [json!(["2026-01-05T09:07:00.000Z", {"second": "b", "port": 7, "n": 2}])]);
}

#[test]
fn text_stays_text_in_a_sheet_and_on_a_terminal() {
    let program = "CREATE STREAM s (ts TIMESTAMP, name TEXT, id INT); CREATE SUBSCRIPTION o AS SELECT name, id FROM s";
    let file = "ts,name,id\n2026-01-05,\"=1+\"\"2\"\"\",-3\n2026-01-06,\x1b[2J,\n";
    let csv = run(program, file, &["--format", "csv"]).stdout;
    let lines = Vec::from_iter(csv.lines());
    assert!(
        lines[0].ends_with(r#""likelihood","name","data.id""#) && lines[1].ends_with(r#","'=1+""2""",-3"#),
        "{csv}"
    );
    let table = [
        "stream  time                      probability  name       id",
        r#"o       2026-01-05T00:00:00.000Z  1.0          =1+"2"     -3"#,
        r"o       2026-01-06T00:00:00.000Z  1.0          \u{1b}[2J",
    ];
    assert_eq!(Vec::from_iter(run(program, file, &["--format", "table"]).stdout.lines()), table);
}

#[test]
fn cloud_events_that_are_written_can_be_published_in_either_mode() {
    let written = run(PROGRAM, PLAIN, &["--format", "cloudevents"]);
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(
        "CREATE STREAM c (time TIMESTAMP, type TEXT, name TEXT FROM data.name) WITH (envelope = CLOUDEVENTS);
        CREATE SUBSCRIPTION o AS SELECT * FROM c",
    );
    server.publish("c", &written.stdout);
    let attributes = [("ce-specversion", "1.0"), ("ce-type", "a%20b"), ("ce-time", "2026-02-01T00:00:00Z")];
    let headers = [&attributes[..], &[("Content-Type", "application/json")]].concat();
    let post = |body: &[u8]| server.try_send("POST", "/v1/streams/c/events", &headers, body).unwrap();
    post(br#"{"name":"#).assert_refused(400, "is not JSON");
    post(&gzip(br#"{"name":"third"}"#));
    let rows = server.await_rows("o", 3);
    assert_eq!(
        [column(&rows, "type"), column(&rows, "name")],
        [json!(["o", "o", "a b"]), json!(["Zoë", "a,b", "third"])]
    );
}

#[test]
fn a_long_file_is_warned_of_only_for_a_column_that_stays_empty_to_its_end() {
    let events = "{\"ts\":1,\"prize\":2}\n".repeat(3_000) + "{\"ts\":1,\"rare\":1}\n";
    let program = "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', price INT, rare INT);
        CREATE SUBSCRIPTION dear AS SELECT ts FROM s WHERE price = 5";
    let done = Scratch::with(&[("p.cepsl", program), ("s.jsonl", &events)]).run(&["run", "p.cepsl", "s=s.jsonl"]);
    done.assert_exit(0, "no record has a value in the field price, so that column is null; the nearest is prize");
    assert!(!done.stderr.contains("rare"), "{}", done.stderr);
}
