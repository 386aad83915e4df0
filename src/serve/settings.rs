//! The settings of `surmise serve`. Each is declared once, as a field that is at the same time a flag, a `SURMISE_*`
//! variable and a key of the config file. A flag overrides a variable, which overrides the file.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use bytesize::ByteSize;
use clap::{Args, value_parser};
use surmise_api::{Access, Tls};
use surmise_engine::{Budget, LiveTime};
use surmise_event::Duration;
use surmise_lang::plan::is_topic_name;
use surmise_log::{GridSize, KafkaSettings, RequestedGrid};
use surmise_node::{
    HostRule, MAX_CELLS, MAX_STATEMENT_GROUPS, Memory, Objectives, WebhookSettings, check_grid_size, resident_bytes,
};
use surmise_payload::{Registry, SchemaCache};
use sysinfo::{MemoryRefreshKind, Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

use super::{access, kafka_options};

#[derive(Args)]
pub(crate) struct Arguments {
    /// A TOML file of settings, such as config/surmise.toml
    #[arg(long, env = "SURMISE_CONFIG", value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Publish a built-in feed to a few subscriptions, and print their matches
    #[arg(long)]
    pub(super) demo: bool,
    /// The address of the HTTP API
    #[arg(long, env = "SURMISE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7878", value_parser = parse_address)]
    pub(super) listen: String,
    /// The file of tokens, as `surmise token` writes it. With none, whoever reaches the API is an admin
    #[arg(long, env = "SURMISE_TOKENS_FILE", value_name = "FILE")]
    tokens_file: Option<PathBuf>,
    /// Listen beyond loopback, or answer to any host name, even with no tokens
    #[arg(long, env = "SURMISE_ALLOW_NO_TOKENS", value_name = "BOOL", default_value_t = false)]
    #[arg(num_args = 0..=1, default_missing_value = "true", action = clap::ArgAction::Set)]
    allow_no_tokens: bool,
    /// Serve HTTPS with this certificate or chain, in PEM
    #[arg(long, env = "SURMISE_TLS_CERTIFICATE", value_name = "FILE")]
    tls_certificate: Option<PathBuf>,
    /// The certificate's key, in PEM
    #[arg(long, env = "SURMISE_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// What the topic of an INTO TOPIC must begin with [default: any topic for an admin, and none for a subscriber]
    #[arg(long, env = "SURMISE_TOPIC_PREFIXES", value_name = "PREFIX,...", value_parser = |text: &str| parse_list(text, parse_topic_prefix))]
    topic_prefixes: Option<List<String>>,
    /// The URL of a Confluent-style schema registry. A user and password in it are sent by basic authentication
    #[arg(
        long,
        env = "SURMISE_SCHEMA_REGISTRY",
        value_name = "URL",
        hide_env_values = true,
        hide_default_value = true
    )]
    schema_registry: Option<String>,
    /// The directory of the .avsc and .proto files that streams may name. It is the same on all nodes
    #[arg(long, env = "SURMISE_SCHEMA_DIR", value_name = "DIR")]
    schema_dir: Option<PathBuf>,
    /// Where INTO WEBHOOK may point, such as hooks.example.com,*.example.com:8443 [default: nowhere]
    #[arg(long, env = "SURMISE_WEBHOOK_HOSTS", value_name = "HOST,...", value_parser = |text: &str| parse_list(text, str::parse::<HostRule>))]
    webhook_hosts: Option<List<HostRule>>,
    /// A file of at least 32 random bytes, from which webhooks' secrets are derived. It is the same on all nodes
    #[arg(long, env = "SURMISE_WEBHOOK_KEY_FILE", value_name = "FILE")]
    webhook_key_file: Option<PathBuf>,
    /// How long a webhook is retried with a row before the row becomes a dead letter
    #[arg(long, env = "SURMISE_WEBHOOK_PATIENCE", value_name = "DURATION", default_value = "15m", value_parser = parse_duration)]
    webhook_patience: Duration,
    /// Refuse a statement that would take a cell's predicted mean latency past this
    #[arg(long, env = "SURMISE_LATENCY_OBJECTIVE", value_name = "DURATION", value_parser = parse_duration)]
    latency_objective: Option<Duration>,
    /// The memory that the node stays under, by suspending the statements that hold the most [default: the container's
    /// limit, or the machine's memory]
    #[arg(long, env = "SURMISE_MEMORY_LIMIT", value_name = "SIZE", value_parser = parse_size::<{ 256 << 20 }, MAX_MEMORY_LIMIT>)]
    memory_limit: Option<ByteSize>,
    /// Refuse a statement that would take a node's memory past this
    #[arg(long, env = "SURMISE_MEMORY_OBJECTIVE", value_name = "SIZE", value_parser = parse_size::<{ 1 << 20 }, { u64::MAX }>)]
    memory_objective: Option<ByteSize>,
    /// Where everything is stored; with Kafka, only a cache [default: surmise-data; with Kafka or the demo, a temporary one]
    #[arg(long, env = "SURMISE_DATA_DIR", value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,
    /// Run as a node of a cluster on these Kafka brokers, as HOST:PORT,HOST:PORT
    #[arg(long, env = "SURMISE_KAFKA", value_name = "BROKERS", value_parser = parse_brokers)]
    kafka: Option<String>,
    /// A setting of librdkafka, such as security.protocol=SASL_SSL. For a secret, use a variable such as
    /// SURMISE_KAFKA_OPTION_SASL_PASSWORD, or the table kafka_options of the config file
    #[arg(long, value_name = "KEY=VALUE")]
    kafka_option: Vec<String>,
    /// The cluster's name, which its topics begin with
    #[arg(long, env = "SURMISE_CLUSTER", value_name = "NAME", default_value = "surmise", value_parser = parse_cluster_name)]
    cluster: String,
    /// The replicas of each topic that Surmise makes [default: 3, or the number of brokers if that is less]
    #[arg(long, env = "SURMISE_REPLICATION", value_name = "N", value_parser = value_parser!(u16).range(1..=32))]
    replication: Option<u16>,
    /// How GET /v1/cluster shows this node. Nodes of one name get their process ids added [default: the host's name]
    #[arg(long, env = "SURMISE_NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,
    /// Pin the number of shards, which are hash ranges of keys. A new value rescales [default: one for each core; with
    /// Kafka, 4, and more once there are more nodes]
    #[arg(long, env = "SURMISE_ROWS", value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_CELLS)))]
    rows: Option<u32>,
    /// Pin the number of statement groups. A new value rescales [default: 1]
    #[arg(long, env = "SURMISE_COLUMNS", value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_STATEMENT_GROUPS)))]
    columns: Option<u32>,
    /// How long events, rows and dead letters are kept
    #[arg(long, env = "SURMISE_RETENTION", value_name = "DURATION", default_value = "7d", value_parser = parse_duration)]
    retention: Duration,
    /// Past this size, the streams and owners that keep the most lose their oldest records; with Kafka, each partition
    /// keeps this much
    #[arg(long, env = "SURMISE_RETENTION_BYTES", value_name = "SIZE", default_value = "1GiB", value_parser = parse_size::<{ 1 << 20 }, { u64::MAX }>)]
    retention_bytes: ByteSize,
    /// The longest time between a busy cell's snapshots
    #[arg(long, env = "SURMISE_SNAPSHOT_INTERVAL", value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    snapshot_interval: Duration,
    /// An event dated further ahead of the clock is a dead letter
    #[arg(long, env = "SURMISE_MAX_FUTURE", value_name = "DURATION", default_value_t = LiveTime::DEFAULT_MAX_FUTURE, value_parser = parse_duration)]
    max_future: Duration,
    /// Suspend a statement that holds more partial matches, windows or keys in one cell
    #[arg(long, env = "SURMISE_MAX_RUNS", value_name = "N", default_value_t = Budget::default().runs)]
    max_runs: usize,
    /// Suspend a pattern that would have more rows from one event
    #[arg(long, env = "SURMISE_MAX_ROWS", value_name = "N", default_value_t = Budget::default().rows)]
    max_rows: usize,
    /// If more of a stream's events than this wait for slower ones, its partitions that are ahead are paused
    #[arg(long, env = "SURMISE_MAX_WAITING_EVENTS", value_name = "N", default_value_t = 2_000_000)]
    max_waiting_events: usize,
    /// The memory in which each cell keeps the lineage of its latest rows
    #[arg(long, env = "SURMISE_LINEAGE_BYTES", value_name = "SIZE", default_value = "16MiB", value_parser = parse_size::<0, { 1 << 40 }>)]
    lineage_bytes: ByteSize,
    /// The largest body of a request. It is at most a sixteenth of the memory limit
    #[arg(long, env = "SURMISE_MAX_BODY_BYTES", value_name = "SIZE", default_value = "128MiB", value_parser = parse_size::<{ 1 << 10 }, { 1 << 30 }>)]
    max_body_bytes: ByteSize,
    /// The maximum number of connections to the API
    #[arg(long, env = "SURMISE_MAX_CONNECTIONS", value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    max_connections: u32,
    /// What is logged: a level, or a tracing filter such as info,surmise_api=debug
    #[arg(long, env = "SURMISE_LOG", value_name = "FILTER", default_value = "info")]
    pub(super) log: String,
    /// The format of the log
    #[arg(long, env = "SURMISE_LOG_FORMAT", value_name = "FORMAT", value_enum, default_value_t = LogFormat::Text)]
    pub(super) log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

