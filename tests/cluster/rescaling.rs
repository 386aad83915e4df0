//! Tests that the grid changes under load, with nodes killed on the way, and that it follows the nodes by itself.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::rig::program::{self, NEVER_IDLE};
use crate::rig::{Cluster, Feed, Load, ORDERS, PAYMENTS, rows_of_run};
use crate::support::eventually;

/// The kinds of statement that `program::whole` lacks.
const OTHER_KINDS: &str = "
    CREATE SUBSCRIPTION smooth AS SELECT shop, EWMA(amount, 0.5) > 80 AS high FROM payments PARTITION BY shop EMIT CHANGES;
    CREATE SUBSCRIPTION first AS SELECT shop, b.amount FROM payments a WHERE amount > 90
      UNLESS PRECEDED BY payments p WHERE amount < 5 FOR 1s THEN payments b WHERE amount < 30
      PARTITION BY shop WITHIN 5s EMIT FIRST THROTTLE 2s;
    CREATE SUBSCRIPTION lasting AS SELECT shop, l.amount FROM payments LOOKUP payments l ON item
      WHERE amount > 10 FOR 2s PARTITION BY shop;
    CREATE SUBSCRIPTION pairs AS SELECT shop, a.amount FROM payments a WHERE amount > 90
      JOIN payments b WHERE amount < 10 PARTITION BY shop WITHIN 2s;
    CREATE MODEL mood AS FROM payments WHERE item = 0 PARTITION BY shop
      VARIABLE level (low, high) FROM CASE WHEN amount > 50 THEN 'high' ELSE 'low' END LEARN GIVEN (PREV(level))
      PREDICT NEXT level;
    CREATE MODEL basket AS FROM payments WHERE item < 4 PARTITION BY shop EVERY 1s WITHIN 2s
      VARIABLE mood (calm, busy) RULES (IF PREV(mood) IS calm THEN (calm = 0.9, busy = 0.1))
      EACH item (VARIABLE size (low, high) FROM CASE WHEN amount > 50 THEN 'high' ELSE 'low' END
        RULES (IF mood IS busy THEN (low = 0.2, high = 0.8)) LEARN WEIGHT 5)
      PREDICT mood AFTER 2 STEPS CONFIDENCE 0.8;
    CREATE SUBSCRIPTION outlook AS SELECT shop FROM payments a WHERE amount > 95 THEN payments b WHERE amount < 20
      PARTITION BY shop WITHIN 4s FORECAST EVERY 2s;
    CREATE SUBSCRIPTION dearest AS SELECT shop, amount FROM payments PARTITION BY shop WINDOW TUMBLE(5s) TOP 2 BY amount;
    CREATE TIMING answered AS FROM payments ask WHERE item = 1, payments reply WHERE item = 2
      PARTITION BY shop WITHIN 3s REQUIRE soon: reply <= ask + 1s;
    CREATE MONITOR together AS FROM payments PARTITION BY shop VALUE amount PER item
      REQUIRE close: 3 - 4 BETWEEN -30 AND 30 CONFIDENCE 0.8;
    CREATE RECOVERY steady AS INPUT a = INTERPOLATE(payments.amount) PARTITION BY shop EVERY 2s WITHIN 4s ERROR a - 50
      SIGNATURE normal: 0, shifted(c): c WHERE ABS(c) > 30 WINDOW ROWS(3) THRESHOLD 0.8;";

