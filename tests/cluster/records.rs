//! Tests records that are not valid events, transaction markers, and an event that gives very many rows.

use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::rig::program::{self, NEVER_IDLE};
use crate::rig::{Cluster, Feed, ORDERS, PAYMENTS, Reader, assert_same, rows_of_run};
use crate::support::{column, eventually};

const BROKEN: [&[u8]; 5] = [
    b"not json",
    br#"{"ts":1700000000000,"shop":"#,
    br#"{"ts":1700000000000,"amount":"plenty"}"#,
    br#"{"shop":1,"amount":99}"#,
    b"\xff\xfe\xfd",
];

/// Asserts that a dead letter holds the bytes of the source record that its origin names.
fn assert_traces_back(letter: &Value, source: &[impl Message]) {
    let is_origin = |record: &&_| {
        letter["origin"]["partition"] == Message::partition(*record)
            && letter["origin"]["offset"] == Message::offset(*record)
    };
    let bytes = source.iter().find(is_origin).and_then(Message::payload).unwrap_or_else(|| panic!("{letter}"));
    assert!(BROKEN.contains(&bytes) && letter["stream"] == ORDERS && letter["reason"] == "malformed", "{letter}");
    match str::from_utf8(bytes) {
        Ok(text) => assert_eq!(letter["record"], text),
        Err(_) => assert_eq!(letter["record_base64"], "//79"),
    }
}

#[test]
fn tombstones_broken_records_and_aborted_transactions_spoil_no_good_event() {
    const ROUNDS: usize = 10;
    let mut cluster = Cluster::new("--rows 2");
    let mut feed = Feed::new(12);
    cluster.create_sources([3, 2]);
    cluster.add_nodes(1);
    let program = program::whole(&cluster, NEVER_IDLE);
    cluster.nodes[0].create(&program);

    let plain = cluster.publisher(&[]);
    let transactional = cluster.publisher(&[("transactional.id", &cluster.name)]);
    for round in 0..ROUNDS {
        plain.publish(&feed.take(200));
        plain.publish_bytes(PAYMENTS, round as i32 % 2, None);
        plain.publish_bytes(ORDERS, round as i32 % 3, Some(BROKEN[round % BROKEN.len()]));
        // This is a publisher that retries. A node that read both transactions would count each event twice.
        let events = feed.take(200);
        transactional.abort(&events);
        transactional.commit(&events);
    }
    plain.close(&feed);

    let wanted = rows_of_run(&program, &feed.events);
    cluster.await_rows(&wanted);
    let node = &cluster.nodes[0];
    let served = eventually("the dead letters", || Some(node.dead_letters()).filter(|letters| letters.len() >= ROUNDS));
    let counted = ["surmise_tombstones_total", "surmise_dead_letters_total"].map(|metric| node.metric(metric));
    assert_eq!(counted, [ROUNDS as f64; 2]);
    assert_same(cluster.finish(), &wanted);

    let letters = cluster.reader("dead-letters").values_to_end();
    let source = cluster.reader(ORDERS).read_to_end();
    assert_eq!((letters.len(), served.len()), (ROUNDS, ROUNDS), "{letters:?}");
    assert!(
        letters.iter().all(|letter| served.contains(letter)) && served.iter().all(|letter| letters.contains(letter))
    );
    for letter in &letters {
        assert_traces_back(letter, &source);
    }
}

#[test]
fn a_node_restores_from_topics_that_end_in_transaction_markers() {
    let mut cluster = Cluster::new("--rows 2 --columns 2 --snapshot-interval 500ms");
    let mut feed = Feed::new(13);
    cluster.create_sources([2, 2]);
    cluster.add_nodes(1);
    let program = program::whole(&cluster, NEVER_IDLE);
    cluster.nodes[0].create(&program);
    let publisher = cluster.publisher(&[("transactional.id", &cluster.name)]);

    // Nothing is published while a node starts, so no later record can end a wait for the marker's offset.
    publisher.commit(&feed.take(2_000));
    cluster.await_all_read();
    assert_eq!(cluster.nodes.remove(0).stop(), 0);
    for topic in [ORDERS, "snapshots"] {
        assert_ends_in_markers(&cluster, topic);
    }
    cluster.add_nodes(1);

    let events = feed.take(2_000);
    publisher.commit(&events);
    publisher.abort(&events);
    cluster.await_all_read();
    cluster.nodes.clear();
    cluster.add_nodes(1);
    cluster.await_all_read();

    cluster.publisher(&[]).close(&feed);
    cluster.finish_and_assert_rows(&rows_of_run(&program, &feed.events));
}

