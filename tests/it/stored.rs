//! Tests that the snapshots and data directories of earlier releases can be opened, and that processing continues from
//! them. See `tests/stored`.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use serde_json::Value;
use surmise_engine::{Budget, Catalog, Engine, FeedOrder, Output, Watermarks};
use surmise_event::{Origin, Timestamp};
use surmise_format::{Decoder, Record, RecordContext};
use surmise_runtime::Driver;

use crate::support::{EveryKind, Fixture, Kill, KilledFixture, Scratch, Server};

const FILE: &str = "log.redb.gz";

/// Gives a new engine the first half of the events, or the second half after restoring `snapshot`. The watermark stops
/// at the last event's time, so that some events still wait. Returns its driver and its rows.
fn run_half(snapshot: Option<&[u8]>) -> (Driver, Vec<Value>) {
    let change = Catalog::default().propose(EveryKind::PROGRAM).unwrap().change;
    let stream = &change.added[0];
    let mut engine = Engine::new(Budget::default());
    let mut output = Output::default();
    engine.enable_inspection(0);
    engine.apply(&change, &mut output);
    if let Some(bytes) = snapshot {
        engine.restore(bytes).unwrap();
    }
    let mut driver = Driver::new(engine);
    let mut decoder = Decoder::new(stream.definition.schema().clone());
    let mut watermark = Timestamp::BEGINNING;
    for (index, line) in Fixture::half(snapshot.is_some()) {
        let origin = Origin { source: stream.id, partition: 0, offset: index as u64 };
        let event = decoder
            .decode(
                &Record::json(line.as_bytes()),
                RecordContext { origin, version: change.version, ..RecordContext::NONE },
            )
            .unwrap();
        watermark = event.time();
        driver.feed_event(&event, FeedOrder::Unordered);
    }
    driver.advance(Watermarks::of_sources(vec![(stream.id, watermark)]));
    driver.run_until_idle(&mut output);
    let json = |row: &surmise_engine::Row| {
        let mut text = Vec::new();
        row.write_json(&mut text);
        serde_json::from_slice(&text).unwrap()
    };
    (driver, output.rows.iter().map(json).collect())
}

/// A scratch directory whose data directory has the log in this file.
fn unpack(file: &Path) -> Scratch {
    let scratch = Scratch::with(&[]);
    fs::create_dir(scratch.join("data")).unwrap();
    let mut packed = flate2::read::GzDecoder::new(File::open(file).unwrap());
    io::copy(&mut packed, &mut File::create(scratch.join("data/log.redb")).unwrap()).unwrap();
    scratch
}

fn pack(scratch: &Scratch, file: &Path) {
    let mut packed = flate2::write::GzEncoder::new(File::create(file).unwrap(), flate2::Compression::best());
    io::copy(&mut File::open(scratch.join("data/log.redb")).unwrap(), &mut packed).unwrap();
    packed.finish().unwrap();
}

#[test]
fn every_stored_snapshot_goes_on_to_its_rows() {
    for Fixture { folder, rows: wanted } in Fixture::all() {
        let rows = [run_half(None).1, run_half(Some(&fs::read(folder.join("snapshot")).unwrap())).1].concat();
        assert_eq!(EveryKind::sorted(rows), wanted, "{folder:?}");
    }
}

#[test]
fn every_stored_data_directory_goes_on_to_its_rows() {
    for fixture in Fixture::all() {
        let scratch = unpack(&fixture.folder.join(FILE));
        fixture.assert_resumes(&Server::start(&scratch, &Fixture::FLAGS));
    }
}

fn assert_killed_servers_resume(kill: Kill) {
    for fixture in KilledFixture::all(kill, FILE) {
        let scratch = unpack(&fixture.file);
        let server = Server::start(&scratch, &Fixture::FLAGS);
        fixture.assert_resumes(&server);
        // Whatever the first start has migrated must survive another kill.
        drop(server);
        fixture.assert_complete(&Server::start(&scratch, &Fixture::FLAGS));
    }
}

#[test]
fn every_server_that_was_killed_between_snapshots_goes_on_to_its_rows() {
    assert_killed_servers_resume(Kill::BetweenSnapshots);
}

#[test]
fn every_server_that_was_killed_in_a_flood_goes_on_to_its_rows() {
    assert_killed_servers_resume(Kill::InFlood);
}

#[test]
#[ignore = "writes to a new folder, which FIXTURE names"]
fn record_a_fixture() {
    fs::write(Fixture::new_file("snapshot"), run_half(None).0.idle_engine().unwrap().snapshot()).unwrap();
    let rows = String::from_iter(EveryKind::rows_of_run(&[]).iter().map(|row| format!("{row}\n")));
    fs::write(Fixture::new_file("rows.jsonl"), rows).unwrap();

    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &Fixture::FLAGS);
    Fixture::load_first_half(&server);
    assert_eq!(server.stop(), Some(0));
    pack(&scratch, &Fixture::new_file(FILE));
}

#[test]
#[ignore = "writes to a new folder, which FIXTURE names"]
fn record_a_fixture_of_each_kill() {
    for kill in Kill::ALL {
        let scratch = Scratch::with(&[]);
        let serve = [&["serve", "--listen", "127.0.0.1:0", "--data-dir", "data"], &Fixture::FLAGS[..]].concat();
        kill.record(FILE, || scratch.command(&serve), |file| pack(&scratch, file));
    }
}
