//! A node's settings. Each is declared once, and is a flag, a `SURMISE_*` variable and a key of the config file,
//! which win in that order. The file only supplies the flags' defaults, so one parser checks all three.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use bytesize::ByteSize;
use clap::{Arg, Args, Command, value_parser};
use surmise_engine::{Budget, LiveTime};
use surmise_event::Duration;
use surmise_lang::nearest;

#[derive(Args)]
pub(crate) struct Arguments {
    /// A TOML file of settings, such as config/surmise.toml
    #[arg(long, env = "SURMISE_CONFIG", value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Publish a built-in feed to a few subscriptions, and print their matches
    #[arg(long)]
    pub(super) demo: bool,
    /// The address of the HTTP API
    #[arg(long, env = "SURMISE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7878", value_parser = address)]
    pub(super) listen: String,
    /// Where everything is stored [default: surmise-data, or a temporary directory for the demo]
    #[arg(long, env = "SURMISE_DATA_DIR", value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,
    /// Hash ranges of keys. Fixed when the data directory is made [default: 1]
    #[arg(long, env = "SURMISE_ROWS", value_name = "N", value_parser = value_parser!(u32).range(1..=32))]
    rows: Option<u32>,
    /// Sets of subscriptions. Fixed when the data directory is made [default: 1]
    #[arg(long, env = "SURMISE_COLUMNS", value_name = "N", value_parser = value_parser!(u32).range(1..=16))]
    columns: Option<u32>,
    /// How long events, rows and dead letters are kept
    #[arg(long, env = "SURMISE_RETENTION", value_name = "DURATION", default_value = "7d", value_parser = duration)]
    retention: Duration,
    /// Past this size, the oldest of them go whatever their age
    #[arg(long, env = "SURMISE_RETENTION_BYTES", value_name = "SIZE", default_value = "1GiB", value_parser = size::<{ 1 << 20 }, { u64::MAX }>)]
    retention_bytes: ByteSize,
    /// The longest time between a busy cell's snapshots
    #[arg(long, env = "SURMISE_SNAPSHOT_INTERVAL", value_name = "DURATION", default_value = "1m", value_parser = duration)]
    snapshot_interval: Duration,
    /// An event dated further ahead of the clock is a dead letter
    #[arg(long, env = "SURMISE_MAX_FUTURE", value_name = "DURATION", default_value_t = LiveTime::USUAL_MOST_AHEAD, value_parser = duration)]
    max_future: Duration,
    /// Suspend a statement that holds more partial matches, windows or keys in one cell
    #[arg(long, env = "SURMISE_MAX_RUNS", value_name = "N", default_value_t = Budget::default().runs)]
    max_runs: usize,
    /// Suspend a statement that would have more rows from one event
    #[arg(long, env = "SURMISE_MAX_ROWS", value_name = "N", default_value_t = Budget::default().rows)]
    max_rows: usize,
    /// With more events waiting for a slower stream, the faster streams are held up
    #[arg(long, env = "SURMISE_MAX_WAITING_EVENTS", value_name = "N", default_value_t = 2_000_000)]
    max_waiting_events: usize,
    /// The largest body of a request
    #[arg(long, env = "SURMISE_MAX_BODY_BYTES", value_name = "SIZE", default_value = "128MiB", value_parser = size::<{ 1 << 10 }, { 1 << 30 }>)]
    pub(super) max_body_bytes: ByteSize,
    /// What is logged: a level, or a tracing filter such as info,surmise_api=debug
    #[arg(long, env = "SURMISE_LOG", value_name = "FILTER", default_value = "info")]
    pub(super) log: String,
    /// How it is logged
    #[arg(long, env = "SURMISE_LOG_FORMAT", value_name = "FORMAT", value_enum, default_value_t = LogFormat::Text)]
    pub(super) log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

/// A host's name is resolved only when the port is opened.
fn address(text: &str) -> Result<String, &'static str> {
    let is_sound = text.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    is_sound.then(|| text.to_owned()).ok_or("expected a host and a port, such as 127.0.0.1:7878")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    Duration::parse(text)
        .filter(|&length| length > Duration::ZERO)
        .ok_or("expected a duration above zero, such as 500ms, 30s, 15m, 2h or 7d")
}

fn size<const LEAST: u64, const MOST: u64>(text: &str) -> Result<ByteSize, String> {
    match text.parse::<ByteSize>().map_err(|_| "expected a size such as 64MiB or 10GB")? {
        size if size.as_u64() < LEAST => Err(format!("it must be at least {}", ByteSize(LEAST))),
        size if size.as_u64() > MOST => Err(format!("it must be at most {}", ByteSize(MOST))),
        size => Ok(size),
    }
}

