//! `surmise top`: lists the statements that take the most memory, work or output, and what each owner takes in all.

use bytesize::ByteSize;
use surmise_api::wire::{UsageAmounts, UsageRanking};

use super::output::{display, print, print_table};
use super::{Client, ClientOptions};
use crate::failure::Failure;

#[derive(clap::Args)]
pub(crate) struct TopArguments {
    /// What to rank by
    #[arg(long, value_name = "MEASURE", default_value = "memory", value_parser = ["memory", "work", "output"])]
    by: String,
    /// The most statements to list
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=200))]
    limit: u16,
    #[command(flatten)]
    options: ClientOptions,
}

fn columns(amounts: &UsageAmounts) -> [String; 4] {
    [
        ByteSize(amounts.memory_bytes).to_string(),
        format!("{:.1}%", 100.0 * amounts.work),
        format!("{:.1}", amounts.rows_per_second),
        ByteSize(amounts.bytes_per_second as u64).to_string(),
    ]
}

pub(super) fn top(TopArguments { by, limit, options }: &TopArguments) -> Result<(), Failure> {
    let client = Client::new(options);
    let query = [("by", by.as_str()), ("limit", &limit.to_string())];
    let ranking = client.get::<UsageRanking>("/v1/usage", &query).map_err(|error| client.failure(&error))?;
    if options.json {
        return print(ranking.to_value());
    }
    let UsageRanking { statements, owners } = &ranking.body;
    let lines = statements.iter().map(|statement| {
        let [memory, work, rows, bytes] = columns(&statement.amounts);
        [display(&statement.name), display(&statement.owner), memory, work, rows, bytes]
    });
    print_table(["name", "owner", "memory", "work", "rows/s", "output/s"], lines)?;
    if owners.is_empty() {
        return Ok(());
    }
    let lines = owners.iter().map(|owner| {
        let [memory, work, rows, bytes] = columns(&owner.amounts);
        [display(&owner.owner), memory, work, rows, bytes]
    });
    print("")?;
    print_table(["owner", "memory", "work", "rows/s", "output/s"], lines)
}
