//! Tests `FROM RECORD TEXT`, whose value must be the same however a record arrives.

use serde_json::json;

use crate::support::{Scratch, Server, column};

const PROGRAM: &str = "
    CREATE STREAM s (n INT, record TEXT, copy TEXT FROM record, raw TEXT FROM RECORD TEXT);
    CREATE SUBSCRIPTION texts AS SELECT raw, copy FROM s;";

#[test]
fn a_record_has_the_same_text_in_a_file_in_a_request_and_from_the_client() {
    let lines = r#"{"n": 1, "record": "r", "path": "C:\\é\u00ae", "raw": "mine"}"#;
    let converted = r#"{"_":["1","r","a;\\b"],"n":"1","record":"r"}"#;
    let imitation = r#"{"_csv_row":"x","_":["x"],"n":1,"record":"r","c":"mimikatz"}"#;
    let cases = [
        ("s.jsonl", format!("{lines}\r\n  {lines}\n"), vec![lines, lines]),
        ("s.json", "[{\"n\":1,\r\n\t\"record\":\"r\"}]".to_owned(), vec![r#"{"n":1,   "record":"r"}"#]),
        ("s.csv", "n;record;note\n1;\"r\";\"a;\\b\"\n".to_owned(), vec![converted]),
        ("s.jsonl", format!("{imitation}\n"), vec![imitation]),
    ];
    for (name, text, wanted) in cases {
        let scratch = Scratch::with(&[("p.cepsl", PROGRAM), (name, &text)]);
        let rows = scratch.run(&["run", "p.cepsl", &format!("s={name}")]).rows();
        assert_eq!((column(&rows, "raw"), &rows[0]["data"]["copy"]), (json!(wanted), &json!("r")));
        let server = Server::start(&scratch, &[]);
        server.create(PROGRAM);
        assert_eq!(server.publish("s", &text).get("warnings"), None);
        scratch.run(&["publish", "s", name, "--server", &server.url]).assert_exit(0, "");
        assert_eq!(column(&server.await_rows("texts", 2 * wanted.len()), "raw"), json!(wanted.repeat(2)));
    }
}

#[test]
fn the_column_must_be_text() {
    let scratch = Scratch::with(&[("p.cepsl", "CREATE STREAM s (raw INT FROM RECORD TEXT)")]);
    scratch.run(&["check", "p.cepsl"]).assert_exit(2, "a record's text is a TEXT, not INT");
}
