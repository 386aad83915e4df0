//! `surmise status`.

use anyhow::anyhow;
use serde_json::{Value, json};

use super::{Client, Options, items, print, print_table, shown};
use crate::failure::{Failure, counted};

/// Three digits are enough for people.
fn brief(number: &Value, scale: f64) -> Value {
    json!(number.as_f64().and_then(|number| format!("{:.2e}", number * scale).parse::<f64>().ok()))
}

pub(super) fn status(options: &Options) -> Result<(), Failure> {
    let client = Client::new(options);
    let get = |path, query: &[_]| client.get(path, query).map_err(|reply| client.failure(&reply));
    let (cluster, capacity) = (get("/v1/cluster", &[])?, get("/v1/capacity", &[])?);
    let all = get("/v1/statements", &[("limit", "1")])?["total"].take();
    let suspended = get("/v1/statements", &[("limit", "1"), ("status", "suspended")])?["total"].take();
    let unready = client.send(|agent| agent.get(client.url("/readyz")).call()).err().map(|reply| reply.cause);
    let count = |count: usize, noun, what| (count > 0).then(|| format!("{} {what}", counted(count as u64, noun)));
    let stopped =
        count(items(&cluster["cells"]).filter(|cell| cell["state"] != "running").count(), "cell", "not running");
    let over = count(suspended.as_u64().unwrap_or(0) as usize, "statement", "suspended");
    let troubles: Vec<_> = [unready, stopped, over].into_iter().flatten().collect();
    if options.json {
        print(
            json!({"troubles": troubles, "statements": all, "suspended": suspended, "cluster": cluster, "capacity": capacity}),
        )?;
    } else {
        let name = cluster["name"]
            .as_str()
            .map_or("one server".to_owned(), |_| format!("cluster {}", shown(&cluster["name"])));
        let statements = counted(all.as_u64().unwrap_or(0), "statement");
        print(format_args!("{name}: {} by {} cells, {statements}\n", cluster["rows"], cluster["columns"]))?;
        print_table(&["name", "version", "cells"], items(&cluster["nodes"]))?;
        let cell = |(cell, load): (&Value, &Value)| {
            let mut fields = cell.as_object().cloned().unwrap_or_default();
            fields.insert("events/s".to_owned(), brief(&load["arrival_rate"], 1.0));
            fields.insert("latency_ms".to_owned(), brief(&load["observed_latency_seconds"], 1e3));
            Value::Object(fields)
        };
        let cells: Vec<_> = items(&cluster["cells"]).zip(items(&capacity["cells"])).map(cell).collect();
        print("")?;
        print_table(
            &["row", "column", "node", "state", "lag", "partial_matches", "events/s", "latency_ms"],
            cells.iter(),
        )?;
        if items(&cluster["sources"]).next().is_some() {
            print("")?;
            print_table(
                &["stream", "partition", "node", "offset", "lag", "idle", "held_up"],
                items(&cluster["sources"]),
            )?;
        }
    }
    if troubles.is_empty() {
        Ok(())
    } else {
        Err(Failure::Incomplete(anyhow!("{}", shown(&troubles.join("; ").into()))))
    }
}
