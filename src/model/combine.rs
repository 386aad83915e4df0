//! `surmise model combine`: prints the model that two of a program's models make together.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::anyhow;
use surmise_engine::Catalog;
use surmise_predict::CombineInput;

use crate::failure::Failure;
use crate::program::Program;

#[derive(clap::Args)]
pub(crate) struct Combine {
    /// A file of CEPSL statements
    program: PathBuf,
    /// A model's name
    first: String,
    /// Another model's name
    second: String,
    /// The state of the first chain that means "none of the others" [default: its last]
    #[arg(long, value_name = "STATE")]
    first_negative: Option<String>,
    /// The same for the second chain
    #[arg(long, value_name = "STATE")]
    second_negative: Option<String>,
    /// The new model's name
    #[arg(long, default_value = "combined")]
    name: String,
}

pub(super) fn combine(arguments: &Combine) -> Result<(), Failure> {
    let mut program = Program::load(&arguments.program)?;
    let first = program.find(&arguments.first)?.clone();
    let second = program.find(&arguments.second)?.clone();
    let parts = [(&first, &arguments.first_negative), (&second, &arguments.second_negative)]
        .map(|(statement, negative)| CombineInput { definition: &statement.definition, negative: negative.as_deref() });
    let model = surmise_predict::combine(parts, &arguments.name).map_err(|error| Failure::Refused(error.into()))?;

    // The output is a whole program, so it starts with the statements that the first model reads.
    program.retain_needed(std::slice::from_ref(&arguments.first))?;
    let dependencies = program.change.added.iter().filter(|statement| match statement.source() {
        Some(_) => first.timeline.sources.contains(&statement.id),
        None => statement.id != first.id,
    });
    let text: String =
        dependencies.map(|statement| format!("{};\n\n", statement.definition.text)).chain([model]).collect();
    if let Err(refusal) = Catalog::default().propose(&text) {
        return Err(Failure::Refused(anyhow!("the combined model would be refused: {}", refusal.errors[0].message)));
    }
    io::stdout().write_all(text.as_bytes()).map_err(Failure::from_output_error)
}
