//! Tests topics that lose records, are recreated or refuse rows. What is lost must be reported, and the rest must go
//! on.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::rig::program::{self, NEVER_IDLE};
use crate::rig::{Cluster, Event, Feed, ORDERS, PAYMENTS, Row, assert_same, rows_of_run};
use crate::support::eventually;

/// Starts a cluster of one node, which has read the start of the feed. Also returns the text of its program.
fn start_with_events(seed: u64) -> (Cluster, String, Feed) {
    let mut cluster = Cluster::new("--rows 2 --snapshot-interval 1h");
    let mut feed = Feed::new(seed);
    cluster.create_sources([2, 2]);
    cluster.add_nodes(1);
    let program = program::whole(&cluster, NEVER_IDLE);
    cluster.nodes[0].create(&program);
    cluster.publisher(&[]).publish(&feed.take(4_000));
    cluster.await_all_read();
    (cluster, program, feed)
}

/// Publishes the rest of the feed, checks all rows, and returns the dead letters.
fn finish(cluster: &mut Cluster, program: &str, feed: &mut Feed) -> Vec<Value> {
    let publisher = cluster.publisher(&[]);
    publisher.publish(&feed.take(1_000));
    publisher.close(feed);
    let wanted = rows_of_run(program, &feed.events);
    cluster.await_rows(&wanted);
    assert_same(cluster.finish(), &wanted);
    cluster.reader("dead-letters").values_to_end()
}

#[test]
fn a_recreated_source_topic_is_read_from_its_start() {
    let (mut cluster, program, mut feed) = start_with_events(22);
    let recreate = |cluster: &Cluster, stream, partitions, events: &[Event]| {
        cluster.broker.delete_topic(&cluster.topic(stream));
        cluster.broker.create_topic(&cluster.topic(stream), partitions);
        cluster.publisher(&[]).publish(events);
    };
    // The new topic is shorter than the old one.
    recreate(&cluster, ORDERS, 2, &feed.take(1_000));
    cluster.await_all_read();
    // The new topic is longer than the old one by the time that the node looks.
    cluster.nodes[0].signal(Signal::SIGSTOP);
    recreate(&cluster, PAYMENTS, 2, &feed.take(7_000));
    cluster.nodes[0].signal(Signal::SIGCONT);
    cluster.await_all_read();
    // The new topic has fewer partitions, which the node accepts only after a while.
    recreate(&cluster, ORDERS, 1, &feed.take(1_000));
    cluster.await_all_read();

    let letters = finish(&mut cluster, &program, &mut feed);
    assert!(letters.iter().all(|letter| letter["reason"] == "lost"), "{letters:?}");
}

#[test]
fn events_removed_unread_leave_one_dead_letter_for_each_gap() {
    let (mut cluster, program, mut feed) = start_with_events(23);
    assert_eq!(cluster.nodes.remove(0).stop(), 0);
    let read = cluster.broker.offsets(&cluster.topic(ORDERS));
    let before = feed.events.len();
    let unread = feed.take(500);
    cluster.publisher(&[]).publish(&unread);
    cluster.broker.delete_records(&cluster.topic(ORDERS));
    feed.events.truncate(before);
    feed.events.extend(unread.into_iter().filter(|event| event.stream != ORDERS));

    cluster.add_nodes(1);
    let letters = finish(&mut cluster, &program, &mut feed);
    let mut found: Vec<_> = letters.iter().map(|letter| json!([letter["reason"], letter["origin"]])).collect();
    found.sort_by_key(|letter| letter[1]["partition"].as_u64());
    assert_eq!(found, [0, 1].map(|partition| json!(["lost", {"partition": partition, "offset": read[partition].end}])));
}

