//! A test's own cluster: its topics, its nodes, and what a `read_committed` consumer has seen of its rows.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::message::OwnedMessage;
use serde_json::Value;

use super::publisher::Publisher;
use super::reader::value_of;
use super::{Broker, Feed, Load, Node, Reader, Row, STREAMS, Turn, assert_same, program};
use crate::support::{eventually, surmise};

/// Rows that are still missing after so long without a new one are lost.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

pub(crate) struct Cluster {
    pub(crate) name: String,
    pub(crate) broker: Broker,
    pub(crate) nodes: Vec<Node>,
    flags: Vec<String>,
    /// Holds the logs, and is kept until the test runs again.
    directory: PathBuf,
    logs: Vec<PathBuf>,
    matches: Option<Reader>,
    rows: Vec<Row>,
    last_view: Value,
    _turn: Turn,
}

impl Cluster {
    /// On the shared broker, with no node yet.
    pub(crate) fn new(flags: &str) -> Self {
        Self::on(Turn::wait(), Broker::shared(), flags)
    }

    pub(crate) fn on(turn: Turn, broker: Broker, flags: &str) -> Self {
        let test = thread::current().name().unwrap().replace("::", "-");
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cluster").join(test);
        _ = fs::remove_dir_all(&directory);
        fs::create_dir_all(&directory).unwrap();
        Self {
            // Not from a seed, as the broker may have seen this test before.
            name: format!("surmise-test-{:016x}", fastrand::u64(..)),
            broker,
            nodes: Vec::new(),
            flags: flags.split_whitespace().map(str::to_owned).collect(),
            directory,
            logs: Vec::new(),
            matches: None,
            rows: Vec::new(),
            last_view: Value::Null,
            _turn: turn,
        }
    }

    /// One of the cluster's own topics, or that of a stream.
    pub(crate) fn topic(&self, name: &str) -> String {
        format!("{}.{name}", self.name)
    }

    pub(crate) fn create_sources(&self, partitions: [i32; 2]) {
        for (stream, partitions) in STREAMS.into_iter().zip(partitions) {
            self.broker.create_topic(&self.topic(stream), partitions);
        }
    }

    pub(crate) fn publisher(&self, settings: &[(&str, &str)]) -> Publisher {
        Publisher::new(&self.broker, self.topic(""), settings)
    }

    pub(crate) fn reader(&self, topic: &str) -> Reader {
        Reader::committed(&self.broker, &self.topic(topic))
    }

    /// Each name has a data directory of its own.
    pub(crate) fn command(&self, name: &str) -> Command {
        let mut command = surmise();
        command
            .args(["serve", "--listen", "127.0.0.1:0", "--kafka", &self.broker.address, "--cluster", &self.name])
            .args(["--node-name", name, "--kafka-option", "session.timeout.ms=3000", "--data-dir"])
            .arg(self.directory.join(name))
            .args(&self.flags)
            .env("SURMISE_LOG", "info,surmise_log=debug");
        command
    }

    /// Does not wait for it to join.
    pub(crate) fn start(&mut self, name: &str) {
        self.start_as(name, self.command(name));
    }

    pub(crate) fn start_as(&mut self, name: &str, command: Command) {
        let log = self.directory.join(format!("{}-{name}.log", self.logs.len()));
        self.logs.push(log.clone());
        self.nodes.push(Node::start(name, command, log));
    }

    /// Adds nodes with new names and empty disks, and waits until they have their cells.
    #[track_caller]
    pub(crate) fn grow(&mut self, count: usize) -> Value {
        (0..count).for_each(|_| self.start(&self.new_name()));
        self.await_settled()
    }

    pub(crate) fn new_name(&self) -> String {
        format!("node{}", self.logs.len())
    }

    /// Those of ended nodes too.
    pub(crate) fn logs(&self) -> String {
        self.logs.iter().map(|log| fs::read_to_string(log).unwrap()).collect()
    }

    /// Waits until `GET /v1/cluster` passes the check on every node, and returns the last answer.
    #[track_caller]
    pub(crate) fn await_view(&mut self, what: &str, check: impl Fn(&Node, &Value) -> bool) -> Value {
        eventually(what, || {
            sleep(Duration::from_millis(100));
            let all_pass = self.nodes.iter().all(|node| {
                let reply = node.get("/v1/cluster");
                self.last_view = reply.json;
                reply.status == 200 && check(node, &self.last_view)
            });
            all_pass.then(|| self.last_view.clone())
        })
    }

    /// Waits until all cells run, on just these nodes, and each of them has some.
    #[track_caller]
    pub(crate) fn await_settled(&mut self) -> Value {
        let names: BTreeSet<_> = self.nodes.iter().map(|node| Some(node.name.clone())).collect();
        self.await_view("the nodes to share the cells", |node, view| {
            let cells = view["cells"].as_array().unwrap();
            let owners: BTreeSet<_> = cells.iter().map(|cell| cell["node"].as_str().map(str::to_owned)).collect();
            let own = cells.iter().filter(|cell| cell["node"] == node.name).count();
            owners == names
                && view["nodes"].as_array().unwrap().len() == names.len()
                && cells.iter().all(|cell| cell["state"] == "running")
                && node.metric("surmise_cells_owned") == own as f64
                && node.get("/readyz").status == 200
        })
    }

