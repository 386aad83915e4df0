//! Follows `docs/tutorial.md` as a reader would.

use std::path::Path;
use std::process::Command;

use super::{Finished, Scratch};

/// Runs its blocks of shell from one heading to another, and compares what each prints with the text below it.
/// A block that starts or stops servers is left out, and `server` stands in for them.
pub(crate) fn follow_tutorial(scratch: &Scratch, [from, to]: [&str; 2], server: &str) {
    let page = include_str!("../../../docs/tutorial.md").split_once(from).unwrap().1.split_once(to).unwrap().0;
    let blocks = Vec::from_iter(page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()));
    let programs = Path::new(env!("CARGO_BIN_EXE_surmise")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let mut compared = 0;
    for (place, (_, script)) in blocks
        .iter()
        .enumerate()
        .filter(|(_, (kind, it))| *kind == "sh" && !it.contains(" serve") && !it.contains("kill "))
    {
        let mut shell = Command::new("bash");
        shell.args(["-ec", script]).current_dir(scratch.join("")).env("PATH", &path).env("SURMISE_SERVER", server);
        let done = Finished::from(shell.output().unwrap());
        assert_eq!((done.status, &*done.stderr), (Some(0), ""), "{script}");
        if let Some(("text", shown)) = blocks.get(place + 1) {
            // A line that has `…` is left open from there on.
            let is_same = |(shown, found): (&str, &str)| {
                shown.split_once('…').map_or(shown == found, |it| found.starts_with(it.0))
            };
            let is_alike = shown.lines().count() == done.stdout.lines().count()
                && shown.lines().zip(done.stdout.lines()).all(is_same);
            assert!(is_alike, "{script}gave\n{}", done.stdout);
            compared += 1;
        }
    }
    assert!(compared > 0);
}
