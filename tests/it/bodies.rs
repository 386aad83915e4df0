//! Tests that the limit on a request's body bounds the memory and the disk that it takes, whatever it unpacks or
//! expands to.

use std::io::Write;
use std::thread;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::{Reply, Scratch, Server, column};

const MIB: usize = 1 << 20;
const FLAGS: [&str; 2] = ["--max-body-bytes", "8MiB"];
/// How much a node's memory may grow: six times the limit for bodies, plus room for its own caches and buffers.
const MAX_GROWTH: usize = 160 * MIB;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn post(server: &Server, body: &[u8]) -> Reply {
    server.try_send("POST", "/v1/streams/s/events", &[], body).unwrap()
}

/// Returns a `CREATE STREAM`, and the names of its columns. They are so long that an event as JSON is about 125 times
/// as long as its CSV record.
fn wide_stream() -> (String, Vec<String>) {
    let names = Vec::from_iter((0..10).map(|index| format!("c{index}_{}", "long_name_".repeat(24))));
    (format!("CREATE STREAM s ({} INT);", names.join(" INT, ")), names)
}

#[test]
fn bad_bodies_that_come_together_are_refused_in_little_memory() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &FLAGS);
    server.create("CREATE STREAM s (n INT)");
    let before = server.peak_bytes();
    let numbers = format!("[{}0]", "0,".repeat(4 * MIB - 2));
    let utf16 = Vec::from_iter(format!("\u{FEFF}{numbers}").encode_utf16().take(4 * MIB).flat_map(u16::to_le_bytes));
    let blank = gzip(&vec![b'\n'; 9 * MIB]);
    for (body, status, cause) in [
        (gzip(numbers.as_bytes()), 400, "more than 10000 records are bad"),
        (gzip(&utf16), 400, "more than 10000 records are bad"),
        (gzip(format!("{{\n}}{}", "0 ".repeat(4 * MIB - 2)).as_bytes()), 400, "more than 10000 records are bad"),
        (gzip(&vec![b'['; 4 * MIB]), 400, "not JSON"),
        (gzip(format!("n\n1\n{}", ",".repeat(7 * MIB)).as_bytes()), 400, "has no end"),
        (gzip(&blank), 413, "unpacks to more than"),
        (gzip(&gzip(&blank)), 400, "compressed more than twice"),
        (blank, 413, "unpacks to more than"),
    ] {
        let replies = thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(|| post(&server, &body))).map(|sender| sender.join().unwrap())
        });
        for reply in replies.iter().filter(|reply| reply.status != 429) {
            reply.assert_refused(status, cause);
        }
        post(&server, &body).assert_refused(status, cause);
        let growth = server.peak_bytes() - before;
        assert!(growth < MAX_GROWTH, "{} MiB by `{cause}`", growth / MIB);
    }
    assert_eq!(server.metric("surmise_events_published_total"), 0.0);
}

#[test]
fn a_csv_of_long_names_is_stored_whole_in_little_memory_and_disk() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &FLAGS);
    let (stream, names) = wide_stream();
    server.create(&format!(
        "{stream} CREATE SUBSCRIPTION rare AS SELECT {0} AS n FROM s WHERE {1} = 9",
        names[0], names[1]
    ));
    let record = |n: usize| format!("{n},{},1,2,3,4,5,6,7,8\n", if n % 10_000 == 9_999 { 9 } else { n % 9 });
    let csv = |records: usize| format!("{}\n{}", names.join(","), String::from_iter((0..records).map(record)));
    let before = server.peak_bytes();
    // As JSON, these events are 225 MB.
    assert_eq!(server.publish("s", &csv(90_000))["accepted"], 90_000);
    let wanted = serde_json::Value::from_iter((1..=9).map(|step| step * 10_000 - 1));
    assert_eq!(column(&server.await_rows("rare", 9), "n"), wanted);
    post(&server, csv(120_000).as_bytes()).assert_refused(413, "takes more than the limit");
    let growth = server.peak_bytes() - before;
    assert!(growth < MAX_GROWTH, "{} MiB", growth / MIB);
    let disk = std::fs::metadata(scratch.join("data/log.redb")).unwrap().len() as usize;
    assert!(disk < 40 * MIB, "{} MiB", disk / MIB);

    drop(server);
    let server = Server::start(&scratch, &FLAGS);
    let last = server.get("/v1/streams/s/events?last=2").json;
    assert_eq!([0, 1].map(|index| last["events"][index][&names[0]].clone()), ["89998", "89999"]);
}

#[test]
fn bad_records_make_short_answers_and_bounded_dead_letters() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &FLAGS);
    server.create("CREATE STREAM s (n INT)");
    let before = server.peak_bytes();
    let texts =
        post(&server, format!("[{}{{\"n\":1}}]", format!("\"{}\",", "x".repeat(200_000)).repeat(30)).as_bytes());
    assert_eq!((texts.status, &texts.json["rejected"]), (202, &30.into()));
    assert!(texts.text.len() < 10_000, "{} bytes", texts.text.len());
    // A dead letter escapes each of these control characters with six bytes.
    let controls =
        post(&server, format!("{{\"n\":1}}\n{}", format!("{}\n", "\u{1}".repeat(800)).repeat(10_000)).as_bytes());
    assert_eq!((controls.status, &controls.json["rejected"]), (202, &10_000.into()));
    assert!(server.peak_bytes() - before < MAX_GROWTH);
    let disk = std::fs::metadata(scratch.join("data/log.redb")).unwrap().len() as usize;
    assert!(disk < 40 * MIB, "{} MiB", disk / MIB);
    let last = server.get("/v1/dead-letters?last=1").json;
    assert_eq!(last["events"][0]["record"], "\u{1}".repeat(800));
}
