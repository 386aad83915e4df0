//! Loads and checks a file of CEPSL for the subcommands that need no server, and implements `surmise check`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use surmise_engine::{Catalog, Change, Environment, Statement};
use surmise_event::{StreamId, fold_case, same_name};
use surmise_lang::{Diagnostic, nearest_name};

use crate::failure::{Failure, count_noun, print_stderr, wants_colour};

/// A checked program, held as the change that adds its statements to an empty catalog.
pub(crate) struct Program {
    pub(crate) change: Change,
}

impl Program {
    /// Reads and checks the file, and prints its errors and warnings to standard error.
    pub(crate) fn load(path: &Path) -> Result<Self, Failure> {
        Self::load_for(path, Environment::Files)
    }

    pub(crate) fn load_for(path: &Path, environment: Environment) -> Result<Self, Failure> {
        let source = File::open(path)
            .and_then(surmise_format::read_text)
            .with_context(|| format!("cannot read {}", path.display()))
            .map_err(Failure::Refused)?;
        let coloured = wants_colour();
        let show = |diagnostic: &Diagnostic| {
            print_stderr(diagnostic.render(&source, &path.to_string_lossy(), coloured) + "\n")
        };
        match Catalog::with_environment(environment).propose(&source) {
            Ok(proposal) => {
                proposal.warnings.iter().for_each(show);
                Ok(Self { change: proposal.change })
            }
            Err(refusal) => {
                refusal.errors.iter().for_each(show);
                Err(Failure::Refused(anyhow!("{} is refused", path.display())))
            }
        }
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = &Arc<Statement>> {
        self.change.added.iter().filter(|statement| statement.source().is_some())
    }

    /// Finds a statement by name, ignoring case. The error suggests a similar name.
    pub(crate) fn find(&self, name: &str) -> Result<&Arc<Statement>, Failure> {
        self.change.added.iter().find(|statement| same_name(statement.name(), name)).ok_or_else(|| {
            let near = nearest_name(&fold_case(name), self.change.added.iter().map(|statement| statement.name()));
            let suggestion = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
            Failure::Refused(anyhow!("the program has nothing named `{name}`{suggestion}"))
        })
    }

    /// Removes all statements but the named ones, their dependencies and the sources, and returns the ids of the named
    /// ones. With no names, it removes nothing.
    pub(crate) fn retain_needed(&mut self, names: &[String]) -> Result<BTreeSet<StreamId>, Failure> {
        let named = names.iter().map(|name| match self.find(name)? {
            source if source.query().is_none() => {
                Err(Failure::Refused(anyhow!("`{name}` is a source, which emits no rows")))
            }
            statement => Ok(statement.id),
        });
        let named: BTreeSet<_> = named.collect::<Result<_, _>>()?;
        if !named.is_empty() {
            let mut needed = named.clone();
            // A statement follows its inputs, so one pass from the end finds all dependencies.
            for statement in self.change.added.iter().rev() {
                if needed.contains(&statement.id) {
                    needed.extend(statement.inputs());
                }
            }
            self.change.added.retain(|statement| statement.source().is_some() || needed.contains(&statement.id));
        }
        Ok(named)
    }
}

/// Runs `surmise check`.
pub(crate) fn check(path: &Path) -> Result<(), Failure> {
    let statements = count_noun(Program::load(path)?.change.added.len() as u64, "statement");
    writeln!(io::stdout(), "{}: {statements}, no errors", path.display()).map_err(Failure::from_output_error)
}
