//! Tests that a publish with an `Idempotency-Key` is stored once, however often it is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::support::{Reply, Scratch, Server, eventually};

const PROGRAM: &str = "CREATE STREAM s (n INT); CREATE STREAM t (n INT);";
const BODY: &str = "{\"n\":1}\n{\"n\":\"x\"}\n{\"n\":2}\n";

fn start_server(scratch: &Scratch) -> Server {
    let server = Server::start(scratch, &[]);
    server.create(PROGRAM);
    server
}

#[test]
fn a_retry_gets_the_first_answer_also_after_a_kill_or_a_replace() {
    let scratch = Scratch::with(&[]);
    let server = start_server(&scratch);
    let first = server.publish_with_key("s", "a", BODY);
    assert_eq!((first.status, &first.json["accepted"], &first.json["errors"][0]["line"]), (202, &json!(2), &json!(2)));
    assert_eq!(server.publish_with_key("s", "\"a\"", BODY).text, first.text);
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(BODY.as_bytes()).unwrap();
    let packed = server.try_send("POST", "/v1/streams/s/events", &[("Idempotency-Key", "a")], &gzip.finish().unwrap());
    assert_eq!(packed.unwrap().text, first.text);
    let all_bad = server.publish_with_key("s", "b", "{\"n\":\"y\"}");
    all_bad.assert_refused(400, "is not");
    assert_eq!(server.metric("surmise_events_published_total"), 2.0);

    drop(server);
    let server = Server::start(&scratch, &[]);
    server.create("CREATE OR REPLACE STREAM s (n TEXT)");
    assert_eq!(server.publish_with_key("s", "a", BODY).text, first.text);
    assert_eq!(server.publish_with_key("s", "b", "{\"n\":\"y\"}").text, all_bad.text);
    assert_eq!((server.rows("s").len(), server.dead_letters().len()), (2, 2));
}

#[test]
fn concurrent_retries_are_stored_once() {
    let scratch = Scratch::with(&[]);
    let server = start_server(&scratch);
    for round in 0..20 {
        let send = || server.publish_with_key("s", &round.to_string(), &format!("{{\"n\":{round}}}"));
        let replies = thread::scope(|scope| [(); 6].map(|()| scope.spawn(send)).map(|sender| sender.join().unwrap()));
        assert!(replies.iter().all(|reply| reply.status == 202 && reply.json["accepted"] == 1), "{replies:?}");
    }
    assert_eq!(server.rows("s"), Vec::from_iter((0..20).map(|n| json!({"n": n}))));
}

#[test]
fn a_key_that_is_misused_is_refused_and_one_that_stored_nothing_stays_free() {
    let scratch = Scratch::with(&[]);
    let server = start_server(&scratch);
    server.publish_with_key("s", "a", "[{\"n\":1}").assert_refused(400, "not JSON");
    assert_eq!(server.publish_with_key("s", "a", "[{\"n\":1}]").status, 202);
    let reused = server.publish_with_key("s", "a", "[{\"n\":2}]");
    reused.assert_refused(422, "another body");
    assert_eq!(reused.json["error"], "idempotency_key_reused");
    for key in ["\"\"", &"k".repeat(256)] {
        server.publish_with_key("s", key, BODY).assert_refused(400, "1 to 255 bytes");
    }
    assert_eq!(server.rows("s"), [json!({"n": 1})]);
    let described = server.get("/openapi.json").json;
    let route = &described["paths"]["/v1/streams/{name}/events"]["post"];
    assert!(route["parameters"].as_array().unwrap().iter().any(|parameter| parameter["name"] == "Idempotency-Key"));
}