    /// Waits until the cells have all that the source topics hold, a last transaction marker included.
    #[track_caller]
    pub(crate) fn await_all_read(&mut self) {
        let offsets = STREAMS.iter().flat_map(|stream| self.broker.offsets(&self.topic(stream)));
        let end: i64 = offsets.map(|held| held.end).sum();
        self.await_view("the sources to be read to their ends", |_, view| {
            let sources = view["sources"].as_array().unwrap();
            sources.iter().filter_map(|source| source["offset"].as_i64()).sum::<i64>() == end
        });
        self.await_no_lag();
    }

    #[track_caller]
    fn await_no_lag(&mut self) -> Value {
        self.await_view("the lag to be 0", |_, view| {
            ["cells", "sources"].iter().flat_map(|part| view[part].as_array().unwrap()).all(|part| part["lag"] == 0)
        })
    }

    /// Creates the usual program with these stream options, and returns once a load is going through it.
    #[track_caller]
    pub(crate) fn put_under_load(&mut self, options: &str, seed: u64) -> (String, Load) {
        let program = program::whole(self, options);
        self.nodes[0].create(&program);
        let load = Load::start(self, Feed::new(seed));
        self.await_progress(&load);
        (program, load)
    }

    /// Waits until what has been published so far has gone through every depth of the usual program.
    #[track_caller]
    pub(crate) fn await_progress(&mut self, load: &Load) {
        let time = load.unsent_from();
        eventually("rows of the latest events", || {
            self.read_rows().iter().any(|row| row.statement == program::DEEPEST && row.time > time).then_some(())
        });
    }

    /// Returns once these rows have come, or it is plain that they will not.
    pub(crate) fn await_rows<'a>(&mut self, wanted: impl IntoIterator<Item = &'a Row>) {
        let mut missing: BTreeSet<_> = wanted.into_iter().collect();
        let (mut checked, mut last_heard) = (0, Instant::now());
        while !missing.is_empty() && last_heard.elapsed() < SILENCE_LIMIT {
            self.read_rows();
            for row in &self.rows[checked..] {
                missing.remove(row);
                last_heard = Instant::now();
            }
            checked = self.rows.len();
            sleep(Duration::from_millis(20));
        }
    }

    /// Stops the nodes once they have nothing left to do, so that no repeat is yet to come, and returns all rows.
    #[track_caller]
    pub(crate) fn finish(&mut self) -> &[Row] {
        self.await_settled();
        self.await_no_lag();
        self.nodes.drain(..).for_each(|node| assert_eq!(node.stop(), 0));
        assert!(!self.logs().contains("panicked"), "a node panicked");
        let rest = self.matches().read_to_end();
        self.note(&rest);
        &self.rows
    }

    /// Ends the test: the cluster gives these rows, each once, and no other row or dead letter.
    #[track_caller]
    pub(crate) fn assert_gives(&mut self, wanted: &[Row]) {
        self.await_rows(wanted);
        self.finish();
        let letters = self.reader("dead-letters").values_to_end();
        assert!(letters.is_empty(), "{} dead letters, from {}", letters.len(), letters[0]);
        assert_same(&self.rows, wanted);
    }

    fn matches(&mut self) -> &Reader {
        let topic = self.topic("matches");
        self.matches.get_or_insert_with(|| Reader::committed(&self.broker, &topic))
    }

    /// Returns the new ones.
    fn read_rows(&mut self) -> &[Row] {
        let records: Vec<_> = self.matches().arrived().collect();
        self.note(&records)
    }

    fn note(&mut self, records: &[OwnedMessage]) -> &[Row] {
        for record in records {
            let row = Row::from(&value_of(record));
            assert_eq!(record.key(), Some(row.statement.as_bytes()), "a row's key is its statement's name");
            self.rows.push(row);
        }
        &self.rows[self.rows.len() - records.len()..]
    }

    fn report_failure(&self) {
        eprintln!("The last answer to GET /v1/cluster: {}", self.last_view);
        for path in self.logs.iter().rev().take(4) {
            let log = fs::read_to_string(path).unwrap_or_default();
            let last: Vec<_> = log.lines().rev().filter(|line| !line.contains("DEBUG")).take(15).collect();
            eprintln!("The end of {}:", path.display());
            last.iter().rev().for_each(|line| eprintln!("    {line}"));
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.nodes.clear();
        self.matches = None;
        if thread::panicking() {
            self.report_failure();
        } else {
            self.broker.delete_topics(&self.topic(""));
        }
    }
}
