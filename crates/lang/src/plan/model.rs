//! A checked `CREATE MODEL`: a dynamic Bayesian network, what it observes, and what it predicts.

use std::hash::{Hash, Hasher};

use surmise_event::{Duration, Text, Timestamp};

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

/// A model. A step updates the belief of its key, and gives a row with the prediction. Each event is a step, unless
/// the model has `EACH` or `EVERY`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Model {
    pub variables: Vec<Variable>,
    /// The indices of the variables that some `PREV` reads, in ascending order. The belief that is carried from step to
    /// step is their joint distribution, in which the last variable varies fastest.
    pub carried: Vec<usize>,
    /// The plan for exact inference over the outer variables, which are all of them unless there is an `EACH`.
    pub tree: JunctionTree,
    pub each: Option<Each>,
    pub clock: Option<Clock>,
    /// About how many products and sums a step with one member takes, with the steps that it looks ahead or back.
    pub(crate) step_cost: usize,
    /// The columns of `PARTITION BY`.
    pub key: Vec<KeyPart>,
    pub has_lookups: bool,
    /// The key's columns, the member of an inner target, and the selected items. The prediction's columns follow them.
    pub items: Vec<Expr>,
    pub prediction: Prediction,
    /// What follows `FROM`, as it was written.
    pub source_text: Box<str>,
}

/// A model's `EACH`. Every **member** has its own copy of the inner variables.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Each {
    /// The index of the column that names an event's member.
    pub column: usize,
    /// The outer parents of the inner variables. Given these, the members are independent of each other.
    pub interface: Vec<Parent>,
    /// The plan for exact inference over one member's variables and the interface.
    pub tree: JunctionTree,
}

/// A model's `EVERY` and `WITHIN`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Clock {
    pub every: Duration,
    pub within: Duration,
}

impl Clock {
    /// The first tick at or after this time.
    pub fn tick_of(self, time: Timestamp) -> Timestamp {
        Timestamp::clamped(time.micros() + (-time.micros()).rem_euclid(self.every.micros()))
    }
}

impl Model {
    /// The first variable that `PREDICT` names.
    pub fn target(&self) -> &Variable {
        &self.variables[self.prediction.variables[0]]
    }

    /// Whether a step takes all the events of a time or a tick, and so comes only once time has passed that.
    pub fn collects_events(&self) -> bool {
        self.each.is_some() || self.clock.is_some()
    }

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
        let holds_evidence = self.collects_events() || self.prediction.lag > 0;
        let is_same = |(a, b): (&Variable, &Variable)| {
            (&a.name, &a.states, &a.parents, sharing(a)) == (&b.name, &b.states, &b.parents, sharing(b))
                && a.is_inner == b.is_inner
                && (!holds_evidence || a.observation.is_some() == b.observation.is_some())
        };
        let steps = |model: &Self| (model.each.as_ref().map(|each| each.column), model.clock, model.prediction.lag);
        // Means and past steps are kept only for the variables that are predicted.
        let (own, others) = (&self.prediction, &other.prediction);
        let has_what_it_needs = !own.is_of_values && own.lag == 0
            || (&own.variables, own.is_of_values) == (&others.variables, others.is_of_values);
        self.key == other.key
            && steps(self) == steps(other)
            && has_what_it_needs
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
    /// Whether it stands inside `EACH`.
    pub is_inner: bool,
}

impl Variable {
    /// The rules that give the table, or the table that it starts to learn from. With none, that is uniform.
    pub fn rules(&self) -> Option<&[Rule]> {
        match &self.table {
            Table::Rules(rules) | Table::Learned { prior: Some((rules, _)), .. } => Some(rules),
            Table::Learned { prior: None, .. } => None,
        }
    }
}

/// Indices of states with their probabilities, which sum to 1. A state that is left out has probability 0.
pub type SparseDistribution = Vec<(usize, Number)>;

/// A variable at this step, or at the previous one if `is_previous`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Parent {
    pub is_previous: bool,
    pub variable: usize,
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
    /// Whether the value and the corners are durations, in microseconds.
    pub is_duration: bool,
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
        /// The rules and the `WEIGHT` whose product the counts start at. Without these, each count starts at 1.
        prior: Option<(Vec<Rule>, Number)>,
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
    /// There is one, unless `is_of_values`. All are outer, or all inner.
    pub variables: Vec<usize>,
    /// Whether it is a `VALUE OF`.
    pub is_of_values: bool,
    /// The state of `PREDICT v IS state`. `None` means the most probable state.
    pub state: Option<usize>,
    /// How many steps `NEXT` looks ahead, or 0.
    pub horizon: usize,
    /// How many later steps `AFTER` waits for, or 0.
    pub lag: usize,
}
