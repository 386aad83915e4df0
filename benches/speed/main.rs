//! The benchmark that `cargo bench` runs. It measures Surmise and other engines, one section after another, and writes
//! each section's tables and plots into the pages in docs/performance.

mod bench;
mod changes;
mod edges;
mod figures;
mod peers;
mod report;
mod run;
mod serve;
mod timing;
mod twice;
mod usage;
mod workload;

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use bench::Bench;
use report::Report;
use workload::Kind;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

/// Takes one section's measurements, and returns its tables and plots.
type Section = fn(&Bench) -> Result<Report>;

/// Each section with its name on the command line, in the order in which the sections run.
const SECTIONS: &[(&str, Section)] = &[
    ("peers", peers::measure),
    ("v-shape", peers::v_shape::measure),
    ("sigma", peers::sigma::measure),
    ("decoding", run::decoding::measure),
    ("subscriptions", run::subscriptions::measure),
    ("text", run::text::measure),
    ("text-changes", changes::measure),
    ("window", run::window::measure),
    ("hot-key", run::hot_key::measure),
    ("probabilities", run::probabilities::measure),
    ("model", run::model::measure),
    ("violations", timing::violations::measure),
    ("instances", run::instances::measure),
    ("join", timing::join::measure),
    ("edges", edges::measure),
    ("twice", twice::measure),
    ("cores", run::cores::measure),
    ("server", serve::server),
    ("latency", serve::kafka::latency::beside_relay),
    ("lookup-latency", serve::kafka::latency::with_lookup),
    ("flink-latency", serve::kafka::latency::beside_flink),
    ("kafka", serve::kafka::throughput::measure),
    ("nodes", serve::kafka::nodes::measure),
    ("capacity", serve::capacity),
    ("overload", serve::overload),
    ("offenders", serve::isolation::offenders),
    ("snapshots", serve::isolation::snapshots),
    ("rescale", serve::rescale::measure),
];

/// Measure Surmise and other engines, and write the tables and plots in docs/performance
#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Arguments {
    /// Measure only these sections. The other results stay as they are
    #[arg(value_name = "SECTION", value_parser = PossibleValuesParser::new(SECTIONS.iter().map(|section| section.0)))]
    sections: Vec<String>,
    /// Measure only these workloads
    #[arg(short, long = "workload", value_name = "NAME", value_delimiter = ',')]
    workloads: Vec<Kind>,
    /// Try everything at a small size, and write to a copy of the manual in the build directory
    #[arg(long)]
    quick: bool,
    /// Take each median over this many rounds
    #[arg(long, value_name = "N")]
    rounds: Option<NonZeroUsize>,
    /// The binary to measure, instead of the one that Cargo built
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_surmise"), hide_default_value = true)]
    surmise: PathBuf,
    /// A folder with the public data sets `sigma` and `wsn-singlehop`
    #[arg(long, value_name = "FOLDER")]
    data: Option<PathBuf>,
    /// Cargo passes this flag to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    if let Some(done) = usage::act_as_meter() {
        return done;
    }
    let Arguments { sections, workloads, quick, rounds, surmise, data, .. } = Arguments::parse();
    let build = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let mut docs = Path::new(PROJECT).join("docs");
    if quick {
        let copy = build.join("quick");
        copy_performance_pages(&docs, &copy)?;
        docs = copy;
    }
    fs::create_dir_all(build)?;
    let surmise = surmise.canonicalize().with_context(|| format!("cannot find {}", surmise.display()))?;
    let bench = Bench {
        surmise,
        data,
        quick,
        workloads,
        rounds: rounds.map(usize::from),
        scratch: tempfile::tempdir_in(build)?,
    };

    let is_selected = |name: &str| sections.is_empty() || sections.iter().any(|section| section == name);
    for (name, measure) in SECTIONS.iter().filter(|(name, _)| is_selected(name)) {
        eprintln!("Measuring {name}");
        let started = Instant::now();
        let report = measure(&bench).with_context(|| format!("in the section {name}"))?;
        eprintln!("That took {:.0} s\n", started.elapsed().as_secs_f64());
        report::publish(report, &bench, &docs)?;
    }
    eprintln!("Wrote the pages in {}", docs.join("performance").display());
    Ok(())
}

/// Copies the pages on performance from `docs` to `copy`, so that a quick run does not overwrite the real figures.
fn copy_performance_pages(docs: &Path, copy: &Path) -> Result<()> {
    let folder = copy.join("performance");
    fs::create_dir_all(&folder)?;
    fs::copy(docs.join("performance.md"), copy.join("performance.md"))?;
    for entry in fs::read_dir(docs.join("performance"))? {
        let entry = entry?;
        if entry.path().extension().is_some_and(|extension| extension == "md") {
            fs::copy(entry.path(), folder.join(entry.file_name()))?;
        }
    }
    Ok(())
}
