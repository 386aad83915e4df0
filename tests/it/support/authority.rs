//! Runs a command on a system whose only trusted certificate authority is the test's.

use std::fs;
use std::path::Path;
use std::process::Command;

/// Replaces the system's certificates. It also hides OpenSSL's own directory, so that the system's OpenSSL behaves like
/// one that was built from source, which does not know that directory.
const SCRIPT: &str = r#"mount --bind "$0" /etc/ssl/certs && mount -t tmpfs none /usr/lib/ssl && exec "$@""#;

/// Wraps the command so that it trusts only `certificate`. The wrapped command has a mount namespace of its own, and no
/// `SSL_CERT_*` variable.
pub(crate) fn with_system_authority(command: &Command, certificate: &Path) -> Command {
    let store = certificate.with_extension("store");
    fs::create_dir_all(&store).unwrap();
    fs::copy(certificate, store.join("ca-certificates.crt")).unwrap();
    let mut wrapped = Command::new("unshare");
    wrapped.args(["--map-root-user", "--mount", "sh", "-c", SCRIPT]).arg(store);
    wrapped.arg(command.get_program()).args(command.get_args());
    wrapped.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    wrapped.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
    wrapped
}