/// Every shard has its own index of the keyed statements and its own copy of most tables, so a server without Kafka
/// takes another core only for this much memory.
const MEMORY_PER_CELL: u64 = 2 << 30;
/// A number up to this is exact in JSON.
const MAX_MEMORY_LIMIT: u64 = 1 << 52;

/// The items of one value that has commas. It is not a `Vec`, which clap would read as a repeated flag.
type List<T> = Arc<[T]>;

fn parse_list<T>(text: &str, item: impl Fn(&str) -> Result<T, String>) -> Result<List<T>, String> {
    text.split(',').map(str::trim).filter(|text| !text.is_empty()).map(item).collect()
}

/// Checks that some topic's name could start with this text, once `{name}` is replaced by a token's name.
fn parse_topic_prefix(text: &str) -> Result<String, String> {
    let is_valid = is_topic_name(&(text.replace("{name}", "name") + "_"));
    is_valid
        .then(|| text.to_owned())
        .ok_or_else(|| format!("`{text}` is not the start of a topic's name, such as alerts."))
}

/// Checks only the form of `HOST:PORT`. The host is resolved later.
fn parse_address(text: &str) -> Result<String, &'static str> {
    let is_valid = text.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    is_valid.then(|| text.to_owned()).ok_or("expected a host and a port, such as 127.0.0.1:7878")
}

