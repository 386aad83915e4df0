//! Checks `CREATE TIMING`.

use surmise_event::{Duration, Type};

use super::expression::Checker;
use super::query::{DEFAULT_CONFIDENCE, Parts, assemble, keyed_schema, refuse_confidence};
use super::{Streams, advice, delay, implication, pattern};
use crate::diagnostic::{Diagnostic, Result};
use crate::plan::{Constraint, Emit, Member, Output, Query, Timing};
use crate::syntax::ast::{self, Name};
use crate::syntax::timing;

const VERDICT_COLUMNS: [(&str, Type); 3] =
    [("verdict", Type::Text), ("constraint", Type::Text), ("satisfaction", Type::Float)];

pub(super) fn check(written: &timing::Timing, streams: &dyn Streams, checker: &mut Checker) -> Result<Query> {
    let clauses = &written.clauses;
    let span = written.roles.span;
    written.roles.members.iter().try_for_each(|role| check_reads_only_itself(role, checker))?;
    let pattern = pattern::check(std::slice::from_ref(&written.roles), clauses.key(), Emit::All, streams, checker)?;
    let roles = &pattern.members;
    roles
        .iter()
        .zip(&written.roles.members)
        .try_for_each(|(role, written)| pattern::check_is_certain(role, written, "a role's"))?;
    let mut constraints = Vec::new();
    for (index, constraint) in written.constraints.iter().enumerate() {
        if written.constraints[..index].iter().any(|earlier| earlier.name == constraint.name) {
            let message = format!("there are two constraints named {}", constraint.name);
            return Err(Diagnostic::error(constraint.name.span, message));
        }
        constraints.push(resolve(constraint, roles)?);
    }
    refuse_confidence(clauses, "in a TIMING, CONFIDENCE follows the constraint that it is for")?;
    let Some(within) = &clauses.within else {
        return Err(Diagnostic::error(span, "a TIMING needs WITHIN")
            .help("say how long an instance may stay open, as in WITHIN 1h"));
    };
    let pairs = || constraints.iter().map(|constraint| [&roles[constraint.from], &roles[constraint.to]]);
    delay::check_pairs(pairs(), span)?;
    let pairs_for_an_event = delay::pairs_for_an_event(pairs(), span)?;
    for constraint in &mut constraints {
        let [known, missing] = [constraint.from, constraint.to].map(|role| &roles[role].delay().families);
        constraint.windows =
            known.iter().map(|family| family.violation_window(missing, constraint.confidence)).collect();
    }
    let edges = implication::edges(&constraints, roles.len()).map_err(|cycle| never_hold(&cycle, written))?;
    if let Some(gap) = edges.iter().map(|edge| edge.window.most.saturating_neg()).max().map(Duration::from_micros)
        && gap > within.value
    {
        let message = format!("no instance can be satisfied within this, since two of its roles must be {gap} apart");
        checker.warnings.push(Diagnostic::warning(within.span, message));
    }
    let second = written.roles.members.get(1);
    checker.warnings.extend(second.and_then(|role| advice::on_key(clauses, role.stream.span)));
    let parts = Parts {
        schema: keyed_schema(clauses.key(), roles, &[], &VERDICT_COLUMNS, "TIMING")?,
        patterns: vec![pattern],
        output: Output::Timing(Timing { constraints, edges, pairs_for_an_event }),
        uncertain: false,
        default_confidence: DEFAULT_CONFIDENCE,
    };
    assemble(parts, clauses, checker)
}

fn check_reads_only_itself(role: &ast::Member, checker: &Checker) -> Result<()> {
    let own = role.alias.as_ref().unwrap_or(&role.stream);
    match role
        .condition
        .as_ref()
        .and_then(|condition| condition.find_alias(&|alias| alias != own && !checker.lookups.has(alias)))
    {
        Some(other) => Err(Diagnostic::error(other.span, format!("only {own} can be read here, not {other}"))
            .help("PARTITION BY brings together the events that share a value")),
        None => Ok(()),
    }
}

/// Its windows are left to be filled.
fn resolve(written: &timing::Constraint, roles: &[Member]) -> Result<Constraint> {
    let from = find_role(&written.from, roles)?;
    let to = find_role(&written.to, roles)?;
    if from == to {
        return Err(Diagnostic::error(
            written.name.span,
            format!("{} compares {} with itself", written.name, written.to),
        ));
    }
    let name = written.name.text.clone();
    let confidence = written.confidence.unwrap_or(DEFAULT_CONFIDENCE);
    Ok(Constraint { name, from, to, slack: written.slack, confidence, windows: Vec::new() })
}

fn find_role(name: &Name, roles: &[Member]) -> Result<usize> {
    let labels = || roles.iter().map(|role| role.label.as_str());
    let mut named = (0..roles.len()).filter(|&role| name.is(&roles[role].label));
    match (named.next(), named.next()) {
        (Some(role), None) => Ok(role),
        (Some(_), Some(_)) => Err(Diagnostic::error(name.span, format!("{name} could mean more than one role"))
            .help("give each role an alias of its own")),
        (None, _) => Err(Diagnostic::error(name.span, format!("there is no role {name}"))
            .help(format!("the roles are {}", labels().collect::<Vec<_>>().join(", ")))
            .suggest(&name.text, labels())),
    }
}

fn never_hold(cycle: &implication::Path, written: &timing::Timing) -> Diagnostic {
    let mut among = cycle.constraints.clone();
    among.sort_unstable();
    among.dedup();
    let names: Vec<_> = among.iter().map(|&index| &written.constraints[index].name).collect();
    let listed = names.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let shortfall = Duration::from_micros(cycle.length.saturating_neg());
    Diagnostic::error(names[names.len() - 1].span, format!("these constraints can never hold together: {listed}"))
        .help(format!("at their confidences and with their streams' delays, they leave {shortfall} too little"))
}
