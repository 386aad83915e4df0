//! Tests tables, backtests, replaces and rebuilds over a compacted topic of customers.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::{Value, json};

use crate::rig::{Cluster, Publisher, Record};
use crate::support::{Scratch, eventually, follow_page};

const CUSTOMERS: u64 = 100_000;
/// The time of the first order, in seconds since the epoch. It is a whole hour.
const START: u64 = 1_699_999_200;

/// The customer's tier as the topic has it in the end.
fn tier_of(id: u64) -> Option<&'static str> {
    (!id.is_multiple_of(10)).then_some(if id.is_multiple_of(3) { "gold" } else { "basic" })
}

fn send(publisher: &Publisher, topic: &str, key: u64, value: Option<Value>) {
    let value = value.map(|value| value.to_string());
    let record = Record { payload: value.as_ref().map(String::as_bytes), ..Record::to(topic) };
    publisher.send(record.key(key.to_string().as_bytes()));
}

/// Starts two nodes beside the topics. Every third customer has been upgraded since, and every tenth deleted.
fn start_shop() -> Cluster {
    let mut cluster = Cluster::new("");
    let topic = cluster.topic("customers");
    cluster.broker.create_topic_with(&topic, 3, &[("cleanup.policy", "compact")]);
    cluster.broker.create_topic(&cluster.topic("orders"), 2);
    let publisher = cluster.publisher(&[]);
    (1..=CUSTOMERS).for_each(|id| send(&publisher, &topic, id, Some(json!({"id": id, "tier": "basic"}))));
    for id in (1..=CUSTOMERS).filter(|&id| tier_of(id) != Some("basic")) {
        send(&publisher, &topic, id, tier_of(id).map(|tier| json!({"id": id, "tier": tier})));
    }
    publisher.flush();
    cluster.add_nodes(2);
    cluster
}

/// An order's time, its customer and its total.
type Order = (u64, u64, u64);

/// An order for each of these seconds after `START`.
fn orders(seconds: Range<u64>) -> Vec<Order> {
    let order = |second: u64| {
        let mut rng = fastrand::Rng::with_seed(second);
        (START + second, 1 + rng.u64(..500) * 199, rng.u64(1..100))
    };
    seconds.map(order).collect()
}

/// The end of the hour, the customer and the sum, for each basic customer's hour with a sum over the threshold.
fn sprees(orders: &[Order], threshold: u64) -> Vec<Order> {
    let mut sums = BTreeMap::<_, u64>::new();
    for &(time, customer, total) in orders.iter().filter(|order| tier_of(order.1) == Some("basic")) {
        *sums.entry((time / 3_600 * 3_600 + 3_600, customer)).or_default() += total;
    }
    sums.into_iter().filter(|(_, sum)| *sum > threshold).map(|((end, customer), sum)| (end, customer, sum)).collect()
}

fn sprees_in(rows: &[Value]) -> Vec<Order> {
    let spree = |row: &Value| {
        let time = surmise_event::Timestamp::parse(row["time"].as_str().unwrap()).unwrap().micros() as u64 / 1_000_000;
        (time, row["data"]["customer"].as_u64().unwrap(), row["data"]["spent"].as_u64().unwrap())
    };
    let mut all = Vec::from_iter(rows.iter().map(spree));
    all.sort_unstable();
    all
}

