//! Checks a model's Bayesian network: its variables and their tables.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use surmise_event::{Text, Type, Value, fold_case};

use crate::check::bound_events::EventResolver;
use crate::check::expression::Checker;
use crate::check::numbering::Numbering;
use crate::diagnostic::{Diagnostic, Result};
use crate::plan::{Number, Observation, Parent, Rule, SparseDistribution, Table, Variable};
use crate::syntax::ast::{ExprKind, ExprNode, Name};
use crate::syntax::model::{DistributionDecl, LearnDecl, ParentDecl, RuleDecl, VariableDecl};

/// How far from 1 a distribution may sum, so that thirds can be written.
const SUM_TOLERANCE: f64 = 1.000_001e-6;

/// Warnings about unknown states stop at this many, since each costs a search for a similar name.
const MAX_WARNINGS: usize = 20;

/// Finds a model's variables and states by name, and resolves the tables that use those names.
pub(super) struct NetworkNames<'a> {
    decls: &'a [VariableDecl],
    /// The index of each variable, by its case-folded name.
    variables: HashMap<Text, usize>,
    /// For each variable, the index of each state by its case-folded name.
    states: Vec<HashMap<Text, usize>>,
}

/// Maps each case-folded name to its index, and refuses duplicates. `what` names the items in an error.
fn index_by_name<'a>(names: impl Iterator<Item = &'a Name>, what: &str) -> Result<HashMap<Text, usize>> {
    let mut numbers = HashMap::new();
    for (number, name) in names.enumerate() {
        if numbers.insert(fold_case(&name.text), number).is_some() {
            return Err(Diagnostic::error(name.span, format!("the {what} {name} is declared twice")));
        }
    }
    Ok(numbers)
}

/// The error for an unknown variable or state, with a list of the known ones as its help.
fn unknown_name<'a>(name: &Name, message: String, known: impl Iterator<Item = &'a Name> + Clone) -> Diagnostic {
    let known = known.map(|name| name.text.as_str());
    let listed: Vec<_> = known.clone().take(20).chain(known.clone().nth(20).map(|_| "...")).collect();
    let help =
        if listed.is_empty() { "declare it with VARIABLE".into() } else { format!("it has {}", listed.join(", ")) };
    Diagnostic::error(name.span, message).help(help).suggest(&name.text, known)
}

impl<'a> NetworkNames<'a> {
    pub(super) fn of(decls: &'a [VariableDecl]) -> Result<Self> {
        let states = |variable: &VariableDecl| index_by_name(variable.states.iter().map(|(name, _)| name), "state");
        let variables = index_by_name(decls.iter().map(|variable| &variable.name), "variable")?;
        Ok(Self { decls, variables, states: decls.iter().map(states).collect::<Result<_>>()? })
    }

    pub(super) fn variable(&self, name: &Name) -> Result<usize> {
        self.variables.get(&fold_case(&name.text)).copied().ok_or_else(|| {
            unknown_name(name, format!("this model has no variable {name}"), self.decls.iter().map(|known| &known.name))
        })
    }

    pub(super) fn state(&self, variable: usize, name: &Name) -> Result<usize> {
        self.states[variable].get(&fold_case(&name.text)).copied().ok_or_else(|| {
            let VariableDecl { name: owner, states, .. } = &self.decls[variable];
            unknown_name(
                name,
                format!("the variable {owner} has no state {name}"),
                states.iter().map(|(known, _)| known),
            )
        })
    }

    /// Resolves a parent of the variable at the index `child`.
    fn parent(&self, child: usize, &ParentDecl { ref name, is_previous }: &ParentDecl) -> Result<Parent> {
        let variable = self.variable(name)?;
        let refuse = |why: &str, help| {
            Err(Diagnostic::error(name.span, format!("{name} is an inner variable of EACH, so {why}")).help(help))
        };
        match self.decls[variable].is_inner {
            true if is_previous => {
                refuse("PREV cannot read it", "a filter before the model can give a member's last value, with LAG")
            }
            true if !self.decls[child].is_inner => {
                refuse("it cannot be the parent of an outer one", "make the inner variable depend on the outer one")
            }
            _ => Ok(Parent { variable, is_previous }),
        }
    }

    /// Resolves a distribution over the states of `variable`, and normalises it to sum to exactly 1.
    fn distribution(&self, variable: usize, decl: &DistributionDecl) -> Result<SparseDistribution> {
        let mut distribution = BTreeMap::new();
        for (name, chance) in &decl.value {
            if distribution.insert(self.state(variable, name)?, *chance).is_some() {
                return Err(Diagnostic::error(name.span, format!("the state {name} is given twice")));
            }
        }
        let sum: f64 = distribution.values().sum();
        if (sum - 1.0).abs() > SUM_TOLERANCE {
            let sum = (sum * 1e9).round() / 1e9;
            return Err(Diagnostic::error(decl.span, format!("these probabilities must sum to 1, but sum to {sum}")));
        }
        Ok(distribution.into_iter().map(|(state, chance)| (state, Number(chance / sum))).collect())
    }

