//! Tests tokens, roles and their scopes of streams, and the protection of a node that has no tokens.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};

use serde_json::{Value, json};

use crate::support::{Reply, Scratch, Server, eventually};

const STREAMS: &str = "
    CREATE STREAM shop_orders (ts TIMESTAMP FORMAT 'epoch_s', n INT) WITH (idle = NEVER, lateness = 1s);
    CREATE STREAM payroll (ts TIMESTAMP FORMAT 'epoch_s', n INT);
    CREATE MODEL shop_model AS FROM shop_orders PARTITION BY n VARIABLE v (a, b)
    RULES (IF PREV(v) IS a THEN (a = 0.9, b = 0.1), ELSE (a = 0.5, b = 0.5)) LEARN WEIGHT 1 SHARED PREDICT v;";

/// A server with the statements of `STREAMS`, and a token for each role.
struct Teams {
    scratch: Scratch,
    server: Server,
    admin: String,
    /// A publisher whose scope is `shop_*`.
    publisher: String,
    /// A subscriber whose scope is `shop_*`.
    subscriber: String,
    /// A second subscriber, whose scope is every stream.
    other_subscriber: String,
}

/// Runs `surmise token` with these arguments, and returns the new token.
fn issue_token(scratch: &Scratch, arguments: &str) -> String {
    let done = scratch.run(&Vec::from_iter(["token"].into_iter().chain(arguments.split(' '))));
    assert_eq!(done.status, Some(0), "{}", done.stderr);
    done.stdout.trim().to_owned()
}

fn start_teams(flags: &[&str]) -> Teams {
    let scratch = Scratch::with(&[]);
    let [admin, publisher, subscriber, other_subscriber] = [
        "ops --role admin",
        "till --role publisher --streams Shop_*",
        "alerts --role subscriber --streams shop_* --max-statements 3",
        "audit --role subscriber --streams *",
    ]
    .map(|arguments| issue_token(&scratch, arguments));
    let server = Server::start(&scratch, &[&["--tokens-file", "tokens.toml", "--log", "debug"], flags].concat());
    assert_eq!(server.send_as(&admin, "POST", "/v1/statements", STREAMS).status, 201);
    Teams { scratch, server, admin, publisher, subscriber, other_subscriber }
}

impl Teams {
    fn create(&self, token: &str, text: &str) -> Reply {
        self.server.send_as(token, "POST", "/v1/statements", text)
    }

    fn get(&self, token: &str, path: &str) -> Reply {
        self.server.send_as(token, "GET", path, "")
    }
}

