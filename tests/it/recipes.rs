//! Tests that the programs of `docs/recipes.md`, `docs/flink.md` and `docs/sql.md` give the rows that their comments
//! show, from files and on a server.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Scratch, Server};

/// An `sql` block of those pages, with the input in its `-- in` comments and the rows in its `-- out` comments.
struct Recipe {
    program: &'static str,
    /// Each stream's CSV, with no header.
    inputs: BTreeMap<&'static str, String>,
    /// The expected rows, each as its time of day and its data.
    rows: Vec<(String, Value)>,
}

fn recipes() -> Vec<Recipe> {
    let recipe = |rest: &'static str| {
        let program = rest.split("```").next().unwrap();
        let after = |start| program.lines().filter_map(move |line: &str| line.strip_prefix(start));
        let mut inputs = BTreeMap::<_, String>::new();
        for (stream, row) in after("-- in ").map(|line| line.split_once(": ").unwrap()) {
            inputs.entry(stream).or_default().extend([row, "\n"]);
        }
        let rows = after("-- out ").map(|line| line.split_once(' ').unwrap());
        Recipe { program, inputs, rows: rows.map(|(time, data)| (time.to_owned(), data.parse().unwrap())).collect() }
    };
    let all: Vec<_> =
        [include_str!("../../docs/recipes.md"), include_str!("../../docs/flink.md"), include_str!("../../docs/sql.md")]
            .iter()
            .flat_map(|page| page.split("```sql").skip(1))
            .map(recipe)
            .collect();
    assert!(all.len() >= 8 && all.iter().all(|recipe| !recipe.rows.is_empty()));
    all
}

fn time_and_data(row: &Value) -> (String, Value) {
    (row["time"].as_str().unwrap()[11..19].to_owned(), row["data"].clone())
}

#[test]
fn each_recipe_gives_its_rows_and_no_warning() {
    for Recipe { program, inputs, rows } in recipes() {
        let scratch = Scratch::with(&inputs.iter().map(|(name, csv)| (*name, &**csv)).collect::<Vec<_>>());
        std::fs::write(scratch.join("program"), program).unwrap();
        let checked = scratch.run(&["check", "program"]);
        assert!(checked.status == Some(0) && !checked.stderr.contains("warning"), "{}", checked.stderr);
        let files = inputs.keys().map(|name| format!("{name}={name}"));
        let run = crate::support::Finished::from(scratch.command(&["run", "program"]).args(files).output().unwrap());
        assert_eq!(
            (run.status, Vec::from_iter(run.rows().iter().map(time_and_data))),
            (Some(0), rows),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn each_recipe_gives_its_rows_on_a_grid() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--rows", "3", "--columns", "2"]);
    let recipes = recipes();
    for Recipe { program, inputs, rows } in recipes {
        let declare = |line: &str| {
            if line.starts_with("CREATE STREAM") || line == ");" {
                line.replace(");", ") WITH (idle = NEVER, lateness = 1s);") + "\n"
            } else {
                format!("{line}\n")
            }
        };
        let created = server.create(&program.lines().map(declare).collect::<String>());
        for (stream, csv) in inputs {
            // A later event of another key moves time past every deadline.
            let other = csv.lines().next().unwrap().split(',').skip(1).map(|_| "0").collect::<Vec<_>>().join(",");
            server.publish(stream, &format!("{csv}2026-01-06 09:00,{other}\n"));
        }
        let derived =
            created["statements"].as_array().unwrap().iter().filter(|statement| statement["kind"] == "subscription");
        let names: Vec<_> = derived.map(|statement| statement["name"].as_str().unwrap()).collect();
        let found = crate::support::eventually(names[0], || {
            Some(Vec::from_iter(names.iter().flat_map(|name| server.rows(name))))
                .filter(|found| found.len() >= rows.len())
        });
        assert!(found.len() == rows.len() && found.iter().all(|row| rows.contains(&time_and_data(row))), "{found:?}");
    }
}