    /// Resolves the table of the variable at `index`, and returns it with the parents that it mentions.
    fn table(&self, index: usize, checker: &mut Checker) -> Result<(Vec<Parent>, Table)> {
        let mut parents = Numbering::default();
        let VariableDecl { rules, learning, .. } = &self.decls[index];
        let rules = self.rules(index, rules.as_deref().unwrap_or_default(), &mut parents, checker)?;
        let Some(LearnDecl { parents: given, weight, forgetting_factor, is_shared }) = learning else {
            return Ok((parents.into_items(), Table::Rules(rules)));
        };
        for (position, parent) in given.iter().enumerate() {
            if parents.number(self.parent(index, parent)?) != position {
                return Err(Diagnostic::error(parent.name.span, "this parent is given twice"));
            }
        }
        let table = Table::Learned {
            prior: weight.map(|weight| (rules, Number(weight))),
            forgetting_factor: Number(forgetting_factor.unwrap_or(1.0)),
            is_shared: *is_shared,
        };
        Ok((parents.into_items(), table))
    }

    /// Resolves the rules of the variable at `index`, and adds the parents that they mention.
    fn rules(
        &self,
        index: usize,
        decls: &[RuleDecl],
        parents: &mut Numbering<Parent>,
        checker: &mut Checker,
    ) -> Result<Vec<Rule>> {
        let mut rules = Vec::new();
        let mut earlier_conditions = BTreeSet::new();
        for rule in decls {
            // A rule never applies if it follows an `ELSE`, wants two states of one parent, or repeats an earlier
            // rule's conditions.
            let follows_else = earlier_conditions.contains(&BTreeMap::new());
            let mut is_consistent = true;
            let mut conditions = BTreeMap::new();
            for (parent, state) in &rule.conditions {
                let parent = self.parent(index, parent)?;
                let state = self.state(parent.variable, state)?;
                is_consistent &= *conditions.entry(parents.number(parent)).or_insert(state) == state;
            }
            let distribution = self.distribution(index, &rule.distribution)?;
            if !follows_else && is_consistent && earlier_conditions.insert(conditions.clone()) {
                rules.push(Rule { conditions: conditions.into_iter().collect(), distribution });
            } else {
                checker.warnings.push(Diagnostic::warning(rule.distribution.span, "this rule never applies"));
            }
        }
        Ok(rules)
    }
}

/// Returns the checked variables, and the indices of those that some `PREV` reads.
pub(super) fn check(
    decls: &[VariableDecl],
    names: &NetworkNames<'_>,
    event: &mut EventResolver<'_>,
    checker: &mut Checker,
) -> Result<(Vec<Variable>, Vec<usize>)> {
    let mut variables = Vec::new();
    for (index, variable) in decls.iter().enumerate() {
        let observation = observation(variable, event, checker)?;
        let initial = variable.initial.as_ref().map(|initial| names.distribution(index, initial)).transpose()?;
        let (parents, table) = names.table(index, checker)?;
        let states = variable.states.iter().map(|(name, _)| name.text.clone()).collect();
        let (name, is_inner) = (variable.name.text.clone(), variable.is_inner);
        variables.push(Variable { name, states, observation, initial, parents, table, is_inner });
    }
    refuse_cycles(&variables, decls)?;
    let previous = variables.iter().flat_map(|variable| &variable.parents).filter(|parent| parent.is_previous);
    let carried = Vec::from_iter(previous.map(|parent| parent.variable).collect::<BTreeSet<_>>());
    for (index, variable) in decls.iter().enumerate() {
        if let Some(initial) = variable.initial.as_ref().filter(|_| !carried.contains(&index)) {
            let message = format!("INITIAL has no effect, since nothing reads PREV({})", variable.name.text);
            checker
                .warnings
                .push(Diagnostic::warning(initial.span, message).help("a prior is written RULES (ELSE (...))"));
        }
    }
    Ok((variables, carried))
}

