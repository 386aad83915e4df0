//! Checks a model's variables, their tables, and that exact inference over them is affordable.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use surmise_event::{Text, Type, Value, fold_case};

use crate::check::bound::OneEvent;
use crate::check::expression::Checker;
use crate::check::numbering::Numbering;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::plan::{Chances, JunctionTree, Number, Observation, Parent, Rule, Table, Variable, entries};
use crate::syntax::ast::{Form, Name, Node, Spanned};
use crate::syntax::model as written;

/// How far from 1 a row may sum, so that thirds can be written.
const SLACK: f64 = 1.000_001e-6;

/// Each costs a search for a near name.
const MOST_WARNINGS: usize = 20;

/// Finds variables and states by name.
pub(super) struct Names<'a> {
    written: &'a [written::Variable],
    variables: HashMap<Text, usize>,
    states: Vec<HashMap<Text, usize>>,
}

fn numbered<'a>(names: impl Iterator<Item = &'a Name>, what: &str) -> Result<HashMap<Text, usize>> {
    let mut numbers = HashMap::new();
    for (number, name) in names.enumerate() {
        if numbers.insert(fold_case(&name.text), number).is_some() {
            return Err(Diagnostic::error(name.span, format!("the {what} {name} is declared twice")));
        }
    }
    Ok(numbers)
}

fn unknown<'a>(name: &Name, message: String, known: impl Iterator<Item = &'a Name> + Clone) -> Diagnostic {
    let known = known.map(|name| name.text.as_str());
    let listed: Vec<_> = known.clone().take(20).chain(known.clone().nth(20).map(|_| "...")).collect();
    let help =
        if listed.is_empty() { "declare it with VARIABLE".into() } else { format!("it has {}", listed.join(", ")) };
    Diagnostic::error(name.span, message).help(help).suggest(&name.text, known)
}

impl<'a> Names<'a> {
    pub(super) fn of(written: &'a [written::Variable]) -> Result<Self> {
        let states = |variable: &written::Variable| numbered(variable.states.iter().map(|(name, _)| name), "state");
        let variables = numbered(written.iter().map(|variable| &variable.name), "variable")?;
        Ok(Self { written, variables, states: written.iter().map(states).collect::<Result<_>>()? })
    }

    pub(super) fn variable(&self, name: &Name) -> Result<usize> {
        self.variables.get(&fold_case(&name.text)).copied().ok_or_else(|| {
            unknown(name, format!("this model has no variable {name}"), self.written.iter().map(|known| &known.name))
        })
    }

    pub(super) fn state(&self, variable: usize, name: &Name) -> Result<usize> {
        self.states[variable].get(&fold_case(&name.text)).copied().ok_or_else(|| {
            let written::Variable { name: owner, states, .. } = &self.written[variable];
            unknown(name, format!("the variable {owner} has no state {name}"), states.iter().map(|(known, _)| known))
        })
    }

    fn parent(&self, parent: &written::Parent) -> Result<Parent> {
        Ok(Parent { variable: self.variable(&parent.name)?, is_previous: parent.is_previous })
    }

    fn chances(&self, variable: usize, written: &written::Chances) -> Result<Chances> {
        let mut chances = BTreeMap::new();
        for (name, chance) in &written.value {
            if chances.insert(self.state(variable, name)?, *chance).is_some() {
                return Err(Diagnostic::error(name.span, format!("the state {name} is given twice")));
            }
        }
        let sum: f64 = chances.values().sum();
        if (sum - 1.0).abs() > SLACK {
            let sum = (sum * 1e9).round() / 1e9;
            return Err(Diagnostic::error(
                written.span,
                format!("these probabilities must sum to 1, but sum to {sum}"),
            ));
        }
        Ok(chances.into_iter().map(|(state, chance)| (state, Number(chance / sum))).collect())
    }

