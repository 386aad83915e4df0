//! Tests HTTPS between a node and two kinds of client: an edge, and another node's webhook.

use std::fs::{self, File};
use std::process::Command;

use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Name};

use crate::support::{Finished, Scratch, Server, eventually, with_system_authority};

const STREAM: &str = "CREATE STREAM s (n INT)";

/// Writes a self-signed certificate for 127.0.0.1 to the file `certificate`, and its private key to `key`.
fn write_certificate(scratch: &Scratch) -> anyhow::Result<()> {
    let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?)?;
    let mut name = X509Name::builder()?;
    let mut certificate = X509::builder()?;
    name.append_entry_by_nid(Nid::COMMONNAME, "test")?;
    let name = name.build();
    certificate.set_version(2)?;
    certificate.set_subject_name(&name)?;
    certificate.set_issuer_name(&name)?;
    certificate.set_pubkey(&key)?;
    certificate.set_not_before(&*Asn1Time::from_unix(0)?)?;
    certificate.set_not_after(&*Asn1Time::days_from_now(1)?)?;
    certificate.append_extension(
        SubjectAlternativeName::new().ip("127.0.0.1").build(&certificate.x509v3_context(None, None))?,
    )?;
    certificate.sign(&key, MessageDigest::sha256())?;
    fs::write(scratch.join("certificate"), certificate.build().to_pem()?)?;
    Ok(fs::write(scratch.join("key"), key.private_key_to_pem_pkcs8()?)?)
}

fn serve(scratch: &Scratch, flags: &str) -> Command {
    scratch.command(&Vec::from_iter("serve --listen 127.0.0.1:0".split(' ').chain(flags.split(' '))))
}

/// Starts a node that serves HTTPS and has the stream `s`. Also returns a publisher's token for it.
fn start_secure() -> (Scratch, Server, String) {
    let scratch = Scratch::with(&[("events", "{\"n\":1}"), ("webhook.key", &"k".repeat(32))]);
    write_certificate(&scratch).unwrap();
    let plain = Server::start(&scratch, &[]);
    plain.create(STREAM);
    assert_eq!(plain.stop(), Some(0));
    let token = scratch.run(&["token", "sensor", "--role", "publisher", "--streams", "s"]).stdout;
    let command =
        serve(&scratch, "--data-dir data --tls-certificate certificate --tls-key key --tokens-file tokens.toml");
    let secure = Server::listening(command, scratch.join("secure.log"));
    (scratch, secure, token)
}

/// The command for a node that may send webhooks to loopback.
fn sender(scratch: &Scratch, data_dir: &str) -> Command {
    serve(scratch, &format!("--data-dir {data_dir} --webhook-hosts 127.0.0.1:* --webhook-key-file webhook.key"))
}

/// Points a webhook of `sender` at `secure`, and returns why it fails. A webhook that gets through the handshake is
/// still refused, since it has no token.
fn webhook_failure(sender: &Server, secure: &Server) -> String {
    let url = &secure.url;
    sender.create(&format!(
        "{STREAM}; CREATE SUBSCRIPTION out AS SELECT n FROM s INTO WEBHOOK '{url}/v1/streams/s/events'"
    ));
    sender.publish("s", "{}");
    eventually("a failure", || sender.get("/v1/statements/out").json["webhook"]["failure"].as_str().map(str::to_owned))
}

#[test]
fn only_a_client_that_trusts_the_certificate_gets_through() {
    let (scratch, secure, token) = start_secure();
    let edge = |token: &str| {
        let mut command = scratch.command(&["edge", "s", "--server", &secure.url]);
        command.envs([("NO_PROXY", "*"), ("SSL_CERT_FILE", "certificate"), ("SURMISE_TOKEN", token)]);
        Finished::from(command.stdin(File::open(scratch.join("events")).unwrap()).output().unwrap())
    };
    edge(&token).assert_exit(0, "1 reading taken and 1 sent");
    edge("wrong").assert_exit(2, "does not know the token");

    for (is_trusted, failure) in [(true, "answered 401"), (false, "certificate verify failed")] {
        let mut command = sender(&scratch, &is_trusted.to_string());
        command.envs(is_trusted.then_some(("SSL_CERT_FILE", "certificate")));
        let found = webhook_failure(&Server::of(&scratch, command), &secure);
        assert!(found.contains(failure), "{found}");
    }
}

#[test]
#[ignore = "it needs a mount namespace, so only .ci/run runs it"]
fn a_webhook_trusts_the_system_authorities() {
    let (scratch, secure, _) = start_secure();
    let command = with_system_authority(&sender(&scratch, "sender"), &scratch.join("certificate"));
    let found = webhook_failure(&Server::of(&scratch, command), &secure);
    assert!(found.contains("answered 401"), "{found}");
}