#[test]
fn the_grid_changes_under_load_with_a_kill_in_each_phase() {
    let mut cluster = Cluster::new("--rows 2");
    cluster.create_sources([3, 2]);
    cluster.add_nodes(2);
    let program = program::whole(&cluster, NEVER_IDLE) + OTHER_KINDS;
    cluster.nodes[0].create(&program);
    let load = Load::start(&cluster, Feed::new(31));
    // The coordinator's node logs each phase: the dispatchers stop, the cells leave shares, and the new cells start.
    let phases = ["is to become", "sealed the grid", "the grid has changed", "leaves its state"];
    for ((rows, columns), phase) in [(8, 1), (3, 1), (3, 2), (2, 1)].into_iter().zip(phases) {
        cluster.await_latest_rows(&load);
        let view = cluster.await_settled();
        let coordinator = cluster.nodes.iter().position(|node| view["cells"][0]["node"] == node.name).unwrap();
        let victim = cluster.nodes.remove(coordinator);
        std::thread::scope(|scope| {
            scope.spawn(|| victim.signal_on_line(Signal::SIGKILL, &[phase]));
            sleep(Duration::from_millis(100));
            let reply = cluster.nodes[0].send("PUT", &format!("/v1/cluster/grid?rows={rows}&columns={columns}"), "");
            assert_eq!(reply.status, 202, "{}", reply.text);
        });
        cluster.start(&cluster.new_name());
        cluster.nodes[0].await_grid(rows, columns);
    }
    cluster.await_latest_rows(&load);
    cluster.finish_and_assert_rows(&rows_of_run(&program, &load.finish()));
}

#[test]
fn the_grid_grows_for_a_fifth_node_and_lag_tools_see_how_far_it_has_read() {
    let mut cluster = Cluster::new("");
    cluster.create_sources([3, 2]);
    let started = Instant::now();
    for number in 0..5 {
        // Without a name, each node has that of the host.
        let named = cluster.command(&format!("node{number}"));
        let mut unnamed = crate::support::surmise();
        unnamed.args(named.get_args().filter(|it| *it != "--node-name" && *it != format!("node{number}").as_str()));
        cluster.start_as(&format!("node{number}"), unnamed);
    }
    cluster.nodes[0].await_grid(4, 1);
    let program = program::whole(&cluster, NEVER_IDLE);
    cluster.nodes[0].create(&program);
    let (mut feed, publisher) = (Feed::new(32), cluster.publisher(&[]));
    publisher.publish(&feed.take(2_000));
    sleep(Duration::from_secs(50).saturating_sub(started.elapsed()));
    let view = cluster.await_cluster_view("a cell for each node", |_, view| {
        let cells = view["cells"].as_array().unwrap().iter().filter(|cell| cell["state"] == "running");
        BTreeSet::from_iter(cells.map(|cell| cell["node"].as_str())).len() == 5
    });
    assert!(started.elapsed() > Duration::from_secs(60) && view["pinned"] == false, "{view}");
    publisher.publish(&feed.take(2_000));
    publisher.close(&feed);
    let topic = cluster.topic(ORDERS);
    let ends = Vec::from_iter(cluster.broker.offsets(&topic).into_iter().map(|offsets| Some(offsets.end)));
    eventually("the group's offsets", || {
        (cluster.broker.committed(&cluster.topic("sources"), &topic) == ends).then_some(())
    });
    cluster.nodes.clear();
    cluster.add_nodes(1);
    cluster.finish_and_assert_rows(&rows_of_run(&program, &feed.events));
}

#[test]
fn lag_tools_forget_the_topic_of_a_deleted_stream() {
    let mut cluster = Cluster::new("--rows 1");
    cluster.create_sources([1, 1]);
    cluster.add_nodes(1);
    let topics = [ORDERS, PAYMENTS].map(|stream| cluster.topic(stream));
    let await_shown = |wanted: [bool; 2]| {
        let is_shown = |topic: &String| cluster.broker.committed(&cluster.topic("sources"), topic)[0].is_some();
        eventually("the group's offsets", || (topics.each_ref().map(is_shown) == wanted).then_some(()));
    };
    for (name, topic) in ["a", "b"].iter().zip(&topics) {
        cluster.nodes[0].create(&format!("CREATE STREAM {name} (n INT) WITH (topic = '{topic}')"));
    }
    await_shown([true, true]);
    for (name, wanted) in [("a", [false, true]), ("b", [false, false])] {
        assert_eq!(cluster.nodes[0].send("DELETE", &format!("/v1/statements/{name}"), "").status, 204);
        await_shown(wanted);
    }
}
