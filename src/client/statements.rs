//! `surmise list`, `show` and `drop`.

use serde_json::{Value, json};

use super::{Client, Options, items, print, print_table, shown};
use crate::failure::{Failure, tell};
use crate::remote::escaped;
use crate::terminal::harmless;

const PAGE: &str = "10000";

#[derive(clap::Args)]
pub(crate) struct Search {
    /// Only those that have this in their name or text
    search: Option<String>,
    /// Only those of this kind, such as stream or model
    #[arg(long)]
    kind: Option<String>,
    #[arg(long, value_parser = ["running", "paused", "suspended"])]
    status: Option<String>,
    /// Only those that read this stream
    #[arg(long, value_name = "STREAM")]
    reads: Option<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub(crate) struct One {
    name: String,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub(crate) struct Many {
    /// In this order, so a reader comes before what it reads
    #[arg(required = true)]
    names: Vec<String>,
    /// Pass over a name that nothing has
    #[arg(long)]
    if_exists: bool,
    #[command(flatten)]
    options: Options,
}

pub(super) fn list(Search { search, kind, status, reads, options }: &Search) -> Result<(), Failure> {
    let filters = [("search", search), ("kind", kind), ("status", status), ("reads", reads)];
    let filters = Vec::from_iter(filters.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?))));
    let (client, mut after) = (Client::new(options), Some(String::new()));
    while let Some(cursor) = after {
        let query = [&filters[..], &[("limit", PAGE), ("after", &cursor)]].concat();
        let page = client.get("/v1/statements", &query).map_err(|reply| client.failure(&reply))?;
        match options.json {
            true => items(&page["statements"]).try_for_each(print)?,
            false if page["total"] == 0 => tell("note: there is no such statement"),
            false => print_table(&["name", "kind", "status", "owner"], items(&page["statements"]))?,
        }
        after = page["next"].as_str().map(str::to_owned);
    }
    Ok(())
}

pub(super) fn show(One { name, options }: &One) -> Result<(), Failure> {
    let (client, path) = (Client::new(options), format!("/v1/statements/{}", escaped(name)));
    let mut detail = client.get(&path, &[]).map_err(|reply| client.failure(&reply))?;
    let steps = match client.get(format_args!("{path}/steps"), &[]) {
        // A stream has none, and a token may not see what a statement reads.
        Err(reply) if reply.is_final() => Value::Null,
        steps => steps.map_err(|reply| client.failure(&reply))?,
    };
    if options.json {
        detail.as_object_mut().map(|fields| fields.insert("progress".to_owned(), steps));
        return print(detail);
    }
    let text = detail["text"].as_str().unwrap_or_default().replace('\t', "    ");
    print(Vec::from_iter(text.lines().map(harmless)).join("\n") + ";\n")?;
    let own =
        ["kind", "status", "reason", "owner", "since", "time_mark", "held_up_by"].map(|name| (name, &detail[name]));
    let counts = ["rows", "partial_matches", "dead_letters", "late", "null_keys", "readers"];
    let counts = counts
        .map(|name| (name, &detail["counts"][name]))
        .into_iter()
        .filter(|(name, count)| *name == "rows" || **count != 0);
    let more = [("waiting_events", &steps["waiting_events"]), ("webhook_failure", &detail["webhook"]["failure"])];
    for (name, value) in own.into_iter().chain(counts).chain(more).filter(|(_, value)| !value.is_null()) {
        let name = if name == "rows" && detail["kind"] == "stream" { "events" } else { name };
        print(format_args!("{:17}{}", name.replace('_', " "), shown(value)))?;
    }
    if !steps.is_null() {
        print("")?;
        print_table(&["name", "role", "stream", "events", "waiting", "condition"], items(&steps["steps"]))?;
        print("")?;
        print_table(&["name", "events", "dead_letters", "late", "null_keys", "time_mark"], items(&steps["inputs"]))?;
    }
    Ok(())
}

pub(super) fn drop_all(Many { names, if_exists, options }: &Many) -> Result<(), Failure> {
    let client = Client::new(options);
    for (place, name) in names.iter().enumerate() {
        let url = client.url(format_args!("/v1/statements/{}", escaped(name)));
        let outcome = match client.send(|agent| agent.delete(&url).call()) {
            Ok(_) => "dropped",
            Err(reply) if reply.error == "not_found" && *if_exists => "absent",
            Err(reply) => return Err(client.failure(&reply).after_some(place > 0)),
        };
        match options.json {
            true => print(json!({"name": name, "outcome": outcome}))?,
            false => print(format_args!("{}: {outcome}", harmless(name)))?,
        }
    }
    Ok(())
}
