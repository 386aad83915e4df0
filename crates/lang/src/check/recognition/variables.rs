//! The names that a `MATCH_RECOGNIZE` gives to sets of rows: the variables of its pattern, and its subsets.

use std::collections::HashMap;

use surmise_event::{Text, fold_case};

use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::plan::VariableSet;
use crate::syntax::ast::Name;
use crate::syntax::recognition::{RecognitionDecl, RowPattern};

/// The set that an unqualified column reads.
pub(super) const ALL_VARIABLES: VariableSet = VariableSet::MAX;

pub(super) struct Variables<'a> {
    /// In the order in which the pattern first has them.
    pub(super) primary: Vec<&'a Name>,
    /// The variables and the subsets, by their case-folded names.
    sets: HashMap<Text, VariableSet>,
}

impl<'a> Variables<'a> {
    pub(super) fn of(decl: &'a RecognitionDecl) -> Result<Self> {
        let mut written = Vec::new();
        decl.pattern.value.walk(&mut |part| {
            if let RowPattern::Variable(name) = part {
                written.push(name);
            }
        });
        let mut variables = Self { primary: Vec::new(), sets: HashMap::new() };
        for name in written {
            if variables.sets.contains_key(&fold_case(&name.text)) {
                continue;
            }
            if variables.primary.len() == limits::MAX_MEMBERS {
                let message = format!("this pattern has too many variables: the limit is {}", limits::MAX_MEMBERS);
                return Err(Diagnostic::error(name.span, message));
            }
            variables.sets.insert(fold_case(&name.text), 1 << variables.primary.len());
            variables.primary.push(name);
        }
        for (name, members) in &decl.subsets {
            let set =
                members.iter().try_fold(0, |set, member| Ok::<_, Diagnostic>(set | 1 << variables.index(member)?))?;
            if variables.sets.insert(fold_case(&name.text), set).is_some() {
                return Err(Diagnostic::error(name.span, format!("{name} is already a variable or a subset")));
            }
        }
        Ok(variables)
    }

    /// The index of a variable of the pattern.
    pub(super) fn index(&self, name: &Name) -> Result<usize> {
        let index = self.set(name)?.trailing_zeros() as usize;
        if self.primary[index] != name {
            return Err(Diagnostic::error(name.span, format!("{name} is a subset, but a variable is needed here")));
        }
        Ok(index)
    }

    /// The variables that a variable's or a subset's name stands for.
    pub(super) fn set(&self, name: &Name) -> Result<VariableSet> {
        self.sets.get(&fold_case(&name.text)).copied().ok_or_else(|| {
            let known = || self.primary.iter().map(|variable| variable.text.as_str());
            Diagnostic::error(name.span, format!("the pattern has no variable {name}"))
                .help(format!("its variables are {}", Vec::from_iter(known()).join(", ")))
                .suggest(&name.text, known())
        })
    }
}
