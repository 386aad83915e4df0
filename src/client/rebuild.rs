//! `surmise rebuild`: has a node rerun a statement over the kept events.

use std::time::Duration;

use surmise_api::wire::RebuildResponse;

use super::output::print;
use super::{Client, ClientOptions};
use crate::failure::{Failure, count_noun, print_stderr};
use crate::remote::{self, parse_json, path_segment};
use crate::terminal::escape_controls;

/// A node answers when the rebuild has ended.
const REBUILD_TIMEOUT: Duration = Duration::from_secs(24 * 3_600);

#[derive(clap::Args)]
pub(crate) struct RebuildArguments {
    name: String,
    /// The time of the first rows: a time as in 2026-01-31T09:00:00Z, an age as in 2h, or earliest
    #[arg(long, value_name = "TIME")]
    from: String,
    /// Say what would be emitted, and emit nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    options: ClientOptions,
}

pub(super) fn rebuild(RebuildArguments { name, from, dry_run, options }: &RebuildArguments) -> Result<(), Failure> {
    let client = Client { agent: remote::agent(REBUILD_TIMEOUT), options };
    let url = client.url(format_args!("/v1/statements/{}/rebuild", path_segment(name)));
    let response =
        client.send(|agent| agent.post(&url).query("from", from).query("dry_run", dry_run.to_string()).send_empty());
    let response = response.map_err(|error| client.failure(&error))?;
    let rebuilt: RebuildResponse = parse_json(&response).map_err(|error| client.failure(&error))?;
    if options.json {
        return print(response);
    }
    for warning in &rebuilt.warnings {
        print_stderr(format_args!("warning: {}", escape_controls(warning)));
    }
    let until = rebuilt.until.map(|until| format!(" for the rows before {until}")).unwrap_or_default();
    print(format_args!(
        "{}: read {}{}",
        escape_controls(name),
        count_noun(rebuilt.events, "event"),
        escape_controls(&until)
    ))?;
    let lists = [
        (
            if *dry_run { "missed, and would be emitted" } else { "missed, and now emitted" },
            rebuilt.missed_count,
            rebuilt.missed,
        ),
        ("no longer true", rebuilt.outdated_count, rebuilt.outdated),
    ];
    for (meaning, count, rows) in lists {
        let cut = if (rows.len() as u64) < count {
            format!(", of which these are the first {}", rows.len())
        } else {
            String::new()
        };
        print(format_args!("{meaning}: {}{cut}", count_noun(count, "row")))?;
        rows.iter().try_for_each(|row| print(escape_controls(row.get())))?;
    }
    Ok(())
}