/// Checks a variable's `FROM` and the membership functions of its states. Returns `None` for a hidden variable.
fn observation(
    variable: &VariableDecl,
    event: &mut EventResolver<'_>,
    checker: &mut Checker,
) -> Result<Option<Observation>> {
    let written_shapes = || variable.states.iter().filter_map(|(_, shape)| shape.as_ref());
    let is_backwards = |corners: &[Value; 4]| !corners.is_sorted_by_key(Value::as_f64);
    if let Some(shape) = written_shapes().find(|shape| is_backwards(&shape.value)) {
        return Err(Diagnostic::error(shape.span, "these corners must go from least to greatest"));
    }
    let Some((node, text)) = &variable.observed else {
        if let Some(shape) = written_shapes().next() {
            let message = format!("{} has no FROM, so its memberships have no effect", variable.name);
            checker.warnings.push(Diagnostic::warning(shape.span, message));
        }
        return Ok(None);
    };
    let typed = checker.check(node, event)?;
    let mut memberships = Vec::new();
    match typed.kind {
        Type::Text | Type::Null => {
            if let Some(shape) = written_shapes().next() {
                let message = "a text names its state, so memberships have no effect";
                checker.warnings.push(Diagnostic::warning(shape.span, message));
            }
            warn_of_unknown_states(node, variable, &mut checker.warnings);
        }
        Type::Int | Type::Float | Type::Duration => {
            for (state, shape) in &variable.states {
                let shape = shape.as_ref().ok_or_else(|| {
                    Diagnostic::error(
                        state.span,
                        format!("the state {state} needs a membership, since it is observed as {}", typed.kind),
                    )
                    .help(format!("write {} = TRIANGLE(a, b, c) or TRAPEZOID(a, b, c, d)", state.text))
                })?;
                if shape
                    .value
                    .iter()
                    .any(|corner| matches!(corner, Value::Duration(_)) != (typed.kind == Type::Duration))
                {
                    return Err(Diagnostic::error(
                        shape.span,
                        format!("these corners must fit the observed {}", typed.kind),
                    )
                    .help("durations have units, as in 5s, and numbers have none"));
                }
                memberships.push(shape.value.each_ref().map(|corner| Number(corner.as_f64().unwrap_or_default())));
            }
        }
        other => {
            let message = format!("a variable is observed as a text, a number or a duration, but this is {other}");
            return Err(Diagnostic::error(node.span, message)
                .help("name the states: CASE WHEN x THEN 'one' WHEN NOT x THEN 'other' END"));
        }
    }
    Ok(Some(Observation {
        value: typed.expr,
        memberships,
        is_duration: typed.kind == Type::Duration,
        text: text.clone(),
    }))
}

/// Warns of each text literal that an observation can give, alone or from a `CASE`, and that names no state.
fn warn_of_unknown_states(node: &ExprNode, variable: &VariableDecl, warnings: &mut Vec<Diagnostic>) {
    let states = || variable.states.iter().map(|(state, _)| state);
    match &node.kind {
        ExprKind::Case => {
            for arm in node.operands.chunks(2) {
                warn_of_unknown_states(&arm[arm.len() - 1], variable, warnings);
            }
        }
        ExprKind::Literal(Value::Text(text))
            if warnings.len() < MAX_WARNINGS && !states().any(|state| state.is(text)) =>
        {
            let message = format!("this names no state of {}, so it is no evidence", variable.name);
            warnings
                .push(Diagnostic::warning(node.span, message).suggest(text, states().map(|state| state.text.as_str())));
        }
        _ => {}
    }
}

/// Fails if variables depend on each other within one step, which shows as a topological sort that cannot finish.
fn refuse_cycles(variables: &[Variable], decls: &[VariableDecl]) -> Result<()> {
    let mut is_sorted = vec![false; variables.len()];
    let unsorted_parent = |index: usize, is_sorted: &[bool]| {
        let mut parents = variables[index].parents.iter();
        parents.find(|parent| !parent.is_previous && !is_sorted[parent.variable]).map(|parent| parent.variable)
    };
    while let Some(ready) =
        (0..variables.len()).find(|&index| !is_sorted[index] && unsorted_parent(index, &is_sorted).is_none())
    {
        is_sorted[ready] = true;
    }
    // Every unsorted variable has an unsorted parent, so following those parents leads into a cycle.
    let walk = |from| std::iter::successors(from, |&index| unsorted_parent(index, &is_sorted));
    let Some(start) = walk(is_sorted.iter().position(|is_sorted| !is_sorted)).nth(variables.len()) else {
        return Ok(());
    };
    let others = walk(Some(start)).skip(1).take_while(|&index| index != start);
    let cycle: Vec<_> = others.chain([start]).map(|index| decls[index].name.to_string()).collect();
    let name = &decls[start].name;
    let message = format!("a cycle within one step: {name} depends on {}", cycle.join(", which depends on "));
    Err(Diagnostic::error(name.span, message).help(format!("for the step before, write PREV({})", name.text)))
}
