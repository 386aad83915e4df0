//! SCRAM over TLS, with the password kept out of all that a node says.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::rig::program::{self, NEVER_IDLE};
use crate::rig::{Cluster, Feed, OwnBroker, Turn, rows_of_run};
use crate::support::Scratch;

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

fn assert_is_refused(mut command: Command) {
    let scratch = Scratch::with(&[]);
    let mut node = command.stdout(Stdio::null()).stderr(File::create(scratch.join("log")).unwrap()).spawn().unwrap();
    let give_up = Instant::now() + Duration::from_secs(90);
    while node.try_wait().unwrap().is_none() && Instant::now() < give_up {
        sleep(Duration::from_millis(20));
    }
    _ = node.kill();
    let status = node.wait().unwrap();
    let log = fs::read_to_string(scratch.join("log")).unwrap();
    let last_words = log.lines().rev().filter(|line| !line.contains("TRACE")).take(3).collect::<String>();
    assert!(matches!(status.code(), Some(1 | 2)), "{status}: {last_words}");
    assert!(last_words.to_lowercase().contains("authentication"), "{last_words}");
    assert!(!log.contains(SECRET), "the wrong password is in the log");
}

#[test]
fn nodes_log_in_with_scram_over_tls_and_never_show_the_password() {
    let (turn, kafka) = (Turn::wait(), OwnBroker::start(Some(PASSWORD)));
    // The client's own debugging output lists its settings.
    let flags = "--rows 2 --log trace --kafka-option debug=conf,security";
    let (mut cluster, mut feed) = (Cluster::on(turn, kafka.broker.clone(), flags), Feed::new(21));
    cluster.create_sources([2, 2]);
    assert_is_refused(with_flags(&cluster, "stranger", WRONG_PASSWORD));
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
    let logs = cluster.logs();
    assert!(logs.contains("TRACE"), "the nodes did not log at the level asked for");
    assert_eq!(logs.lines().find(|line| line.contains(SECRET)), None);
}
