//! `surmise rescale`: changes the grid of a running cluster or server, and waits until the new cells run.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use serde_json::json;
use surmise_api::wire::{CellState, ClusterStatus, GridSize};

use super::output::print;
use super::{Client, ClientOptions};
use crate::failure::{Failure, print_stderr};
use crate::remote::{RetryWarnings, parse_json};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// After this long, the command says what a rescale can wait for.
const EXPLAIN_AFTER: Duration = Duration::from_secs(30);
/// The command gives up on a node that has not answered for this long.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("size").required(true).multiple(true))]
pub(crate) struct RescaleArguments {
    /// The number of shards, which are hash ranges of keys
    #[arg(long, value_name = "N", group = "size")]
    rows: Option<u32>,
    /// The number of statement groups
    #[arg(long, value_name = "N", group = "size")]
    columns: Option<u32>,
    /// Unpin the grid, so that it grows with the nodes
    #[arg(long, group = "size", conflicts_with_all = ["rows", "columns"])]
    auto: bool,
    #[command(flatten)]
    options: ClientOptions,
}

pub(super) fn rescale(RescaleArguments { rows, columns, auto, options }: &RescaleArguments) -> Result<(), Failure> {
    let client = Client::new(options);
    let url = client.url("/v1/cluster/grid");
    if *auto {
        client.send(|agent| agent.delete(&url).call()).map_err(|error| client.failure(&error))?;
        return if options.json { print(json!({ "pinned": false })) } else { print("the grid now grows by itself") };
    }
    let query = [("rows", rows), ("columns", columns)].map(|(name, size)| Some((name, size.as_ref()?.to_string())));
    let response = client.send(|agent| agent.put(&url).query_pairs(query.iter().flatten().cloned()).send_empty());
    let wanted: GridSize = response.and_then(|text| parse_json(&text)).map_err(|error| client.failure(&error))?;
    await_grid(&client, wanted)?;
    let GridSize { rows, columns } = wanted;
    if options.json {
        print(json!({ "rows": rows, "columns": columns, "pinned": true }))
    } else {
        print(format_args!("the grid is pinned at {rows} by {columns} cells, and all are running"))
    }
}

fn await_grid(client: &Client<'_>, wanted: GridSize) -> Result<(), Failure> {
    let mut warnings = RetryWarnings::default();
    let mut answered_at = Instant::now();
    let mut explain_at = Some(answered_at + EXPLAIN_AFTER);
    loop {
        match client.get::<ClusterStatus>("/v1/cluster", &[]).map(|response| response.body) {
            Ok(ClusterStatus { rescaling_to: Some(_), .. }) => answered_at = Instant::now(),
            Ok(ClusterStatus { rows, columns, .. }) if wanted != (GridSize { rows, columns }) => {
                return Err(Failure::Incomplete(anyhow!("another request has left the grid at {rows} by {columns}")));
            }
            Ok(cluster) if cluster.cells.iter().all(|cell| cell.state.is(CellState::Running)) => return Ok(()),
            Ok(_) => answered_at = Instant::now(),
            Err(error) if error.is_final() || answered_at.elapsed() > SILENCE_TIMEOUT => {
                return Err(client.failure(&error));
            }
            Err(error) => warnings.warn(&error),
        }
        if explain_at.take_if(|at| *at <= Instant::now()).is_some() {
            print_stderr(format_args!(
                "still waiting: a rescale begins once no statement reads kept events, every cell runs and the nodes \
                 have the memory; it goes on if this command is stopped"
            ));
        }
        sleep(POLL_INTERVAL);
    }
}
