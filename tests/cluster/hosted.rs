//! Tests a broker that behaves as a hosted service: it takes OIDC tokens that soon expire, and refuses topic configs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::rig::program::NEVER_IDLE;
use crate::rig::{Cluster, PrivateBroker, TestPermit, assert_start_refused, rows_of_run};
use crate::support::{Scratch, eventually};

const SECRET: &str = "quiet-otter-51c2";
const TOKEN_SECONDS: u64 = 8;

fn unsigned_token() -> String {
    let expiry = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + TOKEN_SECONDS + 1;
    let part = |json: Value| BASE64_URL_SAFE_NO_PAD.encode(json.to_string());
    format!("{}.{}.", part(json!({ "alg": "none" })), part(json!({ "sub": "surmise", "exp": expiry })))
}

/// Starts an issuer on loopback. Returns its URL, and its count of the tokens that it has given.
fn start_issuer() -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    let issued = Arc::new(AtomicUsize::new(0));
    let count = issued.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map_while(Result::ok).map(BufReader::new) {
            let head =
                Vec::from_iter(stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
            let wanted = "grant_type=client_credentials&scope=kafka";
            let mut form = String::new();
            _ = stream.by_ref().take(wanted.len() as u64).read_to_string(&mut form);
            let login = format!("Basic {}", BASE64_STANDARD.encode(format!("node:{SECRET}")));
            let (status, body) = if form == wanted && head.iter().any(|line| line.ends_with(&login)) {
                // An answer need not say how long its token lasts.
                let seconds = count.fetch_add(1, Ordering::SeqCst).is_multiple_of(2).then_some(TOKEN_SECONDS);
                (200, json!({ "access_token": unsigned_token(), "expires_in": seconds }))
            } else {
                (401, json!({ "error": "invalid_client" }))
            };
            _ = write!(stream.get_mut(), "HTTP/1.0 {status} -\r\n\r\n{body}");
        }
    });
    (url, issued)
}

fn with_login(mut command: Command, issuer: &str, secret: &str) -> Command {
    for (key, value) in [
        ("SECURITY_PROTOCOL", "sasl_plaintext"),
        ("SASL_MECHANISM", "OAUTHBEARER"),
        ("SASL_OAUTHBEARER_METHOD", "oidc"),
        ("SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL", issuer),
        ("SASL_OAUTHBEARER_CLIENT_ID", "node"),
        ("SASL_OAUTHBEARER_CLIENT_SECRET", secret),
        ("SASL_OAUTHBEARER_SCOPE", "kafka"),
        ("SASL_OAUTHBEARER_EXTENSIONS", "logicalCluster=one,identityPoolId=two"),
    ] {
        command.env(format!("SURMISE_KAFKA_OPTION_{key}"), value);
    }
    command
}

#[test]
fn a_cluster_outlives_its_tokens_on_a_broker_that_refuses_topic_configs() {
    let permit = TestPermit::wait();
    let kafka = PrivateBroker::start_hosted();
    let (issuer, issued) = start_issuer();
    let mut cluster = Cluster::on(permit, kafka.broker.clone(), "--rows 2");
    let address = kafka.second_address().to_string();
    let command = |cluster: &Cluster, secret| with_login(cluster.command_via("node", &address), &issuer, secret);
    assert_start_refused(command(&cluster, "wrong"), "invalid_client");
    let name = std::mem::replace(&mut cluster.name, "closed".to_owned());
    assert_start_refused(command(&cluster, SECRET), "this account has used up its partitions");
    cluster.name = name;

    cluster.create_sources([2, 2]);
    cluster.start_as("node", command(&cluster, SECRET));
    cluster.await_settled();
    let (program, load) = cluster.put_under_load(NEVER_IDLE, 41);
    let before = issued.load(Ordering::SeqCst);
    eventually("the first tokens to expire", || (issued.load(Ordering::SeqCst) > before + 3).then_some(()));
    // A rescale uses clients that have been idle since their first token, and makes new ones.
    assert_eq!(cluster.nodes[0].send("PUT", "/v1/cluster/grid?rows=3", "").status, 202);
    cluster.nodes[0].await_grid(3, 1);
    cluster.await_latest_rows(&load);
    assert_eq!(cluster.nodes[0].metric("surmise_actor_restarts_total"), 0.0);
    let infer = Scratch::with(&[]).command(&["infer", "--kafka", &address, "--topic", &cluster.topic("orders")]);
    let inferred = with_login(infer, &issuer, SECRET).current_dir("/").output().unwrap();
    assert!(String::from_utf8_lossy(&inferred.stdout).contains("amount INT"), "{inferred:?}");
    cluster.finish_and_assert_rows(&rows_of_run(&program, &load.finish()));
    let logs = cluster.logs();
    assert!(logs.contains("sets the segments' sizes itself") && !logs.contains(SECRET) && !logs.contains("eyJ"));
}
