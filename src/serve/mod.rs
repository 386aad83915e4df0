//! `surmise serve`: a node on Kafka or on the embedded log, behind the HTTP API.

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
use surmise_log::{EmbeddedLog, KafkaLog, KafkaSettings, Log, LogError};
use surmise_node::{Node, NodeError, Settings};
use tokio::sync::{oneshot, watch};
use tracing_subscriber::EnvFilter;

use crate::failure::{Failure, wants_colour};
use crate::signals::stop_signal;
pub(crate) use config_file::with_config_file;
use settings::LogFormat;
pub(crate) use settings::{Arguments, duration, registry};

const USUAL_DATA_DIR: &str = "surmise-data";
/// Kubernetes kills a pod 30 seconds after it has asked it to stop.
const STOPPING_PATIENCE: Duration = Duration::from_secs(25);

pub(crate) fn serve(arguments: &Arguments) -> Result<(), Failure> {
    start_logging(arguments).map_err(Failure::Refused)?;
    allow_many_files();
    let kafka = arguments.kafka_settings().map_err(Failure::Refused)?;
    let api = arguments.api_settings().map_err(Failure::Refused)?;
    let node = arguments.node_settings(&api.access).map_err(Failure::Refused)?;
    let scratch = (arguments.demo && arguments.data_dir.is_none())
        .then(|| tempfile::tempdir().context("cannot make a directory for the demo"));
    let scratch = scratch.transpose().map_err(Failure::Incomplete)?;
    let directory = arguments
        .data_dir
        .as_deref()
        .or(scratch.as_ref().map(|scratch| scratch.path()))
        .unwrap_or(Path::new(USUAL_DATA_DIR));
    System::new().block_on(run(arguments, (node, api), kafka, directory)).map_err(|error| match error.downcast_ref() {
        Some(NodeError::Log(LogError::OtherShape(_) | LogError::Settings(_))) => Failure::Refused(error),
        _ => Failure::Incomplete(error),
    })
}

async fn run(
    arguments: &Arguments,
    (settings, api): (Settings, surmise_api::Settings),
    kafka: Option<KafkaSettings>,
    directory: &Path,
) -> anyhow::Result<()> {
    let mut stop_signal = std::pin::pin!(stop_signal()?);
    let startup = watch::Sender::new(Err("the node is starting".to_owned()));
    let progress = startup.clone();
    let data_dir = kafka.as_ref().map_or(directory, |kafka| &kafka.cache_dir).to_owned();
    let (place, start): (_, Box<dyn FnOnce() -> _ + Send>) = match kafka {
        Some(kafka) => {
            (format!("Kafka at {}", kafka.brokers), Box::new(move || start_on_kafka(&kafka, &settings, &progress)))
        }
        None => {
            // A second node on the same settings should hear of the directory, which matters more than the port.
            let log = EmbeddedLog::open(directory, arguments.wish()).map_err(NodeError::from)?;
            (directory.display().to_string(), Box::new(|| Node::start(Arc::new(log), settings)))
        }
    };
    let listener =
        TcpListener::bind(&arguments.listen).with_context(|| format!("cannot listen on {}", arguments.listen))?;
    let address = format!("{}://{}", if api.tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
    let server = surmise_api::serve(startup.subscribe(), listener, api)?;
    let (handle, mut server) = (server.handle(), actix::spawn(server));
    tracing::info!(data_dir = %data_dir.display(), "listening on {address}");
    let node = tokio::select! {
        () = &mut stop_signal => return Ok(()),
        node = on_own_thread(start) => Arc::new(node?.with_context(|| format!("cannot start on {place}"))?),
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
    if tokio::time::timeout(STOPPING_PATIENCE, stop).await.is_err() {
        tracing::warn!("stopped without a handover, which loses nothing");
    }
    outcome
}

/// Waits for Kafka for as long as it takes.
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
            Err(error) if error.is_passing() => {
                tracing::warn!(%error, "cannot start yet");
                _ = progress.send_replace(Err(error.to_string()));
                std::thread::sleep(Duration::from_secs(1));
            }
            outcome => return outcome,
        }
    }
}

/// Unlike the runtime's own threads for blocking work, this one does not keep the process from ending.
async fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> anyhow::Result<T> {
    let (system, (done, outcome)) = (System::current(), oneshot::channel());
    std::thread::Builder::new().spawn(move || {
        System::set_current(system);
        _ = done.send(work());
    })?;
    outcome.await.context("a thread panicked")
}

/// Kafka clients and readers each take some, and the usual soft limit is far under the hard one.
fn allow_many_files() {
    if let Err(error) = rlimit::increase_nofile_limit(1 << 20) {
        tracing::warn!(%error, "cannot raise the limit of open files");
    }
}

fn start_logging(arguments: &Arguments) -> anyhow::Result<()> {
    // A bare word would be taken for a module's name, and silence everything.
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
