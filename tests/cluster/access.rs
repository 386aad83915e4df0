//! Tests a cluster on topics that Kafka's ACLs forbid it to read or to write.

use std::thread::sleep;
use std::time::Duration;

use crate::rig::{Cluster, Feed, ORDERS, PAYMENTS, PrivateBroker, Row, TestPermit, assert_same, program, rows_of_run};

const IDLE: Duration = Duration::from_secs(2);

#[test]
fn forbidden_topics_cause_no_false_absence_and_stop_no_other_statement() {
    let permit = TestPermit::wait();
    let kafka = PrivateBroker::start(None);
    let mut cluster = Cluster::on(permit, kafka.broker.clone(), "--rows 2");
    let mut feed = Feed::new(27);
    cluster.create_sources([2, 2]);
    let [payments, locked, open] = [PAYMENTS, "locked", "open"].map(|name| cluster.topic(name));
    cluster.broker.create_topic(&locked, 1);
    let publisher = cluster.publisher(&[]);
    publisher.publish(&feed.take(4_000));
    publisher.close(&feed);
    cluster.broker.run_java("Forbid", &format!("WRITE {locked}\nALL {payments}"));

    cluster.add_nodes(1);
    let program = program::whole(&cluster, &format!("lateness = 1s, idle = {}s, start = EARLIEST", IDLE.as_secs()))
        + &format!(
            "CREATE SUBSCRIPTION locked AS SELECT shop FROM orders WHERE amount < 10 INTO TOPIC '{locked}';
             CREATE SUBSCRIPTION open AS SELECT item FROM orders WHERE amount < 10 INTO TOPIC '{open}';"
        );
    cluster.nodes[0].create(&program);
    // This stream starts at its topic's end, so it must give no row, although the node cannot see that end yet.
    cluster.nodes[0].create(&format!(
        "CREATE STREAM recent (shop INT) WITH (topic = '{payments}');
         CREATE SUBSCRIPTION too_old AS SELECT shop FROM recent;"
    ));
    let wanted = rows_of_run(&program, &feed.events);
    let rows_of = |name| wanted.iter().filter(move |row| row.statement == name);
    cluster.await_rows(rows_of("open"));
    cluster.await_cluster_view("only the orders to be read, until they are idle", |_, view| {
        let sources = view["sources"].as_array().unwrap();
        sources.len() == 2 && sources.iter().all(|source| source["stream"] == ORDERS && source["idle"] == true)
    });
    sleep(2 * IDLE);
    assert!(cluster.logs().lines().any(|line| line.contains("ERROR") && line.contains(&payments)));

    cluster.broker.run_java("Forbid", &format!("WRITE {locked}"));
    cluster.await_rows(&wanted);
    assert_same(cluster.finish(), &wanted);
    assert_same(&cluster.reader("open").rows_to_end(), rows_of("open"));
    let letters = cluster.reader("dead-letters").values_to_end();
    assert_same(&letters.iter().map(Row::undeliverable).collect::<Vec<_>>(), rows_of("locked"));
}
