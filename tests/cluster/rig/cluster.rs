//! A test's own cluster: its topics, its nodes, and the rows that a `read_committed` consumer has seen.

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
use super::{Broker, Feed, Load, Node, Reader, Row, STREAMS, TestPermit, assert_same, program};
use crate::support::{eventually, surmise};

/// If no wanted row comes for this long, the rows that are still missing count as lost.
const ROW_TIMEOUT: Duration = Duration::from_secs(60);

/// A cluster of real processes. A typical test calls `new`, `create_sources` and `add_nodes`, creates statements and
/// publishes events, and ends with `finish_and_assert_rows`. Dropping the cluster kills its nodes, and deletes its
/// topics unless the test has failed.
pub(crate) struct Cluster {
    /// The cluster's name, which is the prefix of all its topics.
    pub(crate) name: String,
    pub(crate) broker: Broker,
    pub(crate) nodes: Vec<Node>,
    /// The flags that every node gets.
    flags: Vec<String>,
    /// The directory of the nodes' logs and data, which is kept until the test runs again.
    directory: PathBuf,
    /// The log file of every node that was ever started.
    logs: Vec<PathBuf>,
    /// The consumer of the matches topic, which is opened on first use.
    matches: Option<Reader>,
    /// The rows that have been read from the matches topic so far.
    rows: Vec<Row>,
    /// The latest answer to `GET /v1/cluster`, which is printed if the test fails.
    last_view: Value,
    _permit: TestPermit,
}

impl Cluster {
    /// A cluster on the shared broker, with no node yet. `flags` are for `surmise serve`.
    pub(crate) fn new(flags: &str) -> Self {
        Self::on(TestPermit::wait(), Broker::shared(), flags)
    }

    /// A cluster on the given broker, with no node yet.
    pub(crate) fn on(permit: TestPermit, broker: Broker, flags: &str) -> Self {
        let test = thread::current().name().unwrap().replace("::", "-");
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cluster").join(test);
        _ = fs::remove_dir_all(&directory);
        fs::create_dir_all(&directory).unwrap();
        Self {
            // The name is not seeded, because the broker may have topics from an earlier run of this test.
            name: format!("surmise-test-{:016x}", fastrand::u64(..)),
            broker,
            nodes: Vec::new(),
            flags: flags.split_whitespace().map(str::to_owned).collect(),
            directory,
            logs: Vec::new(),
            matches: None,
            rows: Vec::new(),
            last_view: Value::Null,
            _permit: permit,
        }
    }

    /// The full name of one of the cluster's own topics, or of a stream's topic.
    pub(crate) fn topic(&self, name: &str) -> String {
        format!("{}.{name}", self.name)
    }

    /// Creates the topics of `orders` and `payments`, with these numbers of partitions.
    pub(crate) fn create_sources(&self, partitions: [i32; 2]) {
        for (stream, partitions) in STREAMS.into_iter().zip(partitions) {
            self.broker.create_topic(&self.topic(stream), partitions);
        }
    }

    /// A producer for the streams' topics, with these extra librdkafka settings.
    pub(crate) fn publisher(&self, settings: &[(&str, &str)]) -> Publisher {
        Publisher::new(&self.broker, self.topic(""), settings)
    }

    /// A `read_committed` consumer of the topic with this short name.
    pub(crate) fn reader(&self, topic: &str) -> Reader {
        Reader::committed(&self.broker, &self.topic(topic))
    }

    /// The command that starts a node of this cluster. Each node name has its own data directory.
    pub(crate) fn command(&self, name: &str) -> Command {
        self.command_via(name, &self.broker.address)
    }

    /// Like `command`, for a node that reaches the broker at another address.
    pub(crate) fn command_via(&self, name: &str, address: &str) -> Command {
        let mut command = surmise();
        command
            .args(["serve", "--listen", "127.0.0.1:0", "--kafka", address, "--cluster", &self.name])
            .args(["--node-name", name, "--kafka-option", "session.timeout.ms=3000", "--data-dir"])
            .arg(self.directory.join(name))
            .args(&self.flags)
            .env("SURMISE_LOG", "info,surmise_log=debug,surmise_node::node=debug");
        command
    }

    /// Starts a node, without waiting for it to join the cluster.
    pub(crate) fn start(&mut self, name: &str) {
        self.start_as(name, self.command(name));
    }

    /// Like `start`, but with a command that the test has adjusted.
    pub(crate) fn start_as(&mut self, name: &str, command: Command) {
        let log = self.directory.join(format!("{}-{name}.log", self.logs.len()));
        self.logs.push(log.clone());
        self.nodes.push(Node::start(name, command, log));
    }

    /// Adds nodes with new names and empty disks, and waits until they have their cells.
    #[track_caller]
    pub(crate) fn add_nodes(&mut self, count: usize) -> Value {
        for _ in 0..count {
            self.start(&self.new_name());
        }
        self.await_settled()
    }

