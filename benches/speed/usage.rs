//! Measures the CPU time and the memory that a process takes.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Usage as Rusage, UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::{Deserialize, Serialize};

/// The environment variable that makes this program measure the command in its arguments. Its value is the path of the
/// file for the result.
const USAGE_FILE_VARIABLE: &str = "SURMISE_BENCH_READING";

/// The resources that a finished command has used.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Usage {
    /// User and system time, of all threads.
    pub(crate) cpu_seconds: f64,
    pub(crate) wall_seconds: f64,
    pub(crate) peak_bytes: f64,
}

/// Runs a command, which must succeed, and returns its usage and its standard error.
///
/// A child's peak memory starts at its parent's, so the command is started by a fresh copy of this program, the meter.
pub(crate) fn measure(command: &[impl AsRef<OsStr>], stdout: impl Into<Stdio>) -> Result<(Usage, String)> {
    let usage_file = tempfile::NamedTempFile::new()?;
    let output = Command::new(env::current_exe()?)
        .args(command)
        .env(USAGE_FILE_VARIABLE, usage_file.path())
        .stdout(stdout)
        .output()?;
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    ensure!(output.status.success(), "{errors}");
    Ok((serde_json::from_slice(&fs::read(usage_file.path())?)?, errors))
}

/// If `measure` started this process as a meter, runs and measures the command. Otherwise returns `None`.
pub(crate) fn act_as_meter() -> Option<Result<()>> {
    env::var_os(USAGE_FILE_VARIABLE)
        .map(|usage_file| meter(&env::args_os().skip(1).collect::<Vec<_>>(), usage_file.as_ref()))
}

fn meter(command: &[OsString], usage_file: &Path) -> Result<()> {
    let program = command[0].display();
    let started = Instant::now();
    let status = Command::new(&command[0]).args(&command[1..]).env_remove(USAGE_FILE_VARIABLE).status();
    let wall_seconds = started.elapsed().as_secs_f64();
    let status = status.with_context(|| format!("cannot start {program}"))?;
    ensure!(status.success(), "{program} ended with {status}");
    let used = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let unit = if cfg!(target_os = "macos") { 1.0 } else { 1024.0 };
    let usage = Usage { cpu_seconds: cpu_seconds(used), wall_seconds, peak_bytes: used.max_rss() as f64 * unit };
    Ok(fs::write(usage_file, serde_json::to_vec(&usage)?)?)
}

/// Returns the CPU seconds that all threads of this process take during `work`, and the result of `work`.
pub(crate) fn own_cpu_seconds<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let so_far = || getrusage(UsageWho::RUSAGE_SELF).map(cpu_seconds);
    let before = so_far()?;
    let result = work()?;
    Ok((so_far()? - before, result))
}

fn cpu_seconds(used: Rusage) -> f64 {
    (used.user_time() + used.system_time()).num_microseconds() as f64 / 1e6
}

/// The CPU seconds so far of a process that is still running. Linux only.
pub(crate) fn cpu_seconds_of(pid: u32) -> Result<f64> {
    const TICKS_PER_SECOND: f64 = 100.0; // fixed by the kernel's interface
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, after_name) = stat.rsplit_once(')').context("a process's stat has no name")?;
    let user_and_system = after_name.split_whitespace().skip(11).take(2).map(str::parse::<f64>);
    Ok(user_and_system.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

/// The peak resident memory so far of a process that is still running. Linux only.
pub(crate) fn peak_bytes_of(pid: u32) -> Result<f64> {
    let kibibytes = proc_field(&format!("/proc/{pid}/status"), "VmHWM").context("the process has ended")?;
    Ok(kibibytes.trim_end_matches(" kB").parse::<f64>()? * 1024.0)
}

/// Reads one value from a file of `name: value` lines, such as those in `/proc`.
pub(crate) fn proc_field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(field, _)| field.trim() == name).map(|(_, value)| value.trim().to_owned())
}