    fn table(&self, own: usize, checker: &mut Checker) -> Result<(Vec<Parent>, Table)> {
        let mut parents = Numbering::default();
        let table = match &self.written[own].table {
            None => Table::Rules(Vec::new()),
            Some(written::Table::Learned { parents: given, kept, is_shared }) => {
                for (place, parent) in given.iter().enumerate() {
                    if parents.number(self.parent(parent)?) != place {
                        return Err(Diagnostic::error(parent.name.span, "this parent is given twice"));
                    }
                }
                Table::Learned { kept: Number(kept.unwrap_or(1.0)), is_shared: *is_shared }
            }
            Some(written::Table::Rules(written)) => {
                let mut rules = Vec::new();
                let mut cases = BTreeSet::new();
                for rule in written {
                    let mut conditions = BTreeMap::new();
                    let mut can_apply = !cases.contains(&BTreeMap::new());
                    for (parent, state) in &rule.conditions {
                        let parent = self.parent(parent)?;
                        let state = self.state(parent.variable, state)?;
                        can_apply &= *conditions.entry(parents.number(parent)).or_insert(state) == state;
                    }
                    let row = self.chances(own, &rule.row)?;
                    can_apply = can_apply && cases.insert(conditions.clone());
                    match can_apply {
                        true => rules.push(Rule { conditions: conditions.into_iter().collect(), row }),
                        false => checker.warnings.push(Diagnostic::warning(rule.row.span, "this rule never applies")),
                    }
                }
                Table::Rules(rules)
            }
        };
        Ok((parents.into_items(), table))
    }
}

/// Gives the variables, those of them that are carried, and the shape of their inference.
pub(super) fn check(
    written: &[written::Variable],
    names: &Names<'_>,
    event: &mut OneEvent<'_>,
    checker: &mut Checker,
) -> Result<(Vec<Variable>, Vec<usize>, JunctionTree)> {
    let mut variables = Vec::new();
    for (own, variable) in written.iter().enumerate() {
        let observation = observation(variable, event, checker)?;
        let initial = variable.initial.as_ref().map(|initial| names.chances(own, initial)).transpose()?;
        let (parents, table) = names.table(own, checker)?;
        let states = variable.states.iter().map(|(name, _)| name.text.clone()).collect();
        variables.push(Variable { name: variable.name.text.clone(), states, observation, initial, parents, table });
    }
    refuse_cycles(&variables, written)?;
    let previous = variables.iter().flat_map(|variable| &variable.parents).filter(|parent| parent.is_previous);
    let carried = Vec::from_iter(previous.map(|parent| parent.variable).collect::<BTreeSet<_>>());
    for (own, variable) in written.iter().enumerate() {
        if let Some(initial) = variable.initial.as_ref().filter(|_| !carried.contains(&own)) {
            let message = format!("INITIAL has no effect, since nothing reads PREV({})", variable.name.text);
            checker
                .warnings
                .push(Diagnostic::warning(initial.span, message).help("a prior is written RULES (ELSE (...))"));
        }
    }
    let tree = JunctionTree::of(&variables, &carried);
    refuse_too_big(&variables, &carried, &tree, written)?;
    Ok((variables, carried, tree))
}

fn observation(
    variable: &written::Variable,
    event: &mut OneEvent<'_>,
    checker: &mut Checker,
) -> Result<Option<Observation>> {
    let shapes = || variable.states.iter().filter_map(|(_, shape)| shape.as_ref());
    let is_backwards = |corners: &[Value; 4]| !corners.is_sorted_by_key(Value::position);
    if let Some(shape) = shapes().find(|shape| is_backwards(&shape.value)) {
        return Err(Diagnostic::error(shape.span, "these corners must go from least to greatest"));
    }
    let Some((node, text)) = &variable.observed else {
        let unused = |shape: &Spanned<_>| {
            Diagnostic::warning(shape.span, format!("{} has no FROM, so its memberships have no effect", variable.name))
        };
        checker.warnings.extend(shapes().next().map(unused));
        return Ok(None);
    };
    let typed = checker.check(node, event)?;
    let mut memberships = Vec::new();
    match typed.kind {
        Type::Text | Type::Null => {
            let unused = |shape: &Spanned<_>| {
                Diagnostic::warning(shape.span, "a text names its state, so memberships have no effect")
            };
            checker.warnings.extend(shapes().next().map(unused));
            warn_of_strangers(node, variable, &mut checker.warnings);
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
                memberships.push(shape.value.each_ref().map(|corner| Number(corner.position().unwrap_or_default())));
            }
        }
        other => {
            let message = format!("a variable is observed as a text, a number or a duration, but this is {other}");
            return Err(Diagnostic::error(node.span, message)
                .help("name the states: CASE WHEN x THEN 'one' WHEN NOT x THEN 'other' END"));
        }
    }
    Ok(Some(Observation { value: typed.expr, memberships, text: text.clone() }))
}

