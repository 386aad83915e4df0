//! `surmise delete`: deletes an entry of a looked-up stream.

use surmise_api::wire::DeletionResponse;

use super::output::print;
use super::{Client, ClientOptions};
use crate::failure::{Failure, print_stderr};
use crate::remote::{parse_json, path_segment};
use crate::terminal::escape_controls;

#[derive(clap::Args)]
pub(crate) struct DeleteArguments {
    stream: String,
    /// Each column of the entry's key
    #[arg(value_name = "COLUMN=VALUE", required = true, value_parser = parse_column)]
    key: Vec<(String, String)>,
    #[command(flatten)]
    options: ClientOptions,
}

fn parse_column(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as in card=c1")
}

pub(super) fn delete(DeleteArguments { stream, key, options }: &DeleteArguments) -> Result<(), Failure> {
    let client = Client::new(options);
    let url = client.url(format_args!("/v1/streams/{}/entries", path_segment(stream)));
    let response = client.send(|agent| agent.delete(&url).query_pairs(key.iter().cloned()).call());
    let response = response.map_err(|error| client.failure(&error))?;
    let DeletionResponse { warnings } = parse_json(&response).map_err(|error| client.failure(&error))?;
    if options.json {
        return print(response);
    }
    warnings.iter().for_each(|warning| print_stderr(format_args!("warning: {}", escape_controls(warning))));
    print(format_args!("{}: the entry is deleted", escape_controls(stream)))
}
