//! `surmise plan`: models a node as an M/M/1/B queue, and prints a load's loss, latency and memory, and the number of
//! nodes that it needs.

use std::io::{self, Write};

use anyhow::anyhow;
use bytesize::ByteSize;
use clap::value_parser;
use serde::Serialize;
use surmise_capacity::{MAX_BUFFER, Queue, max_rate, min_count};
use surmise_event::Duration;

use crate::failure::Failure;
use crate::serve::parse_duration;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("size").args(["buffer", "max_loss"]).required(true), allow_negative_numbers = true)]
pub(crate) struct Arguments {
    /// Events a second that arrive
    #[arg(long, value_name = "R", value_parser = parse_rate)]
    arrival: f64,
    /// Events a second that one node can serve. GET /v1/capacity measures this
    #[arg(long, value_name = "R", value_parser = parse_rate)]
    service: f64,
    /// How many events a node holds, including the one being served
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=MAX_BUFFER))]
    buffer: Option<u64>,
    /// Choose the smallest buffer that loses at most this share of the events
    #[arg(long, value_name = "P", value_parser = parse_share)]
    max_loss: Option<f64>,
    /// The size of an event, for the memory
    #[arg(long, value_name = "SIZE")]
    event_bytes: Option<ByteSize>,
    /// Find the greatest arrival rate, and the nodes needed, for this mean latency, such as 50ms
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_latency: Option<Duration>,
    /// Apply --max-latency to this percentile instead of the mean
    #[arg(long, value_name = "P", requires = "max_latency", value_parser = parse_percentile)]
    percentile: Option<f64>,
    /// Share the arrivals evenly among this many nodes. The figures are then those of one node
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..=MAX_BUFFER))]
    nodes: u64,
    /// Write one JSON object, instead of a table
    #[arg(long)]
    json: bool,
}

fn parse_number(text: &str, is_valid: fn(f64) -> bool, expected: &str) -> Result<f64, String> {
    text.parse().ok().filter(|&number| is_valid(number)).ok_or_else(|| format!("expected {expected}"))
}

fn parse_rate(text: &str) -> Result<f64, String> {
    parse_number(text, |rate| (1e-15..=1e15).contains(&rate), "events a second, from 1e-15 to 1e15")
}

fn parse_share(text: &str) -> Result<f64, String> {
    parse_number(text, |share| share > 0.0 && share <= 1.0, "a share above 0 and at most 1, such as 0.001")
}

fn parse_percentile(text: &str) -> Result<f64, String> {
    parse_number(text, |percent| (1.0..=99.9999).contains(&percent), "a percentile from 1 to 99.9999, such as 99")
}

/// The figures for one node. This is also the output of `--json`, so fields may be added but not renamed or removed.
#[derive(Serialize)]
struct Plan {
    load: f64,
    buffer: u64,
    loss: f64,
    mean_in_system: f64,
    mean_waiting: f64,
    mean_wait_seconds: f64,
    mean_latency_seconds: f64,
    p50_latency_seconds: f64,
    p90_latency_seconds: f64,
    p99_latency_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    mean_memory_bytes: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    full_memory_bytes: Option<f64>,
    /// The max arrival rate that meets `--max-latency`. It is infinite, and so null in JSON, if the buffer is so small
    /// that every rate does.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_arrival: Option<f64>,
    nodes_needed: Option<u64>,
}

impl Arguments {
    /// The queue of a node with this arrival rate, or `None` if no buffer meets `--max-loss`.
    fn queue(&self, arrival: f64) -> Option<Queue> {
        let buffer = self.buffer.or_else(|| Queue::min_buffer(arrival, self.service, self.max_loss?))?;
        Some(Queue { arrival, service: self.service, buffer })
    }

    /// The latency that `--max-latency` limits, in seconds: the chosen percentile, or else the mean.
    fn latency(&self, queue: Queue) -> f64 {
        self.percentile.map_or_else(|| queue.mean_latency(), |percent| queue.latency_quantile(percent / 100.0))
    }

    /// Whether a node with this arrival rate meets `--max-loss` and `--max-latency`.
    fn meets_limits(&self, arrival: f64) -> bool {
        self.queue(arrival).is_some_and(|queue| self.max_latency.is_none_or(|max| self.latency(queue) <= max.seconds()))
    }

