//! Listens for the signals that ask a command to stop: SIGINT and SIGTERM, or Ctrl-C outside Unix.

use std::io;

/// Returns a future that completes on a stop signal. The handlers are installed at once, so that a signal during
/// start-up does not kill the process. It must be called inside a Tokio runtime.
#[cfg(unix)]
pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

#[cfg(not(unix))]
pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}

/// Runs `callback` on a new thread at the first stop signal. This is for commands that have no async runtime.
pub(crate) fn on_stop_signal(callback: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let signal = {
        let _runtime_guard = runtime.enter();
        stop_signal()?
    };
    std::thread::spawn(move || {
        runtime.block_on(signal);
        callback();
    });
    Ok(())
}
