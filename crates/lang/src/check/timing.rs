//! Checks `CREATE TIMING`: resolves its roles and constraints, computes each constraint's violation windows from the
//! streams' delays, and has `constraint_graph` build the edges that are watched.

use surmise_event::{Duration, Type};

use super::expression::Checker;
use super::query::{DEFAULT_CONFIDENCE, QueryParts, assemble, keyed_schema, refuse_confidence};
use super::{Streams, constraint_graph, delay, lints, pattern};
use crate::diagnostic::{Diagnostic, Result};
use crate::plan::{Constraint, Emit, Member, Output, Query, Timing};
use crate::syntax::ast::{self, Name};
use crate::syntax::timing::{ConstraintDecl, TimingDecl};

/// The columns that follow the key in every row.
const VERDICT_COLUMNS: [(&str, Type); 3] =
    [("verdict", Type::Text), ("constraint", Type::Text), ("satisfaction", Type::Float)];

pub(super) fn check(decl: &TimingDecl, streams: &dyn Streams, checker: &mut Checker) -> Result<Query> {
    let clauses = &decl.clauses;
    let span = decl.roles.span;
    for role in &decl.roles.members {
        check_reads_only_itself(role, checker)?;
    }
    let pattern = pattern::check(std::slice::from_ref(&decl.roles), clauses.key(), Emit::All, streams, checker)?;
    let roles = &pattern.members;
    for (role, role_decl) in roles.iter().zip(&decl.roles.members) {
        pattern::check_is_certain(role, role_decl, "a role's")?;
    }
    let mut constraints = Vec::new();
    for (index, constraint) in decl.constraints.iter().enumerate() {
        if decl.constraints[..index].iter().any(|earlier| earlier.name == constraint.name) {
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
    let pairs_per_event = delay::pairs_per_event(pairs(), span)?;
    for constraint in &mut constraints {
        let [known, missing] = [constraint.from, constraint.to].map(|role| &roles[role].delay().families);
        constraint.windows =
            known.iter().map(|family| family.violation_window(missing, constraint.confidence)).collect();
    }
    let edges =
        constraint_graph::edges(&constraints, roles.len()).map_err(|cycle| contradiction_error(&cycle, decl))?;
    if let Some(gap) = edges.iter().map(|edge| edge.window.max.saturating_neg()).max().map(Duration::from_micros)
        && gap > within.value
    {
        let message = format!("no instance can be satisfied within this, since two of its roles must be {gap} apart");
        checker.warnings.push(Diagnostic::warning(within.span, message));
    }
    if let Some(second_role) = decl.roles.members.get(1)
        && let Some(warning) = lints::missing_key(clauses, second_role.stream.span)
    {
        checker.warnings.push(warning);
    }
    let parts = QueryParts {
        schema: keyed_schema(clauses.key(), roles, &[], &VERDICT_COLUMNS, "TIMING")?,
        patterns: vec![pattern],
        output: Output::Timing(Timing { constraints, edges, pairs_per_event }),
        uncertain: false,
        default_confidence: DEFAULT_CONFIDENCE,
    };
    assemble(parts, clauses, checker)
}

/// Fails if a role's condition reads another role's event.
fn check_reads_only_itself(role: &ast::MemberDecl, checker: &Checker) -> Result<()> {
    let label = role.alias.as_ref().unwrap_or(&role.stream);
    let is_other_role = |alias: &Name| alias != label && !checker.lookups.has(alias);
    match role.condition.as_ref().and_then(|condition| condition.find_alias(&is_other_role)) {
        Some(other) => Err(Diagnostic::error(other.span, format!("only {label} can be read here, not {other}"))
            .help("PARTITION BY brings together the events that share a value")),
        None => Ok(()),
    }
}

/// Resolves a constraint's roles. Its violation windows are left empty, for the caller to fill.
fn resolve(decl: &ConstraintDecl, roles: &[Member]) -> Result<Constraint> {
    let from = find_role(&decl.from, roles)?;
    let to = find_role(&decl.to, roles)?;
    if from == to {
        return Err(Diagnostic::error(decl.name.span, format!("{} compares {} with itself", decl.name, decl.to)));
    }
    let name = decl.name.text.clone();
    let confidence = decl.confidence.unwrap_or(DEFAULT_CONFIDENCE);
    Ok(Constraint { name, from, to, slack: decl.slack, confidence, windows: Vec::new() })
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

/// The error for a cycle of constraints that can never hold together.
fn contradiction_error(cycle: &constraint_graph::Path, decl: &TimingDecl) -> Diagnostic {
    let mut indices = cycle.constraints.clone();
    indices.sort_unstable();
    indices.dedup();
    let names: Vec<_> = indices.iter().map(|&index| &decl.constraints[index].name).collect();
    let listed = names.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let shortfall = Duration::from_micros(cycle.length.saturating_neg());
    Diagnostic::error(names[names.len() - 1].span, format!("these constraints can never hold together: {listed}"))
        .help(format!("at their confidences and with their streams' delays, they leave {shortfall} too little"))
}
