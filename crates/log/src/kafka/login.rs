//! Keeps all of a process's Kafka clients supplied with one `OAUTHBEARER` token.
//!
//! librdkafka asks each client for a token of its own, through a queue that an idle client never polls. So a thread here
//! gets the tokens, and hands each to every client.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rdkafka::bindings::{rd_kafka_oauthbearer_set_token, rd_kafka_t};
use surmise_login::{LoginError, Token, TokenSource};

use super::ffi::Message;
use super::threads::spawn;
use crate::LogError;

const MIN_REFRESH_DELAY: Duration = Duration::from_secs(1);
/// A token that could not be renewed is tried again at least this often.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);

pub(super) struct Login {
    source: TokenSource,
    state: Mutex<State>,
}

struct State {
    token: Token,
    /// The addresses of the live clients.
    clients: BTreeSet<usize>,
}

/// A client gets each new token until this is dropped, which must be before the client is.
pub(super) struct Subscription(Arc<Login>, usize);

impl Drop for Subscription {
    fn drop(&mut self) {
        self.0.state.lock().clients.remove(&self.1);
    }
}

impl From<LoginError> for LogError {
    fn from(error: LoginError) -> Self {
        match error {
            LoginError::Refused(cause) => Self::Settings(format!("cannot log in to Kafka: {cause}")),
            LoginError::Unavailable(cause) => Self::Unavailable(cause),
        }
    }
}

impl Login {
    /// Takes the login's options out of librdkafka's, and gets the first token. `None` if the login needs no tokens.
    pub(super) fn start(options: &mut Vec<(String, String)>, brokers: &str) -> Result<Option<Arc<Self>>, LogError> {
        let Some(source) = TokenSource::take_from(options, brokers)? else { return Ok(None) };
        let token = source.fetch()?;
        let delay = refresh_delay(&token);
        let login = Arc::new(Self { source, state: Mutex::new(State { token, clients: BTreeSet::new() }) });
        let weak = Arc::downgrade(&login);
        spawn("kafka-login", move || refresh_while_used(&weak, delay))?;
        Ok(Some(login))
    }

    /// The caller must drop the result before it destroys the client.
    pub(super) fn subscribe(self: &Arc<Self>, client: *mut rd_kafka_t) -> Result<Subscription, LogError> {
        let mut state = self.state.lock();
        self.hand_over(&state.token, client)?;
        state.clients.insert(client.expose_provenance());
        Ok(Subscription(self.clone(), client.addr()))
    }

    /// Returns how long the new token will do.
    fn refresh(&self) -> Result<Duration, LogError> {
        let token = self.source.fetch()?;
        let state = &mut *self.state.lock();
        state.token = token;
        for &client in &state.clients {
            self.hand_over(&state.token, std::ptr::with_exposed_provenance_mut(client))?;
        }
        Ok(refresh_delay(&state.token))
    }

    #[expect(unsafe_code, reason = "rdkafka sets a token only from a poll, and never with extensions")]
    fn hand_over(&self, token: &Token, client: *mut rd_kafka_t) -> Result<(), LogError> {
        let Ok(lifetime) = token.expires_at.duration_since(SystemTime::now()) else {
            return Err(LogError::Unavailable("the token for Kafka has expired, and no new one has come".to_owned()));
        };
        let refused = |cause| LogError::Settings(format!("the token for Kafka cannot be used: {cause}"));
        let text = |text: &String| CString::new(text.as_str()).map_err(|_| refused("it has a null character".into()));
        let extensions = self.source.extensions.iter().flat_map(|(name, value)| [name, value]).map(text);
        let (value, extensions) = (text(&token.value)?, extensions.collect::<Result<Vec<_>, _>>()?);
        let mut extensions = Vec::from_iter(extensions.iter().map(|text| text.as_ptr()));
        let mut message = Message::default();
        // SAFETY: the client lives, since it is either being subscribed or listed under the lock. librdkafka copies the
        // strings, which outlive the call.
        let code = unsafe {
            rd_kafka_oauthbearer_set_token(
                client,
                value.as_ptr(),
                rdkafka::util::current_time_millis() + lifetime.as_millis() as i64,
                c"surmise".as_ptr(),
                extensions.as_mut_ptr(),
                extensions.len(),
                message.as_mut_ptr(),
                Message::CAPACITY,
            )
        };
        if code as i32 == 0 { Ok(()) } else { Err(refused(message.to_string())) }
    }
}

/// A token is renewed halfway through its life, which leaves time for an outage of its issuer.
fn refresh_delay(token: &Token) -> Duration {
    (token.expires_at.duration_since(SystemTime::now()).unwrap_or_default() / 2).max(MIN_REFRESH_DELAY)
}

fn refresh_while_used(login: &Weak<Login>, mut delay: Duration) {
    loop {
        std::thread::sleep(delay);
        let Some(login) = login.upgrade() else { return };
        delay = login.refresh().unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot renew the token for Kafka");
            refresh_delay(&login.state.lock().token).min(MAX_RETRY_DELAY)
        });
    }
}
