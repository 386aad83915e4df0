//! SCRAM over TLS, with the password kept out of all that a node says.

use std::process::Command;

use crate::rig::program::{self, NEVER_IDLE};
use crate::rig::{Cluster, Feed, OwnBroker, Turn, refusal_of, rows_of_run};
use crate::support::with_system_authority;

const PASSWORD: &str = "correct-heron-7f3a";
const WRONG_PASSWORD: &str = "mistaken-heron-7f3a";
/// Part of both, so that a shortened one is found too.
const SECRET: &str = "heron";

fn with_flags(cluster: &Cluster, name: &str, password: &str) -> Command {
    let mut command = cluster.command(name);
    for (key, value) in &cluster.broker.login {
        let value = if value == PASSWORD { password } else { value };
        command.args(["--kafka-option", &format!("{key}={value}")]);
    }
    command
}

fn with_variables(cluster: &Cluster, name: &str) -> Command {
    let mut command = cluster.command(name);
    for (key, value) in &cluster.broker.login {
        command.env(format!("SURMISE_KAFKA_OPTION_{}", key.replace('.', "_").to_uppercase()), value);
    }
    command
}

#[test]
fn nodes_log_in_with_scram_over_tls_and_never_show_the_password() {
    let (turn, kafka) = (Turn::wait(), OwnBroker::start(Some(PASSWORD)));
    // The client's own debugging output lists its settings.
    let flags = "--rows 2 --log trace --kafka-option debug=conf,security";
    let (mut cluster, mut feed) = (Cluster::on(turn, kafka.broker.clone(), flags), Feed::new(21));
    cluster.create_sources([2, 2]);
    let refusal = refusal_of(with_flags(&cluster, "stranger", WRONG_PASSWORD), "cannot log in");
    cluster.start_as("flags", with_flags(&cluster, "flags", PASSWORD));
    cluster.start_as("variables", with_variables(&cluster, "variables"));
    cluster.await_settled();

    let (program, publisher) = (program::whole(&cluster, NEVER_IDLE), cluster.publisher(&[]));
    cluster.nodes[0].create(&program);
    publisher.publish(&feed.take(4_000));
    publisher.close(&feed);
    for node in &cluster.nodes {
        assert!(["/v1/cluster", "/metrics", "/readyz", "/"].iter().all(|path| !node.get(path).text.contains(SECRET)));
    }
    cluster.assert_gives(&rows_of_run(&program, &feed.events));
    let logs = cluster.logs() + &refusal;
    assert!(logs.contains("TRACE"), "the nodes did not log at the level asked for");
    assert_eq!(logs.lines().find(|line| line.contains(SECRET)), None);
}

#[test]
#[ignore = "it needs a mount namespace, so only .ci/run runs it"]
fn kafka_clients_trust_the_system_authorities() {
    let (turn, kafka) = (Turn::wait(), OwnBroker::start(Some(PASSWORD)));
    let mut cluster = Cluster::on(turn, kafka.broker.clone(), "--rows 1");
    let (authority, login): (Vec<_>, Vec<_>) =
        kafka.broker.login.iter().partition(|(key, _)| *key == "ssl.ca.location");
    let mut command = cluster.command("trusting");
    for (key, value) in login {
        command.args(["--kafka-option", &format!("{key}={value}")]);
    }
    cluster.start_as("trusting", with_system_authority(&command, authority[0].1.as_ref()));
    cluster.await_settled();
    let topic = cluster.topic("s");
    let node = &cluster.nodes[0];
    node.create(&format!(
        "CREATE STREAM s (n INT) WITH (topic = '{topic}'); CREATE SUBSCRIPTION every AS SELECT n FROM s"
    ));
    node.publish("s", r#"{"n":1}"#);
    assert_eq!(node.await_rows("every", 1)[0]["data"]["n"], 1);
}
