//! Tests that the API's readers of a stream's events and of dead letters share a few Kafka clients.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use serde_json::Value;

use crate::rig::program::{self, NEVER_IDLE};
use crate::rig::{Cluster, Feed, Node, ORDERS};
use crate::support::eventually;

const READERS_OF_EACH_KIND: usize = 20;
const MAX_SHARED_CLIENTS: usize = 4;

/// How many Kafka clients the node has. librdkafka gives each one thread of this name.
fn kafka_clients(node: &Node) -> usize {
    let threads = fs::read_dir(format!("/proc/{}/task", node.pid())).unwrap().flatten();
    threads.filter(|task| fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name == "rdk:main\n")).count()
}

fn sorted(events: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut events = Vec::from_iter(events);
    events.sort_by_key(|event| event["ts"].as_i64());
    events
}

fn orders_of(feed: &Feed) -> Vec<Value> {
    sorted(feed.events.iter().filter(|event| event.stream == ORDERS).map(|event| event.json.parse().unwrap()))
}

fn start(partitions: i32) -> Cluster {
    let mut cluster = Cluster::new("--rows 1");
    cluster.create_sources([partitions, 1]);
    cluster.add_nodes(1);
    cluster.nodes[0].create(&program::streams(&cluster, NEVER_IDLE));
    cluster
}

#[test]
fn many_readers_share_a_few_clients_which_are_closed_afterwards() {
    let mut cluster = start(3);
    let mut feed = Feed::new(21);
    let publisher = cluster.publisher(&[]);
    let batches = Vec::from_iter((0..10).map(|_| feed.take(300)));
    let wanted = &orders_of(&feed);
    publisher.publish(&batches[0]);
    publisher.publish_bytes(ORDERS, 0, Some(b"no event"));
    cluster.await_all_read();
    let node = &cluster.nodes[0];
    // The client that shows the offsets is made on its first use.
    eventually("the group's offsets", || {
        cluster.broker.committed(&cluster.topic("sources"), &cluster.topic(ORDERS))[0]
    });
    // A client that the node used only to start may still be closing.
    let before = (0..20).map(|_| kafka_clients(node)).inspect(|_| sleep(Duration::from_millis(50))).min().unwrap();

    let following = AtomicUsize::new(0);
    let follow = || {
        let events = node.follow(ORDERS, "");
        following.fetch_add(1, Ordering::Relaxed);
        assert!(sorted(events.take(wanted.len()).map(|(_, event)| event)) == *wanted);
    };
    // Pages of different sizes keep these readers at different offsets.
    let page = |limit: usize| {
        let mut cursor = String::new();
        let mut events = Vec::new();
        eventually("every event to be paged", || {
            let page = node.get(&format!("/v1/streams/{ORDERS}/events?limit={limit}&after={cursor}")).json;
            cursor = page["next"].as_str().unwrap().to_owned();
            events.extend_from_slice(page["events"].as_array().unwrap());
            (events.len() >= wanted.len()).then_some(())
        });
        assert!(sorted(events) == *wanted);
    };
    let peak = thread::scope(|scope| {
        let start_readers = |index| {
            [
                scope.spawn(follow),
                scope.spawn(move || page(50 + 7 * index)),
                scope.spawn(|| assert_eq!(node.dead_letters().len(), 1)),
            ]
        };
        let readers = Vec::from_iter((0..READERS_OF_EACH_KIND).flat_map(start_readers));
        scope.spawn(|| {
            eventually("the followers", || (following.load(Ordering::Relaxed) == READERS_OF_EACH_KIND).then_some(()));
            for batch in &batches[1..] {
                publisher.publish(batch);
                sleep(Duration::from_millis(200));
            }
        });
        let mut peak = 0;
        while !readers.iter().all(|reader| reader.is_finished()) {
            peak = peak.max(kafka_clients(node));
            sleep(Duration::from_millis(5));
        }
        peak
    });
    println!("{before} clients before the readers, and at most {peak} with them");
    // A client that has been replaced takes a moment to close.
    assert!((before + 1..=before + 2 * MAX_SHARED_CLIENTS).contains(&peak), "from {before} clients to {peak}");
    eventually("the idle clients to be closed", || (kafka_clients(node) <= before).then_some(()));
}

#[test]
fn a_shared_client_reads_a_topic_that_has_grown_or_was_made_again() {
    let cluster = start(1);
    let topic = cluster.topic(ORDERS);
    let assert_reads = |feed: &Feed| {
        let wanted = orders_of(feed);
        eventually("the topic's events", || {
            let page = cluster.nodes[0].get(&format!("/v1/streams/{ORDERS}/events")).json;
            (sorted(page["events"].as_array()?.clone()) == wanted).then_some(())
        });
    };
    let mut feed = Feed::new(22);
    let publisher = cluster.publisher(&[("transactional.id", &topic)]);
    publisher.commit(&feed.take(200));
    publisher.abort(&Feed::new(23).take(200));
    assert_reads(&feed);

    cluster.broker.grow_topic(&topic, 3);
    cluster.publisher(&[]).publish(&feed.take(200));
    assert_reads(&feed);

    cluster.broker.delete_topic(&topic);
    cluster.broker.create_topic(&topic, 2);
    let mut feed = Feed::new(24);
    cluster.publisher(&[]).publish(&feed.take(200));
    assert_reads(&feed);
}
