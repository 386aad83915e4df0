//! Runs an example as its page says.

use serde_json::Value;

use super::{Finished, column, surmise};

pub(crate) struct Rows(Vec<Value>);

impl Rows {
    /// Runs the first command on the example's page that starts so, with no `--only`.
    pub(crate) fn command(example: &str, start: &str) -> Finished {
        let folder = format!("{}/examples/{example}", env!("CARGO_MANIFEST_DIR"));
        let page = std::fs::read_to_string(format!("{folder}/README.md")).unwrap();
        let command = page.lines().find(|line| line.starts_with(start)).unwrap();
        let arguments = command.split(' ').skip(1).take_while(|&word| word != "--only");
        let done = Finished::from(surmise().current_dir(folder).args(arguments).output().unwrap());
        let is_meant = |line: &str| ["no index can serve", "with no PARTITION BY"].iter().any(|it| line.contains(it));
        let mut remarks = done.stderr.lines().filter(|line| line.starts_with(char::is_alphabetic));
        assert!(done.status == Some(0) && remarks.all(is_meant), "{}", done.stderr);
        done
    }

    pub(crate) fn of(example: &str) -> Self {
        Self(Self::command(example, "surmise run").rows())
    }

    pub(crate) fn from(&self, stream: &str) -> Vec<Value> {
        self.0.iter().filter(|row| row["stream"] == stream).cloned().collect()
    }

    pub(crate) fn column(&self, stream: &str, name: &str) -> Value {
        column(&self.from(stream), name)
    }

    /// Of the day.
    pub(crate) fn times(&self, stream: &str) -> Vec<String> {
        self.from(stream).iter().map(|row| row["time"].as_str().unwrap()[11..19].to_owned()).collect()
    }
}
