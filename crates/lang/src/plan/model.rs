//! A checked `CREATE MODEL`: a dynamic Bayesian network, what it observes, and what it predicts.

use std::hash::{Hash, Hasher};

use surmise_event::Text;

use super::JunctionTree;
use crate::expr::Expr;

/// A float, never NaN, that can be part of a template.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Number(pub f64);

impl Eq for Number {}

impl Hash for Number {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Adding zero makes -0 into 0, which it equals.
        (self.0 + 0.0).to_bits().hash(state);
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Model {
    pub variables: Vec<Variable>,
    /// The variables that `PREV` names, in order. The belief is their joint, in which the last varies fastest.
    pub carried: Vec<usize>,
    pub tree: JunctionTree,
    /// About how many products and sums a step takes.
    pub(crate) step_cost: usize,
    pub key: Vec<usize>,
    pub has_lookups: bool,
    /// The key's columns and the selected items. `state` and `distribution` follow them.
    pub items: Vec<Expr>,
    pub prediction: Prediction,
    /// What follows `FROM`, as it was written.
    pub source_text: Box<str>,
}

impl Model {
    /// Whether all keys learn together, and so must be in one cell.
    pub fn is_shared(&self) -> bool {
        self.variables.iter().any(|variable| matches!(variable.table, Table::Learned { is_shared: true, .. }))
    }

    /// How many rows the variable's table has. In their order, the last parent varies fastest.
    pub fn rows(&self, variable: &Variable) -> usize {
        variable.parents.iter().map(|parent| self.variables[parent.variable].states.len()).product()
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Variable {
    pub name: Text,
    pub states: Vec<Text>,
    pub observation: Option<Observation>,
    pub initial: Option<Chances>,
    pub parents: Vec<Parent>,
    pub table: Table,
}

/// States with their chances, which sum to 1. A state that is left out has none.
pub type Chances = Vec<(usize, Number)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Parent {
    pub variable: usize,
    pub is_previous: bool,
}

impl Parent {
    pub fn spelt(self, variables: &[Variable]) -> String {
        let name = &variables[self.variable].name;
        if self.is_previous { format!("PREV({name})") } else { name.to_string() }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Observation {
    pub value: Expr,
    /// The corners of each state's trapezoid. Empty for a text.
    pub memberships: Vec<[Number; 4]>,
    /// From the variable's name to the end of its states, and its `FROM`, as they were written.
    pub text: Box<str>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Table {
    /// The first that applies gives a row. With none, it is uniform.
    Rules(Vec<Rule>),
    Learned {
        kept: Number,
        is_shared: bool,
    },
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    /// Places among the parents, each at most once, with the state that each must have.
    pub conditions: Vec<(usize, usize)>,
    pub row: Chances,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Prediction {
    pub variable: usize,
    /// `None` for the most probable.
    pub state: Option<usize>,
    pub is_next: bool,
}
