//! A checked `CREATE MODEL`: a dynamic Bayesian network, what it observes, and what it predicts.

use std::hash::{Hash, Hasher};

use surmise_event::Text;

use super::{JunctionTree, KeyPart};
use crate::expr::Expr;

/// A float that is never NaN, and so can be `Eq` and `Hash` as part of a template.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Number(pub f64);

impl Eq for Number {}

impl Hash for Number {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // -0 equals 0, so they must hash alike. Adding zero turns -0 into 0.
        (self.0 + 0.0).to_bits().hash(state);
    }
}

/// A model. Each event is one step: it updates the belief of its key, and gives a row with the prediction.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Model {
    pub variables: Vec<Variable>,
    /// The indices of the variables that some `PREV` reads, in ascending order. The belief that is carried from step to
    /// step is their joint distribution, in which the last variable varies fastest.
    pub carried: Vec<usize>,
    /// The plan for exact inference in one step.
    pub tree: JunctionTree,
    /// About how many products and sums a step takes.
    pub(crate) step_cost: usize,
    /// The columns of `PARTITION BY`. A shared model's pattern has no key, but the model still has this one.
    pub key: Vec<KeyPart>,
    pub has_lookups: bool,
    /// The key's columns and the selected items. In a row, `state` and `distribution` follow them.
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

    /// Whether this model's beliefs and learned counts mean the same as those of `other`.
    pub fn has_variables_of(&self, other: &Self) -> bool {
        let sharing = |variable: &Variable| match variable.table {
            Table::Learned { is_shared, .. } => Some(is_shared),
            Table::Rules(_) => None,
        };
        let is_same = |(a, b): (&Variable, &Variable)| {
            (&a.name, &a.states, &a.parents, sharing(a)) == (&b.name, &b.states, &b.parents, sharing(b))
        };
        self.key == other.key
            && self.variables.len() == other.variables.len()
            && self.variables.iter().zip(&other.variables).all(is_same)
    }

    /// How many combinations of states the variable's parents have. Its table has a distribution for each, ordered so
    /// that the last parent varies fastest.
    pub fn parent_combinations(&self, variable: &Variable) -> usize {
        variable.parents.iter().map(|parent| self.variables[parent.variable].states.len()).product()
    }
}

/// A discrete random variable of a model.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Variable {
    pub name: Text,
    pub states: Vec<Text>,
    /// How an event gives evidence for the variable. `None` for a hidden variable.
    pub observation: Option<Observation>,
    /// The `INITIAL` distribution, which `PREV` reads at a key's first step.
    pub initial: Option<SparseDistribution>,
    pub parents: Vec<Parent>,
    pub table: Table,
}

/// Indices of states with their probabilities, which sum to 1. A state that is left out has probability 0.
pub type SparseDistribution = Vec<(usize, Number)>;

/// A variable at this step, or at the previous one if `is_previous`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Parent {
    pub variable: usize,
    pub is_previous: bool,
}

impl Parent {
    /// The parent as a program names it: `v` or `PREV(v)`.
    pub fn display_name(self, variables: &[Variable]) -> String {
        let name = &variables[self.variable].name;
        if self.is_previous { format!("PREV({name})") } else { name.to_string() }
    }
}

/// A variable's `FROM`: the value of an event that is evidence for its states.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Observation {
    pub value: Expr,
    /// The corners of each state's trapezoidal membership function. Empty if the value is a text, which names a state.
    pub memberships: Vec<[Number; 4]>,
    /// The source text from the variable's name to the end of its states, and then that of its `FROM`.
    pub text: Box<str>,
}

/// Where a variable's conditional probability table comes from.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Table {
    /// For each combination of the parents' states, the first rule that applies gives the distribution. If none
    /// applies, the distribution is uniform.
    Rules(Vec<Rule>),
    /// The table is learned from the events.
    Learned {
        /// The factor of `FORGET`, by which the counts are multiplied at each step.
        forgetting_factor: Number,
        /// Whether all keys learn one table.
        is_shared: bool,
    },
}

/// `IF parent IS state AND ... THEN distribution`. An `ELSE` has no conditions.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    /// Pairs of an index into the variable's parents and the state that this parent must have. No parent is there
    /// twice.
    pub conditions: Vec<(usize, usize)>,
    pub distribution: SparseDistribution,
}

/// A model's `PREDICT` clause.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Prediction {
    pub variable: usize,
    /// The state of `PREDICT v IS state`. `None` means the most probable state.
    pub state: Option<usize>,
    /// Whether the prediction is for the next step, and not for this one.
    pub is_next: bool,
}
