//! Runs a command on a system that trusts one certificate authority of the test's.

use std::fs;
use std::path::Path;
use std::process::Command;

/// OpenSSL's own directory is hidden, so that one linked from the system is as lost as one built from source.
const SCRIPT: &str = r#"mount --bind "$0" /etc/ssl/certs && mount -t tmpfs none /usr/lib/ssl && exec "$@""#;

/// Only the command's own mount namespace is changed, and it has no `SSL_CERT_*` variable.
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
