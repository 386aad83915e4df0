//! Tests `MONITOR`, `RECOVERY` and edge filters while nodes are killed.

use crate::rig::program::NEVER_IDLE;
use crate::rig::{Cluster, Feed, ORDERS, PAYMENTS, rows_of_run};
use crate::support::Gauges;

/// `settled` and `lapse` read rows that are emitted later than their times, and read them under a different key.
const STATEMENTS: &str = "
    CREATE MONITOR prices AS FROM orders VALUE amount PER shop PARTITION BY item
      REQUIRE fair: EACH BETWEEN 10 AND 90 CONFIDENCE 0.8, alike: 0 - 1 BETWEEN -30 AND 30;
    CREATE RECOVERY books AS INPUT asked = LATEST(orders.amount), paid = INTERPOLATE(payments.amount)
      PARTITION BY shop EVERY 500ms WITHIN 2s ERROR paid - asked
      SIGNATURE normal(k): k WHERE ABS(k) < 10, short(k): k WHERE k < -20 CORRECT paid = asked, rising(k): 5 * t + k
      WINDOW ROWS(4) THRESHOLD 0.9;
    CREATE MONITOR settled AS FROM books VALUE paid PER shop REQUIRE high: EACH BETWEEN 50 AND 100;
    CREATE SUBSCRIPTION lapse AS SELECT a.shop FROM books a THEN books b WHERE shop > a.shop
      PARTITION BY status WITHIN 1s;";

#[test]
fn rows_are_those_of_a_file_across_kills() {
    let mut cluster = Cluster::new("--rows 2 --columns 2 --snapshot-interval 500ms");
    let mut feed = Feed::new(33);
    cluster.create_sources([3, 2]);
    cluster.add_nodes(2);
    let stream = |name| {
        format!(
            "CREATE STREAM {name} (ts TIMESTAMP FORMAT 'epoch_ms', shop INT, item INT, amount FLOAT NOISE GAUSSIAN(4))
               WITH (topic = '{}', {NEVER_IDLE});",
            cluster.topic(name)
        )
    };
    let program = stream(ORDERS) + &stream(PAYMENTS) + STATEMENTS;
    let publisher = cluster.publisher(&[]);
    cluster.nodes[0].create(&program);
    for _ in 0..2 {
        publisher.publish(&feed.take(1_500));
        cluster.await_all_read();
        publisher.publish(&feed.take(500));
        cluster.nodes.remove(0);
        cluster.add_nodes(1);
    }
    publisher.publish(&feed.take(500));
    publisher.close(&feed);
    cluster.finish_and_assert_rows(&rows_of_run(&program, &feed.events));
}

#[test]
fn edge_filters_change_no_row_when_the_edge_controllers_node_dies() {
    let mut cluster = Cluster::new("--rows 2");
    let view = cluster.add_nodes(2);
    // The node with the first cell also runs the edge controller.
    cluster.nodes.sort_by_key(|node| view["cells"][0]["node"] == node.name);
    let controller_node = cluster.nodes.pop();
    let survivor = &cluster.nodes[0];
    survivor.create(&Gauges::program(&cluster.topic("gauges")));
    let mut gauges = Gauges::start(survivor);
    gauges.run_rounds(survivor, 50);
    drop(controller_node);
    gauges.run_rounds(survivor, 50);
    gauges.assert_no_row_differs(survivor);
    assert!(gauges.arrived < gauges.taken() * 9 / 10, "{} of {} arrived", gauges.arrived, gauges.taken());
    gauges.finish();

    let messages = cluster.reader("filters").values_to_end();
    assert!(messages.is_sorted_by(|earlier, later| earlier["version"].as_u64() < later["version"].as_u64()));
    let after_takeover = messages.rsplit(|message| message["kind"] == "withdraw").next().unwrap();
    assert!(
        after_takeover.len() < messages.len() - 10 && after_takeover.iter().any(|message| message["kind"] == "probe")
    );
}
