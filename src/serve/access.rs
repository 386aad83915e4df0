//! Sets up the API's access control: a file of tokens, which is reloaded when it changes, or else open access.

use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use surmise_access::Tokens;
use surmise_api::Access;
use tokio::sync::watch;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// Loads the tokens and starts a thread that watches their file. With no file, refuses an address beyond loopback
/// unless `allow_no_tokens` is set. This runs before the port is opened.
pub(super) fn configure(listen: &str, tokens_file: Option<&Path>, allow_no_tokens: bool) -> anyhow::Result<Access> {
    let Some(path) = tokens_file else {
        let mut addresses = listen.to_socket_addrs().with_context(|| format!("cannot listen on {listen}"))?;
        if !addresses.all(|address| address.ip().is_loopback()) {
            ensure!(
                allow_no_tokens,
                "{listen} is beyond loopback, and with no tokens whoever reaches it is an admin; \
                 make one with `surmise token` and set tokens_file, or set allow_no_tokens"
            );
            tracing::warn!(listen, "there are no tokens, so whoever reaches this address is an admin");
        }
        return Ok(Access::Open { allows_any_host: allow_no_tokens });
    };
    let unusable = || format!("cannot use the tokens in {}", path.display());
    let text = read(path).map_err(|cause| anyhow!("{cause}; `surmise token` makes the file")).with_context(unusable)?;
    let (sender, tokens) = watch::channel(Tokens::parse(&text).map_err(|cause| anyhow!(cause)).with_context(unusable)?);
    let path = path.to_owned();
    std::thread::Builder::new().spawn(move || reload_on_change(path, Ok(text), &sender))?;
    Ok(Access::ByToken(tokens))
}

fn read(path: &Path) -> Result<String, String> {
    let file = std::fs::File::open(path).map_err(|error| error.to_string())?;
    surmise_format::read_text(file).map_err(|error| error.to_string())
}

/// Polls the file for ever, and publishes each valid new version. After an invalid one the previous tokens stay in
/// force, so that a mistake locks nobody out. `last_read` is the text or the error of the previous read.
fn reload_on_change(path: PathBuf, mut last_read: Result<String, String>, tokens: &watch::Sender<Tokens>) {
    loop {
        std::thread::sleep(RELOAD_INTERVAL);
        let text = read(&path);
        if text == last_read {
            continue;
        }
        match text.clone().and_then(|text| Tokens::parse(&text)) {
            Ok(new) => {
                tracing::info!(target: "audit", count = new.count(), "the tokens have changed");
                tokens.send_modify(|tokens| *tokens = new.with_history_of(tokens));
            }
            Err(cause) => tracing::error!(file = %path.display(), cause, "the tokens stay as they were"),
        }
        last_read = text;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_beyond_loopback_needs_tokens_or_allow_no_tokens() {
        let is_allowed = |(listen, allow_no_tokens)| configure(listen, None, allow_no_tokens).is_ok();
        let cases =
            [("127.0.0.1:1", false), ("[::1]:1", false), ("0.0.0.0:1", true), ("0.0.0.0:1", false), ("[::]:1", false)];
        assert_eq!(cases.map(is_allowed), [true, true, true, false, false]);
    }
}
