//! The programs of `docs/recipes.md` and `docs/flink.md` give the rows that stand below them, from files and on a server.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Scratch, Server};

struct Recipe {
    program: &'static str,
    /// Each stream's CSV, with no header.
    inputs: BTreeMap<&'static str, String>,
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
    let all: Vec<_> = [include_str!("../../docs/recipes.md"), include_str!("../../docs/flink.md")]
        .iter()
        .flat_map(|page| page.split("```sql").skip(1))
        .map(recipe)
        .collect();
    assert!(all.len() >= 8 && all.iter().all(|recipe| !recipe.rows.is_empty()));
    all
}

fn brief(row: &Value) -> (String, Value) {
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
        assert_eq!((run.status, Vec::from_iter(run.rows().iter().map(brief))), (Some(0), rows), "{}", run.stderr);
    }
}

#[test]
fn each_recipe_gives_its_rows_on_a_grid() {
    let scratch = Scratch::with(&[]);
    let (server, recipes) = (Server::start(&scratch, &["--rows", "3", "--columns", "2"]), recipes());
    for Recipe { program, inputs, rows } in recipes {
        let declare = |line: &str| match line.starts_with("CREATE STREAM") || line == ");" {
            true => line.replace(");", ") WITH (idle = NEVER);") + "\n",
            false => format!("{line}\n"),
        };
        let created = server.create(&program.lines().map(declare).collect::<String>());
        for (stream, csv) in inputs {
            // A later event of another key moves time past every deadline.
            let other = csv.lines().next().unwrap().split(',').skip(1).map(|_| "0").collect::<Vec<_>>().join(",");
            server.publish(stream, &format!("{csv}2026-01-06 09:00,{other}\n"));
        }
        let derived = created["statements"].as_array().unwrap().iter().filter(|it| it["kind"] == "subscription");
        let names: Vec<_> = derived.map(|it| it["name"].as_str().unwrap()).collect();
        let found = crate::support::eventually(names[0], || {
            Some(Vec::from_iter(names.iter().flat_map(|name| server.rows(name)))).filter(|it| it.len() >= rows.len())
        });
        assert!(found.len() == rows.len() && found.iter().all(|row| rows.contains(&brief(row))), "{found:?}");
    }
}
