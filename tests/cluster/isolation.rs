//! Tests that no statement stops a cluster's nodes or hurts another team.

use crate::rig::Cluster;
use crate::support::{TwoTeams, eventually};

fn start(flags: &str, node_count: usize) -> (TwoTeams, Cluster) {
    let teams = TwoTeams::new();
    let mut cluster = Cluster::new(&format!("{} {flags}", teams.flag()));
    ["pings", "logs"].iter().for_each(|name| cluster.broker.create_topic(&cluster.topic(name), 1));
    for _ in 0..node_count {
        cluster.start(&cluster.new_name());
    }
    cluster.nodes.iter().for_each(|node| teams.sign_in(node));
    cluster.await_settled();
    teams.set_up(&cluster.nodes[0], &cluster.topic(""));
    (teams, cluster)
}

#[test]
fn a_greedy_statement_kills_no_node_and_stays_suspended_when_its_cell_moves() {
    let (teams, mut cluster) = start("--rows 2 --memory-limit 400MiB", 2);
    TwoTeams::create(&cluster.nodes[0], &teams.a, "greedy", TwoTeams::GREEDY);
    cluster.nodes[0].publish("logs", &TwoTeams::logs(0..1_500, 1_000));
    TwoTeams::await_suspension(&cluster.nodes[1], "greedy");
    let largest = (0..2).max_by_key(|&index| cluster.nodes[index].peak_bytes()).unwrap();
    assert!(cluster.nodes.remove(largest).peak_bytes() < 400 << 20);
    cluster.await_settled();
    teams.assert_b_is_served(&cluster.nodes[0]);
    assert!(cluster.nodes[0].peak_bytes() < 400 << 20);
}

#[test]
fn a_slow_statement_is_suspended_for_a_team_that_waits_and_a_flood_for_one_that_shares_its_partition() {
    let (teams, cluster) = start("--rows 1 --retention-bytes 16MiB", 1);
    let node = &cluster.nodes[0];
    TwoTeams::create(node, &teams.a, "slow", TwoTeams::SLOW);
    node.publish("logs", &TwoTeams::logs(0..100_000, 0));
    eventually("the statement to work", || {
        (node.get("/v1/usage?by=work").json["statements"][0]["work"].as_f64()? > 0.05).then_some(())
    });
    teams.assert_b_is_served(node);
    assert!(TwoTeams::await_suspension(node, "slow").contains("others waited"));

    TwoTeams::create(node, &teams.a, "flood", TwoTeams::FLOOD);
    for part in 0..10 {
        node.publish("logs", &TwoTeams::logs(4_000_000 + 30 * part..4_000_030 + 30 * part, 600));
    }
    assert!(TwoTeams::await_suspension(node, "flood").contains("has the rows of others"));
    teams.assert_b_is_served(node);
}

#[test]
fn a_cursor_expires_only_if_rows_of_its_own_statement_do() {
    let (teams, cluster) = start("--rows 1", 1);
    let node = &cluster.nodes[0];
    TwoTeams::create(node, &teams.a, "busy", "SELECT k FROM logs");
    teams.assert_b_is_served(node);
    let next_page = |name: &str| {
        let mut cursor = String::new();
        node.read_pages(&format!("/v1/streams/{name}/events"), &mut cursor);
        format!("/v1/streams/{name}/events?after={cursor}")
    };
    let [quiet, busy] = ["pong", "busy"].map(next_page);
    node.publish("logs", &TwoTeams::logs(0..10, 0));
    node.await_rows("busy", 10);
    cluster.broker.delete_records(&cluster.topic("matches"));
    eventually("the rows to expire", || (node.get(&busy).status == 410).then_some(()));
    node.publish("pings", "{\"n\":9}");
    assert_eq!(eventually("the next row", || node.get(&quiet).json["events"][0]["data"]["n"].as_i64()), 9);
}
