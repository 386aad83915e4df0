//! `surmise serve`: runs a node on Kafka or on the embedded log, behind the HTTP API, until a stop signal.

mod access;
mod config_file;
mod demo;
pub(crate) mod kafka_options;
mod settings;

use std::io;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use actix::System;
use anyhow::{Context, anyhow};
use surmise_log::{EmbeddedLog, KafkaLog, KafkaSettings, LogError, Membership};
use surmise_node::{Node, NodeError, Settings};
use tokio::sync::{oneshot, watch};
use tracing_subscriber::EnvFilter;

use crate::failure::{Failure, wants_colour};
use crate::signals::stop_signal;
pub(crate) use config_file::with_config_file;
use settings::LogFormat;
pub(crate) use settings::{Arguments, parse_duration, parse_registry};

const DEFAULT_DATA_DIR: &str = "surmise-data";
/// The limit on a graceful shutdown. By default, Kubernetes kills a pod 30 seconds after asking it to stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(25);

pub(crate) fn serve(arguments: &Arguments) -> Result<(), Failure> {
    start_logging(arguments).map_err(Failure::Refused)?;
    raise_open_file_limit();
    let kafka = arguments.kafka_settings().map_err(Failure::Refused)?;
    let api = arguments.api_settings().map_err(Failure::Refused)?;
    let node = arguments.node_settings(&api.access).map_err(Failure::Refused)?;
    let demo_dir = if arguments.demo && arguments.data_dir.is_none() {
        Some(tempfile::tempdir().context("cannot make a directory for the demo").map_err(Failure::Incomplete)?)
    } else {
        None
    };
    let directory = arguments
        .data_dir
        .as_deref()
        .or(demo_dir.as_ref().map(tempfile::TempDir::path))
        .unwrap_or(Path::new(DEFAULT_DATA_DIR));
    System::new().block_on(run(arguments, node, api, kafka, directory)).map_err(|error| match error.downcast_ref() {
        Some(NodeError::Log(LogError::Settings(_))) => Failure::Refused(error),
        _ => Failure::Incomplete(error),
    })
}

/// Opens the port, starts the node, and stops both on a signal. The API answers while the node is starting, so that it
/// can say why the node is not ready. `directory` is that of the embedded log.
async fn run(
    arguments: &Arguments,
    settings: Settings,
    api: surmise_api::Settings,
    kafka: Option<KafkaSettings>,
    directory: &Path,
) -> anyhow::Result<()> {
    let mut stop_signal = std::pin::pin!(stop_signal()?);
    // Gives the API the node once it has started, and until then the reason why it has not.
    let startup = watch::Sender::new(Err("the node is starting".to_owned()));
    let progress = startup.clone();
    let data_dir = kafka.as_ref().map_or(directory, |kafka| &kafka.cache_dir).to_owned();
    let (location, start_node): (_, Box<dyn FnOnce() -> _ + Send>) = match kafka {
        Some(kafka) => {
            (format!("Kafka at {}", kafka.brokers), Box::new(move || start_on_kafka(&kafka, &settings, &progress)))
        }
        None => {
            // The directory is opened before the port, so that a second node with the same settings reports the
            // directory's lock, which matters more than the port.
            let log = EmbeddedLog::open(directory, arguments.first_embedded_grid()).map_err(NodeError::from)?;
            (directory.display().to_string(), Box::new(|| Node::start(Arc::new(log), settings)))
        }
    };
    let listener =
        TcpListener::bind(&arguments.listen).with_context(|| format!("cannot listen on {}", arguments.listen))?;
    let address = format!("{}://{}", if api.tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
    let server = surmise_api::serve(startup.subscribe(), listener, api)?;
    let handle = server.handle();
    let mut server = actix::spawn(server);
    tracing::info!(data_dir = %data_dir.display(), "listening on {address}");
    let node = tokio::select! {
        () = &mut stop_signal => return Ok(()),
        node = on_own_thread(start_node) => Arc::new(node?.with_context(|| format!("cannot start on {location}"))?),
    };
    _ = startup.send_replace(Ok(node.clone()));
    let outcome = tokio::select! {
        () = stop_signal => Ok(()),
        outcome = demo::run(&node, &address), if arguments.demo => outcome,
        outcome = &mut server => Err(anyhow!("the HTTP server ended: {outcome:?}")),
    };
    tracing::info!("stopping");
    node.begin_stopping();
    let stop = async {
        handle.stop(true).await;
        on_own_thread(move || node.stop()).await
    };
    if tokio::time::timeout(SHUTDOWN_TIMEOUT, stop).await.is_err() {
        tracing::warn!("stopped without a handover, which loses nothing");
    }
    outcome
}

/// Starts a node, and retries without limit while Kafka is unavailable. Each such error is sent to `progress`.
fn start_on_kafka(
    kafka: &KafkaSettings,
    settings: &Settings,
    progress: &watch::Sender<Result<Arc<Node>, String>>,
) -> Result<Node, NodeError> {
    loop {
        let started = KafkaLog::open(kafka).map_err(NodeError::from).and_then(|log| {
            let log = Arc::new(log);
            Node::start(log.clone(), settings.clone()).inspect_err(|_| log.close())
        });
        match started {
            Err(error) if error.is_transient() => {
                tracing::warn!(%error, "cannot start yet");
                _ = progress.send_replace(Err(error.to_string()));
                std::thread::sleep(Duration::from_secs(1));
            }
            outcome => return outcome,
        }
    }
}

/// Runs blocking work on a new thread. Unlike Tokio's blocking pool, that thread does not delay the process's exit.
async fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> anyhow::Result<T> {
    let system = System::current();
    let (done, outcome) = oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        System::set_current(system);
        _ = done.send(work());
    })?;
    outcome.await.context("a thread panicked")
}

/// Raises the soft limit of open files, which is usually far below the hard one. Every Kafka client and every
/// connection to the API needs some.
fn raise_open_file_limit() {
    if let Err(error) = rlimit::increase_nofile_limit(1 << 20) {
        tracing::warn!(%error, "cannot raise the limit of open files");
    }
}

fn start_logging(arguments: &Arguments) -> anyhow::Result<()> {
    // A word that is not a level would be read as a module's name, and would turn all other logging off.
    for bare in arguments.log.split(',').filter(|directive| !directive.contains('=')) {
        bare.parse::<tracing::level_filters::LevelFilter>().with_context(|| format!("the setting log has `{bare}`"))?;
    }
    let filter = EnvFilter::try_new(format!("actix_server=warn,audit=info,{}", arguments.log))
        .context("the setting log is not a filter")?;
    let logger = tracing_subscriber::fmt().log_internal_errors(false).with_env_filter(filter).with_writer(io::stderr);
    match arguments.log_format {
        LogFormat::Text => logger.with_target(false).with_ansi(wants_colour()).init(),
        LogFormat::Json => logger.json().init(),
    }
    Ok(())
}
