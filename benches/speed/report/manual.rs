//! Writes results into the manual's pages on performance: docs/performance.md, and the pages in docs/performance.
//!
//! The results are also stored in docs/performance/results.json, so that a later run can replace only some of them.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Report, machine, svg};
use crate::bench::Bench;

/// The page of headline figures, in `docs`.
const OVERVIEW: &str = "performance.md";
/// The folder in `docs` that holds the other pages, the plots and the stored results.
const FOLDER: &str = "performance";

/// The contents of `results.json`: the latest result of every section.
#[derive(Default, Serialize, Deserialize)]
struct Results {
    /// By file name, the machine that all of a page's results are from.
    hardware: BTreeMap<String, String>,
    #[serde(flatten)]
    report: Report,
}

/// A Markdown page. Each result on it stands between the markers `<!-- begin NAME -->` and `<!-- end NAME -->`.
struct Page {
    path: PathBuf,
    text: String,
}

impl Page {
    /// The bytes between the markers of `name`, or `None` if the page lacks those markers.
    fn block_range(&self, name: &str) -> Option<Range<usize>> {
        let begin_marker = format!("<!-- begin {name} -->\n");
        let end_marker = format!("<!-- end {name} -->");
        let start = self.text.find(&begin_marker)? + begin_marker.len();
        let length = self.text[start..].find(&end_marker)?;
        Some(start..start + length)
    }

    /// Takes the result `name` off the page, and returns whether the page has its markers.
    fn clear(&mut self, name: &str) -> bool {
        self.fill(name, "Not measured on this machine.\n");
        self.block_range(name).is_some()
    }

    /// Replaces the text between the markers of `name` with `block`. A page without those markers stays as it is.
    fn fill(&mut self, name: &str, block: &str) {
        if let Some(range) = self.block_range(name) {
            self.text.replace_range(range, &format!("\n{block}\n"));
        }
    }
}

/// Prints the tables of `report`, merges `report` into the stored results, and writes those into the pages in `docs`.
pub(crate) fn publish(report: Report, bench: &Bench, docs: &Path) -> Result<()> {
    for table in report.tables.values().filter(|table| !table.rows.is_empty()) {
        println!("{table}");
    }

    let folder = docs.join(FOLDER);
    let results_path = folder.join("results.json");
    let mut results: Results = match fs::read(&results_path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Results::default(),
        read => serde_json::from_slice(&read?).with_context(|| format!("in {}", results_path.display()))?,
    };
    let mut pages = read_pages(docs)?;
    let hardware = machine::hardware();
    let versions: Vec<_> =
        [machine::version(&bench.surmise), machine::version("rustc")].into_iter().flatten().collect();
    let names = Vec::from_iter(report.tables.keys().chain(report.plots.keys()));
    for page in pages.iter_mut().filter(|page| names.iter().any(|name| page.block_range(name).is_some())) {
        let file_name = page.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if results.hardware.insert(file_name, hardware.clone()).as_ref() != Some(&hardware) {
            // A page names one machine, so its figures from another cannot stay.
            results.report.tables.retain(|name, _| !page.clear(name));
            results.report.plots.retain(|name, _| !page.clear(name));
        }
        page.fill("machine", &format!("Measured on {hardware}, with {}.\n", versions.join(" and ")));
    }
    let is_partial = !bench.workloads.is_empty();
    results.report.update(report, is_partial);
    fs::write(&results_path, serde_json::to_string_pretty(&results)? + "\n")?;

    for (name, table) in &results.report.tables {
        if let Some(page) = find_page(&mut pages, name) {
            page.fill(name, &table.to_string());
        }
    }
    for (name, plot) in results.report.plots.iter().filter(|(_, plot)| !plot.series.is_empty()) {
        let file = format!("{name}.svg");
        fs::write(folder.join(&file), svg::draw(plot)?)?;
        if let Some(page) = find_page(&mut pages, name) {
            let link = if page.path.starts_with(&folder) { file } else { format!("{FOLDER}/{file}") };
            page.fill(name, &format!("![{}]({link})\n", plot.title));
        }
    }
    for page in &pages {
        fs::write(&page.path, &page.text)?;
    }
    Ok(())
}

/// Reads the overview and every Markdown page in the folder.
fn read_pages(docs: &Path) -> Result<Vec<Page>> {
    let mut paths = vec![docs.join(OVERVIEW)];
    for entry in fs::read_dir(docs.join(FOLDER))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "md") {
            paths.push(path);
        }
    }
    let mut pages = Vec::new();
    for path in paths {
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        pages.push(Page { path, text });
    }
    Ok(pages)
}

/// Finds the page that has the markers of `name`, and prints a warning if no page has them.
fn find_page<'a>(pages: &'a mut [Page], name: &str) -> Option<&'a mut Page> {
    let page = pages.iter_mut().find(|page| page.block_range(name).is_some());
    if page.is_none() {
        eprintln!("warning: no page on performance has the markers of `{name}`");
    }
    page
}