#[test]
fn every_route_answers_every_role_as_it_should() {
    const OWN: &str = "CREATE SUBSCRIPTION mine AS SELECT n FROM shop_orders";
    // Each line has a method, a route, the name to put in it, a body, and the statuses for a publisher, the subscriber
    // who owns `mine`, another subscriber and an admin.
    let table = [
        ("POST", "/v1/statements", "", OWN, [403, 201, 409, 201]),
        ("GET", "/v1/statements", "", "", [200, 200, 200, 200]),
        ("GET", "/v1/statements/{name}", "shop_orders", "", [200, 200, 200, 200]),
        ("GET", "/v1/statements/{name}", "payroll", "", [404, 404, 200, 200]),
        ("GET", "/v1/statements/{name}", "mine", "", [404, 200, 404, 200]),
        ("DELETE", "/v1/statements/{name}", "mine", "", [403, 204, 404, 204]),
        ("DELETE", "/v1/statements/{name}", "shop_orders", "", [403, 403, 403, 409]),
        ("POST", "/v1/statements/{name}/pause", "mine", "", [403, 204, 404, 204]),
        ("POST", "/v1/statements/{name}/resume", "mine", "", [403, 204, 404, 204]),
        ("POST", "/v1/statements/{name}/resume", "shop_model", "", [403, 403, 403, 204]),
        ("POST", "/v1/statements/{name}/rebuild?from=1h", "mine", "", [403, 200, 404, 200]),
        ("POST", "/v1/statements/{name}/rebuild?from=1h", "shop_pay", "", [403, 403, 403, 200]),
        ("DELETE", "/v1/streams/{name}/entries?n=1", "shop_orders", "", [202, 403, 403, 202]),
        ("DELETE", "/v1/streams/{name}/entries?n=1", "payroll", "", [404, 403, 403, 202]),
        ("POST", "/v1/streams/{name}/events", "shop_orders", r#"{"ts":1}"#, [202, 403, 403, 202]),
        ("POST", "/v1/streams/{name}/events", "payroll", r#"{"ts":1}"#, [404, 403, 403, 202]),
        ("GET", "/v1/streams/{name}/events", "shop_orders", "", [403, 200, 200, 200]),
        ("GET", "/v1/streams/{name}/events", "payroll", "", [403, 404, 200, 200]),
        ("GET", "/v1/streams/{name}/events", "mine", "", [403, 200, 404, 200]),
        ("GET", "/v1/streams/{name}/edge", "shop_orders", "", [200, 403, 403, 200]),
        ("GET", "/v1/streams/{name}/filters", "shop_orders", "", [200, 403, 403, 200]),
        ("GET", "/v1/streams/{name}/filters", "payroll", "", [404, 403, 403, 200]),
        ("GET", "/v1/models/{name}", "shop_model", "", [403, 200, 200, 200]),
        ("GET", "/v1/dead-letters", "", "", [200, 200, 200, 200]),
        ("POST", "/v1/dead-letters/replay?stream={name}", "shop_orders", "", [200, 403, 403, 200]),
        ("POST", "/v1/dead-letters/replay?stream={name}", "payroll", "", [404, 404, 403, 200]),
        ("POST", "/v1/statements?dry_run=true", "", OWN, [403, 200, 409, 200]),
        (
            "POST",
            "/v1/trials",
            "",
            r#"{"statements":"CREATE SUBSCRIPTION t AS SELECT n FROM payroll"}"#,
            [403, 400, 200, 200],
        ),
        ("POST", "/v1/trials", "", r#"{"statements":"CREATE STREAM t (n INT)"}"#, [403, 403, 403, 200]),
        ("GET", "/v1/statements?reads={name}", "payroll", "", [404, 404, 200, 200]),
        ("GET", "/v1/statements/{name}/steps", "mine", "", [403, 200, 404, 200]),
        ("GET", "/v1/statements/{name}/steps", "shop_pay", "", [403, 403, 200, 200]),
        ("GET", "/v1/streams/{name}/events/{id}/lineage", "mine", "", [403, 400, 404, 400]),
        ("GET", "/v1/streams/{name}/events/{id}/lineage", "shop_pay", "", [403, 403, 400, 400]),
        ("GET", "/v1/graph", "", "", [200, 200, 200, 200]),
        ("GET", "/v1/cluster", "", "", [403, 403, 403, 200]),
        ("PUT", "/v1/cluster/grid?columns=1", "", "", [403, 403, 403, 202]),
        ("DELETE", "/v1/cluster/grid", "", "", [403, 403, 403, 204]),
        ("GET", "/v1/capacity", "", "", [403, 403, 403, 200]),
        ("GET", "/v1/usage", "", "", [403, 200, 200, 200]),
    ];
    let teams = start_teams(&[]);
    let Teams { server, admin, publisher, subscriber, other_subscriber, .. } = &teams;
    assert_eq!(teams.create(admin, "CREATE SUBSCRIPTION shop_pay AS SELECT n FROM payroll").status, 201);
    assert!(!teams.get(subscriber, "/v1/graph").text.contains("payroll"));
    for (method, route, name, body, statuses) in table {
        let path = route.replace("{name}", name).replace("{id}", "7");
        let found = [publisher, subscriber, other_subscriber, admin].map(|token| {
            assert_eq!(teams.create(subscriber, OWN).status, 201);
            assert_eq!(server.send_as(admin, "POST", "/v1/statements/mine/resume", "").status, 204);
            server.send_as(token, method, &path, body).status
        });
        assert_eq!(found, statuses, "{method} {path}");
        server.send(method, &path, body).assert_refused(401, "needs a token");
        server.send_as(&admin[..20], method, &path.replacen('v', "%76", 1), body).assert_refused(401, "does not know");
    }
    let open = ["/metrics", "/healthz", "/readyz", "/openapi.json", "/"];
    assert_eq!(open.map(|path| server.get(path).status), [200; 5]);
    let tried =
        BTreeSet::from_iter(table.map(|(method, route, ..)| (method.to_lowercase(), route.split('?').next().unwrap())));
    for (path, methods) in server.get("/openapi.json").json["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            assert!(
                open.contains(&&**path) || tried.contains(&(method.clone(), path)),
                "{method} {path} is not in the table"
            );
        }
    }

    let log = server.log();
    let file = fs::read_to_string(teams.scratch.join("tokens.toml")).unwrap();
    assert!(
        [admin, publisher, subscriber]
            .iter()
            .all(|token| !log.contains(&token[8..20]) && !file.contains(&token[8..20]))
    );
    for change in
        [r#"by="alerts" action="create" statements=["mine"]"#, r#"by="ops" action="delete" statements=["mine"]"#]
    {
        assert!(log.contains(change), "{change}");
    }
}

#[test]
fn a_subscriber_reaches_nothing_beyond_its_scope() {
    let teams = start_teams(&["--topic-prefixes", "out.,alerts-"]);
    let subscriber = &teams.subscriber;
    let other_subscriber = &teams.other_subscriber;
    assert_eq!(teams.create(other_subscriber, "CREATE SUBSCRIPTION shop_spy AS SELECT n FROM payroll").status, 201);
    for (text, status, cause) in [
        ("SUBSCRIPTION a AS SELECT n FROM payroll", 400, "no stream `payroll`"),
        ("SUBSCRIPTION a AS SELECT n FROM shop_spy", 400, "no stream `shop_spy`"),
        ("SUBSCRIPTION a AS SELECT n FROM payroll START FROM EARLIEST", 400, "no stream `payroll`"),
        ("MODEL a AS FROM shop_orders LOOKUP payroll p ON n VARIABLE v (a) PREDICT v", 400, "no stream `payroll`"),
        ("STREAM a (n INT) WITH (topic = 'payroll')", 403, "only an admin"),
        ("OR REPLACE SUBSCRIPTION shop_spy AS SELECT n FROM shop_orders", 409, "taken by someone else"),
        ("OR REPLACE SUBSCRIPTION shop_model AS SELECT n FROM shop_orders", 409, "taken by someone else"),
        ("SUBSCRIPTION a AS SELECT n FROM shop_orders INTO TOPIC 'payroll'", 403, "must begin with out. or alerts-"),
        ("SUBSCRIPTION a AS SELECT n FROM shop_orders INTO WEBHOOK 'http://127.0.0.1:1/'", 403, "webhook_hosts"),
    ] {
        teams.create(subscriber, &format!("CREATE {text}")).assert_refused(status, cause);
    }
    let hints = [
        teams.create(subscriber, "CREATE SUBSCRIPTION a AS SELECT n FROM payrol"),
        teams.get(subscriber, "/v1/statements/payrol"),
    ];
    assert!(hints.iter().all(|reply| !reply.text.contains("payroll")), "{hints:?}");

    let own = "CREATE SUBSCRIPTION a AS SELECT n FROM shop_orders START FROM EARLIEST INTO TOPIC 'out.a';
               CREATE SUBSCRIPTION b AS SELECT n FROM a; CREATE SUBSCRIPTION c AS SELECT n FROM a";
    assert_eq!(teams.create(subscriber, own).status, 201);
    teams.create(subscriber, "CREATE SUBSCRIPTION d AS SELECT n FROM a").assert_refused(403, "the limit is 3");
    let listing = teams.get(subscriber, "/v1/statements").json;
    let names: Vec<_> = listing["statements"].as_array().unwrap().iter().map(|statement| &statement["name"]).collect();
    assert_eq!(json!([names, listing["total"]]), json!([["shop_orders", "shop_model", "a", "b", "c"], 5]));

    for stream in ["shop_orders", "payroll"] {
        teams.server.send_as(&teams.admin, "POST", &format!("/v1/streams/{stream}/events"), "{}");
    }
    let letters = |token: &String| teams.get(token, "/v1/dead-letters").json["events"].as_array().map(Vec::len);
    assert_eq!([&teams.admin, &teams.publisher, subscriber, other_subscriber].map(letters), [2, 1, 0, 0].map(Some));
}

#[test]
fn a_subscriber_cannot_use_an_admins_rights_or_hold_up_others() {
    let flags =
        ["--topic-prefixes", "out.{name}.", "--webhook-hosts", "127.0.0.1:*", "--webhook-key-file", "tokens.toml"];
    let teams = start_teams(&flags);
    let Teams { admin, subscriber, other_subscriber, server, .. } = &teams;
    let big = |rest: &str| format!("CREATE OR REPLACE SUBSCRIPTION big AS SELECT n FROM {rest}");
    teams.create(subscriber, &big("shop_orders INTO TOPIC 'out.audit.x'")).assert_refused(403, "with out.alerts.");
    assert_eq!(teams.create(subscriber, &big("shop_orders INTO TOPIC 'out.alerts.x'")).status, 201);
    for rest in ["payroll", "shop_orders INTO WEBHOOK 'http://127.0.0.1:1/'"] {
        teams.create(admin, &big(rest)).assert_refused(409, "belongs to `alerts`");
    }
    assert!(teams.create(admin, &big("shop_orders WHERE n > 5")).text.contains("still belongs to `alerts`"));
    assert_eq!(teams.create(admin, "CREATE SUBSCRIPTION inquiry AS SELECT n FROM big").status, 201);
    server.send_as(subscriber, "DELETE", "/v1/statements/big", "").assert_refused(409, "read by an admin's statement");

    let hook = |n| format!("CREATE SUBSCRIPTION h{n} AS SELECT n FROM payroll INTO WEBHOOK 'http://127.0.0.1:1/';");
    teams.create(other_subscriber, &String::from_iter((0..1_001).map(hook))).assert_refused(403, "too many webhooks");
}

#[test]
fn tokens_are_reloaded_while_the_server_runs_and_owners_survive_a_restart() {
    let mut teams = start_teams(&[]);
    assert_eq!(teams.create(&teams.subscriber, "CREATE SUBSCRIPTION mine AS SELECT n FROM shop_orders").status, 201);
    drop(teams.server);
    teams.server = Server::start(&teams.scratch, &["--tokens-file", "tokens.toml"]);
    let mut stream = std::net::TcpStream::connect(teams.server.url.trim_start_matches("http://")).unwrap();
    let request =
        "GET /v1/streams/mine/events HTTP/1.1\r\nHost: x\r\nAccept: text/event-stream\r\nAuthorization: Bearer";
    write!(stream, "{request} {}\r\n\r\n", teams.subscriber).unwrap();
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    assert_eq!(lines.next().as_deref(), Some("HTTP/1.1 200 OK"));

    let file = teams.scratch.join("tokens.toml");
    let known = |token| teams.get(token, "/v1/statements").status == 200;
    fs::write(&file, &teams.admin).unwrap();
    eventually("the invalid file to be noticed", || teams.server.log().contains("stay as they were").then_some(()));
    assert!(known(&teams.admin) && !teams.server.log().contains(&teams.admin));

    fs::write(&file, "").unwrap();
    eventually("the empty file to be noticed", || teams.server.log().contains("has no token").then_some(()));
    assert!(known(&teams.admin));

    let narrower = issue_token(&teams.scratch, "alerts --role subscriber --streams payroll");
    eventually("the new token", || (teams.get(&narrower, "/v1/statements").status == 200).then_some(()));
    assert!(!known(&teams.subscriber) && lines.any(|line| line.contains("has been changed or removed")));
    teams.get(&narrower, "/v1/streams/mine/events").assert_refused(403, "reads `shop_orders`");
    for text in ["SUBSCRIPTION copy AS SELECT n FROM mine", "OR REPLACE SUBSCRIPTION mine AS SELECT n FROM payroll"] {
        teams.create(&narrower, &format!("CREATE {text}")).assert_refused(403, "can only be deleted");
    }
    teams.scratch.run(&["token", "alerts", "--role", "admin"]).assert_exit(2, "has the role subscriber");
    assert_eq!(teams.server.send_as(&narrower, "DELETE", "/v1/statements/mine", "").status, 204);
}

#[test]
fn wrong_tokens_and_settings_are_refused() {
    let scratch = Scratch::with(&[("empty", ""), ("later", "format = 2"), ("short", "abc")]);
    for (arguments, cause) in [
        ("token a --role subscriber", "must list its streams"),
        ("token a --role admin --streams s", "lists none"),
        ("token a --role publisher --streams a*b", "the start of one and then *"),
        ("token a\"b --role admin", "a name is"),
        ("token a --role admin --file later", "it has format 2"),
        ("serve --tokens-file missing", "`surmise token` makes the file"),
        ("serve --tokens-file empty", "has no token"),
        ("serve --tls-key short", "set together"),
        ("serve --tls-key short --tls-certificate short", "cannot use short as a certificate"),
        ("serve --webhook-hosts 127.0.0.1", "needs webhook_key_file"),
        ("serve --webhook-hosts 127.0.0.1 --webhook-key-file short", "32 to 4,096 bytes"),
        ("serve --webhook-hosts http://127.0.0.1/", "is not a host"),
    ] {
        scratch.run(&Vec::from_iter(arguments.split(' '))).assert_exit(2, cause);
    }
}

#[test]
fn with_no_tokens_another_sites_page_is_refused() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    let create =
        |headers: &[(&str, &str)]| server.try_send("POST", "/v1/statements", headers, STREAMS.as_bytes()).unwrap();
    for origin in ["https://site.example", "null", "http://127.0.0.1:1"] {
        create(&[("Origin", origin)]).assert_refused(403, "another origin");
    }
    create(&[("Origin", "http://site.example:7878"), ("Host", "site.example:7878")])
        .assert_refused(403, "only to localhost");
    assert_eq!(server.get("/v1/statements").json["total"], Value::from(0));
    assert_eq!([create(&[("Origin", &server.url)]).status, create(&[("Host", "localhost:7878")]).status], [201; 2]);
}

#[test]
fn a_publisher_is_not_told_the_names_of_the_statements_that_lost_its_event() {
    let teams = start_teams(&[]);
    teams.server.send_as(&teams.publisher, "POST", "/v1/streams/shop_orders/events", r#"{"ts":1,"n":"bad"}"#);
    let lost_by = |token| {
        let letter = &teams.get(token, "/v1/dead-letters").json["events"][0];
        json!([letter["lost_by"], letter["lost_by_count"]])
    };
    assert_eq!([lost_by(&teams.admin), lost_by(&teams.publisher)], [json!([["shop_model"], 1]), json!([[], 1])]);
}
