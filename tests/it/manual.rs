//! Checks the manual: its tutorial works, its links lead somewhere, and it lists every command.

use std::path::Path;

use crate::support::{Scratch, Server, follow_tutorial};

#[test]
fn the_tutorial_goes_from_a_file_to_a_live_subscription() {
    let scratch = Scratch::with(&[]);
    follow_tutorial(&scratch, ["## A file", "## A cluster"], &Server::start(&scratch, &[]).url);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let link = regex::Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let entries = ["docs", "docs/performance"].map(|folder| std::fs::read_dir(root.join(folder)).unwrap());
    let docs = entries.into_iter().flatten().map(|entry| entry.unwrap().path());
    let slug = |line: &str| {
        line.trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "")
            .replace(' ', "-")
    };
    for page in docs.filter(|path| path.extension() == Some("md".as_ref())).chain([root.join("README.md")]) {
        for found in link.captures_iter(&std::fs::read_to_string(&page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has_heading = |anchor: regex::Match<'_>| {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor.as_str())
            };
            assert!(target.exists() && found.get(2).is_none_or(has_heading), "{page:?}: {}", &found[0]);
        }
    }
}

#[test]
fn the_page_of_commands_has_every_command() {
    let help = Scratch::with(&[]).run(&["--help"]).stdout;
    let commands =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    let commands = Vec::from_iter(commands.filter(|command| *command != "help"));
    assert!(commands.len() > 15, "{help}");
    for command in commands {
        assert!(include_str!("../../docs/commands.md").contains(&format!("| `surmise {command}")), "{command}");
    }
}
