//! The fixtures in `tests/stored` whose server was killed with SIGKILL, after it had committed rows that no snapshot
//! covers. A test opens one, publishes the rest of the events, and checks the rows and the cursors of earlier readers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{EveryKind, Fixture, Scratch, Server, eventually};

const FLOOD_PROGRAM: &str = include_str!("../../stored/flood.cepsl");
const FLOOD_START_MILLIS: usize = 1_767_603_600_000;
/// How many events of `s` are published before the kill.
const KILLED_AFTER: usize = 100;
/// The statements that must have rows between the last snapshot and the kill: a filter, a pattern, a window, and a
/// reader of rows.
const BUSY: [&str; 4] = ["plain", "forks", "hops", "derived"];
const DEAD_LETTERS: &str = "/v1/dead-letters";

/// The moment at which a fixture's server was killed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kill {
    /// It had committed all the rows of a small flood.
    BetweenSnapshots,
    /// It had committed only some of the rows that one watermark gives.
    InFlood,
}

/// A reader of a paged route, as it was before the kill.
#[derive(Serialize, Deserialize)]
struct Reader {
    path: String,
    cursor: String,
    /// The `identity` of each record that it had read.
    seen: Vec<Value>,
}

/// One stored log of a killed server.
pub(crate) struct KilledFixture {
    pub(crate) file: PathBuf,
    /// The expected rows of the whole input, sorted by id.
    pub(crate) rows: Vec<Value>,
    kill: Kill,
    readers: Vec<Reader>,
}

fn path_of(stream: &str) -> String {
    format!("/v1/streams/{stream}/events")
}

/// What tells a row, an event or a dead letter from the others of its route.
fn identity(record: &Value) -> Value {
    ["id", "ts", "record"].iter().find_map(|field| record.get(field)).unwrap().clone()
}

fn events_of_s(range: Range<usize>) -> String {
    EveryKind::EVENTS.lines().take(range.end).skip(range.start).flat_map(|line| [line, "\n"]).collect()
}

/// The file of the readers of the log in this file.
fn readers_file(log: &Path) -> PathBuf {
    log.with_extension("").with_extension("readers.jsonl")
}

/// Makes the command run the binary that `FIXTURE_BINARY` names, if that is set.
fn with_recording_binary(command: Command) -> Command {
    let Some(binary) = env::var_os("FIXTURE_BINARY") else { return command };
    let mut other = Command::new(binary);
    other.args(command.get_args()).current_dir(command.get_current_dir().unwrap_or(Path::new("."))).env_clear();
    other
}

/// Reads on until the route has given at least `count` records, and returns them all.
#[track_caller]
fn await_records(server: &Server, path: &str, count: usize) -> Vec<Value> {
    let mut cursor = String::new();
    let mut records = Vec::new();
    eventually(&format!("{count} records of {path}"), || {
        records.extend(server.read_pages(path, &mut cursor));
        (records.len() >= count).then_some(())
    });
    records
}

impl Reader {
    /// Reads up to `limit` records from the start of the route.
    fn new(server: &Server, path: &str, limit: usize) -> Self {
        let page = server.get(&format!("{path}?limit={limit}")).json;
        let seen = page["events"].as_array().unwrap().iter().map(identity).collect();
        Self { path: path.to_owned(), cursor: page["next"].as_str().unwrap().to_owned(), seen }
    }

    /// Waits until the route has more than `count` records, and reads up to `limit` of them.
    fn beyond(server: &Server, path: &str, count: usize, limit: usize) -> Self {
        eventually(path, || Some(Self::new(server, path, limit)).filter(|reader| reader.seen.len() > count))
    }
}

impl Kill {
    pub(crate) const ALL: [Self; 2] = [Self::BetweenSnapshots, Self::InFlood];