#[test]
fn a_key_belongs_to_its_caller_and_its_stream() {
    let scratch = Scratch::with(&[]);
    let [ann, bob] =
        ["ann", "bob"].map(|name| scratch.run(&["token", name, "--role", "admin"]).stdout.trim().to_owned());
    let server = Server::start(&scratch, &["--tokens-file", "tokens.toml"]);
    assert_eq!(server.send_as(&ann, "POST", "/v1/statements", PROGRAM).status, 201);
    let publish = |token: &str, stream: &str, count: usize| -> Reply {
        let headers = [("Authorization", &*format!("Bearer {token}")), ("Idempotency-Key", "shared")];
        let body = "{\"n\":1}\n".repeat(count);
        server.try_send("POST", &format!("/v1/streams/{stream}/events"), &headers, body.as_bytes()).unwrap()
    };
    for (token, stream, count) in [(&ann, "s", 1), (&bob, "s", 2), (&ann, "t", 3)].repeat(2) {
        assert_eq!(publish(token, stream, count).json["accepted"], count);
    }
    assert_eq!(server.send_as(&ann, "DELETE", "/v1/statements/t", "").status / 100, 2);
    assert_eq!(server.send_as(&ann, "POST", "/v1/statements", PROGRAM).status, 201);
    assert_eq!(publish(&ann, "t", 4).json["accepted"], 4);
    let stored =
        |stream| server.send_as(&ann, "GET", &format!("/v1/streams/{stream}/events"), "").json["events"].take();
    assert_eq!(["s", "t"].map(|stream| stored(stream).as_array().unwrap().len()), [3, 4]);
}

/// Starts a proxy to the server. If `loses` is true for a publish's index, the proxy closes the connection instead of
/// passing the answer on. Returns the proxy's URL, and the keys of the publishes that the server has answered.
fn lossy_proxy(server: &Server, loses: fn(usize) -> bool) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let upstream = server.url.trim_start_matches("http://").to_owned();
    let (sender, keys) = mpsc::channel();
    thread::spawn(move || {
        let mut publishes = 0;
        for mut client in listener.incoming().flatten() {
            let mut reader = BufReader::new(&client);
            let head =
                Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
            let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
            let mut body = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
            let (Ok(()), Ok(mut node)) = (reader.read_exact(&mut body), TcpStream::connect(&upstream)) else {
                continue;
            };
            write!(node, "{}\r\nconnection: close\r\n\r\n", head.join("\r\n")).unwrap();
            node.write_all(&body).unwrap();
            let Some(key) = header("idempotency-key: ") else {
                thread::spawn(move || std::io::copy(&mut node, &mut client).is_ok());
                continue;
            };
            let mut answer = Vec::new();
            node.read_to_end(&mut answer).unwrap();
            _ = sender.send(key.to_owned());
            if !loses(publishes) {
                _ = client.write_all(&answer);
            }
            publishes += 1;
        }
    });
    (url, keys)
}

#[test]
fn the_client_repeats_a_part_whose_answer_was_lost() {
    let scratch = Scratch::with(&[("events", "n\n1\n2\n")]);
    let server = start_server(&scratch);
    let (url, keys) = lossy_proxy(&server, |publishes| publishes == 0);
    for _ in 0..2 {
        assert_eq!(scratch.run(&["publish", "s", "events", "--server", &url]).stdout, "published 2 events to s\n");
    }
    let keys = Vec::from_iter(keys.try_iter());
    assert!(keys.len() == 3 && keys[0] == keys[1] && keys[1] != keys[2], "{keys:?}");
    assert_eq!(server.rows("s").len(), 4);
}

#[test]
fn an_edge_repeats_its_request_exactly_also_after_a_kill() {
    let scratch = Scratch::with(&[]);
    let server = start_server(&scratch);
    let (lossy, keys) = lossy_proxy(&server, |_| true);
    let start = |url: &str| {
        let mut command = scratch.command(&["edge", "s", "--state", "state", "--server", url]);
        command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
    };
    let mut edge = start(&lossy);
    writeln!(edge.stdin.as_ref().unwrap(), r#"{{"n":1}}"#).unwrap();
    let first = keys.recv().unwrap();
    writeln!(edge.stdin.as_ref().unwrap(), r#"{{"n":2}}"#).unwrap();
    eventually("the second reading to be saved", || {
        std::fs::read_to_string(scratch.join("state")).unwrap().contains(r#"{\"n\":2}"#).then_some(())
    });
    assert_eq!(keys.recv().unwrap(), first);
    edge.kill().unwrap();
    edge.wait().unwrap();

    assert!(start(&server.url).wait().unwrap().success());
    assert_eq!(server.rows("s"), [json!({"n": 1}), json!({"n": 2})]);
}
