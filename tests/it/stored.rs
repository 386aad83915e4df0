//! What earlier releases stored is opened whole, and the work goes on from it. See `tests/stored`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;
use surmise_engine::{Budget, Catalog, Engine, Marks, Output};
use surmise_event::{Origin, Timestamp};
use surmise_format::{Decoder, Record, Stamp};

use crate::support::{EveryKind, Scratch, Server, eventually};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");
const HALF: usize = 80;
const FLAGS: [&str; 6] = ["--rows", "2", "--columns", "2", "--retention", "36500d"];
const PAUSED: &str = "CREATE SUBSCRIPTION resting AS SELECT x FROM s";

fn folders() -> Vec<(PathBuf, Vec<Value>)> {
    let folders = fs::read_dir(ROOT).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let rows = |folder: &Path| {
        fs::read_to_string(folder.join("rows.jsonl")).unwrap().lines().map(|it| it.parse().unwrap()).collect()
    };
    let all = Vec::from_iter(folders.map(|folder| (folder.clone(), rows(&folder))));
    assert!(!all.is_empty());
    all
}

fn half(second: bool) -> impl Iterator<Item = (usize, &'static str)> {
    EveryKind::EVENTS.lines().enumerate().filter(move |(place, _)| (*place >= HALF) == second)
}

fn text_of_half(second: bool) -> String {
    half(second).flat_map(|(_, line)| [line, "\n"]).collect()
}

/// Gives an engine one half. Its time stays a little behind, so that some events wait.
fn play(snapshot: Option<&[u8]>) -> (Engine, Vec<Value>) {
    let change = Catalog::default().propose(EveryKind::PROGRAM).unwrap().change;
    let (stream, mut engine, mut output) = (&change.added[0], Engine::new(Budget::default()), Output::default());
    engine.watch(0);
    engine.apply(&change, &mut output);
    snapshot.iter().for_each(|bytes| engine.restore(bytes).unwrap());
    let (mut decoder, mut mark) = (Decoder::new(stream.definition.schema().clone()), Timestamp::BEGINNING);
    for (place, line) in half(snapshot.is_some()) {
        let origin = Origin { source: stream.id, partition: 0, offset: place as u64 };
        let event = decoder
            .decode(&Record::json(line.as_bytes()), Stamp { origin, version: change.version, ..Stamp::NONE })
            .unwrap();
        mark = event.time();
        engine.push(event, &mut output);
    }
    engine.advance(&Marks::of_sources(vec![(stream.id, mark)]), &mut output);
    let json = |row: &surmise_engine::Row| {
        let mut text = Vec::new();
        row.write_json(&mut text);
        serde_json::from_slice(&text).unwrap()
    };
    (engine, output.rows.iter().map(json).collect())
}

#[test]
fn every_stored_snapshot_goes_on_to_its_rows() {
    for (folder, wanted) in folders() {
        let rows = [play(None).1, play(Some(&fs::read(folder.join("snapshot")).unwrap())).1].concat();
        assert_eq!(EveryKind::sorted(rows), wanted, "{folder:?}");
    }
}

#[test]
fn every_stored_data_directory_goes_on_to_its_rows() {
    for (folder, wanted) in folders() {
        let scratch = Scratch::with(&[]);
        fs::create_dir(scratch.join("data")).unwrap();
        let mut packed = flate2::read::GzDecoder::new(File::open(folder.join("log.redb.gz")).unwrap());
        io::copy(&mut packed, &mut File::create(scratch.join("data/log.redb")).unwrap()).unwrap();
        let server = Server::start(&scratch, &FLAGS);
        assert_eq!((server.rows("s").len(), server.dead_letters().len()), (HALF, 1));
        assert_eq!(server.get("/v1/statements/resting").json["status"], "paused");
        server.publish("s", &text_of_half(true));
        assert_eq!(EveryKind::rows_of(&server, &wanted), wanted, "{folder:?}");
        assert!(!server.log().contains("of no use"), "a snapshot was passed over: {}", server.log());
    }
}

#[test]
#[ignore = "writes a new folder, which FIXTURE names"]
fn record_a_fixture() {
    let folder = Path::new(ROOT).join(std::env::var("FIXTURE").unwrap());
    fs::create_dir(&folder).unwrap();
    let (mut engine, rows) = play(None);
    fs::write(folder.join("snapshot"), engine.snapshot()).unwrap();
    fs::write(
        folder.join("rows.jsonl"),
        String::from_iter(EveryKind::rows_of_run(&[]).iter().map(|row| format!("{row}\n"))),
    )
    .unwrap();

    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &FLAGS);
    server.create(&format!("{}{PAUSED}", EveryKind::PROGRAM));
    assert_eq!(server.send("POST", "/v1/statements/resting/pause", "").status, 204);
    server.publish("s", &(text_of_half(false) + r#"{"ts":"soon"}"#));
    let hops = rows.iter().filter(|row| row["stream"] == "hops").count();
    eventually("the first half", || (server.rows("hops").len() >= hops).then_some(()));
    assert_eq!(server.stop(), Some(0));
    let mut packed =
        flate2::write::GzEncoder::new(File::create(folder.join("log.redb.gz")).unwrap(), flate2::Compression::best());
    io::copy(&mut File::open(scratch.join("data/log.redb")).unwrap(), &mut packed).unwrap();
    packed.finish().unwrap();
}