    fn folder(self) -> &'static str {
        match self {
            Self::BetweenSnapshots => "killed-between-snapshots",
            Self::InFlood => "killed-in-flood",
        }
    }

    /// The flood has the square of this many rows.
    fn flood_side(self) -> usize {
        match self {
            Self::BetweenSnapshots => 10,
            Self::InFlood => 300,
        }
    }

    /// The events of `f` before and after the kill. Those of the flood lie within the stream's lateness of each other,
    /// so they all wait for the watermark of the last event before the kill.
    fn events_of_f(self) -> [String; 2] {
        let event = |millis: usize, n: isize| format!("{{\"ts\":{},\"n\":{n}}}\n", FLOOD_START_MILLIS + millis);
        let side = self.flood_side();
        let flood = String::from_iter((0..2 * side).map(|index| event(index, index as isize - side as isize)));
        [flood + &event(60_000, -1), event(120_000, 7) + &event(86_400_000, -1)]
    }

    /// Records a fixture in a new file of this name. `serve` gives the command of a server, always on the same log, and
    /// `pack` stores that log.
    pub(crate) fn record(self, name: &str, serve: impl Fn() -> Command, pack: impl FnOnce(&Path)) {
        let file = Fixture::new_file(&format!("{}/{name}", self.folder()));
        let scratch = Scratch::with(&[]);
        let start = || Server::of(&scratch, with_recording_binary(serve()));
        let read_all = |server: &Server, path: &str, count| Reader::beyond(server, path, count, 1_000);

        // Each stop takes a snapshot. After two of them, the shard logs are no longer kept from their start.
        let server = start();
        server.create(EveryKind::PROGRAM);
        server.publish("s", &events_of_s(0..30));
        let hops = read_all(&server, &path_of("hops"), 0);
        assert_eq!(server.stop(), Some(0));
        let server = start();
        server.publish("s", &(events_of_s(30..60) + r#"{"ts":"soon"}"#));
        read_all(&server, &hops.path, hops.seen.len());
        assert_eq!(server.stop(), Some(0));

        let server = start();
        let paths = BUSY.into_iter().chain(["s"]).map(path_of).chain([DEAD_LETTERS.to_owned()]);
        let mut readers = Vec::from_iter(paths.map(|path| read_all(&server, &path, 0)));
        server.publish("s", &(events_of_s(60..KILLED_AFTER) + r#"{"ts":"later"}"#));
        server.create(FLOOD_PROGRAM);
        let later = Vec::from_iter(readers.iter().map(|reader| read_all(&server, &reader.path, reader.seen.len())));
        readers.extend(later);
        server.publish("f", &self.events_of_f()[0]);
        // This reader stops among rows of one time.
        readers.push(Reader::beyond(&server, &path_of("flood"), 0, 15));
        if self == Self::BetweenSnapshots {
            readers.push(read_all(&server, &path_of("tally"), self.flood_side() - 1));
        }
        drop(server);
        pack(&file);
        let lines = readers.iter().map(|reader| serde_json::to_string(reader).unwrap() + "\n");
        fs::write(readers_file(&file), String::from_iter(lines)).unwrap();

        if self == Self::InFlood {
            let server = start();
            await_records(&server, &path_of("tally"), self.flood_side());
            let rows_left = server.metric("surmise_rows_total") as usize;
            assert!(rows_left > self.flood_side().pow(2) / 3, "the kill came too late: delete {file:?} and try again");
        }
    }
}

impl KilledFixture {
    /// The fixture of this kill in each stored format, whose log is in the file of this name.
    pub(crate) fn all(kill: Kill, name: &str) -> Vec<Self> {
        let scratch = Scratch::with(&[("program", FLOOD_PROGRAM), ("events", &kill.events_of_f().concat())]);
        let flood_rows = scratch.run(&["run", "program", "f=events"]).rows();
        // After the kill, one event pairs with each negative one, and gives one more tally.
        let side = kill.flood_side();
        assert_eq!(flood_rows.len(), side * side + side + (side + 1) + 1);
        let read = |Fixture { folder, rows }| {
            let file = folder.join(kill.folder()).join(name);
            let readers = fs::read_to_string(readers_file(&file)).unwrap();
            let readers = readers.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            Self { file, rows: EveryKind::sorted([rows, flood_rows.clone()].concat()), kill, readers }
        };
        Fixture::all().into_iter().map(read).collect()
    }

    /// Publishes the rest of the events to a server that has opened this fixture, and then calls `assert_complete`.
    pub(crate) fn assert_resumes(&self, server: &Server) {
        server.publish("s", &events_of_s(KILLED_AFTER..usize::MAX));
        server.publish("f", &self.kill.events_of_f()[1]);
        self.assert_complete(server);
    }

    /// Asserts that the server has each expected row once, and that each reader continues with no gap and no repeat.
    pub(crate) fn assert_complete(&self, server: &Server) {
        let file = &self.file;
        let mut wanted = BTreeMap::<_, Vec<&Value>>::new();
        for row in &self.rows {
            wanted.entry(path_of(row["stream"].as_str().unwrap())).or_default().push(row);
        }
        let mut identities = BTreeMap::new();
        for (path, wanted) in wanted {
            let found = await_records(server, &path, wanted.len());
            identities.insert(path.clone(), Vec::from_iter(found.iter().map(identity)));
            let distinct = BTreeSet::from_iter(found.iter().map(|row| row["id"].as_str())).len();
            assert_eq!((found.len(), distinct), (wanted.len(), wanted.len()), "rows and ids of {path} in {file:?}");
            let found = EveryKind::sorted(found);
            assert_eq!(found.iter().zip(wanted).find(|(found, wanted)| found != wanted), None, "{file:?}");
        }
        for (path, count) in [(path_of("s"), EveryKind::EVENTS.lines().count()), (DEAD_LETTERS.to_owned(), 2)] {
            let found = await_records(server, &path, count);
            assert_eq!(found.len(), count, "{path} in {file:?}");
            identities.insert(path, found.iter().map(identity).collect());
        }
        for Reader { path, cursor, seen } in &self.readers {
            let rest = server.read_pages(path, &mut cursor.clone());
            let read = Vec::from_iter(seen.iter().cloned().chain(rest.iter().map(identity)));
            assert!(read == identities[path], "the cursor {cursor} of {path} skips or repeats, in {file:?}");
        }
    }
}
