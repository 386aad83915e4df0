//! Tests logging in to Kafka with SCRAM over TLS, and that a node never shows the password.

use std::process::Command;

use crate::rig::program::{self, NEVER_IDLE};
use crate::rig::{Cluster, Feed, PrivateBroker, TestPermit, assert_start_refused, rows_of_run};
use crate::support::with_system_authority;

const PASSWORD: &str = "correct-heron-7f3a";
const WRONG_PASSWORD: &str = "mistaken-heron-7f3a";
/// A part of both passwords, so that a truncated password is found too.
const SECRET: &str = "heron";

/// The command for a node that gets its login from `--kafka-option` flags.
fn with_flags(cluster: &Cluster, name: &str, password: &str) -> Command {
    let mut command = cluster.command(name);
    for (key, value) in &cluster.broker.login {
        let value = if value == PASSWORD { password } else { value };
        command.args(["--kafka-option", &format!("{key}={value}")]);
    }
    command
}

/// The command for a node that gets its login from environment variables.
fn with_variables(cluster: &Cluster, name: &str) -> Command {
    let mut command = cluster.command(name);
    for (key, value) in &cluster.broker.login {
        command.env(format!("SURMISE_KAFKA_OPTION_{}", key.replace('.', "_").to_uppercase()), value);
    }
    command
}

#[test]
fn nodes_log_in_with_scram_over_tls_and_never_show_the_password() {
    let permit = TestPermit::wait();
    let kafka = PrivateBroker::start(Some(PASSWORD));
    // The client's own debugging output lists its settings.
    let flags = "--rows 2 --log trace --kafka-option debug=conf,security";
    let mut cluster = Cluster::on(permit, kafka.broker.clone(), flags);
    let mut feed = Feed::new(21);
    cluster.create_sources([2, 2]);
    let refusal = assert_start_refused(with_flags(&cluster, "stranger", WRONG_PASSWORD), "cannot log in");
    cluster.start_as("flags", with_flags(&cluster, "flags", PASSWORD));
    cluster.start_as("variables", with_variables(&cluster, "variables"));
    cluster.await_settled();

    let program = program::whole(&cluster, NEVER_IDLE);
    let publisher = cluster.publisher(&[]);
    cluster.nodes[0].create(&program);
    publisher.publish(&feed.take(4_000));
    publisher.close(&feed);
    for node in &cluster.nodes {
        assert!(["/v1/cluster", "/metrics", "/readyz", "/"].iter().all(|path| !node.get(path).text.contains(SECRET)));
    }
    cluster.finish_and_assert_rows(&rows_of_run(&program, &feed.events));
    let logs = cluster.logs() + &refusal;
    assert!(logs.contains("TRACE"), "the nodes did not log at the level asked for");
    assert_eq!(logs.lines().find(|line| line.contains(SECRET)), None);
}

#[test]
#[ignore = "it needs a mount namespace, so only .ci/run runs it"]
fn kafka_clients_trust_the_system_authorities() {
    let permit = TestPermit::wait();
    let kafka = PrivateBroker::start(Some(PASSWORD));
    let mut cluster = Cluster::on(permit, kafka.broker.clone(), "--rows 1");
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
