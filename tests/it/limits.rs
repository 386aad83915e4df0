//! Tests what a node does at its limits: of input, of connections, of memory for requests, and of its disk.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use rlimit::Resource;

use crate::support::{Scratch, Server, column, eventually};

const PROGRAM: &str = "CREATE STREAM s (n INT, t TEXT); CREATE SUBSCRIPTION every AS SELECT n FROM s;";
const MAX_MEMORY_KIB: u64 = 400 << 10;

/// Opens a connection, and sends a request's first line and headers.
fn send_head(server: &Server, head: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    write!(stream, "{head}\r\nHost: localhost\r\n\r\n").unwrap();
    stream
}

fn start_of_answer(stream: &mut TcpStream) -> String {
    let mut bytes = [0; 4_096];
    let count = stream.read(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes[..count]).into_owned()
}

fn peak_kib(server: &Server) -> u64 {
    server.peak_bytes() as u64 >> 10
}

#[test]
fn an_idle_connection_outlasts_the_minute_of_a_load_balancer() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    let mut stream = send_head(&server, "GET /healthz HTTP/1.1");
    assert!(start_of_answer(&mut stream).starts_with("HTTP/1.1 200"));
    std::thread::sleep(std::time::Duration::from_secs(62));
    write!(stream, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    assert!(start_of_answer(&mut stream).contains("HTTP/1.1 200"));
}

#[test]
fn each_limit_of_input_is_refused_by_name_in_little_memory() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--max-body-bytes", "16MiB"]);
    server.create(PROGRAM);
    let open = "(".repeat(200_000);
    let close = ")".repeat(200_000);
    for (query, cause) in [
        (format!("n FROM s WHERE t = '{}'", "x".repeat(15 << 20)), "the limit is 1048576"),
        (format!("n FROM s WHERE {open}n{close} > 1"), "the limit is 64"),
        (format!("n FROM s WHERE n IN ({}1)", "1,".repeat(200_000)), "the limit is 100000"),
        ("n FROM s WHERE t MATCHES '((a{1000}){1000}){1000}'".to_owned(), "1048576"),
        (format!("n FROM s WHERE t MATCHES '{}'", "a".repeat(70_000)), "65536 bytes in all"),
        ("COUNT(a) AS n FROM s a{1000001} WITHIN 1s".to_owned(), "the limit is 1000000"),
        (format!("a.n FROM s a {} WITHIN 1s", "THEN s ".repeat(100)), "the limit is 64"),
        ("COUNT(*) AS n FROM s WINDOW ROWS(1000001)".to_owned(), "the limit is 1000000"),
        ("COUNT(*) AS n FROM s WINDOW HOP(1d, 1us)".to_owned(), "100000"),
        ("COUNT(*) AS n FROM s WINDOW SLIDING(99999d)".to_owned(), "36525"),
    ] {
        server
            .send("POST", "/v1/statements", &format!("CREATE SUBSCRIPTION q AS SELECT {query}"))
            .assert_refused(400, cause);
    }
    for (body, cause) in [
        (format!("{{\"t\":\"{}\"}}", "x".repeat(15 << 20)), "over the limit of 900000 bytes"),
        (format!("{{\"t\":{}{}}}", "[".repeat(400_000), "]".repeat(400_000)), "recursion limit"),
        ("[".repeat(15 << 20), "not JSON"),
        ("{\"n\":\"x\"}\n".repeat(1 << 20), "more than 10000 records are bad"),
    ] {
        server.send("POST", "/v1/streams/s/events", &body).assert_refused(400, cause);
    }
    let mut huge = send_head(&server, "POST /v1/streams/s/events HTTP/1.1\r\nContent-Length: 99999999999");
    assert!(start_of_answer(&mut huge).starts_with("HTTP/1.1 413"));
    let mut endless = send_head(&server, "POST /v1/streams/s/events HTTP/1.1\r\nTransfer-Encoding: chunked");
    _ = write!(endless, "1000001\r\n{}\r\n", " ".repeat(0x100_0001));
    assert!(start_of_answer(&mut endless).starts_with("HTTP/1.1 413"));
    assert!(peak_kib(&server) < MAX_MEMORY_KIB, "{} KiB", peak_kib(&server));
}

