//! Events per CPU-second of `surmise run`, beside those of decoding the same file and doing nothing else.
//!
//! `cargo bench` generates its own workloads. `cargo bench -- FOLDER...` takes folders instead, each with a
//! `program.cepsl` and the `quotes.jsonl` of its stream `quotes`.

mod workload;

use std::fs::{self, File};
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use surmise_engine::Catalog;
use surmise_event::{Origin, Timestamp};
use surmise_format::{Decoder, Records, Stamp};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROUNDS: usize = 7;

/// User and system time that `work` takes of this process, or of the children that it waits for.
fn cpu_seconds<T>(who: UsageWho, work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let so_far =
        || getrusage(who).map(|usage| (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6);
    let before = so_far()?;
    let result = work()?;
    Ok((so_far()? - before, result))
}

/// Returns the number of events.
fn decode(folder: &Path, stream: &surmise_engine::Statement) -> Result<u64> {
    let schema = stream.definition.schema();
    let (mut records, mut decoder) =
        (Records::open(File::open(folder.join("quotes.jsonl"))?, None, schema)?, Decoder::new(schema.clone()));
    let mut origin = Origin { source: stream.id, partition: 0, offset: 0 };
    while let Some((_, record)) = records.read()? {
        black_box(decoder.decode(&record, Stamp { origin, version: stream.version, record_time: Timestamp::EPOCH })?);
        origin.offset += 1;
    }
    Ok(origin.offset)
}

/// Returns the number of rows.
fn run(folder: &Path) -> Result<usize> {
    let done = Command::new(env!("CARGO_BIN_EXE_surmise"))
        .current_dir(folder)
        .args(["run", "program.cepsl", "quotes=quotes.jsonl"])
        .output()?;
    ensure!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    Ok(done.stdout.iter().filter(|&&byte| byte == b'\n').count())
}

fn median(mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    seconds[seconds.len() / 2]
}

fn measure(folder: &Path) -> Result<()> {
    let program = Catalog::default().propose(&fs::read_to_string(folder.join("program.cepsl"))?);
    let statements = program.map_err(|refusal| anyhow!("{}", refusal.errors[0].message))?.change.added;
    let quotes =
        statements.iter().find(|statement| statement.name() == "quotes").context("there is no stream `quotes`")?;
    let (mut decoding, mut running, mut events, mut rows) = (Vec::new(), Vec::new(), 0, 0);
    // In turns, so that a busy spell on the machine falls on both.
    for _ in 0..ROUNDS {
        let (decoded, ran) = (
            cpu_seconds(UsageWho::RUSAGE_SELF, || decode(folder, quotes))?,
            cpu_seconds(UsageWho::RUSAGE_CHILDREN, || run(folder))?,
        );
        decoding.push(decoded.0);
        running.push(ran.0);
        (events, rows) = (decoded.1, ran.1);
    }
    let [decoding, running] = [decoding, running].map(|seconds| events as f64 / median(seconds));
    let name = folder.file_name().unwrap_or_default().display();
    println!("| `{name}` | {rows} | {:.2} M | {:.2} M | {:.2} |", decoding / 1e6, running / 1e6, running / decoding);
    Ok(())
}

fn main() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let mut folders: Vec<_> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).map(PathBuf::from).collect();
    if folders.is_empty() {
        folders = workload::write_all(scratch.path())?;
    }
    println!("| Workload | Rows | Decoding alone | `surmise run` | Ratio |\n|---|---|---|---|---|");
    folders.iter().try_for_each(|folder| measure(folder).with_context(|| format!("in {}", folder.display())))
}
