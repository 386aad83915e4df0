//! Tests source partitions that are empty, are skewed, or do not exist yet.

use std::cell::Cell;

use serde_json::Value;

use crate::rig::program::{self, NEVER_IDLE};
use crate::rig::{Cluster, Feed, ORDERS, STREAMS, rows_of_run};

/// The stream's partitions in an answer to `GET /v1/cluster`.
fn sources<'a>(view: &'a Value, stream: &'a str) -> impl Iterator<Item = &'a Value> {
    view["sources"].as_array().unwrap().iter().filter(move |source| source["stream"] == stream)
}

#[test]
fn deadlines_fire_though_three_of_four_partitions_are_never_written() {
    let mut cluster = Cluster::new("--rows 2");
    let mut feed = Feed::new(8);
    cluster.create_sources([4, 4]);
    cluster.add_nodes(2);
    // The events are written first, so that no stall of the publisher makes a partition idle early. No closing event is
    // sent, so only idleness can fire the last deadlines.
    cluster.publisher(&[]).publish_as(&feed.take(5_000), |record, _| record.partition(2));
    let program = program::without_long_wait(&cluster, "idle = 2s, lateness = 1s, start = EARLIEST");
    cluster.nodes[0].create(&program);
    cluster.await_cluster_view("every partition to be idle", |_, view| {
        STREAMS.iter().all(|stream| sources(view, stream).filter(|source| source["idle"] == true).count() == 4)
    });
    cluster.finish_and_assert_rows(&rows_of_run(&program, &feed.events));
}

#[test]
fn catching_up_on_skewed_partitions_holds_few_events() {
    const EVENTS_PER_PARTITION: usize = 40_000;
    const MAX_WAITING: usize = 4_000;
    const PADDING: usize = 300;
    // Each of the four partitions may overshoot by about one read of 1 MiB.
    const MAX_HELD: usize = MAX_WAITING + 4 * 2 * (1 << 20) / PADDING;

    let mut cluster = Cluster::new(&format!("--rows 2 --max-waiting-events {MAX_WAITING}"));
    let mut feed = Feed::new(9);
    cluster.create_sources([4, 1]);
    cluster.add_nodes(2);
    let program = program::streams(&cluster, NEVER_IDLE)
        + "CREATE SUBSCRIPTION sales AS SELECT shop, SUM(amount) AS total FROM orders PARTITION BY shop WINDOW TUMBLE(10s);
           CREATE SUBSCRIPTION lull AS SELECT shop FROM orders o WHERE amount > 95 THEN NOT orders WHERE amount < 5
             PARTITION BY shop WITHIN 2s;";
    cluster.nodes[0].create(&program);

    // Each partition holds a later stretch of time than the one before, and the first is written last.
    let mut rng = fastrand::Rng::with_seed(9);
    let padding = "x".repeat(PADDING);
    let mut event = || {
        let shop = rng.u8(..12);
        let amount = rng.u8(..100);
        feed.take_one(ORDERS, &format!(r#""shop":{shop},"amount":{amount},"padding":"{padding}""#))
    };
    let stretches = [(); 4].map(|()| (0..EVENTS_PER_PARTITION).map(|_| event()).collect::<Vec<_>>());
    let publisher = cluster.publisher(&[]);
    let publish = |partition: i32| {
        publisher.publish_as(&stretches[partition as usize], |record, _| record.partition(partition));
        publisher.publish_bytes(ORDERS, partition, Some(feed.closing_event().as_bytes()));
    };
    let peak_held = Cell::new(0);
    let measure = |view: &Value| {
        let held = view["cells"].as_array().unwrap().iter().map(|cell| cell["waiting_events"].as_u64().unwrap());
        peak_held.set(peak_held.get().max(held.sum::<u64>() as usize));
        assert!(peak_held.get() <= MAX_HELD, "the cells hold {} events", peak_held.get());
    };

    for partition in 1..4 {
        publish(partition);
    }
    cluster.await_cluster_view("three partitions to be held up, with most of their events unread", |_, view| {
        measure(view);
        let is_held = |source: &&Value| source["held_up"] == true && source["lag"].as_u64() > Some(20_000);
        sources(view, ORDERS).filter(is_held).count() == 3 && peak_held.get() > 0
    });
    let total = |metric| cluster.nodes.iter().map(|node| node.metric(metric)).sum::<f64>();
    assert!(total("surmise_source_lag_records") > 60_000.0 && total("surmise_waiting_events") <= MAX_HELD as f64);
    publish(0);
    cluster.await_cluster_view("every event to be read", |_, view| {
        measure(view);
        sources(view, ORDERS).all(|source| source["offset"] == EVENTS_PER_PARTITION + 1)
    });
    cluster.finish_and_assert_rows(&rows_of_run(&program, &feed.events));
}

#[test]
fn topics_may_appear_later_and_gain_partitions() {
    let mut cluster = Cluster::new("--rows 2");
    let mut feed = Feed::new(10);
    cluster.add_nodes(2);
    let program = program::whole(&cluster, NEVER_IDLE);
    cluster.nodes[0].create(&program);
    let await_partitions = |cluster: &mut Cluster, count| {
        cluster.await_cluster_view("the new partitions to be read", |_, view| {
            STREAMS.iter().all(|stream| {
                sources(view, stream).filter(|source| source["offset"].as_u64() > Some(0)).count() == count
            })
        })
    };

    // Both times the events are there before the nodes can know of the partitions, and must not be skipped.
    cluster.create_sources([2, 2]);
    cluster.publisher(&[]).publish(&feed.take(2_000));
    await_partitions(&mut cluster, 2);
    for stream in STREAMS {
        cluster.broker.grow_topic(&cluster.topic(stream), 4);
    }
    let publisher = cluster.publisher(&[]);
    publisher.publish_as(&feed.take(1_000), |record, event| record.partition(2 + i32::from(event.shop % 2)));
    await_partitions(&mut cluster, 4);

    publisher.publish(&feed.take(2_000));
    publisher.close(&feed);
    cluster.finish_and_assert_rows(&rows_of_run(&program, &feed.events));
}
