//! Describes the machine and the programs that the figures were measured with.

use std::env::consts::{ARCH, OS};
use std::process::Command;
use std::thread::available_parallelism;

use crate::usage::proc_field;

pub(super) fn hardware() -> String {
    let cores = available_parallelism().map_or(1, usize::from);
    let model = proc_field("/proc/cpuinfo", "model name").unwrap_or_else(|| "an unknown processor".into());
    let kibibytes = proc_field("/proc/meminfo", "MemTotal").and_then(|text| text.trim_end_matches(" kB").parse().ok());
    let memory = kibibytes.map(|size: f64| format!(", {:.0} GiB", size / f64::from(1 << 20))).unwrap_or_default();
    format!("{cores} cores of {model}{memory}, {OS} on {ARCH}")
}

/// The name and version number that a program prints for `--version`.
pub(super) fn version(program: impl AsRef<std::ffi::OsStr>) -> Option<String> {
    let printed = String::from_utf8(Command::new(program).arg("--version").output().ok()?.stdout).ok()?;
    Some(printed.split_whitespace().take(2).collect::<Vec<_>>().join(" "))
}