fn parse_brokers(text: &str) -> Result<String, &'static str> {
    let is_valid = text.split(',').all(|broker| !broker.trim().is_empty() && !broker.contains('@'));
    is_valid.then(|| text.to_owned()).ok_or("expected hosts and ports, such as kafka-1:9092,kafka-2:9092")
}

fn parse_cluster_name(text: &str) -> Result<String, &'static str> {
    let is_valid = is_topic_name(text) && text.len() <= 200;
    is_valid.then(|| text.to_owned()).ok_or("expected up to 200 letters, digits, dots, dashes and underscores")
}

pub(crate) fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    Duration::parse(text)
        .filter(|&length| length > Duration::ZERO)
        .ok_or("expected a duration above zero, such as 500ms, 30s, 15m, 2h or 7d")
}

/// Parses a size of `MIN` to `MAX` bytes.
fn parse_size<const MIN: u64, const MAX: u64>(text: &str) -> Result<ByteSize, String> {
    match text.parse::<ByteSize>().map_err(|_| "expected a size such as 64MiB or 10GB")? {
        size if size.as_u64() < MIN => Err(format!("it must be at least {}", ByteSize(MIN))),
        size if size.as_u64() > MAX => Err(format!("it must be at most {}", ByteSize(MAX))),
        size => Ok(size),
    }
}

impl Arguments {
    fn requested_grid(&self) -> RequestedGrid {
        RequestedGrid { shards: self.rows, statement_groups: self.columns }
    }

    /// One cell for each core, as far as the memory allows.
    fn cells_alone(&self) -> u32 {
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        cores.min(self.memory_limit() / MEMORY_PER_CELL).clamp(1, MAX_CELLS.into()) as u32
    }

    /// The grid of a new data directory.
    pub(super) fn first_embedded_grid(&self) -> GridSize {
        let shards = (self.cells_alone() / self.columns.unwrap_or(1)).max(1);
        self.requested_grid().or(GridSize { shards, statement_groups: 1 })
    }

    /// Returns `None` if no brokers are set, in which case the node uses the embedded log.
    pub(super) fn kafka_settings(&self) -> anyhow::Result<Option<KafkaSettings>> {
        let options = kafka_options::gather(self.config.as_deref(), &self.kafka_option)?;
        ensure!(self.kafka.is_some() || options.is_empty(), "Kafka options are given, but no brokers: set kafka");
        Ok(self.kafka.clone().map(|brokers| KafkaSettings {
            brokers,
            cluster: self.cluster.clone(),
            requested_grid: self.requested_grid(),
            replication: self.replication,
            retention: std::time::Duration::from_micros(self.retention.micros().unsigned_abs()),
            retention_bytes: self.retention_bytes.as_u64(),
            options,
            cache_dir: self.data_dir.clone().unwrap_or_else(std::env::temp_dir),
        }))
    }

    fn memory_limit(&self) -> u64 {
        self.memory_limit.map_or_else(available_memory, |limit| limit.as_u64())
    }

    pub(super) fn api_settings(&self) -> anyhow::Result<surmise_api::Settings> {
        let tls = match (&self.tls_certificate, &self.tls_key) {
            (Some(certificate), Some(key)) => Some(Tls::load([certificate, key]).map_err(|cause| anyhow!(cause))?),
            (None, None) => None,
            _ => bail!("tls_certificate and tls_key are set together, or not at all"),
        };
        Ok(surmise_api::Settings {
            access: access::configure(&self.listen, self.tokens_file.as_deref(), self.allow_no_tokens)?,
            tls,
            // Bodies and their events take up to five times this.
            max_body_bytes: self.max_body_bytes.as_u64().min(self.memory_limit() / 16) as usize,
            max_connections: self.max_connections as usize,
        })
    }

