//! Tests that any node of a cluster answers any call of the HTTP API.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::rig::program::{self, NEVER_IDLE};
use crate::rig::{Cluster, Event, Feed, Node, ORDERS, Row, STREAMS, assert_same, rows_of_run};
use crate::support::eventually;

fn publish(node: &Node, events: &[Event]) {
    for stream in STREAMS {
        let lines: Vec<_> = events.iter().filter(|event| event.stream == stream).map(|event| &*event.json).collect();
        assert_eq!(node.publish(stream, &lines.join("\n"))["accepted"], lines.len());
    }
}

/// A client that pages through statements' rows with cursors, on whichever node it is given.
struct Pager {
    cursors: BTreeMap<&'static str, String>,
    rows: Vec<Row>,
}

impl Pager {
    /// Reads the new rows from this node, and returns the number of rows so far.
    fn read(&mut self, node: &Node) -> usize {
        for (name, cursor) in &mut self.cursors {
            self.rows.extend(node.read_pages(&format!("/v1/streams/{name}/events"), cursor).iter().map(Row::from));
        }
        self.rows.len()
    }
}

#[test]
fn publishers_and_readers_may_change_nodes_between_requests() {
    let mut cluster = Cluster::new("--rows 3 --columns 2");
    let mut feed = Feed::new(19);
    cluster.add_nodes(3);
    let program = program::whole(&cluster, NEVER_IDLE);
    cluster.nodes[0].create(&program);
    let paged = ["large", "unpaid", "link"];
    let mut pager = Pager { cursors: paged.map(|name| (name, String::new())).into(), rows: Vec::new() };
    // The first request also creates the topics, on a node that has only just learned of the streams.
    for request in 1..=12 {
        publish(&cluster.nodes[request % 3], &feed.take(400));
        pager.read(&cluster.nodes[(request + 1) % 3]);
    }
    let mut last_id = String::new();
    let mut followed = Vec::new();
    let mut follow = |node: &Node, count: usize| {
        for (id, row) in node.follow("sales", &last_id).take(count) {
            followed.push(Row::from(&row));
            last_id = id;
        }
    };
    follow(&cluster.nodes[0], 25);

    // The events that a node has acknowledged, and the cursors that it has given out, stay valid after it is killed.
    publish(&cluster.nodes[0], &feed.take(400));
    cluster.nodes.remove(0);
    follow(&cluster.nodes[0], 25);
    for stream in STREAMS {
        cluster.nodes[1].publish(stream, &feed.closing_event());
    }

    let wanted = rows_of_run(&program, &feed.events);
    let rows_of = |names: &[&str]| wanted.iter().filter(|row| names.contains(&&*row.statement)).collect::<Vec<_>>();
    follow(&cluster.nodes[1], rows_of(&["sales"]).len() - 50);
    assert_same(&followed, rows_of(&["sales"]));
    cluster.await_rows(&wanted);
    eventually("the paged rows", || (pager.read(&cluster.nodes[0]) >= rows_of(&paged).len()).then_some(()));
    pager.read(&cluster.nodes[1]);
    assert_same(&pager.rows, rows_of(&paged));

    let orders = feed.events.iter().filter(|event| event.stream == ORDERS).map(|event| event.json.clone());
    let published: Vec<Value> = orders.chain([feed.closing_event()]).map(|json| json.parse().unwrap()).collect();
    assert!(cluster.nodes[0].rows(ORDERS) == published, "the events do not read back as they were published");
    cluster.finish_and_assert_rows(&wanted);
}

#[test]
fn every_node_shows_the_nodes_the_cells_and_the_sources() {
    let mut cluster = Cluster::new("--rows 3 --columns 2");
    let mut feed = Feed::new(20);
    cluster.create_sources([3, 1]);
    let empty = cluster.add_nodes(2);
    let program = program::whole(&cluster, NEVER_IDLE);
    cluster.nodes[0].create(&program);
    let publisher = cluster.publisher(&[]);
    publisher.publish(&feed.take(4_000));

    let mut sources = BTreeSet::new();
    for stream in STREAMS {
        let topic = cluster.topic(stream);
        let offsets = cluster.broker.offsets(&topic).into_iter().enumerate();
        sources.extend(offsets.map(|(partition, range)| json!([stream, topic, partition, range.end, 0]).to_string()));
    }
    let listed = |parts: &Value, fields: &[&str]| -> BTreeSet<String> {
        let pick = |part: &Value| fields.iter().map(|field| part[field].clone()).collect::<Value>().to_string();
        parts.as_array().unwrap().iter().map(pick).collect()
    };
    cluster.await_cluster_view("every source to be at its end", |_, view| {
        listed(&view["sources"], &["stream", "topic", "partition", "offset", "lag"]) == sources
    });
    cluster.await_settled();
    for node in &cluster.nodes {
        let view = node.get("/v1/cluster").json;
        assert_eq!(json!([view["name"], view["rows"], view["columns"]]), json!([cluster.name, 3, 2]));
        assert!(view["catalog_version"].as_u64() > empty["catalog_version"].as_u64(), "{view}");
        assert_eq!((listed(&view["cells"], &["row", "column"]).len(), node.metric("surmise_cells ")), (6, 6.0));
        let describe =
            |other: &Node| json!([other.name, env!("CARGO_PKG_VERSION"), 3, other.name == node.name]).to_string();
        assert_eq!(
            listed(&view["nodes"], &["name", "version", "cells", "is_this"]),
            cluster.nodes.iter().map(describe).collect()
        );
        assert!(listed(&view["sources"], &["node"]).is_subset(&listed(&view["nodes"], &["name"])), "{view}");
    }
    publisher.close(&feed);
    cluster.finish_and_assert_rows(&rows_of_run(&program, &feed.events));
}
