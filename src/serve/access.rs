//! Who may use the API: the file of tokens, which is read again when it changes, or else whoever reaches it.

use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use surmise_access::Tokens;
use surmise_api::Access;
use tokio::sync::watch;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// It is settled before the port is opened.
pub(super) fn settle(listen: &str, tokens_file: Option<&Path>, allows_none: bool) -> anyhow::Result<Access> {
    let Some(path) = tokens_file else {
        let mut addresses = listen.to_socket_addrs().with_context(|| format!("cannot listen on {listen}"))?;
        if !addresses.all(|address| address.ip().is_loopback()) {
            ensure!(
                allows_none,
                "{listen} is beyond loopback, and with no tokens whoever reaches it is an admin; \
                 make one with `surmise token` and set tokens_file, or set allow_no_tokens"
            );
            tracing::warn!(listen, "there are no tokens, so whoever reaches this address is an admin");
        }
        return Ok(Access::Open { takes_any_host: allows_none });
    };
    let unusable = || format!("cannot use the tokens in {}", path.display());
    let text = read(path).map_err(|cause| anyhow!("{cause}; `surmise token` makes the file")).with_context(unusable)?;
    let (sender, tokens) = watch::channel(Tokens::parse(&text).map_err(|cause| anyhow!(cause)).with_context(unusable)?);
    let path = path.to_owned();
    std::thread::Builder::new().spawn(move || follow(path, Ok(text), &sender))?;
    Ok(Access::ByToken(tokens))
}

fn read(path: &Path) -> Result<String, String> {
    let file = std::fs::File::open(path).map_err(|error| error.to_string())?;
    surmise_format::read_text(file).map_err(|error| error.to_string())
}

/// A slip in the file locks nobody out.
fn follow(path: PathBuf, mut known: Result<String, String>, tokens: &watch::Sender<Tokens>) {
    loop {
        std::thread::sleep(LOOK_INTERVAL);
        let text = read(&path);
        if text == known {
            continue;
        }
        match text.clone().and_then(|text| Tokens::parse(&text)) {
            Ok(new) => {
                tracing::info!(target: "audit", count = new.count(), "the tokens have changed");
                tokens.send_modify(|tokens| *tokens = new.following(tokens));
            }
            Err(cause) => tracing::error!(file = %path.display(), cause, "the tokens stay as they were"),
        }
        known = text;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beyond_loopback_it_takes_tokens_or_leave() {
        let is_allowed = |(listen, allows_none)| settle(listen, None, allows_none).is_ok();
        let cases =
            [("127.0.0.1:1", false), ("[::1]:1", false), ("0.0.0.0:1", true), ("0.0.0.0:1", false), ("[::]:1", false)];
        assert_eq!(cases.map(is_allowed), [true, true, true, false, false]);
    }
}