#[test]
fn a_gap_in_a_shard_log_stops_its_cell_and_is_reported() {
    let (mut cluster, _, mut feed) = start_with_events(24);
    // The node is killed before any snapshot, so its successor needs the whole shard log.
    cluster.nodes.clear();
    cluster.broker.delete_records(&cluster.topic("rows"));
    let resumed = feed.time();
    let publisher = cluster.publisher(&[]);
    publisher.publish(&feed.take(1_000));
    publisher.close(&feed);

    cluster.start("successor");
    let node = &cluster.nodes[0];
    eventually("/healthz to name the gap", || {
        let health = node.get("/healthz");
        (health.status == 503 && health.text.contains("gap")).then_some(())
    });
    assert_eq!(node.get("/readyz").status, 503);
    assert!(node.log().lines().any(|line| line.contains("ERROR") && line.contains("gap")));
    cluster.nodes.remove(0).stop();
    let rows = cluster.reader("matches").rows_to_end();
    assert!(!rows.is_empty() && rows.iter().all(|row| row.time < resumed), "a cell went on without its state");
}

#[test]
fn rows_that_their_topic_refuses_are_dead_letters_and_harm_no_other_statement() {
    let mut cluster = Cluster::new("--rows 2");
    let mut feed = Feed::new(25);
    cluster.create_sources([2, 2]);
    let narrow = cluster.topic("narrow");
    cluster.broker.create_topic_with(&narrow, 1, &[("max.message.bytes", "100")]);
    cluster.add_nodes(1);
    let program = program::whole(&cluster, NEVER_IDLE)
        + &format!("CREATE SUBSCRIPTION refused AS SELECT * FROM payments WHERE amount < 10 INTO TOPIC '{narrow}'");
    cluster.nodes[0].create(&program);
    cluster.publisher(&[]).publish(&feed.take(4_000));

    let letters = finish(&mut cluster, &program, &mut feed);
    let wanted = rows_of_run(&program, &feed.events);
    assert_same(
        &letters.iter().map(Row::undeliverable).collect::<Vec<_>>(),
        wanted.iter().filter(|row| row.statement == "refused"),
    );
    assert_eq!(cluster.reader("narrow").rows_to_end(), []);
}

#[test]
fn topics_with_small_messages_take_all_that_fits() {
    const BROKEN_BYTES: usize = 850_000;
    let mut cluster = Cluster::new("--rows 2");
    let mut feed = Feed::new(26);
    cluster.create_sources([2, 2]);
    let modest = cluster.topic("modest");
    let note = "x".repeat(150_000);
    cluster.broker.create_topic_with(&modest, 1, &[("max.message.bytes", "100000")]);
    // An operator might create the topic with Kafka's default limit, which the broken record exceeds in base64.
    cluster.broker.create_topic_with(&cluster.topic("dead-letters"), 1, &[("max.message.bytes", "1048588")]);
    cluster.add_nodes(1);
    // The events are written first, so that the rows come at once, in batches that the topic would refuse.
    let publisher = cluster.publisher(&[]);
    publisher.publish(&feed.take(6_000));
    let oversized = feed.time();
    publisher.publish(&[feed.take_one(PAYMENTS, r#""amount":-1"#)]);
    publisher.publish_bytes(ORDERS, 0, Some(&vec![0xff; BROKEN_BYTES]));
    let program = program::whole(&cluster, "idle = NEVER, lateness = 1s, start = EARLIEST")
        + &format!(
            "CREATE SUBSCRIPTION noted AS SELECT shop, CASE WHEN amount < 0 THEN '{note}' END AS note FROM payments
             WHERE amount IS NOT NULL INTO TOPIC '{modest}'"
        );
    cluster.nodes[0].create(&program);

    let letters = finish(&mut cluster, &program, &mut feed);
    let (broken, refused): (Vec<_>, Vec<_>) = letters.iter().partition(|letter| letter["reason"] == "malformed");
    let kept: Vec<_> = broken.iter().map(|letter| letter["record_base64"].as_str().unwrap().len() / 4 * 3).collect();
    assert!(matches!(kept[..], [1..BROKEN_BYTES]), "the letters keep {kept:?} bytes");
    let noted = rows_of_run(&program, &feed.events).into_iter().filter(|row| row.statement == "noted");
    let (large, small): (Vec<_>, Vec<_>) = noted.partition(|row| row.time == oversized);
    assert_same(&refused.into_iter().map(Row::undeliverable).collect::<Vec<_>>(), &large);
    assert_same(&cluster.reader("modest").rows_to_end(), &small);
}