/// Asserts that the last offset of each partition is a transaction marker, not a record.
fn assert_ends_in_markers(cluster: &Cluster, topic: &str) {
    let topic = cluster.topic(topic);
    let records = Reader::uncommitted(&cluster.broker, &topic).read_to_end();
    let offsets = cluster.broker.offsets(&topic);
    let is_last = |partition: i32, offset: i64| offset + 1 == offsets[partition as usize].end;
    assert!(offsets.iter().any(|range| range.end > 0), "{topic} was never written");
    assert!(!records.iter().any(|record| is_last(record.partition(), record.offset())), "{topic} ends in a record");
}

#[test]
fn one_event_may_make_more_rows_than_the_producer_can_queue() {
    let mut cluster = Cluster::new("--rows 2 --kafka-option queue.buffering.max.messages=1000");
    let mut feed = Feed::new(14);
    cluster.create_sources([2, 2]);
    cluster.add_nodes(1);
    // `by_shop` sends all those rows through the shard logs too.
    let program = program::streams(&cluster, NEVER_IDLE)
        + "CREATE SUBSCRIPTION recalled AS SELECT o.ts, o.shop FROM orders o THEN payments WHERE amount < 0 WITHIN 1h;
           CREATE SUBSCRIPTION by_shop AS SELECT shop, COUNT(*) AS n FROM recalled PARTITION BY shop WINDOW HOP(2s, 1s);";
    cluster.nodes[0].create(&program);
    let publisher = cluster.publisher(&[]);
    publisher.publish(&feed.take(40_000));
    let time = feed.time();
    publisher.publish(&[feed.take_one(PAYMENTS, r#""amount":-1"#)]);
    publisher.close(&feed);

    let wanted = rows_of_run(&program, &feed.events);
    assert!(wanted.iter().filter(|row| row.statement == "recalled" && row.time == time).count() > 15_000);
    cluster.finish_and_assert_rows(&wanted);
}

#[test]
fn neither_a_header_name_in_latin_1_nor_a_batch_too_large_to_decompress_stops_a_partition() {
    let limits = "--kafka-option fetch.max.bytes=9000000 --kafka-option receive.message.max.bytes=10000000";
    let mut cluster = Cluster::new(&format!("--rows 1 {limits}"));
    let topic = cluster.topic("s");
    cluster.broker.create_topic(&topic, 1);
    cluster.add_nodes(1);
    let node = &cluster.nodes[0];
    node.create(&format!(
        "CREATE STREAM s (n INT) WITH (topic = '{topic}'); CREATE SUBSCRIPTION every AS SELECT n FROM s"
    ));

    let publisher = cluster.publisher(&[("compression.codec", "zstd"), ("message.max.bytes", "50000000")]);
    #[expect(unsafe_code, reason = "the client takes a header's name only as a str")]
    // SAFETY: the client only copies the name's bytes.
    let latin_1 = unsafe { String::from_utf8_unchecked(b"gr\xf6\xdfe".to_vec()) };
    for value in [br#"{"n":1}"#.to_vec(), b"not json".to_vec(), vec![b' '; 20_000_000], br#"{"n":2}"#.to_vec()] {
        let headers = OwnedHeaders::new().insert(Header { key: &latin_1, value: Some("x") });
        publisher.send(BaseRecord::to(&topic).payload(&value[..]).headers(headers));
        publisher.flush();
    }
    assert_eq!(column(&node.await_rows("every", 2), "n"), json!([1, 2]));
    let letters = eventually("the dead letters", || Some(node.dead_letters()).filter(|letters| letters.len() >= 2));
    assert_eq!(Vec::from_iter(letters.iter().map(|letter| &letter["origin"]["offset"])), [1, 2]);
    assert_eq!(letters[0]["headers"], json!([[{"base64": "Z3L232U="}, "x"]]));
    assert!(letters[1]["cause"].as_str().unwrap().contains("cannot be decompressed"), "{letters:?}");
    assert_eq!((node.rows("s").len(), node.metric("surmise_actor_restarts_total")), (2, 0.0));
}