#[test]
fn connections_past_the_limit_are_told_so() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--max-connections", "8"]);
    server.create(PROGRAM);
    let mut open = Vec::new();
    let refusal = loop {
        let mut stream = send_head(&server, "GET /v1/streams/every/events HTTP/1.1\r\nAccept: text/event-stream");
        match start_of_answer(&mut stream) {
            answer if answer.starts_with("HTTP/1.1 200") && open.len() < 8 => open.push(stream),
            answer => break answer,
        }
    };
    assert!(open.len() >= 6 && refusal.contains("retry-after: 1") && refusal.contains("the limit is 8"), "{refusal}");
    assert!(start_of_answer(&mut send_head(&server, "GET /healthz HTTP/1.1")).starts_with("HTTP/1.1 200"));
    drop(open);
    let has_room =
        || start_of_answer(&mut send_head(&server, "GET /v1/statements HTTP/1.1")).starts_with("HTTP/1.1 200");
    eventually("room", || has_room().then_some(()));
}

#[test]
fn clients_that_stall_hold_up_nobody() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--max-body-bytes", "8MiB"]);
    server.create(PROGRAM);
    let event = format!("{{\"n\":1,\"t\":\"{}\"}}\n", "x".repeat(1_000));
    for _ in 0..5 {
        server.publish("s", &event.repeat(7_000));
    }
    let reader =
        |accept| send_head(&server, &format!("GET /v1/streams/s/events?limit=99999 HTTP/1.1\r\nAccept: {accept}"));
    let mut readers = Vec::new();
    for accept in ["text/event-stream", "application/json"].repeat(40) {
        assert!(start_of_answer(readers.push_mut(reader(accept))).starts_with("HTTP/1.1 200"));
    }
    assert_eq!(server.rows("every").len(), 35_000);
    assert!(peak_kib(&server) < 2 * MAX_MEMORY_KIB, "{} KiB", peak_kib(&server));

    let publish = || server.send("POST", "/v1/streams/s/events", &" ".repeat(2 << 20));
    // A writer that is still being read may be the one to be refused, so each attempt has new writers.
    let (writers, refusal) = eventually("a refusal", || {
        let writers = [(); 2].map(|()| {
            let mut stream = send_head(&server, "POST /v1/streams/s/events HTTP/1.1\r\nContent-Length: 8388608");
            stream.write_all(&[b' '; 8_000_000]).map(|()| stream)
        });
        Some((writers, (0..10).map(|_| publish()).find(|reply| reply.status == 429)?))
    });
    refusal.assert_refused(429, "too many requests");
    server.publish("s", &event);
    drop(writers);
    eventually("room", || (publish().status != 429).then_some(()));
}

/// A limit on the size of files stands in for the disk, since it needs no privilege.
#[test]
fn a_full_disk_gives_errors_and_then_loses_nothing() {
    let scratch = Scratch::with(&[]);
    let mut shell = Command::new("sh");
    shell.args(["-c", "trap '' XFSZ; exec \"$0\" serve --listen 127.0.0.1:0", env!("CARGO_BIN_EXE_surmise")]);
    shell.current_dir(scratch.join(""));
    let server = Server::of(&scratch, shell);
    server.create(PROGRAM);
    let allow = |bytes| rlimit::prlimit(server.pid(), Resource::FSIZE, Some((bytes, rlimit::INFINITY)), None).unwrap();
    let publish =
        |n: u32| server.send("POST", "/v1/streams/s/events", &format!("{{\"n\":{n},\"t\":\"{:60000}\"}}", ""));
    allow(8 << 20);
    let refused = (0..1_000).find(|&n| publish(n).status != 202).unwrap();
    let mut acknowledged = Vec::from_iter(0..refused);
    eventually("the probe to fail", || {
        let n = 2_000 + acknowledged.len() as u32;
        if publish(n).status == 202 {
            acknowledged.push(n);
        }
        Some(server.get("/healthz")).filter(|reply| reply.status == 503)
    });
    assert!(refused > 10 && server.log().contains("File too large"), "{}", server.log());

    allow(rlimit::INFINITY);
    eventually("a write", || (publish(1_000).status == 202).then_some(()));
    server.await_ready();
    let stored: Vec<_> = server.rows("s").iter().map(|event| event["n"].clone()).collect();
    assert!(acknowledged.iter().all(|&n| stored.contains(&n.into())));
    assert_eq!(column(&server.await_rows("every", stored.len()), "n"), serde_json::Value::from(stored));
}

#[test]
fn a_short_text_cannot_compile_to_any_amount_of_regular_expressions() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create("CREATE STREAM s (t TEXT)");
    let rule = |n| format!("CREATE SUBSCRIPTION r{n} AS SELECT t FROM s WHERE t MATCHES '[a-z]{{12000}}{n}';\n");
    let reply = server.send("POST", "/v1/statements?dry_run=true", &String::from_iter((0..10_000).map(rule)));
    reply.assert_refused(400, "take too much memory");
    assert!((50..300).contains(&reply.json["line"].as_u64().unwrap()), "{reply:?}");
    server.create(&rule(0));
}
