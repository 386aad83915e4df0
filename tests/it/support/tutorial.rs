//! Follows the tutorial and the guides as a reader would.

use std::path::Path;
use std::process::Command;

use super::{Finished, Scratch};

/// Follows the tutorial between two headings.
pub(crate) fn follow_tutorial(scratch: &Scratch, [from, to]: [&str; 2], server: &str) {
    let page = include_str!("../../../docs/tutorial.md").split_once(from).unwrap().1.split_once(to).unwrap().0;
    follow_page(scratch, page, server);
}

/// Runs a page's shell blocks, and compares what each prints with the text block below it. Blocks that start or stop
/// servers are skipped, and the commands use the URL `server` instead.
pub(crate) fn follow_page(scratch: &Scratch, page: &str, server: &str) {
    let blocks = Vec::from_iter(page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()));
    let binary_directory = Path::new(env!("CARGO_BIN_EXE_surmise")).parent().unwrap();
    let path = format!("{}:{}", binary_directory.display(), std::env::var("PATH").unwrap());
    let mut compared = 0;
    for (index, (_, script)) in blocks
        .iter()
        .enumerate()
        .filter(|(_, (kind, script))| *kind == "sh" && !script.contains(" serve") && !script.contains("kill "))
    {
        let mut shell = Command::new("bash");
        shell.args(["-ec", script]).current_dir(scratch.join("")).env("PATH", &path).env("SURMISE_SERVER", server);
        let done = Finished::from(shell.output().unwrap());
        assert_eq!((done.status, &*done.stderr), (Some(0), ""), "{script}");
        if let Some(("text", shown)) = blocks.get(index + 1) {
            // A line with `…` is compared only up to that character.
            let is_same = |(shown, found): (&str, &str)| {
                shown.split_once('…').map_or(shown == found, |(start, _)| found.starts_with(start))
            };
            let is_alike = shown.lines().count() == done.stdout.lines().count()
                && shown.lines().zip(done.stdout.lines()).all(is_same);
            assert!(is_alike, "{script}gave\n{}", done.stdout);
            compared += 1;
        }
    }
    assert!(compared > 0);
}
