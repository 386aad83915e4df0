//! A node over a log that misbehaves: its actors must start again, and lose and repeat nothing.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use surmise_engine::Budget;
use surmise_event::Duration;
use surmise_log::{EmbeddedLog, Fetched, Log, LogError, Operation, Position, Retention, Topic, Transaction};
use surmise_node::{BodyFormat, Node, Publication, Settings};

struct FaultyLog {
    real: EmbeddedLog,
    /// So many more commits of rows report failure. Every other one of them is durable all the same.
    failures: AtomicU64,
    hides_newest_snapshot: AtomicBool,
}

impl Log for FaultyLog {
    fn commit(&self, transactions: &[Transaction], now: i64) -> Result<(), LogError> {
        let has_rows =
            transactions.iter().flatten().any(|operation| matches!(operation, Operation::Append(Topic::Output(_), _)));
        if !has_rows || self.failures.load(Relaxed) == 0 {
            return self.real.commit(transactions, now);
        }
        if self.failures.fetch_sub(1, Relaxed).is_multiple_of(2) {
            self.real.commit(transactions, now)?;
        }
        Err(LogError::Store("the disk hiccupped".to_owned()))
    }

    fn read(&self, topic: Topic, from: u64, most_bytes: usize) -> Result<Fetched, LogError> {
        let is_newest = matches!(topic, Topic::Snapshots(_)) && from + 1 == self.kept(topic)?.end;
        if is_newest && self.hides_newest_snapshot.swap(false, Relaxed) {
            Ok(Fetched::default())
        } else {
            self.real.read(topic, from, most_bytes)
        }
    }

    fn kept(&self, topic: Topic) -> Result<Range<u64>, LogError> {
        self.real.kept(topic)
    }

    fn position(&self, position: Position) -> Result<Option<Vec<u8>>, LogError> {
        self.real.position(position)
    }

    fn expire(&self, retention: Retention, unread: &dyn Fn(Topic) -> u64) -> Result<u64, LogError> {
        self.real.expire(retention, unread)
    }

    /// The next node of the test goes on with it.
    fn close(&self) {}
}

fn open(directory: &tempfile::TempDir) -> Arc<FaultyLog> {
    let real = EmbeddedLog::open(directory.path()).unwrap();
    Arc::new(FaultyLog { real, failures: AtomicU64::new(0), hides_newest_snapshot: AtomicBool::new(false) })
}

async fn start(log: &Arc<FaultyLog>) -> Node {
    let hour = Duration::from_secs(3_600);
    let settings = Settings {
        rows: None,
        columns: None,
        budget: Budget::default(),
        most_ahead: hour,
        snapshot_interval: hour,
        retention: hour,
        retention_bytes: 1 << 30,
        max_waiting_events: 1_000,
    };
    let node = Node::start(log.clone(), settings).unwrap();
    let program = "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', n INT) WITH (idle = NEVER, lateness = 0s);
                   CREATE SUBSCRIPTION pairs AS SELECT a.n FROM s a NEXT s b WITHIN 1h;";
    node.create(program.into()).await.unwrap().unwrap();
    node
}

/// Publishes the numbers. Each one's row comes once two more have followed it.
async fn publish(node: &Node, numbers: Range<u64>) {
    let body: String = numbers.map(|n| format!("{{\"ts\":{n},\"n\":{n}}}\n")).collect();
    let source = node.catalog().find("s").unwrap().clone();
    node.publish(Publication::read(&source, BodyFormat::Json, body.as_bytes()).unwrap()).await.unwrap();
}

/// Waits until the node works and has so many rows, which must then be each number once.
async fn assert_rows(node: &Node, count: u64) {
    let topic = Node::topic_of(node.catalog().find("pairs").unwrap());
    for _ in 0..3_000 {
        let fetched = node.read(topic, 0, usize::MAX).unwrap();
        if fetched.kept.end >= count && node.faults().is_empty() && node.has_recovered() {
            let number =
                |bytes| serde_json::from_slice::<serde_json::Value>(bytes).unwrap()["data"]["n"].as_u64().unwrap();
            return assert!(fetched.records().map(|record| number(record.bytes)).eq(0..count));
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    panic!("the rows never came: {:?}", node.faults());
}

#[test]
fn a_commit_that_fails_is_redone_only_if_it_was_lost() {
    actix::System::new().block_on(async {
        let directory = tempfile::tempdir().unwrap();
        let log = open(&directory);
        let node = start(&log).await;
        for round in 1..=3 {
            log.failures.store(if round == 2 { 2 } else { 1 }, Relaxed);
            publish(&node, 10 * (round - 1)..10 * round).await;
            assert_rows(&node, 10 * round - 2).await;
        }
        assert!(node.metrics().render().contains("surmise_actor_restarts_total 3"));
        node.stop().await;
    });
}

#[test]
fn a_damaged_snapshot_gives_way_to_the_one_before() {
    actix::System::new().block_on(async {
        let directory = tempfile::tempdir().unwrap();
        let log = open(&directory);
        for round in 1..=5 {
            log.hides_newest_snapshot.store(round == 4, Relaxed);
            let node = start(&log).await;
            publish(&node, 10 * (round - 1)..10 * round).await;
            assert_rows(&node, 10 * round - 2).await;
            node.stop().await;
            assert!(!log.hides_newest_snapshot.load(Relaxed), "the snapshot was read");
        }
        assert!(log.kept(Topic::Row(0)).unwrap().start > 0, "the row log was trimmed, so a snapshot was needed");
    });
}