    /// Reads the webhook key. Returns `None` if no hosts are allowed, which turns webhooks off.
    fn webhooks(&self) -> anyhow::Result<Option<WebhookSettings>> {
        let Some(hosts) = self.webhook_hosts.as_ref().filter(|hosts| !hosts.is_empty()) else { return Ok(None) };
        let path = self
            .webhook_key_file
            .as_ref()
            .context("webhook_hosts needs webhook_key_file, as `openssl rand -hex 32` writes")?;
        let unreadable = || format!("cannot read the webhook key in {}", path.display());
        let mut key = Vec::new();
        File::open(path).and_then(|file| file.take(4_097).read_to_end(&mut key)).with_context(unreadable)?;
        ensure!(
            (32..=4_096).contains(&key.trim_ascii().len()),
            "the webhook key in {} must have 32 to 4,096 bytes",
            path.display()
        );
        Ok(Some(WebhookSettings {
            hosts: hosts.to_vec(),
            key: key.trim_ascii().into(),
            retry_timeout: self.webhook_patience,
        }))
    }

    pub(super) fn node_settings(&self, access: &Access) -> anyhow::Result<surmise_node::Settings> {
        check_grid_size(self.rows.unwrap_or(1), self.columns.unwrap_or(1)).map_err(anyhow::Error::msg)?;
        Ok(surmise_node::Settings {
            grid: self.requested_grid(),
            cells_alone: self.cells_alone(),
            node_name: self
                .node_name
                .clone()
                .unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into_owned()),
            budget: Budget { runs: self.max_runs, rows: self.max_rows },
            memory: Memory { limit: self.memory_limit(), measure: resident_bytes, release: || mimalloc::collect(true) },
            max_future: self.max_future,
            snapshot_interval: self.snapshot_interval,
            retention: self.retention,
            retention_bytes: self.retention_bytes.as_u64(),
            max_waiting_events: self.max_waiting_events,
            lineage_bytes: self.lineage_bytes.as_u64() as usize,
            objectives: Objectives {
                latency: self.latency_objective,
                memory_bytes: self.memory_objective.map(|size| size.as_u64()),
            },
            topic_prefixes: self.topic_prefixes.as_deref().unwrap_or_default().to_vec(),
            tokens: match access {
                Access::ByToken(tokens) => Some(tokens.clone()),
                Access::Open { .. } => None,
            },
            webhooks: self.webhooks()?,
            schemas: SchemaCache::new(parse_registry(self.schema_registry.as_deref())?, self.schema_dir.clone()),
        })
    }
}

/// The limit of the process's control group, or else the machine's memory.
fn available_memory() -> u64 {
    let Ok(mut system) = System::new() else { return MAX_MEMORY_LIMIT };
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let pid = Pid::from_u32(std::process::id());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    let groups = [system.cgroup_limits(), system.process(pid).and_then(Process::cgroup_limits)];
    let limits = groups.into_iter().flatten().map(|limits| limits.total_memory).chain([system.total_memory()]);
    limits.filter(|&limit| limit > 0).min().unwrap_or(MAX_MEMORY_LIMIT)
}

/// Parses the schema registry's URL. This is not left to clap, whose error would show a password in the URL.
pub(crate) fn parse_registry(url: Option<&str>) -> anyhow::Result<Option<Registry>> {
    url.filter(|url| !url.is_empty()).map(str::parse).transpose().map_err(anyhow::Error::msg)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_file_shows_every_setting_with_its_default() {
        let lines = include_str!("../../config/surmise.toml").lines().filter_map(|line| line.strip_prefix('#'));
        let mut shown: toml::Table =
            lines.filter(|line| !line.starts_with(' ')).collect::<Vec<_>>().join("\n").parse().unwrap();
        let serve = Arguments::augment_args(clap::Command::new("serve"));
        assert!(shown.remove(kafka_options::TABLE).is_some());
        for flag in
            serve.get_arguments().filter(|flag| !["config", "demo", "kafka_option"].contains(&flag.get_id().as_str()))
        {
            let value = shown.remove(flag.get_id().as_str()).unwrap_or_else(|| panic!("{} is missing", flag.get_id()));
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            assert!(flag.get_default_values().iter().all(|default| *default == text), "{}", flag.get_id());
            assert_eq!(flag.get_env().unwrap().to_string_lossy(), format!("SURMISE_{}", flag.get_id()).to_uppercase());
        }
        assert!(shown.is_empty(), "{shown:?}");
    }
}
