//! Tests that the API spreads events over a topic's partitions, and that this changes no row.

use rdkafka::Message;

use crate::rig::program::{self, NEVER_IDLE};
use crate::rig::{Cluster, Event, ORDERS, STREAMS, rows_of_run};

/// A subscription whose rows show the order of every event. It has no key, so that no tie is hidden.
const TRAIL: &str = "CREATE SUBSCRIPTION trail AS SELECT LIST(amount) AS amounts FROM payments WINDOW TUMBLE(1s);";
const FIRST_MILLIS: usize = 1_700_000_000_000;
/// How many events of a stream share each time.
const TIES: usize = 7;
/// This is no multiple of `TIES`, so most requests end in the middle of a tie.
const EVENTS_PER_REQUEST: usize = 100;

/// The events of both streams for one request to each.
fn tied_events(request: usize) -> Vec<Event> {
    let mut rng = fastrand::Rng::with_seed(request as u64);
    let indexes = request * EVENTS_PER_REQUEST..(request + 1) * EVENTS_PER_REQUEST;
    let event = |(index, stream): (usize, _)| {
        let ts = FIRST_MILLIS + index / TIES * 130;
        let [shop, item, amount] = [12, 5, 100].map(|limit| rng.u8(..limit));
        Event { stream, shop, json: format!(r#"{{"ts":{ts},"shop":{shop},"item":{item},"amount":{amount}}}"#) }
    };
    indexes.flat_map(|index| STREAMS.map(|stream| (index, stream))).map(event).collect()
}

/// Publishes the requests through the nodes in turn, and returns their events.
fn publish(cluster: &Cluster, requests: std::ops::Range<usize>) -> Vec<Event> {
    let publish_one = |request| {
        let events = tied_events(request);
        for stream in STREAMS {
            let lines = Vec::from_iter(events.iter().filter(|event| event.stream == stream).map(|event| &*event.json));
            cluster.nodes[request % cluster.nodes.len()].publish(stream, &lines.join("\n"));
        }
        events
    };
    requests.flat_map(publish_one).collect()
}

/// Moves every partition's time past all deadlines, by events that match nothing.
fn close(cluster: &Cluster) {
    let lines = String::from_iter((0..100).map(|index| format!("{{\"ts\":{}}}\n", FIRST_MILLIS + 200_000_000 + index)));
    for stream in STREAMS {
        cluster.nodes[0].publish(stream, &lines);
    }
}

/// How many events each partition of the topic has.
fn counts(cluster: &Cluster, topic: &str) -> Vec<usize> {
    let mut counts = vec![0; cluster.broker.offsets(&cluster.topic(topic)).len()];
    for record in cluster.reader(topic).read_to_end() {
        counts[record.partition() as usize] += 1;
    }
    counts
}

/// The last windows hold the closing events, which `run` is not given, so no event ever closes those.
fn start(partitions: [i32; 2]) -> (Cluster, String) {
    let mut cluster = Cluster::new("--rows 2 --columns 2");
    cluster.create_sources(partitions);
    cluster.add_nodes(2);
    let program = program::whole(&cluster, NEVER_IDLE) + TRAIL;
    cluster.nodes[0].create(&program);
    (cluster, program)
}

#[test]
fn tied_events_keep_their_order_over_all_partitions() {
    let (mut cluster, program) = start([5, 3]);
    let events = publish(&cluster, 0..30);
    for stream in STREAMS {
        let counts = counts(&cluster, stream);
        assert!(counts.iter().all(|&count| count > 1_500 / counts.len()), "{stream}: {counts:?}");
    }
    close(&cluster);
    cluster.finish_and_assert_rows(&rows_of_run(&program, &events));
}

#[test]
fn a_topic_is_spread_only_if_all_its_streams_read_one_time_field() {
    let mut cluster = Cluster::new("--rows 1");
    cluster.add_nodes(1);
    let dated = "(ts TIMESTAMP FORMAT 'epoch_ms') WITH (idle = NEVER,";
    let undated = "(amount INT) WITH (idle = NEVER,";
    let idling = "(ts TIMESTAMP FORMAT 'epoch_ms') WITH (";
    let cases = [
        ("alike", dated, dated, 3),
        ("undated", undated, undated, 1),
        ("unlike", dated, "(amount TIMESTAMP FORMAT 'epoch_s') WITH (idle = NEVER,", 1),
        ("idling", idling, idling, 3),
        ("mixed", dated, idling, 3),
    ];
    let lines = Vec::from_iter(tied_events(0).into_iter().map(|event| event.json)).join("\n");
    for (name, first, second, used) in cases {
        let topic = cluster.topic(name);
        cluster.broker.create_topic(&topic, 3);
        cluster.nodes[0].create(&format!(
            "CREATE STREAM {name} {first} topic = '{topic}'); CREATE STREAM {name}_too {second} topic = '{topic}');"
        ));
        cluster.nodes[0].publish(name, &lines);
        let counts = counts(&cluster, name);
        assert!(counts[..used].iter().all(|&count| count > 0), "{name}: {counts:?}");
        assert!(counts[used..].iter().all(|&count| count == 0), "{name}: {counts:?}");
    }
}

#[test]
fn publishing_goes_on_when_a_spread_topic_is_made_again_with_fewer_partitions() {
    let mut cluster = Cluster::new("--rows 1");
    cluster.create_sources([4, 1]);
    cluster.add_nodes(1);
    cluster.nodes[0].create(&program::streams(&cluster, NEVER_IDLE));
    cluster.broker.delete_topic(&cluster.topic(ORDERS));
    cluster.broker.create_topic(&cluster.topic(ORDERS), 2);
    publish(&cluster, 0..1);
    assert_eq!(counts(&cluster, ORDERS).iter().sum::<usize>(), EVENTS_PER_REQUEST);
}

#[test]
fn a_replayed_dead_letter_follows_the_events_of_its_time() {
    let mut cluster = Cluster::new("--rows 1");
    cluster.create_sources([4, 1]);
    cluster.add_nodes(1);
    let node = &cluster.nodes[0];
    let stream = |kind| {
        let topic = cluster.topic(ORDERS);
        format!("STREAM s (ts TIMESTAMP FORMAT '{kind}', n INT) WITH (topic = '{topic}', lateness = 1h, idle = NEVER)")
    };
    let lines = |n| String::from_iter((1..=20).map(|index| format!("{{\"ts\":{},\"n\":{n}}}\n", FIRST_MILLIS + index)));
    // As seconds, these times are out of range.
    node.create(&format!("CREATE {}", stream("epoch_s")));
    assert_eq!(node.send("POST", "/v1/streams/s/events", &lines(2)).status, 400);
    node.create(&format!("CREATE OR REPLACE {}", stream("epoch_ms")));
    node.publish("s", &lines(1));
    let published = counts(&cluster, ORDERS);
    assert_eq!(node.send("POST", "/v1/dead-letters/replay?stream=s", "").json["replayed"], 20);
    assert!(published[0] < 20, "{published:?}");
    assert_eq!(counts(&cluster, ORDERS), Vec::from_iter(published.iter().map(|count| 2 * count)));
}

#[test]
fn tied_events_keep_their_order_while_a_topic_grows() {
    let (mut cluster, program) = start([2, 1]);
    let mut events = publish(&cluster, 0..15);
    for stream in STREAMS {
        cluster.broker.grow_topic(&cluster.topic(stream), 4);
    }
    cluster
        .await_cluster_view("the new partitions to be read", |_, view| view["sources"].as_array().unwrap().len() == 8);
    events.extend(publish(&cluster, 15..30));
    assert!(STREAMS.iter().all(|stream| !counts(&cluster, stream).contains(&0)));
    close(&cluster);
    cluster.finish_and_assert_rows(&rows_of_run(&program, &events));
}

#[test]
fn a_partition_that_got_a_spread_event_and_then_none_does_not_hold_time_back() {
    let mut cluster = Cluster::new("--rows 2");
    cluster.create_sources([4, 1]);
    cluster.add_nodes(1);
    let topic = cluster.topic(ORDERS);
    cluster.nodes[0]
        .create(&format!("CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_ms') WITH (topic = '{topic}', lateness = 0s);"));
    let sources = |view: &serde_json::Value| view["sources"].as_array().unwrap().clone();
    cluster.await_cluster_view("idle partitions", |_, view| sources(view).iter().all(|it| it["idle"] == true));
    let node = &cluster.nodes[0];
    // A steady trickle gives each partition an event more often than `idle`, so none would ever become idle by that.
    for index in 0..20 {
        let time = FIRST_MILLIS + 1_000 * index;
        node.publish("s", &format!("{{\"ts\":{time}}}"));
        let wanted = surmise_event::Timestamp::clamped(1_000 * time as i64).to_string();
        let started = std::time::Instant::now();
        while node.get("/v1/statements/s").json["time_mark"] != wanted {
            assert!(started.elapsed().as_secs() < 4, "the stream's time waits for `idle`");
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }
    assert!(counts(&cluster, ORDERS).iter().all(|&count| count > 0));
}
