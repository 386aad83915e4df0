//! Helpers that check a program one statement at a time, as the engine's catalog does.

use surmise_event::{StreamId, same_name};
use surmise_lang::plan::{Definition, Input};
use surmise_lang::{Diagnostic, Streams, check, parse};

/// The streams that most tests read. They take one line, so that what follows starts on line 2.
pub(crate) const STREAMS: &str = "CREATE STREAM quotes (ts TIMESTAMP, symbol TEXT, price FLOAT, volume INT); \
    CREATE STREAM probes (ts TIMESTAMP, symbol TEXT, temp FLOAT NOISE GAUSSIAN(1));\n";

/// The outcome of checking a program. Each statement can read the valid ones before it.
#[derive(Default)]
pub(crate) struct Program {
    pub(crate) definitions: Vec<Definition>,
    pub(crate) errors: Vec<Diagnostic>,
    pub(crate) warnings: Vec<Diagnostic>,
}

impl Streams for Program {
    fn find(&self, name: &str) -> Option<Input> {
        let index = self.definitions.iter().rposition(|known| same_name(&known.name, name))?;
        let found = &self.definitions[index];
        let id = StreamId(index as u64);
        Some(Input::of(id, found))
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.definitions.iter().map(|known| known.name.as_str()))
    }
}

impl Program {
    pub(crate) fn of(source: &str) -> Self {
        let mut program = Self::default();
        for parsed in parse(source) {
            match parsed.map_err(|unparsed| unparsed.diagnostic).and_then(|parsed| check(&parsed, &program)) {
                Ok(checked) => {
                    program.definitions.push(checked.definition);
                    program.warnings.extend(checked.warnings);
                }
                Err(error) => program.errors.push(error),
            }
        }
        program
    }
}

/// A program of `STREAMS` and one subscription, whose `body` is on line 3.
pub(crate) fn subscription(body: &str) -> String {
    format!("{STREAMS}CREATE SUBSCRIPTION out AS\n{body};")
}

/// The last definition of a program that must be valid.
#[track_caller]
pub(crate) fn accepted(source: &str) -> Definition {
    let mut program = Program::of(source);
    assert_eq!(program.errors, [], "{source:.400}");
    program.definitions.pop().expect("a statement")
}

/// The only error of a program.
#[track_caller]
pub(crate) fn refused(source: &str) -> Diagnostic {
    let mut program = Program::of(source);
    assert_eq!(program.errors.len(), 1, "{source:.400}: {:?}", program.errors);
    program.errors.remove(0)
}

/// The names of the columns of a definition's events or rows.
pub(crate) fn columns(definition: &Definition) -> Vec<&str> {
    definition.schema().columns.iter().map(|column| column.name.as_str()).collect()
}
