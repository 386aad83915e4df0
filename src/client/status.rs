//! `surmise status`: shows a cluster's nodes, cells and source partitions, and fails if anything is not running.

use anyhow::anyhow;
use serde_json::json;
use surmise_api::wire::{CapacityReport, CellState, ClusterStatus, StatementPage};

use super::output::{display, print, print_table};
use super::{Client, ClientOptions};
use crate::failure::{Failure, count_noun};
use crate::terminal::escape_controls;

pub(super) fn status(options: &ClientOptions) -> Result<(), Failure> {
    let client = Client::new(options);
    let cluster = client.get::<ClusterStatus>("/v1/cluster", &[]).map_err(|error| client.failure(&error))?;
    let capacity = client.get::<CapacityReport>("/v1/capacity", &[]).map_err(|error| client.failure(&error))?;
    let statements = count_statements(&client, &[("limit", "1")])?;
    let suspended = count_statements(&client, &[("limit", "1"), ("status", "suspended")])?;
    let stopped_cells = cluster.body.cells.iter().filter(|cell| !cell.state.is(CellState::Running)).count() as u64;

    let mut problems = Vec::new();
    if let Err(error) = client.send(|agent| agent.get(client.url("/readyz")).call()) {
        problems.push(error.problem.cause);
    }
    if stopped_cells > 0 {
        problems.push(format!("{} not running", count_noun(stopped_cells, "cell")));
    }
    if suspended > 0 {
        problems.push(format!("{} suspended", count_noun(suspended, "statement")));
    }
    if options.json {
        print(json!({
            "troubles": problems,
            "statements": statements,
            "suspended": suspended,
            "cluster": cluster.to_value(),
            "capacity": capacity.to_value(),
        }))?;
    } else {
        print_tables(&cluster.body, &capacity.body, statements)?;
    }
    if problems.is_empty() { Ok(()) } else { Err(Failure::Incomplete(anyhow!(escape_controls(&problems.join("; "))))) }
}

/// The number of statements that pass the filters in `query`.
fn count_statements(client: &Client<'_>, query: &[(&str, &str)]) -> Result<u64, Failure> {
    let page = client.get::<StatementPage>("/v1/statements", query).map_err(|error| client.failure(&error))?;
    Ok(page.body.total as u64)
}

/// Prints a headline, and tables of the nodes, the cells and any source partitions.
fn print_tables(cluster: &ClusterStatus, capacity: &CapacityReport, statements: u64) -> Result<(), Failure> {
    let name = match &cluster.name {
        Some(name) => format!("cluster {}", escape_controls(name)),
        None => "one server".to_owned(),
    };
    let statements = count_noun(statements, "statement");
    let next =
        cluster.rescaling_to.map(|to| format!(" (rescaling to {} by {})", to.rows, to.columns)).unwrap_or_default();
    print(format_args!("{name}: {} by {} cells{next}, {statements}\n", cluster.rows, cluster.columns))?;

    let nodes = cluster.nodes.iter().map(|node| [display(&node.name), display(&node.version), display(node.cells)]);
    print_table(["name", "version", "cells"], nodes)?;

    // Both responses list the cells in the same order.
    let cells = cluster.cells.iter().zip(&capacity.cells).map(|(cell, load)| {
        [
            display(cell.row),
            display(cell.column),
            display(&cell.node),
            display(&cell.state),
            display(cell.lag),
            display(cell.partial_matches),
            display(round_to_three_digits(load.arrival_rate)),
            display(load.observed_latency_seconds.map(|seconds| round_to_three_digits(seconds * 1e3))),
        ]
    });
    print("")?;
    print_table(["row", "column", "node", "state", "lag", "partial_matches", "events/s", "latency_ms"], cells)?;

    if cluster.sources.is_empty() {
        return Ok(());
    }
    let partitions = cluster.sources.iter().map(|source| {
        [
            display(&source.stream),
            display(source.partition),
            display(&source.node),
            display(source.offset),
            display(source.lag),
            display(source.idle),
            display(source.held_up),
        ]
    });
    print("")?;
    print_table(["stream", "partition", "node", "offset", "lag", "idle", "held_up"], partitions)
}

fn round_to_three_digits(number: f64) -> f64 {
    format!("{number:.2e}").parse().unwrap_or(number)
}
