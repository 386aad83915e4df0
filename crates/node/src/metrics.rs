//! The node's Prometheus metrics, whose names are a public interface. No label comes from a user's text, so the number
//! of series is bounded. The help text in `Metrics::new` says what each field measures.

use prometheus::core::Collector;
use prometheus::{
    CounterVec, GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec,
    Opts, Registry, TextEncoder,
};

use surmise_dataflow::DeadLetterReason;
use surmise_recovery::Status;

/// The values of the `kind` label of the metric of edge messages.
pub(crate) const EDGE_MESSAGE_KINDS: [&str; 6] = ["filter", "probe", "withdraw", "unanswered", "silent", "back"];
/// The values of the `outcome` label of the metric of webhook requests.
pub(crate) const WEBHOOK_OUTCOMES: [&str; 2] = ["delivered", "failed"];

/// All the metrics of one node. Actors update the counters as they commit, and each scrape recomputes most gauges.
pub struct Metrics {
    registry: Registry,
    pub(crate) events_published: IntCounter,
    pub(crate) events_dispatched: IntCounter,
    pub(crate) events_unneeded: IntCounter,
    pub(crate) cell_events: IntCounter,
    pub(crate) null_keys: IntCounter,
    pub(crate) omitted: IntCounterVec,
    pub(crate) stalled_skips: IntCounter,
    pub(crate) dead_letters: IntCounterVec,
    pub(crate) rows: IntCounter,
    pub(crate) ticks: IntCounterVec,
    pub(crate) edge_messages: IntCounterVec,
    pub(crate) webhook_requests: IntCounterVec,
    pub(crate) refused_changes: IntCounter,
    /// The gauges of arrival rate, service rate, predicted latency and observed latency, in that order.
    pub(crate) rates: [GaugeVec; 4],
    /// The gauges of a stream's lateness, idle time, delay, lead and time behind the clock, in that order.
    pub(crate) stream_times: [GaugeVec; 5],
    pub(crate) stream_time_held: IntGaugeVec,
    pub(crate) memory: IntGauge,
    pub(crate) memory_limit: IntGauge,
    pub(crate) statements: IntGauge,
    pub(crate) suspended: IntGauge,
    pub(crate) catch_ups: IntGauge,
    pub(crate) held_up: IntGauge,
    pub(crate) partial_matches: IntGaugeVec,
    pub(crate) waiting_events: IntGaugeVec,
    pub(crate) predicate_groups: IntGaugeVec,
    pub(crate) table_keys: IntGaugeVec,
    pub(crate) lag: IntGaugeVec,
    pub(crate) snapshot_bytes: IntGaugeVec,
    pub(crate) snapshot_duration: Histogram,
    pub(crate) snapshot_written: IntCounter,
    pub(crate) commit_duration: Histogram,
    pub(crate) retained_bytes: IntGauge,
    pub(crate) restarts: IntCounter,
    /// The work of the job actors. The first two are labelled by kind and by who ran the job, and the others by kind.
    pub(crate) jobs: IntCounterVec,
    pub(crate) job_seconds: CounterVec,
    pub(crate) job_actors: IntGaugeVec,
    pub(crate) job_restarts: IntCounterVec,
    pub(crate) tombstones: IntCounter,
    pub(crate) redone: IntCounter,
    pub(crate) source_lag: IntGauge,
    pub(crate) awaiting_schemas: IntGauge,
    pub(crate) cells: IntGauge,
    pub(crate) cells_owned: IntGauge,
    pub(crate) log_reachable: IntGauge,
    pub(crate) healthy: IntGauge,
    /// Labelled by method, route and status.
    pub http_requests: IntCounterVec,
    /// Labelled by method and route.
    pub http_duration: HistogramVec,
}

