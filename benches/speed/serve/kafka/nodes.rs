//! Measures how evenly 1, 2 and 4 nodes share the work of a backlog.

use anyhow::Result;

use super::backlog::Backlog;
use super::cluster::NodeWork;
use super::script::Script;
use crate::bench::Bench;
use crate::figures::{three_digits, with_commas};
use crate::report::{Report, Table};
use crate::serve::broker::Broker;
use crate::workload::{Kind, Workload};

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let broker = Broker::find(bench)?;
    let script = Script::of(bench, Workload::sized(Kind::Many, 10_000), bench.full_or_quick(4_000_000, 100_000))?;
    let backlog = Backlog::json(&script);
    let mut table = Table::new(&[
        "Nodes",
        "Busiest node, CPU-seconds",
        "As a share of one node's",
        "Most events decoded by a node",
        "Most events matched by a node",
        "All nodes, CPU-seconds",
    ]);
    let mut lone_node = None;
    for nodes in [1, 2, 4] {
        let work = backlog.drain(bench, &broker, nodes)?.0.work;
        let max_of = |counter: fn(&NodeWork) -> f64| work.nodes.iter().map(counter).fold(0.0, f64::max);
        let busiest = max_of(|node| node.cpu_seconds);
        let all = work.total(|node| node.cpu_seconds);
        let [decoded, matched] = [max_of(|node| node.decoded), max_of(|node| node.matched)].map(with_commas);
        let share = format!("{:.2}", busiest / *lone_node.get_or_insert(busiest));
        table.row(nodes, [nodes.to_string(), three_digits(busiest), share, decoded, matched, three_digits(all)]);
    }
    Ok(Report::default().table("kafka-nodes", table))
}
