//! Tests that the timers and held events of `TIMING` and `JOIN` survive when nodes are killed.

use nix::sys::signal::Signal;

use crate::rig::program::NEVER_IDLE;
use crate::rig::{Cluster, Feed, Node, ORDERS, PAYMENTS, assert_same, rows_of_run};

/// `refund` opens an instance for each amount early on, whose timer is due only when the feed is closed.
/// `again` reads rows under a different key.
const STATEMENTS: &str = "
    CREATE TIMING flow AS FROM orders o WHERE amount > 50, payments p WHERE amount > 30, payments q
      PARTITION BY shop WITHIN 3s
      REQUIRE paid: p <= o + 900ms CONFIDENCE 0.8, deposit: q <= p - 200ms CONFIDENCE 0.3;
    CREATE TIMING refund AS FROM orders o, payments p WHERE item < 0
      PARTITION BY amount WITHIN 1d REQUIRE refunded: p <= o + 20h CONFIDENCE 0.9;
    CREATE SUBSCRIPTION near AS SELECT shop, o.item, p.amount FROM orders o JOIN payments p WHERE amount > o.amount
      PARTITION BY shop WITHIN 300ms CONFIDENCE 0.4;
    CREATE SUBSCRIPTION again AS SELECT a.shop FROM flow a JOIN flow b WHERE shop > a.shop
      PARTITION BY verdict WITHIN 100ms;";

fn program(cluster: &Cluster) -> String {
    let orders = cluster.topic(ORDERS);
    let payments = cluster.topic(PAYMENTS);
    let columns = "shop INT, item INT, amount INT, wait DURATION FORMAT 'ms' FROM amount";
    format!(
        "CREATE STREAM orders (ts TIMESTAMP FORMAT 'epoch_ms' DELAY GAUSSIAN(40ms, 2), {columns})
           WITH (topic = '{orders}', {NEVER_IDLE});
         CREATE STREAM payments (ts TIMESTAMP FORMAT 'epoch_ms' DELAY UNIFORM(wait BETWEEN 0s AND 99ms, 0.75), {columns})
           WITH (topic = '{payments}', {NEVER_IDLE});
         {STATEMENTS}"
    )
}

#[test]
fn rows_are_those_of_a_file_across_kills_with_timers_pending() {
    let mut cluster = Cluster::new("--rows 2 --columns 2 --snapshot-interval 500ms");
    let mut feed = Feed::new(21);
    cluster.create_sources([3, 2]);
    cluster.add_nodes(2);
    let program = program(&cluster);
    let publisher = cluster.publisher(&[]);
    cluster.nodes[0].create(&program);
    publisher.publish_bytes(PAYMENTS, 0, Some(br#"{"ts":1700000000000,"amount":100}"#));

    for kill in [Node::signal_in_snapshot, Node::signal_in_commit] {
        publisher.publish(&feed.take(2_000));
        cluster.await_all_read();
        let victim = cluster.nodes.remove(0);
        std::thread::scope(|scope| {
            let killing = scope.spawn(|| kill(&victim, Signal::SIGKILL));
            while !killing.is_finished() {
                publisher.publish(&feed.take(50));
                std::thread::sleep(std::time::Duration::from_millis(40));
            }
        });
        drop(victim);
        cluster.add_nodes(1);
    }
    publisher.publish(&feed.take(1_000));
    let last_event = feed.time();
    // A closing event of `payments` needs an amount, since its delay is read from that field.
    let closing = feed.closing_event().replace('}', r#","amount":0}"#);
    for partition in 0..2 {
        publisher.publish_bytes(PAYMENTS, partition, Some(closing.as_bytes()));
    }
    for partition in 0..3 {
        publisher.publish_bytes(ORDERS, partition, Some(feed.closing_event().as_bytes()));
    }

    let wanted = rows_of_run(&program, &feed.events);
    let pending = wanted.iter().filter(|row| row.statement == "refund" && row.time > last_event);
    assert_eq!(pending.count(), 100, "each amount's timer was pending throughout");
    cluster.await_rows(&wanted);
    assert_same(cluster.finish(), &wanted);
    let letters = cluster.reader("dead-letters").values_to_end();
    let causes: Vec<_> = letters.iter().map(|letter| &letter["cause"]).collect();
    assert_eq!(causes, ["column wait: 100ms is not within the bounds of the stream's DELAY, 0s to 99ms"]);
}