    /// A node name that has not been used yet.
    pub(crate) fn new_name(&self) -> String {
        format!("node{}", self.logs.len())
    }

    /// The text of all nodes' logs, including the nodes that have ended.
    pub(crate) fn logs(&self) -> String {
        self.logs.iter().map(|log| fs::read_to_string(log).unwrap()).collect()
    }

    /// Waits until `GET /v1/cluster` passes the check on every node, and returns the last answer.
    #[track_caller]
    pub(crate) fn await_cluster_view(&mut self, what: &str, check: impl Fn(&Node, &Value) -> bool) -> Value {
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

    /// Waits until all cells are running on the current nodes, and every node is ready and has a cell.
    #[track_caller]
    pub(crate) fn await_settled(&mut self) -> Value {
        let names: BTreeSet<_> = self.nodes.iter().map(|node| Some(node.name.clone())).collect();
        self.await_cluster_view("the nodes to share the cells", |node, view| {
            let cells = view["cells"].as_array().unwrap();
            let owners: BTreeSet<_> = cells.iter().map(|cell| cell["node"].as_str().map(str::to_owned)).collect();
            let owned_cells = cells.iter().filter(|cell| cell["node"] == node.name).count();
            owners == names
                && view["nodes"].as_array().unwrap().len() == names.len()
                && cells.iter().all(|cell| cell["state"] == "running")
                && node.metric("surmise_cells_owned") == owned_cells as f64
                && node.get("/readyz").status == 200
        })
    }

    /// Waits until the cells have processed all that the source topics hold, including a final transaction marker.
    #[track_caller]
    pub(crate) fn await_all_read(&mut self) {
        let offsets = STREAMS.iter().flat_map(|stream| self.broker.offsets(&self.topic(stream)));
        let end: i64 = offsets.map(|range| range.end).sum();
        self.await_cluster_view("the sources to be read to their ends", |_, view| {
            let sources = view["sources"].as_array().unwrap();
            sources.iter().filter_map(|source| source["offset"].as_i64()).sum::<i64>() == end
        });
        self.await_no_lag();
    }

    #[track_caller]
    fn await_no_lag(&mut self) -> Value {
        self.await_cluster_view("the lag to be 0", |_, view| {
            ["cells", "sources"].iter().flat_map(|part| view[part].as_array().unwrap()).all(|part| part["lag"] == 0)
        })
    }

    /// Creates `program::whole` with these stream options, starts a load, and waits for its first rows. Returns the
    /// program's text and the load.
    #[track_caller]
    pub(crate) fn put_under_load(&mut self, options: &str, seed: u64) -> (String, Load) {
        let program = program::whole(self, options);
        self.nodes[0].create(&program);
        let load = Load::start(self, Feed::new(seed));
        self.await_latest_rows(&load);
        (program, load)
    }

    /// Waits until what has been published so far has gone through every statement of `program::whole`.
    #[track_caller]
    pub(crate) fn await_latest_rows(&mut self, load: &Load) {
        let time = load.unsent_from();
        eventually("rows of the latest events", || {
            self.read_rows().iter().any(|row| row.statement == program::DEEPEST && row.time > time).then_some(())
        });
    }

    /// Waits until these rows have come, or until no row has come for `ROW_TIMEOUT`. It asserts nothing.
    pub(crate) fn await_rows<'a>(&mut self, wanted: impl IntoIterator<Item = &'a Row>) {
        let mut missing: BTreeSet<_> = wanted.into_iter().collect();
        let mut checked = 0;
        let mut last_arrival = Instant::now();
        while !missing.is_empty() && last_arrival.elapsed() < ROW_TIMEOUT {
            self.read_rows();
            for row in &self.rows[checked..] {
                missing.remove(row);
                last_arrival = Instant::now();
            }
            checked = self.rows.len();
            sleep(Duration::from_millis(20));
        }
    }

    /// Stops the nodes once they have nothing left to do, so that no duplicate can still come, and returns all rows.
    #[track_caller]
    pub(crate) fn finish(&mut self) -> &[Row] {
        self.await_settled();
        self.await_no_lag();
        for node in self.nodes.drain(..) {
            assert_eq!(node.stop(), 0);
        }
        assert!(!self.logs().contains("panicked"), "a node panicked");
        let rest = self.matches().read_to_end();
        self.record_rows(&rest);
        &self.rows
    }

    /// Stops the cluster, and asserts that it gave each of these rows once, and no other row and no dead letter.
    #[track_caller]
    pub(crate) fn finish_and_assert_rows(&mut self, wanted: &[Row]) {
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

    /// Reads the rows that have arrived since the last call, and returns them.
    fn read_rows(&mut self) -> &[Row] {
        let records: Vec<_> = self.matches().arrived().collect();
        self.record_rows(&records)
    }

    /// Adds these records of the matches topic to `rows`, and returns their rows.
    fn record_rows(&mut self, records: &[OwnedMessage]) -> &[Row] {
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
            for line in last.iter().rev() {
                eprintln!("    {line}");
            }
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