impl Arguments {
    pub(super) fn node_settings(&self) -> surmise_node::Settings {
        surmise_node::Settings {
            rows: self.rows,
            columns: self.columns,
            budget: Budget { runs: self.max_runs, rows: self.max_rows },
            most_ahead: self.max_future,
            snapshot_interval: self.snapshot_interval,
            retention: self.retention,
            retention_bytes: self.retention_bytes.as_u64(),
            max_waiting_events: self.max_waiting_events,
        }
    }
}

/// Refuses unknown `SURMISE_*` variables, and gives `serve` the config file's values as its defaults.
pub(crate) fn with_config_file(command: Command, path: Option<&Path>) -> anyhow::Result<Command> {
    let serve = Arguments::augment_args(Command::new("serve"));
    check_variables(&serve)?;
    let Some(path) = path else { return Ok(command) };
    let values = read(path, &serve).with_context(|| format!("in the config file {}", path.display()))?;
    let set_default =
        |serve: Command, (key, value): (String, String)| serve.mut_arg(key, |flag| flag.default_value(value));
    Ok(command.mut_subcommand("serve", |serve| values.into_iter().fold(serve, set_default)))
}

/// The prefix is left out of the comparison, or it would make every name seem near.
fn unknown<'a>(prefix: &str, name: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
    let hint = nearest(&name[prefix.len()..], known.map(|known| &known[prefix.len()..]))
        .map_or("`surmise serve --help` lists them".to_owned(), |near| format!("did you mean {prefix}{near}?"));
    anyhow!("{name} is not a setting; {hint}")
}

fn check_variables(serve: &Command) -> anyhow::Result<()> {
    let known = || serve.get_arguments().filter_map(|flag| flag.get_env()?.to_str());
    // Kubernetes describes a service named surmise to every pod, in variables like these.
    let is_service_link =
        |name: &str| name.ends_with("_SERVICE_HOST") || name.ends_with("_PORT") || name.contains("_PORT_");
    let in_kubernetes = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with("SURMISE_")
            && !known().any(|known| known == name)
            && !(in_kubernetes && is_service_link(&name))
        {
            return Err(unknown("SURMISE_", &name, known()));
        }
    }
    Ok(())
}

fn read(path: &Path, serve: &Command) -> anyhow::Result<Vec<(String, String)>> {
    let table: toml::Table = surmise_format::read_text(std::fs::File::open(path)?)?.parse()?;
    let settings = || serve.get_arguments().filter(|flag| flag.get_env().is_some() && flag.get_id() != "config");
    let mut values = Vec::new();
    for (key, value) in table {
        let flag = settings()
            .find(|flag| flag.get_id() == &key)
            .ok_or_else(|| unknown("", &key, settings().map(|flag| flag.get_id().as_str())))?;
        let text = match value {
            toml::Value::String(text) => text,
            toml::Value::Integer(number) => number.to_string(),
            other => bail!("{key} takes text or a whole number, not a {}", other.type_str()),
        };
        let trial = Command::new("")
            .arg(Arg::new("value").value_name(key.clone()).value_parser(flag.get_value_parser().clone()));
        if let Err(error) = trial.try_get_matches_from(["", "--", &text]) {
            bail!("{}", error.to_string().trim_start_matches("error: ").split("\n\n").next().unwrap_or_default());
        }
        values.push((key, text));
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_file_shows_every_setting_with_its_default() {
        let lines = include_str!("../../config/surmise.toml").lines().filter_map(|line| line.strip_prefix('#'));
        let mut shown: toml::Table =
            lines.filter(|line| !line.starts_with(' ')).collect::<Vec<_>>().join("\n").parse().unwrap();
        let serve = Arguments::augment_args(Command::new("serve"));
        for flag in serve.get_arguments().filter(|flag| !["config", "demo"].contains(&flag.get_id().as_str())) {
            let value = shown.remove(flag.get_id().as_str()).unwrap_or_else(|| panic!("{} is missing", flag.get_id()));
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            assert!(flag.get_default_values().iter().all(|default| *default == text), "{}", flag.get_id());
            assert_eq!(flag.get_env().unwrap().to_string_lossy(), format!("SURMISE_{}", flag.get_id()).to_uppercase());
        }
        assert!(shown.is_empty(), "{shown:?}");
    }
}
