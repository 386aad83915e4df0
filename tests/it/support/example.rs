//! Runs a folder of `examples` with the command that its README shows.

use serde_json::Value;

use super::{Finished, column, surmise};

/// The rows of all statements of an example.
pub(crate) struct ExampleRows(Vec<Value>);

impl ExampleRows {
    /// Runs the first command in the example's README that begins with `start`, without its `--only`. The command must
    /// succeed, with no warnings but those that examples are meant to have.
    pub(crate) fn command(example: &str, start: &str) -> Finished {
        let folder = format!("{}/examples/{example}", env!("CARGO_MANIFEST_DIR"));
        let page = std::fs::read_to_string(format!("{folder}/README.md")).unwrap();
        let command = page.lines().find(|line| line.starts_with(start)).unwrap();
        let arguments = command.split(' ').skip(1).take_while(|&word| word != "--only");
        let done = Finished::from(surmise().current_dir(folder).args(arguments).output().unwrap());
        let is_expected = |line: &str| line.contains("with no PARTITION BY");
        let mut warnings = done.stderr.lines().filter(|line| line.starts_with(char::is_alphabetic));
        assert!(done.status == Some(0) && warnings.all(is_expected), "{}", done.stderr);
        done
    }

    /// Runs the example's `surmise run` command.
    pub(crate) fn of(example: &str) -> Self {
        Self(Self::command(example, "surmise run").rows())
    }

    /// The rows of one statement.
    pub(crate) fn from(&self, stream: &str) -> Vec<Value> {
        self.0.iter().filter(|row| row["stream"] == stream).cloned().collect()
    }

    pub(crate) fn column(&self, stream: &str, name: &str) -> Value {
        column(&self.from(stream), name)
    }

    /// The time of day of each of the statement's rows, as `HH:MM:SS`.
    pub(crate) fn times(&self, stream: &str) -> Vec<String> {
        self.from(stream).iter().map(|row| row["time"].as_str().unwrap()[11..19].to_owned()).collect()
    }
}
