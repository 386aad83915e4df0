//! `surmise serve`: a node on the embedded log, behind the HTTP API.

mod demo;
mod settings;

use std::io;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use surmise_log::EmbeddedLog;
use surmise_node::{Node, NodeError};
use tracing_subscriber::EnvFilter;

use crate::failure::{Failure, wants_colour};
use settings::LogFormat;
pub(crate) use settings::{Arguments, with_config_file};

const USUAL_DATA_DIR: &str = "surmise-data";

pub(crate) fn serve(arguments: &Arguments) -> Result<(), Failure> {
    start_logging(arguments).map_err(Failure::Refused)?;
    let scratch = (arguments.demo && arguments.data_dir.is_none())
        .then(|| tempfile::tempdir().context("cannot make a directory for the demo"));
    let scratch = scratch.transpose().map_err(Failure::Incomplete)?;
    let directory = arguments
        .data_dir
        .as_deref()
        .or(scratch.as_ref().map(|scratch| scratch.path()))
        .unwrap_or(Path::new(USUAL_DATA_DIR));
    actix::System::new().block_on(run(arguments, directory)).map_err(|error| match error.downcast_ref() {
        Some(NodeError::OtherGrid(_)) => Failure::Refused(error),
        _ => Failure::Incomplete(error),
    })
}

async fn run(arguments: &Arguments, directory: &Path) -> anyhow::Result<()> {
    let stop_signal = stop_signal()?;
    // A second node on the same settings should hear of the directory, which matters more than the port.
    let log = EmbeddedLog::open(directory)?;
    let listener =
        TcpListener::bind(&arguments.listen).with_context(|| format!("cannot listen on {}", arguments.listen))?;
    let address = listener.local_addr()?;
    if !address.ip().is_loopback() {
        tracing::warn!(%address, "the API has no access control, and this address is not loopback");
    }
    let node = Node::start(Arc::new(log), arguments.node_settings())
        .with_context(|| format!("cannot start on {}", directory.display()))?;
    let node = Arc::new(node);
    let server = surmise_api::serve(node.clone(), listener, arguments.max_body_bytes.as_u64() as usize)?;
    let (handle, mut server) = (server.handle(), actix::spawn(server));
    tracing::info!(data_dir = %directory.display(), "listening on http://{address}");
    let outcome = tokio::select! {
        () = stop_signal => Ok(()),
        outcome = demo::run(&node, address), if arguments.demo => outcome,
        outcome = &mut server => Err(anyhow!("the HTTP server ended: {outcome:?}")),
    };
    tracing::info!("stopping");
    node.begin_stopping();
    handle.stop(true).await;
    node.stop().await;
    outcome
}

/// Listens from now on, so that a signal during start-up is not fatal.
#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}

fn start_logging(arguments: &Arguments) -> anyhow::Result<()> {
    // A bare word would be taken for a module's name, and silence everything.
    for bare in arguments.log.split(',').filter(|directive| !directive.contains('=')) {
        bare.parse::<tracing::level_filters::LevelFilter>().with_context(|| format!("the setting log has `{bare}`"))?;
    }
    let filter = EnvFilter::try_new(format!("actix_server=warn,{}", arguments.log))
        .context("the setting log is not a filter")?;
    let logger = tracing_subscriber::fmt().log_internal_errors(false).with_env_filter(filter).with_writer(io::stderr);
    match arguments.log_format {
        LogFormat::Text => logger.with_target(false).with_ansi(wants_colour()).init(),
        LogFormat::Json => logger.json().init(),
    }
    Ok(())
}
