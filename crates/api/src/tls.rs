//! Loads the certificate and key with which the server speaks HTTPS.

use std::path::PathBuf;

use openssl::ssl::{SslAcceptor, SslAcceptorBuilder, SslFiletype, SslMethod};

/// A checked certificate and key, ready for the server to use.
pub struct Tls(pub(crate) SslAcceptorBuilder);

impl Tls {
    /// Loads two PEM files. The certificate file may hold a chain. The error is a message for the user.
    pub fn load([certificate, key]: [&PathBuf; 2]) -> Result<Self, String> {
        let unusable = |what: &str, path: &PathBuf, error: openssl::error::ErrorStack| {
            // The system's error for a file that cannot be opened is clearer than OpenSSL's.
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
        builder
            .set_private_key_file(key, SslFiletype::PEM)
            .and_then(|()| builder.check_private_key())
            .map_err(|error| unusable("the certificate's key", key, error))?;
        Ok(Self(builder))
    }
}
