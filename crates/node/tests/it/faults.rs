//! Runs a node over a faulty log. Its actors must restart, and must neither lose nor repeat a row.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use surmise_access::Caller;
use surmise_dataflow::Role;
use surmise_engine::Budget;
use surmise_event::Duration;
use surmise_log::{Batch, Log, OffsetSpec, Operation, Producers, Topic};
use surmise_node::{
    Action, ActionOutcome, BodyBudget, BodyFormat, IdempotencyKey, Node, Objectives, Publication, Settings,
};

use crate::faulty_log::{Failure, FaultyLog, POISON};

/// Starts a node with the stream `s`, and the subscription `pairs`, which gives a row for each two consecutive events.
async fn start(log: &Arc<FaultyLog>) -> Node {
    let hour = Duration::from_secs(3_600);
    let settings = Settings {
        node_name: "test".to_owned(),
        grid: Default::default(),
        cells_alone: 1,
        budget: Budget::default(),
        max_future: hour,
        snapshot_interval: hour,
        retention: hour,
        retention_bytes: 1 << 30,
        max_waiting_events: 1_000,
        memory: surmise_node::Memory::UNLIMITED,
        lineage_bytes: 1 << 20,
        objectives: Objectives::default(),
        topic_prefixes: Vec::new(),
        tokens: None,
        webhooks: None,
        schemas: Default::default(),
    };
    let node = Node::start(log.clone(), settings).unwrap();
    let program = "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', n INT) WITH (idle = NEVER, lateness = 0s);
                   CREATE SUBSCRIPTION pairs AS SELECT a.n FROM s a NEXT s b WITHIN 1h;";
    node.create(program.into(), Caller::ANONYMOUS).await.unwrap();
    node
}

/// Publishes an event for each number. A number's row appears once two more events have followed it.
async fn publish(node: &Node, numbers: Range<u64>) {
    let body: String = numbers.map(|n| format!("{{\"ts\":{n},\"n\":{n}}}\n")).collect();
    let source = node.catalog().find("s").unwrap().clone();
    node.publish(
        Publication::read(node, &source, &BodyFormat::Json, body.as_bytes(), &BodyBudget::new(body.len()), None, None)
            .unwrap(),
    )
    .await
    .unwrap();
}

/// Waits until the node is healthy and has `count` rows, and asserts that they are the numbers from 0, each once.
async fn assert_rows(node: &Node, count: u64) {
    let topic = Topic::Output(node.catalog().find("pairs").unwrap().id.0);
    for _ in 0..3_000 {
        let fetched = node.read(&topic, 0, usize::MAX).unwrap();
        if fetched.retained.end >= count && node.faults().is_empty() && node.has_recovered() {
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
        let log = FaultyLog::open(&directory);
        let node = start(&log).await;
        for round in 1..=3 {
            log.failures.store(if round == 2 { 2 } else { 1 }, Relaxed);
            publish(&node, 10 * (round - 1)..10 * round).await;
            assert_rows(&node, 10 * round - 2).await;
        }
        assert!(node.render_metrics().contains("surmise_actor_restarts_total 3"));
        node.stop();
    });
}

#[test]
fn a_publish_of_unknown_outcome_is_stored_once_by_its_retries() {
    actix::System::new().block_on(async {
        let directory = tempfile::tempdir().unwrap();
        let log = FaultyLog::open(&directory);
        let node = start(&log).await;
        let source = node.catalog().find("s").unwrap().clone();
        // The first round's commit is lost, and the second's is durable though it reports failure.
        for round in 1..=2_u64 {
            let body: String = (10 * (round - 1)..10 * round).map(|n| format!("{{\"ts\":{n},\"n\":{n}}}\n")).collect();
            let key = IdempotencyKey::new(&Caller::ANONYMOUS, &source, &round.to_le_bytes());
            let budget = BodyBudget::new(body.len());
            let read =
                || Publication::read(&node, &source, &BodyFormat::Json, body.as_bytes(), &budget, Some(key), None);
            log.receipt_failure.lock().unwrap().replace(Failure { is_durable: round == 2 });
            node.publish(read().unwrap()).await.unwrap_err();
            assert_eq!(node.publish(read().unwrap()).await.unwrap().accepted, 10);
            assert_eq!(log.offset(&Topic::Source(source.id.0), OffsetSpec::End).unwrap(), 10 * round);
        }
        assert_rows(&node, 18).await;
        node.stop();
    });
}

#[test]
fn a_cell_falls_back_to_the_older_snapshot_if_the_newer_is_damaged() {
    actix::System::new().block_on(async {
        let directory = tempfile::tempdir().unwrap();
        let log = FaultyLog::open(&directory);
        for round in 1..=5 {
            log.corrupts_next_snapshot.store(round == 3, Relaxed);
            let node = start(&log).await;
            publish(&node, 10 * (round - 1)..10 * round).await;
            assert_rows(&node, 10 * round - 2).await;
            node.stop();
            assert!(!log.corrupts_next_snapshot.load(Relaxed), "a snapshot was taken");
        }
        assert!(
            log.offset(&Topic::Shard(0), OffsetSpec::Start).unwrap() > 0,
            "the shard log was trimmed, so a snapshot was needed"
        );
    });
}

#[test]
fn deleting_a_stream_that_cannot_be_read_frees_its_dispatcher() {
    actix::System::new().block_on(async {
        let directory = tempfile::tempdir().unwrap();
        let log = FaultyLog::open(&directory);
        let node = start(&log).await;
        node.create("CREATE STREAM bad (n INT)".into(), Caller::ANONYMOUS).await.unwrap();
        let topic = Topic::Source(node.catalog().find("bad").unwrap().id.0);
        let poison = Arc::new(vec![Operation::Append(topic, Batch::of(POISON.as_bytes()))]);
        log.writer(Role::Committer.writer(), &[]).unwrap().commit(&poison).unwrap();
        while node.faults().is_empty() {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        let deleted = node.act(Action::Delete, "bad".to_owned(), Caller::ANONYMOUS).await;
        assert!(matches!(deleted.unwrap().outcome, ActionOutcome::Done));
        publish(&node, 0..10).await;
        assert_rows(&node, 8).await;
        node.stop();
    });
}
