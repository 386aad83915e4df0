//! `surmise plan`: what an M/M/1/B queue says of a load, and how many nodes that needs.

use std::io::{self, Write};

use anyhow::anyhow;
use bytesize::ByteSize;
use clap::value_parser;
use serde::Serialize;
use surmise_capacity::{MOST_BUFFER, Queue, least_count, most_rate};
use surmise_event::Duration;

use crate::failure::Failure;
use crate::serve::duration;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("size").args(["buffer", "max_loss"]).required(true), allow_negative_numbers = true)]
pub(crate) struct Arguments {
    /// Events a second that arrive
    #[arg(long, value_name = "R", value_parser = rate)]
    arrival: f64,
    /// Events a second that one node can serve. GET /v1/capacity measures this
    #[arg(long, value_name = "R", value_parser = rate)]
    service: f64,
    /// How many events a node holds, with the one that it serves
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=MOST_BUFFER))]
    buffer: Option<u64>,
    /// Choose the least buffer that loses at most this share of the events
    #[arg(long, value_name = "P", value_parser = share)]
    max_loss: Option<f64>,
    /// The size of an event, for the memory
    #[arg(long, value_name = "SIZE")]
    event_bytes: Option<ByteSize>,
    /// Find the greatest arrival rate, and the nodes needed, for this mean latency, such as 50ms
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    max_latency: Option<Duration>,
    /// Hold this percentile to --max-latency, and not the mean
    #[arg(long, value_name = "P", requires = "max_latency", value_parser = percentile)]
    percentile: Option<f64>,
    /// Share the arrivals evenly among so many nodes. The figures are then those of one
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..=MOST_BUFFER))]
    nodes: u64,
    /// Write one JSON object, instead of a table
    #[arg(long)]
    json: bool,
}

fn number(text: &str, is_sound: fn(f64) -> bool, wanted: &str) -> Result<f64, String> {
    text.parse().ok().filter(|&number| is_sound(number)).ok_or_else(|| format!("expected {wanted}"))
}

fn rate(text: &str) -> Result<f64, String> {
    number(text, |rate| (1e-15..=1e15).contains(&rate), "events a second, from 1e-15 to 1e15")
}

fn share(text: &str) -> Result<f64, String> {
    number(text, |share| share > 0.0 && share <= 1.0, "a share above 0 and at most 1, such as 0.001")
}

fn percentile(text: &str) -> Result<f64, String> {
    number(text, |percent| (1.0..=99.9999).contains(&percent), "a percentile from 1 to 99.9999, such as 99")
}

/// Fields may be added, but none renamed or removed.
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
    /// Infinite, and so null, if the buffer is too short for any rate to break the latency.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_arrival: Option<f64>,
    nodes_needed: Option<u64>,
}

impl Arguments {
    /// That of a node which gets this rate. `None` if no buffer keeps its loss down.
    fn queue(&self, arrival: f64) -> Option<Queue> {
        let buffer = self.buffer.or_else(|| Queue::least_buffer(arrival, self.service, self.max_loss?))?;
        Some(Queue { arrival, service: self.service, buffer })
    }

    fn latency(&self, queue: Queue) -> f64 {
        self.percentile.map_or_else(|| queue.mean_latency(), |percent| queue.latency_of(percent / 100.0))
    }

    fn is_in_time(&self, arrival: f64) -> bool {
        self.queue(arrival)
            .is_some_and(|queue| self.max_latency.is_none_or(|most| self.latency(queue) <= most.seconds()))
    }

    fn max_arrival(&self) -> Result<f64, Failure> {
        most_rate(self.service, |arrival| self.is_in_time(arrival)).ok_or_else(|| {
            let alone = self.latency(Queue { arrival: self.service, service: self.service, buffer: 1 });
            Failure::Refused(anyhow!(
                "no arrival rate meets --max-latency: an event that never waits takes {}",
                seconds(alone)
            ))
        })
    }

    fn plan(&self) -> Result<Plan, Failure> {
        let (arrival, max_arrival) =
            (self.arrival / self.nodes as f64, self.max_latency.map(|_| self.max_arrival()).transpose()?);
        let keeps_up = |arrival| arrival < self.service && self.is_in_time(arrival);
        let nodes_needed = least_count(|nodes| keeps_up(self.arrival / nodes as f64));
        let queue = self.queue(arrival).ok_or_else(|| {
            let (load, least) =
                (digits(arrival / self.service), digits((1.0 - self.service / arrival).max(1.0 / MOST_BUFFER as f64)));
            let remedy = nodes_needed.map_or(String::new(), |nodes| format!("; try --nodes {nodes}"));
            Failure::Refused(anyhow!(
                "no buffer meets --max-loss: at a load of {load}, the loss stays above {least}{remedy}"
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
            p50_latency_seconds: queue.latency_of(0.5),
            p90_latency_seconds: queue.latency_of(0.9),
            p99_latency_seconds: queue.latency_of(0.99),
            mean_memory_bytes: bytes(queue.mean_in_system()),
            full_memory_bytes: bytes(queue.buffer as f64),
            max_arrival,
            nodes_needed,
        })
    }
}

/// At least four that are significant.
fn digits(value: f64) -> String {
    match value {
        0.0 => "0".to_owned(),
        ..1e-4 => format!("{value:.3e}"),
        _ => format!("{value:.*}", (3.0 - value.log10().floor()).max(0.0) as usize),
    }
}

fn seconds(value: f64) -> String {
    if value > 0.0 && value < 1.0 { format!("{} ms", digits(value * 1e3)) } else { format!("{} s", digits(value)) }
}

fn as_table(plan: &Plan) -> String {
    let size = |bytes: f64| ByteSize(bytes.round() as u64).to_string();
    let rate = |rate: f64| {
        if rate.is_finite() { format!("{} a second, for each node", digits(rate)) } else { "any".to_owned() }
    };
    let lines = [
        ("Load", Some(digits(plan.load))),
        ("Buffer", Some(plan.buffer.to_string())),
        ("Loss", Some(digits(plan.loss))),
        ("Events held, mean", Some(digits(plan.mean_in_system))),
        ("Events waiting, mean", Some(digits(plan.mean_waiting))),
        ("Wait, mean", Some(seconds(plan.mean_wait_seconds))),
        ("Latency, mean", Some(seconds(plan.mean_latency_seconds))),
        ("Latency, median", Some(seconds(plan.p50_latency_seconds))),
        ("Latency, 90%", Some(seconds(plan.p90_latency_seconds))),
        ("Latency, 99%", Some(seconds(plan.p99_latency_seconds))),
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
        as_table(&plan)
    };
    io::stdout().write_all(text.as_bytes()).map_err(Failure::of_output)
}
