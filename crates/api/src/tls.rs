//! The certificate and key that a node serves with.

use std::path::PathBuf;

use openssl::ssl::{SslAcceptor, SslAcceptorBuilder, SslFiletype, SslMethod};

pub struct Tls(pub(crate) SslAcceptorBuilder);

impl Tls {
    /// Both are PEM files. The first may have a chain.
    pub fn load([certificate, key]: [&PathBuf; 2]) -> Result<Self, String> {
        let unusable = |what: &str, path: &PathBuf, error: openssl::error::ErrorStack| {
            let reason = std::fs::File::open(path).map_or_else(
                |error| error.to_string(),
                |_| error.errors().first().and_then(|first| first.reason()).unwrap_or("it is not PEM").to_owned(),
            );
            format!("cannot use {} as {what}: {reason}", path.display())
        };
        let mut builder =
            SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).map_err(|error| error.to_string())?;
        builder
            .set_certificate_chain_file(certificate)
            .map_err(|error| unusable("a certificate", certificate, error))?;
        let keyed = builder.set_private_key_file(key, SslFiletype::PEM).and_then(|()| builder.check_private_key());
        keyed.map(|()| Self(builder)).map_err(|error| unusable("the certificate's key", key, error))
    }
}