    fn max_arrival(&self) -> Result<f64, Failure> {
        max_rate(self.service, |arrival| self.meets_limits(arrival)).ok_or_else(|| {
            let service_latency = self.latency(Queue { arrival: self.service, service: self.service, buffer: 1 });
            Failure::Refused(anyhow!(
                "no arrival rate meets --max-latency: an event that never waits takes {}",
                format_seconds(service_latency)
            ))
        })
    }

    fn plan(&self) -> Result<Plan, Failure> {
        let arrival = self.arrival / self.nodes as f64;
        let max_arrival = self.max_latency.map(|_| self.max_arrival()).transpose()?;
        let keeps_up = |arrival| arrival < self.service && self.meets_limits(arrival);
        let nodes_needed = min_count(|nodes| keeps_up(self.arrival / nodes as f64));
        let queue = self.queue(arrival).ok_or_else(|| {
            let load = format_number(arrival / self.service);
            let min_loss = format_number((1.0 - self.service / arrival).max(1.0 / MAX_BUFFER as f64));
            let hint = nodes_needed.map_or(String::new(), |nodes| format!("; try --nodes {nodes}"));
            Failure::Refused(anyhow!(
                "no buffer meets --max-loss: at a load of {load}, the loss stays above {min_loss}{hint}"
            ))
        })?;
        let bytes = |events: f64| self.event_bytes.map(|bytes| bytes.as_u64() as f64 * events);
        Ok(Plan {
            load: queue.load(),
            buffer: queue.buffer,
            loss: queue.loss(),
            mean_in_system: queue.mean_in_system(),
            mean_waiting: queue.mean_waiting(),
            mean_wait_seconds: queue.mean_wait(),
            mean_latency_seconds: queue.mean_latency(),
            p50_latency_seconds: queue.latency_quantile(0.5),
            p90_latency_seconds: queue.latency_quantile(0.9),
            p99_latency_seconds: queue.latency_quantile(0.99),
            mean_memory_bytes: bytes(queue.mean_in_system()),
            full_memory_bytes: bytes(queue.buffer as f64),
            max_arrival,
            nodes_needed,
        })
    }
}

/// Formats a number with at least four significant digits.
fn format_number(value: f64) -> String {
    match value {
        0.0 => "0".to_owned(),
        ..1e-4 => format!("{value:.3e}"),
        _ => format!("{value:.*}", (3.0 - value.log10().floor()).max(0.0) as usize),
    }
}

fn format_seconds(value: f64) -> String {
    if value > 0.0 && value < 1.0 {
        format!("{} ms", format_number(value * 1e3))
    } else {
        format!("{} s", format_number(value))
    }
}

fn format_table(plan: &Plan) -> String {
    let size = |bytes: f64| ByteSize(bytes.round() as u64).to_string();
    let rate = |rate: f64| {
        if rate.is_finite() { format!("{} a second, for each node", format_number(rate)) } else { "any".to_owned() }
    };
    let lines = [
        ("Load", Some(format_number(plan.load))),
        ("Buffer", Some(plan.buffer.to_string())),
        ("Loss", Some(format_number(plan.loss))),
        ("Events held, mean", Some(format_number(plan.mean_in_system))),
        ("Events waiting, mean", Some(format_number(plan.mean_waiting))),
        ("Wait, mean", Some(format_seconds(plan.mean_wait_seconds))),
        ("Latency, mean", Some(format_seconds(plan.mean_latency_seconds))),
        ("Latency, median", Some(format_seconds(plan.p50_latency_seconds))),
        ("Latency, 90%", Some(format_seconds(plan.p90_latency_seconds))),
        ("Latency, 99%", Some(format_seconds(plan.p99_latency_seconds))),
        ("Memory, mean", plan.mean_memory_bytes.map(size)),
        ("Memory, full", plan.full_memory_bytes.map(size)),
        ("Greatest arrival rate", plan.max_arrival.map(rate)),
        ("Nodes needed", plan.nodes_needed.map(|nodes| nodes.to_string())),
    ];
    lines.into_iter().filter_map(|(name, value)| Some(format!("{name:<23}{}\n", value?))).collect()
}

pub(crate) fn plan(arguments: &Arguments) -> Result<(), Failure> {
    let plan = arguments.plan()?;
    let text = if arguments.json {
        serde_json::to_string(&plan).expect("memory takes any plan") + "\n"
    } else {
        format_table(&plan)
    };
    io::stdout().write_all(text.as_bytes()).map_err(Failure::from_output_error)
}