/// For each text that an observation gives outright, and that is none of its states.
fn warn_of_strangers(node: &Node, variable: &written::Variable, warnings: &mut Vec<Diagnostic>) {
    let states = || variable.states.iter().map(|(state, _)| state);
    match &node.form {
        Form::Case => {
            node.operands.chunks(2).for_each(|arm| warn_of_strangers(&arm[arm.len() - 1], variable, warnings))
        }
        Form::Literal(Value::Text(text)) if warnings.len() < MOST_WARNINGS && !states().any(|state| state.is(text)) => {
            let message = format!("this names no state of {}, so it is no evidence", variable.name);
            warnings.push(Diagnostic::warning(node.span, message).suggest(text, states().map(|it| it.text.as_str())));
        }
        _ => {}
    }
}

fn refuse_cycles(variables: &[Variable], written: &[written::Variable]) -> Result<()> {
    let mut is_placed = vec![false; variables.len()];
    let awaited = |own: usize, is_placed: &[bool]| {
        let mut parents = variables[own].parents.iter();
        parents.find(|parent| !parent.is_previous && !is_placed[parent.variable]).map(|parent| parent.variable)
    };
    while let Some(ready) = (0..variables.len()).find(|&own| !is_placed[own] && awaited(own, &is_placed).is_none()) {
        is_placed[ready] = true;
    }
    // Each that is left waits for another, so following them leads into a cycle.
    let walk = |from| std::iter::successors(from, |&own| awaited(own, &is_placed));
    let Some(start) = walk(is_placed.iter().position(|is_placed| !is_placed)).nth(variables.len()) else {
        return Ok(());
    };
    let others = walk(Some(start)).skip(1).take_while(|&own| own != start);
    let cycle: Vec<_> = others.chain([start]).map(|own| written[own].name.to_string()).collect();
    let name = &written[start].name;
    let message = format!("a cycle within one step: {name} depends on {}", cycle.join(", which depends on "));
    Err(Diagnostic::error(name.span, message).help(format!("for the step before, write PREV({})", name.text)))
}

fn refuse_too_big(
    variables: &[Variable],
    carried: &[usize],
    tree: &JunctionTree,
    written: &[written::Variable],
) -> Result<()> {
    let spelt = |count: f64| if count < 1e15 { format!("{count}") } else { format!("{:.1e}", count.min(f64::MAX)) };
    let cost = tree.cost(variables, carried);
    let sized = tree.0.iter().map(|clique| (entries(variables, &clique.members), &clique.members));
    if let Some((size, members)) =
        sized.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|_| cost > limits::MODEL_STEP_COST as f64)
    {
        let named = members.iter().take(8).map(|member| member.spelt(variables));
        let named: Vec<_> =
            named.chain((members.len() > 8).then(|| format!("and {} more", members.len() - 8))).collect();
        let message = format!(
            "this model is too big for exact inference: a step takes {} operations, and the limit is {}",
            spelt(cost),
            limits::MODEL_STEP_COST
        );
        return Err(Diagnostic::error(written[members[0].variable].name.span, message).help(format!(
            "its largest table has {} entries, over {}; use fewer states, fewer parents or fewer PREVs",
            spelt(size),
            named.join(", ")
        )));
    }
    let mut covered = 0.0;
    for (variable, written) in variables.iter().zip(written) {
        let Table::Rules(rules) = &variable.table else { continue };
        let fixed = |rule: &Rule| Vec::from_iter(rule.conditions.iter().map(|&(place, _)| variable.parents[place]));
        let rows = entries(variables, &variable.parents);
        covered += rules.iter().map(|rule| rows / entries(variables, &fixed(rule))).sum::<f64>();
        if covered > limits::MODEL_RULE_ROWS as f64 {
            let message =
                format!("the rules cover too many rows, repeats counted: the limit is {}", limits::MODEL_RULE_ROWS);
            return Err(Diagnostic::error(written.name.span, message));
        }
    }
    Ok(())
}
