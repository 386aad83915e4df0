//! Tests on a cluster the routes that the console and the command-line client use, and the end of the tutorial.

use serde_json::{Value, json};

use crate::rig::Cluster;
use crate::support::{EveryKind, Finished, Scratch, follow_tutorial};

#[test]
fn any_node_explains_a_row_counts_the_steps_and_tries_a_statement() {
    let mut cluster = Cluster::new("--rows 2");
    cluster.add_nodes(2);
    let [first, second] = [&cluster.nodes[0], &cluster.nodes[1]];
    first.create(&EveryKind::PROGRAM.replace("WITH (", &format!("WITH (topic = '{}', ", cluster.topic("s"))));
    first.publish("s", EveryKind::EVENTS);
    EveryKind::assert_same_lineage(second, 9, false);

    let rows = second.rows("plain");
    assert_eq!(second.get("/v1/statements/plain/steps").json["steps"][0]["events"], rows.len());
    assert_eq!(second.get("/v1/streams/plain/events?last=3").json["events"], json!(rows[rows.len() - 3..]));
    let events = Vec::from_iter(EveryKind::EVENTS.lines().map(|line| line.parse::<Value>().unwrap()));
    assert_eq!(second.get("/v1/streams/s/events?last=2").json["events"], json!(events[events.len() - 2..]));
    let scratch = Scratch::with(&[]);
    for (name, wanted) in [("plain", rows.len()), ("s", events.len())] {
        let tail = scratch.command(&["tail", name, "--all", "--no-follow", "--server", &first.url]).output().unwrap();
        assert_eq!((Finished::from(tail).stdout.lines().count(), name), (wanted, name));
    }
    let trial = json!({"statements": "CREATE SUBSCRIPTION again AS SELECT k FROM s WHERE x > 17"});
    assert_eq!(second.send("POST", "/v1/trials", &trial.to_string()).json["row_count"], rows.len());
}

#[test]
fn the_tutorial_ends_on_a_cluster() {
    let mut cluster = Cluster::new("");
    let scratch = Scratch::with(&[]);
    cluster.add_nodes(2);
    follow_tutorial(&scratch, ["## A file", "## A server"], "");
    follow_tutorial(&scratch, ["## A cluster", "## Next"], &cluster.nodes[0].url);
}
