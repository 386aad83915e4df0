//! The tokens of an admin and of two subscribers, and the ways in which the subscriber `a` offends in the tests of
//! isolation. Each offence has its own stream, and `b` reads the stream `pings`.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Scratch, Server, eventually};

pub(crate) struct TwoTeams {
    pub(crate) scratch: Scratch,
    admin: String,
    pub(crate) a: String,
    pub(crate) b: String,
    pings: AtomicUsize,
}

impl TwoTeams {
    pub(crate) fn new() -> Self {
        let scratch = Scratch::with(&[]);
        let issue = |name, role: &[&str]| {
            scratch.run(&[&["token", name, "--file", "tokens.toml", "--role"], role].concat()).stdout.trim().to_owned()
        };
        let [a, b] = ["a", "b"].map(|name| issue(name, &["subscriber", "--streams", "*"]));
        Self { admin: issue("ops", &["admin"]), a, b, scratch, pings: 0.into() }
    }

    /// The flag that gives a server these tokens.
    pub(crate) fn flag(&self) -> String {
        format!("--tokens-file={}", self.scratch.join("tokens.toml").display())
    }

    /// Makes the server's client the admin.
    pub(crate) fn sign_in(&self, server: &Server) {
        server.token.get_or_init(|| self.admin.clone());
    }

    /// Creates the streams, on topics with this prefix, and the filter of `b`.
    pub(crate) fn set_up(&self, server: &Server, prefix: &str) {
        self.sign_in(server);
        server.create(&format!(
            "CREATE STREAM pings (n INT) WITH (topic = '{prefix}pings');
             CREATE STREAM logs (ts TIMESTAMP FORMAT 'epoch_ms', k INT, line TEXT)
             WITH (topic = '{prefix}logs', lateness = 0s, idle = 100ms);"
        ));
        Self::create(server, &self.b, "pong", "SELECT n FROM pings");
    }

    #[track_caller]
    pub(crate) fn create(server: &Server, token: &str, name: &str, query: &str) {
        let reply = server.send_as(token, "POST", "/v1/statements", &format!("CREATE SUBSCRIPTION {name} AS {query}"));
        assert_eq!(reply.status, 201, "{}", reply.text);
    }

    /// Events of `logs` with these keys, a millisecond apart, whose lines have about this many bytes.
    pub(crate) fn logs(keys: std::ops::Range<usize>, bytes: usize) -> String {
        let line = "x".repeat(bytes);
        keys.map(|k| format!("{{\"ts\":{},\"k\":{k},\"line\":\"{k}{line}\"}}\n", 1_767_600_000_000 + k)).collect()
    }

    /// Compares each event with every earlier one, and gives no row.
    pub(crate) const SLOW: &str = "SELECT y.k FROM logs x THEN logs y WHERE ABS(k - x.k) > 1000000000 WITHIN 1h";
    /// Keeps a partial match, with two lines, for each pair of events.
    pub(crate) const GREEDY: &str = "SELECT x.k FROM logs x THEN ANY logs y
        THEN logs z WHERE line = x.line AND line > y.line WITHIN 1h EMIT ALL";
    /// Gives the last 100 lines for each event.
    pub(crate) const FLOOD: &str = "SELECT LIST(line) AS lines FROM logs WINDOW ROWS(100)";

    /// Asserts that one more ping gives `b` exactly one more row.
    #[track_caller]
    pub(crate) fn assert_b_is_served(&self, server: &Server) {
        let count = self.pings.fetch_add(1, Ordering::Relaxed) + 1;
        server.publish("pings", &format!("{{\"n\":{count}}}"));
        assert_eq!(server.await_rows("pong", count).len(), count);
    }

    /// Waits until the statement is suspended, and returns the reason.
    #[track_caller]
    pub(crate) fn await_suspension(server: &Server, name: &str) -> String {
        eventually(&format!("{name} to be suspended"), || {
            server.get(&format!("/v1/statements/{name}")).json["reason"].as_str().map(str::to_owned)
        })
    }
}
