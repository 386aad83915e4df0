//! Writes results into docs/performance.md, and keeps them beside it for a later run to add to.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Report, machine, svg};
use crate::bench::Bench;

const MANUAL: &str = "performance.md";
/// Beside the manual.
const FOLDER: &str = "performance";

#[derive(Default, Serialize, Deserialize)]
struct Results {
    hardware: String,
    #[serde(flatten)]
    report: Report,
}

/// Prints `report`, and writes it into the manual in `docs`.
pub(crate) fn publish(report: Report, bench: &Bench, docs: &Path) -> Result<()> {
    report.tables.values().filter(|table| !table.rows.is_empty()).for_each(|table| println!("{table}"));

    let (folder, hardware) = (docs.join(FOLDER), machine::hardware());
    let stored = folder.join("results.json");
    let mut results: Results = match fs::read(&stored) {
        Err(error) if error.kind() == ErrorKind::NotFound => Results::default(),
        read => serde_json::from_slice(&read?).with_context(|| format!("in {}", stored.display()))?,
    };
    let mut text = fs::read_to_string(docs.join(MANUAL))?;
    if results.hardware != hardware {
        // The manual names one machine, so another's figures cannot stay.
        for name in results.report.tables.keys().chain(results.report.plots.keys()) {
            fill(&mut text, name, "Not measured on this machine.\n").ok();
        }
        results = Results { hardware, report: Report::default() };
    }
    results.report.update(report, !bench.workloads.is_empty());
    fs::create_dir_all(&folder)?;
    fs::write(&stored, serde_json::to_string_pretty(&results)? + "\n")?;

    let versions: Vec<_> =
        [machine::version(&bench.surmise), machine::version("rustc")].into_iter().flatten().collect();
    let mut blocks = vec![("machine", format!("Measured on {}, with {}.\n", results.hardware, versions.join(" and ")))];
    blocks.extend(results.report.tables.iter().map(|(name, table)| (name.as_str(), table.to_string())));
    for (name, plot) in results.report.plots.iter().filter(|(_, plot)| !plot.series.is_empty()) {
        fs::write(folder.join(format!("{name}.svg")), svg::draw(plot)?)?;
        blocks.push((name, format!("![{}]({FOLDER}/{name}.svg)\n", plot.title)));
    }
    for (name, block) in blocks {
        if let Err(error) = fill(&mut text, name, &block) {
            eprintln!("warning: {error}");
        }
    }
    Ok(fs::write(docs.join(MANUAL), text)?)
}

fn fill(text: &mut String, name: &str, block: &str) -> Result<()> {
    let (begin, end) = (format!("<!-- begin {name} -->\n"), format!("<!-- end {name} -->"));
    let place =
        text.find(&begin).map(|at| at + begin.len()).and_then(|from| Some(from..from + text[from..].find(&end)?));
    text.replace_range(place.with_context(|| format!("{MANUAL} has no place for `{name}`"))?, &format!("\n{block}\n"));
    Ok(())
}
