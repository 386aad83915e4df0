//! The CEPSL program that most cluster tests run over the feed. It has filters, patterns, absences and windows.

use super::{Cluster, ORDERS, PAYMENTS};

/// A stream option under which no stall of a publisher or a node can change a row.
pub(crate) const NEVER_IDLE: &str = "idle = NEVER, lateness = 1s";

/// The names and queries of the subscriptions that read only source streams. A lost or repeated event changes a row of
/// `sales` or `takings`.
pub(crate) const OVER_SOURCES: [(&str, &str); 6] = [
    ("large", "SELECT item, amount FROM orders WHERE amount >= 90"),
    (
        "climb",
        "SELECT shop, c.item, LIST(b.amount) AS middle FROM orders a WHERE amount < 15
         THEN ANY payments b{1,2} WHERE amount BETWEEN 40 AND 55 THEN orders c WHERE amount > 75
         PARTITION BY shop WITHIN 3s CONFIDENCE 0.3",
    ),
    (
        "prompt",
        "SELECT item, p.amount FROM orders o WHERE amount > 70 NEXT payments p WHERE amount < 50
         PARTITION BY item WITHIN 1s",
    ),
    (
        "unpaid",
        "SELECT shop, o.item FROM orders o WHERE amount > 80 THEN NOT payments WHERE amount < 20
         PARTITION BY shop WITHIN 1s",
    ),
    ("sales", "SELECT shop, COUNT(*) AS n, SUM(amount) AS total FROM orders PARTITION BY shop WINDOW TUMBLE(4s)"),
    ("takings", "SELECT item, COUNT(*) AS n, SUM(amount) AS total FROM payments PARTITION BY item WINDOW HOP(4s, 2s)"),
];

/// Subscriptions that read other statements' rows. `link` reads them under a different key, and `tally` under none.
const OVER_ROWS: &str = "
    CREATE SUBSCRIPTION link AS SELECT item, u.shop FROM unpaid u THEN climb c
      PARTITION BY item WITHIN 1s EMIT DISJOINT CONFIDENCE 0.2;
    CREATE SUBSCRIPTION tally AS SELECT COUNT(*) AS n FROM link WINDOW HOP(2s, 1s);";
/// The statement whose rows come last, as they depend on those of the others.
pub(super) const DEEPEST: &str = "tally";

/// A subscription whose deadlines stay pending until the feed is closed, so they must survive all that a test does.
const LONG_WAIT: &str = "
    CREATE SUBSCRIPTION unrefunded AS SELECT shop, o.amount FROM orders o WHERE amount >= 97
      THEN NOT payments WHERE amount < 0 PARTITION BY shop WITHIN 1d;";

/// The statements that create both streams on the cluster's topics, with these extra options.
pub(crate) fn streams(cluster: &Cluster, options: &str) -> String {
    let columns = "ts TIMESTAMP FORMAT 'epoch_ms', shop INT, item INT, amount INT, trust FLOAT";
    let orders = cluster.topic(ORDERS);
    let payments = cluster.topic(PAYMENTS);
    format!(
        "CREATE STREAM orders ({columns}) WITH (topic = '{orders}', probability = trust, {options});
         CREATE STREAM payments ({columns}) WITH (topic = '{payments}', {options});"
    )
}

/// The program without `LONG_WAIT`, whose deadlines an idle stream would take a day to reach.
pub(crate) fn without_long_wait(cluster: &Cluster, options: &str) -> String {
    let subscriptions = OVER_SOURCES.map(|(name, query)| format!("CREATE SUBSCRIPTION {name} AS {query};\n"));
    streams(cluster, options) + &subscriptions.concat() + OVER_ROWS
}

/// The whole program, with these extra options for both streams.
pub(crate) fn whole(cluster: &Cluster, options: &str) -> String {
    without_long_wait(cluster, options) + LONG_WAIT
}