#[test]
fn a_rule_goes_from_a_backtest_through_changes_to_a_rebuild() {
    let mut cluster = start_shop();
    let [customers, topic] = ["customers", "orders"].map(|name| cluster.topic(name));
    let program = |column: &str, threshold: u64| {
        format!(
            "CREATE STREAM customers (id INT, tier TEXT) WITH (topic = '{customers}');
             CREATE OR REPLACE STREAM orders (ts TIMESTAMP FORMAT 'epoch_s', customer INT, total INT {column})
             WITH (topic = '{topic}');
             CREATE OR REPLACE SUBSCRIPTION spree AS SELECT customer, SUM(total) AS spent
             FROM orders LOOKUP customers c ON customer = id WHERE c.tier = 'basic'
             PARTITION BY customer WINDOW TUMBLE(1h) HAVING SUM(total) > {threshold} START FROM EARLIEST;"
        )
    };
    let publisher = cluster.publisher(&[]);
    let publish = |orders: &[Order]| {
        for &(ts, customer, total) in orders {
            send(
                &publisher,
                &topic,
                customer,
                Some(json!({"ts": ts, "customer": customer, "total": total, "shop": "web"})),
            );
        }
        publisher.flush();
    };
    let assert_sprees = |cluster: &Cluster, wanted: &[Order]| {
        cluster.nodes[0].complete("orders", "");
        assert!(wanted.len() > 100);
        assert_eq!(sprees_in(&cluster.nodes[0].await_rows("spree", wanted.len())), wanted);
    };
    let ending = |sprees: Vec<Order>, hours: Range<u64>| {
        Vec::from_iter(sprees.into_iter().filter(|(end, ..)| hours.contains(&((end - START) / 3_600))))
    };

    publish(&orders(0..9_000));
    let scratch = Scratch::with(&[("p.cepsl", &program("", 400))]);
    let backtest = |flags: &[&str]| {
        let run = scratch.run(&[&["run", "p.cepsl", "--kafka", &cluster.broker.address], flags].concat());
        run.assert_exit(0, "");
        sprees_in(&run.rows())
    };
    assert_eq!(backtest(&[]), sprees(&orders(0..9_000), 400));
    assert_eq!(backtest(&["--from", "1h"]), sprees(&orders(0..9_000), 400));
    assert_eq!(backtest(&["--until", "1h"]), []);

    // The third hour is half over at each change, and its window stays open.
    cluster.nodes[0].create(&program("", 400));
    let mut wanted = ending(sprees(&orders(0..9_000), 400), 0..3);
    publish(&orders(9_000..9_001));
    assert_eq!(sprees_in(&cluster.nodes[1].await_rows("spree", wanted.len())), wanted);
    cluster.nodes[1].create(&program("", 300));
    cluster.nodes.remove(0);
    cluster.add_nodes(1);
    cluster.nodes[0].create(&(program(", shop TEXT", 300) + "CREATE SUBSCRIPTION shops AS SELECT shop FROM orders"));
    publish(&orders(9_001..14_400));
    wanted.extend(ending(sprees(&orders(0..14_400), 300), 3..5));
    assert_sprees(&cluster, &wanted);
    assert!(cluster.nodes[0].await_rows("shops", 5_399).iter().all(|row| row["data"]["shop"] == "web"));
    assert_eq!(cluster.nodes[0].dead_letters().len(), 0);

    let late = orders(14_400..14_500).into_iter().map(|(time, customer, total)| (time - 14_000, customer, total));
    let all = Vec::from_iter(orders(0..14_400).into_iter().chain(late));
    publish(&all[14_400..]);
    eventually("the late orders", || (cluster.nodes[0].dead_letters().len() == 100).then_some(()));
    let right = sprees(&all, 300);
    let rebuild = |node: usize| cluster.nodes[node].send("POST", "/v1/statements/spree/rebuild?from=earliest", "");
    // Of two rebuilds at once, one may be refused.
    let answers =
        std::thread::scope(|scope| [0, 1].map(|node| scope.spawn(move || rebuild(node))).map(|it| it.join().unwrap()));
    let answer = &answers.iter().find(|answer| answer.status == 200).unwrap_or_else(|| panic!("{answers:?}")).json;
    let outdated = Vec::from_iter(wanted.iter().copied().filter(|spree| !right.contains(spree)));
    assert!(!outdated.is_empty());
    assert_eq!(sprees_in(answer["outdated"].as_array().unwrap()), outdated);
    let mut both = [right, outdated].concat();
    both.sort_unstable();
    assert_eq!(rebuild(0).json["missed_count"], 0);
    assert_sprees(&cluster, &both);
}

#[test]
fn a_running_table_follows_tombstones_deletions_and_a_new_topic() {
    let cluster = start_shop();
    let node = &cluster.nodes[0];
    node.create(&format!(
        "CREATE STREAM customers (id INT, tier TEXT) WITH (topic = '{}');
         CREATE STREAM orders (n INT, customer INT) WITH (topic = '{}');
         CREATE SUBSCRIPTION tiers AS SELECT n, c.tier FROM orders LOOKUP customers c ON customer = id",
        cluster.topic("customers"),
        cluster.topic("orders")
    ));
    let ids = [1, 2, 3, 10, 99_999];
    let look_up = |round: usize| {
        node.publish(
            "orders",
            &String::from_iter(
                (5 * round..).zip(ids).map(|(n, id)| json!({"n": n, "customer": id}).to_string() + "\n"),
            ),
        );
        let mut rows = node.await_rows("tiers", 5 * round + 5).split_off(5 * round);
        rows.sort_by_key(|row| row["data"]["n"].as_u64());
        crate::support::column(&rows, "tier")
    };
    assert_eq!(look_up(0), json!(ids.map(tier_of)));
    let publisher = cluster.publisher(&[]);
    send(&publisher, &cluster.topic("customers"), 1, None);
    publisher.flush();
    assert_eq!(cluster.nodes[1].send("DELETE", "/v1/streams/customers/entries?id=3", "").status, 202);
    assert_eq!(look_up(1), json!([null, "basic", null, null, "gold"]));

    let moved = cluster.topic("moved");
    cluster.broker.create_topic(&moved, 1);
    send(&publisher, &moved, 1, Some(json!({"id": 1, "tier": "moved"})));
    publisher.flush();
    node.create(&format!("CREATE OR REPLACE STREAM customers (id INT, tier TEXT) WITH (topic = '{moved}')"));
    assert_eq!(look_up(2), json!(["moved", null, null, null, null]));
}

#[test]
fn the_guide_to_changes_can_be_followed() {
    let cluster = start_shop();
    let page =
        include_str!("../../docs/changes.md").split_once("### Backtest").unwrap().1.split_once("\n## ").unwrap().0;
    let page = page.replace("shop.", &cluster.topic("")).replace("localhost:9092", &cluster.broker.address);
    follow_page(&Scratch::with(&[]), &page, &cluster.nodes[0].url);
}
