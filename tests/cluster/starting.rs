//! Tests where in its topic a stream or a subscription starts, with `start` and `START FROM`.

use std::time::{Duration, SystemTime};

use surmise_event::Timestamp;

use crate::rig::program::{self, NEVER_IDLE, OVER_SOURCES};
use crate::rig::{Cluster, Feed, Load, rows_of_run};

/// The history has three parts of this many events.
const EVENTS_PER_PART: usize = 2_000;
/// The age of each part's records, in minutes.
const AGES: [u64; 3] = [180, 120, 10];

fn ago(minutes: u64) -> SystemTime {
    SystemTime::now() - Duration::from_mins(minutes)
}

/// A CEPSL literal of a time after the first part's records, and before the second's.
fn between_the_first_two_parts() -> String {
    format!("'{}'", Timestamp::from(ago(150)))
}

fn publish_history(cluster: &Cluster, feed: &mut Feed) {
    let publisher = cluster.publisher(&[]);
    for age in AGES {
        let written = ago(age).duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as i64;
        publisher.publish_as(&feed.take(EVENTS_PER_PART), |record, event| {
            record.key(event.json.as_bytes()).timestamp(written)
        });
    }
}

/// Asserts that streams with these options skip the first `parts` parts of the history, and read the rest.
fn assert_streams_skip(parts: usize, options: &str) {
    let mut cluster = Cluster::new("--rows 2");
    let mut feed = Feed::new(15);
    cluster.create_sources([3, 2]);
    publish_history(&cluster, &mut feed);
    cluster.add_nodes(1);
    let program = program::whole(&cluster, options);
    let publisher = cluster.publisher(&[]);
    cluster.nodes[0].create(&program);
    publisher.publish(&feed.take(2 * EVENTS_PER_PART));
    publisher.close(&feed);
    cluster.finish_and_assert_rows(&rows_of_run(&program, &feed.events[parts * EVENTS_PER_PART..]));
}

#[test]
fn a_stream_starts_at_the_end_of_its_topic() {
    assert_streams_skip(3, NEVER_IDLE);
}

#[test]
fn a_stream_may_start_at_the_earliest_record() {
    assert_streams_skip(0, "idle = NEVER, lateness = 1s, start = EARLIEST");
}

#[test]
fn a_stream_may_start_at_a_time() {
    assert_streams_skip(1, &format!("idle = NEVER, lateness = 1s, start = {}", between_the_first_two_parts()));
}

#[test]
fn a_stream_may_start_a_while_ago() {
    assert_streams_skip(2, "idle = NEVER, lateness = 1s, start = 1h AGO");
}

#[test]
fn subscriptions_start_in_the_past_of_running_streams_and_disturb_no_others() {
    let mut cluster = Cluster::new("--rows 2 --columns 2");
    let mut feed = Feed::new(16);
    cluster.create_sources([3, 2]);
    cluster.add_nodes(2);
    let running = program::whole(&cluster, NEVER_IDLE);
    cluster.nodes[0].create(&running);
    publish_history(&cluster, &mut feed);
    let load = Load::start(&cluster, feed);
    cluster.await_latest_rows(&load);

    let mut programs = Vec::new();
    for (parts, start) in ["EARLIEST", &between_the_first_two_parts(), "1h AGO"].into_iter().enumerate() {
        let statements = OVER_SOURCES
            .map(|(name, query)| format!("CREATE SUBSCRIPTION {name}_{parts} AS {query} START FROM {start};"));
        cluster.nodes[parts % 2].create(&statements.concat());
        programs.push(program::streams(&cluster, NEVER_IDLE) + &statements.concat());
    }
    // A catch-up must outlive its node.
    cluster.nodes.remove(0);
    cluster.await_latest_rows(&load);

    let events = load.finish();
    let mut wanted = rows_of_run(&running, &events);
    for (parts, program) in programs.iter().enumerate() {
        wanted.extend(rows_of_run(program, &events[parts * EVENTS_PER_PART..]));
    }
    cluster.finish_and_assert_rows(&wanted);
}