/// Adds a new metric to the registry, and returns it.
fn registered<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    metric
        .and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
        .expect("names are sound and distinct")
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let registry = Registry::new();
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("surmise");
        let timing = |name, help| {
            HistogramOpts::from(opts(name, help)).buckets(vec![0.001, 0.004, 0.016, 0.064, 0.25, 1.0, 4.0, 16.0])
        };
        let counter = |name, help| registered(&registry, IntCounter::with_opts(opts(name, help)));
        let counters = |name, help, labels| registered(&registry, IntCounterVec::new(opts(name, help), labels));
        let gauge = |name, help| registered(&registry, IntGauge::with_opts(opts(name, help)));
        let by_cell = |name, help| registered(&registry, IntGaugeVec::new(opts(name, help), &["row", "column"]));
        let histogram = |name, help| registered(&registry, Histogram::with_opts(timing(name, help)));
        let metrics = Self {
            events_published: counter("events_published_total", "Events acknowledged to publishers."),
            events_dispatched: counter("events_dispatched_total", "Events read from their topics and routed."),
            events_unneeded: counter("events_unneeded_total", "Events that no statement needed, and so no shard got."),
            cell_events: counter("cell_events_total", "Events that cells took from their shard logs."),
            null_keys: counter("null_key_events_total", "Events that a statement skipped for a null in its key."),
            stalled_skips: counter("stalled_skips_total", "Skips of MATCH_RECOGNIZE that named no later row."),
            omitted: counters("model_evidence_left_out_total", "Values that models could not use.", &["cause"]),
            dead_letters: counters("dead_letters_total", "Events recorded as dead letters.", &["reason"]),
            rows: counter("rows_total", "Rows committed, of all statements."),
            ticks: counters("recovery_ticks_total", "Ticks committed, of all recoveries.", &["status"]),
            edge_messages: counters("edge_messages_total", "Commands to edges, and reports on them.", &["kind"]),
            webhook_requests: counters("webhook_requests_total", "Requests to webhooks.", &["outcome"]),
            refused_changes: counter("changes_refused_total", "Changes that would have broken an objective."),
            rates: [
                ("arrival_events_per_second", "The rate at which a cell has lately got events."),
                ("service_events_per_second", "The rate that would keep a cell busy all the time."),
                ("predicted_latency_seconds", "A cell's mean latency by the queueing model."),
                ("observed_latency_seconds", "A cell's mean latency as it was measured."),
            ]
            .map(|(name, help)| registered(&registry, GaugeVec::new(opts(name, help), &["row", "column"]))),
            stream_times: [
                ("stream_lateness_seconds", "How far out of order a stream's events may come."),
                ("stream_idle_seconds", "How long a stream's silent partitions are waited for."),
                ("stream_delay_seconds", "The greatest age that a stream's live events have lately had on arrival."),
                ("stream_clock_ahead_seconds", "How far ahead of the clock a stream's events have lately been dated."),
                ("stream_time_behind_seconds", "How far the time of a stream's readers is behind the clock."),
            ]
            .map(|(name, help)| registered(&registry, GaugeVec::new(opts(name, help), &["stream_id"]))),
            stream_time_held: registered(
                &registry,
                IntGaugeVec::new(
                    opts("stream_time_held", "What a stream's newest events wait for."),
                    &["stream_id", "cause", "by"],
                ),
            ),
            memory: gauge("memory_bytes", "The node's resident memory."),
            memory_limit: gauge("memory_limit_bytes", "The memory that the node stays under."),
            statements: gauge("statements", "Streams and subscriptions in the catalog."),
            suspended: gauge(
                "statements_suspended",
                "Statements that passed their budget, or whose owner has lost access.",
            ),
            catch_ups: gauge("catch_ups", "Groups of statements that are catching up from kept events."),
            held_up: gauge("streams_held_up", "Streams that are not being read until a slower one catches up."),
            partial_matches: by_cell("partial_matches", "Runs held."),
            waiting_events: by_cell("waiting_events", "Events held until their stream's time passes them."),
            predicate_groups: by_cell("clusters", "Groups of subscriptions that one condition starts."),
            table_keys: by_cell("table_keys", "Keys in the tables that statements look up."),
            lag: by_cell("row_log_lag_records", "Records of its shard log that a cell has yet to read."),
            snapshot_bytes: by_cell("snapshot_bytes", "The size of a cell's latest snapshot."),
            snapshot_written: counter("snapshot_written_bytes_total", "Bytes that snapshots have written."),
            snapshot_duration: histogram("snapshot_duration_seconds", "Time taken to write a snapshot."),
            commit_duration: histogram("commit_duration_seconds", "Time taken to make a transaction durable."),
            retained_bytes: gauge("retained_bytes", "Space taken by the events, rows and dead letters that are kept."),
            restarts: counter("actor_restarts_total", "Times that an actor failed and was started again."),
            jobs: counters("jobs_total", "Jobs run: one statement's work in one slice.", &["actor", "run_by"]),
            job_seconds: registered(
                &registry,
                CounterVec::new(opts("job_seconds_total", "Time taken by those jobs."), &["actor", "run_by"]),
            ),
            job_actors: registered(
                &registry,
                IntGaugeVec::new(opts("job_actors", "Actors that run jobs."), &["actor"]),
            ),
            job_restarts: counters(
                "job_actor_restarts_total",
                "Times that such an actor was started again.",
                &["actor"],
            ),
            tombstones: counter(
                "tombstones_total",
                "Records with no value. Each deletes an entry, if its stream is looked up.",
            ),
            redone: counter("transactions_redone_total", "Transactions that Kafka rejected, and were sent again."),
            source_lag: gauge("source_lag_records", "Records that this node's source partitions have yet to give."),
            awaiting_schemas: gauge("partitions_awaiting_schemas", "Source partitions paused for want of a schema."),
            cells: gauge("cells", "Cells in the grid."),
            cells_owned: gauge("cells_owned", "Cells that this node holds."),
            log_reachable: gauge("log_reachable", "Whether Kafka answers."),
            healthy: gauge("healthy", "Whether /healthz is 200."),
            http_requests: counters("http_requests_total", "Requests answered.", &["method", "route", "status"]),
            http_duration: registered(
                &registry,
                HistogramVec::new(
                    timing("http_request_duration_seconds", "Time to a response's start."),
                    &["method", "route"],
                ),
            ),
            registry: registry.clone(),
        };
        // A labelled counter is exported only once it has been used, so start each one at zero.
        for reason in DeadLetterReason::ALL {
            metrics.dead_letters.with_label_values(&[reason.label()]).reset();
        }
        for cause in surmise_predict::Omission::ALL {
            metrics.omitted.with_label_values(&[cause.label()]).reset();
        }
        for status in Status::ALL {
            metrics.ticks.with_label_values(&[status.label()]).reset();
        }
        for kind in EDGE_MESSAGE_KINDS {
            metrics.edge_messages.with_label_values(&[kind]).reset();
        }
        for outcome in WEBHOOK_OUTCOMES {
            metrics.webhook_requests.with_label_values(&[outcome]).reset();
        }
        metrics
    }

    /// The metrics text of a process whose node has not started yet: it is healthy, and has not reached its log.
    pub fn while_starting() -> String {
        let metrics = Self::new();
        metrics.healthy.set(1);
        metrics.render()
    }

    pub(crate) fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).expect("gathered families are sound")
    }
}
