//! The fixtures in `tests/stored`. A fixture is recorded after the first half of the events. A test opens it, publishes
//! the second half, and checks the rows.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{EveryKind, Server, eventually};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");
/// The number of events in the first half.
const HALF: usize = 80;
const PAUSED: &str = "CREATE SUBSCRIPTION resting AS SELECT x FROM s";

/// The folder of one stored format.
pub(crate) struct Fixture {
    pub(crate) folder: PathBuf,
    /// The expected rows of the whole input.
    pub(crate) rows: Vec<Value>,
}

impl Fixture {
    /// The flags of the servers that record and open fixtures.
    pub(crate) const FLAGS: [&str; 8] =
        ["--rows", "2", "--columns", "2", "--retention", "36500d", "--snapshot-interval", "1h"];
    pub(crate) const CELLS: usize = 4;

    pub(crate) fn all() -> Vec<Self> {
        let read = |folder: PathBuf| {
            let rows = fs::read_to_string(folder.join("rows.jsonl")).unwrap();
            Self { folder, rows: rows.lines().map(|row| row.parse().unwrap()).collect() }
        };
        let entries = fs::read_dir(ROOT).unwrap().map(|entry| entry.unwrap().path());
        let all = Vec::from_iter(entries.filter(|path| path.is_dir()).map(read));
        assert!(!all.is_empty());
        all
    }

    /// The path for a file of a new fixture, in the folder that the variable `FIXTURE` names.
    pub(crate) fn new_file(name: &str) -> PathBuf {
        let folder = Path::new(ROOT).join(std::env::var("FIXTURE").expect("FIXTURE must name the new folder"));
        let file = folder.join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        assert!(!file.exists(), "{} is already stored", file.display());
        file
    }

    /// The events of the first or the second half, each with its index in the whole input.
    pub(crate) fn half(is_second: bool) -> impl Iterator<Item = (usize, &'static str)> {
        EveryKind::EVENTS.lines().enumerate().filter(move |(index, _)| (*index >= HALF) == is_second)
    }

    fn text_of_half(is_second: bool) -> String {
        Self::half(is_second).flat_map(|(_, line)| [line, "\n"]).collect()
    }

    /// Brings a server to the state that a fixture stores: the program, a paused statement, the first half of the
    /// events and one dead letter.
    pub(crate) fn load_first_half(server: &Server) {
        server.create(&format!("{}{PAUSED}", EveryKind::PROGRAM));
        assert_eq!(server.send("POST", "/v1/statements/resting/pause", "").status, 204);
        server.publish("s", &(Self::text_of_half(false) + r#"{"ts":"soon"}"#));
        eventually("the first half to be matched", || {
            let view = server.get("/v1/cluster").json;
            let has_lag = ["cells", "sources"]
                .iter()
                .flat_map(|part| view[part].as_array().unwrap())
                .any(|part| part["lag"] != 0);
            (!has_lag && !server.rows("hops").is_empty()).then_some(())
        });
    }

    /// Asserts that the server, which has opened this fixture, has the stored state, and gives the expected rows after
    /// the second half.
    pub(crate) fn assert_resumes(&self, server: &Server) {
        // The rows alone would not show a cell that ignored its snapshot and replayed its shard log.
        eventually("each cell to hold its stored snapshot", || {
            let metrics = server.get("/metrics").text;
            let sizes = metrics.lines().filter(|line| line.starts_with("surmise_snapshot_bytes{"));
            (sizes.filter(|line| !line.ends_with(" 0")).count() == Self::CELLS).then_some(())
        });
        assert_eq!((server.rows("s").len(), server.dead_letters().len()), (HALF, 1));
        assert_eq!(server.get("/v1/statements/resting").json["status"], "paused");
        server.publish("s", &Self::text_of_half(true));
        assert_eq!(EveryKind::rows_of(server, &self.rows), self.rows, "{:?}", self.folder);
    }
}
