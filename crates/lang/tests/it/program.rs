//! Checks a program one statement at a time, as a catalog does.

use surmise_event::{StreamId, same_name};
use surmise_lang::plan::{Definition, Input};
use surmise_lang::{Diagnostic, Streams, check, parse};

/// One line, so that what follows it starts on line 2.
pub(crate) const STREAMS: &str = "CREATE STREAM quotes (ts TIMESTAMP, symbol TEXT, price FLOAT, volume INT); \
    CREATE STREAM probes (ts TIMESTAMP, symbol TEXT, temp FLOAT NOISE GAUSSIAN(1));\n";

#[derive(Default)]
pub(crate) struct Program {
    pub(crate) definitions: Vec<Definition>,
    pub(crate) errors: Vec<Diagnostic>,
    pub(crate) warnings: Vec<Diagnostic>,
}

impl Streams for Program {
    fn find(&self, name: &str) -> Option<Input> {
        let place = self.definitions.iter().rposition(|known| same_name(&known.name, name))?;
        let found = &self.definitions[place];
        let id = StreamId(place as u64);
        let name = found.name.clone();
        Some(Input { id, name, schema: found.schema().clone(), uncertain: found.uncertain() })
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

/// `body` is on line 3.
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

pub(crate) fn columns(definition: &Definition) -> Vec<&str> {
    definition.schema().columns.iter().map(|column| column.name.as_str()).collect()
}
