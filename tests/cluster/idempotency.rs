//! Tests that a publish with an `Idempotency-Key` is stored once, whichever nodes get it, and that the limit on a body
//! also holds on Kafka.

use std::thread;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::rig::Cluster;
use crate::support::eventually;

/// Starts two nodes, with a stream `s` that has these columns.
fn start_two_nodes(flags: &str, columns: &str) -> Cluster {
    let mut cluster = Cluster::new(&format!("--rows 2 {flags}"));
    cluster.add_nodes(2);
    cluster.nodes[0].create(&format!("CREATE STREAM s ({columns}) WITH (topic = '{}')", cluster.topic("s")));
    cluster
}

/// The sorted values of `n` in the stream's topic.
fn stored_numbers(cluster: &Cluster) -> Vec<u64> {
    let mut stored_numbers =
        Vec::from_iter(cluster.reader("s").values_to_end().iter().filter_map(|event| event["n"].as_u64()));
    stored_numbers.sort_unstable();
    stored_numbers
}

#[test]
fn concurrent_retries_on_two_nodes_are_stored_once_and_outlast_both_nodes() {
    let mut cluster = start_two_nodes("", "n INT");
    let body = |n: u64| format!("{{\"n\":{n}}}\n{{\"n\":\"bad {n}\"}}");
    let mut answers = Vec::<Value>::new();
    for round in 0..8 {
        // Each of four keys goes to each node twice, beside a publish with no key.
        let replies = thread::scope(|scope| {
            let senders = Vec::from_iter((0..16).map(|index| {
                let node = &cluster.nodes[index % 2];
                let n = 4 * round + index as u64 / 4;
                scope.spawn(move || node.publish_with_key("s", &n.to_string(), &body(n)))
            }));
            cluster.nodes[0].publish("s", &format!("{{\"n\":{}}}", 32 + round));
            Vec::from_iter(senders.into_iter().map(|sender| sender.join().unwrap()))
        });
        for attempts in replies.chunks(4) {
            assert!(attempts.iter().all(|reply| reply.status == 202 && reply.text == attempts[0].text), "{attempts:?}");
            answers.push(attempts[0].json.clone());
        }
    }
    cluster.nodes[1].publish_with_key("s", "0", &body(1)).assert_refused(422, "another body");

    for node in cluster.nodes.drain(..) {
        assert_eq!(node.stop(), 0);
    }
    cluster.add_nodes(1);
    for (n, answer) in (0..).zip(&answers) {
        assert_eq!(&cluster.nodes[0].publish_with_key("s", &n.to_string(), &body(n)).json, answer);
    }
    assert_eq!(stored_numbers(&cluster), Vec::from_iter(0..40));
    assert_eq!(cluster.reader("dead-letters").values_to_end().len(), 32);
}

#[test]
fn a_publish_that_dies_with_its_node_is_stored_once_by_another() {
    let mut cluster = start_two_nodes("", "n INT");
    assert_eq!(cluster.nodes[1].publish_with_key("s", "first", "{\"n\":0}").status, 202);
    let body = String::from_iter((1..100_000).map(|n| format!("{{\"n\":{n}}}\n")));
    let receipts_end = || cluster.broker.offsets(&cluster.topic("receipts"))[0].end;
    // The two offsets are a receipt and its transaction's marker.
    eventually("the first receipt", || (receipts_end() == 2).then_some(()));
    let receipts = crate::rig::Reader::uncommitted(&cluster.broker, &cluster.topic("receipts"));
    thread::scope(|scope| {
        let doomed = &cluster.nodes[1];
        scope.spawn(|| doomed.try_send("POST", "/v1/streams/s/events", &[("Idempotency-Key", "k")], body.as_bytes()));
        let mut seen = 0;
        eventually("the second receipt", || {
            seen += receipts.arrived().count();
            (seen == 2).then_some(())
        });
        doomed.signal(Signal::SIGKILL);
    });
    cluster.nodes.pop();
    // A publish with another key does not wait for the transaction that the dead node left open.
    assert_eq!(cluster.nodes[0].publish_with_key("s", "other", "{\"n\":100000}").status, 202);
    let retry = || Some(cluster.nodes[0].publish_with_key("s", "k", &body)).filter(|reply| reply.status != 409);
    assert_eq!(eventually("the first try to end", retry).json["accepted"], 99_999);
    assert_eq!(stored_numbers(&cluster), Vec::from_iter(0..=100_000));
}

#[test]
fn a_csv_of_long_names_is_stored_whole_or_refused_by_its_size_as_events() {
    let name = "long_name_".repeat(24);
    let cluster = start_two_nodes("--max-body-bytes 4MiB", &format!("{name} INT"));
    let csv = |rows: usize| format!("{name}\n{}", String::from_iter((0..rows).map(|n| format!("{n}\n"))));
    cluster.nodes[0]
        .send("POST", "/v1/streams/s/events", &csv(80_000))
        .assert_refused(413, "the limit of 16777216 bytes");
    assert_eq!(cluster.nodes[0].publish("s", &csv(20_000))["accepted"], 20_000);
    let events = cluster.reader("s").values_to_end();
    assert!(events.iter().map(|event| event[&name].as_str().unwrap().parse::<usize>().unwrap()).eq(0..20_000));
}
