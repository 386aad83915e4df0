//! Checks `CREATE RECOVERY`: its inputs, its ticks, its corrections and the columns of its rows.

mod signature;

use surmise_event::{Duration, Type};

use super::bound_events::EventResolver;
use super::expression::{Checker, Resolver, TypedExpr};
use super::query::{DEFAULT_CONFIDENCE, QueryParts, assemble, keyed_schema, refuse_confidence};
use super::{Streams, pattern};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::limits;
use crate::plan::{Emit, Member, Number, Output, Query, Recovery, RecoveryInput, SelectionMethod, Signature};
use crate::syntax::ast::{self, ExprKind, ExprNode, Name};
use crate::syntax::recovery::{InputDecl, MethodDecl, RecoveryDecl, SignatureDecl};

/// The columns that follow the key and the inputs in every row.
const OWN_COLUMNS: [(&str, Type); 4] =
    [("error", Type::Float), ("mode", Type::Text), ("status", Type::Text), ("likelihoods", Type::Object)];

/// Resolves the names of inputs to slots. It has the name and type of each input that has been checked so far.
struct InputResolver(Vec<(Name, Type)>);

impl InputResolver {
    fn find(&self, name: &Name) -> Result<usize> {
        self.0.iter().position(|(known, _)| known == name).ok_or_else(|| {
            let known = || self.0.iter().map(|(known, _)| known.text.as_str());
            let help = match self.0.len() {
                0 => "a position is given by inputs that come earlier".to_owned(),
                _ => format!("the inputs that can be read here are {}", known().collect::<Vec<_>>().join(", ")),
            };
            Diagnostic::error(name.span, format!("there is no input {name}")).help(help).suggest(&name.text, known())
        })
    }
}

impl Resolver for InputResolver {
    fn resolve(&mut self, _: &mut Checker, node: &ExprNode) -> Result<Option<TypedExpr>> {
        match &node.kind {
            ExprKind::Column { alias: Some(_), .. } => {
                Err(Diagnostic::error(node.span, "only inputs can be read here")
                    .help("make it one, as in x = LATEST(stream.column)"))
            }
            ExprKind::Column { name, .. } => {
                self.find(name).map(|slot| Some(TypedExpr::new(Expr::Slot(slot), self.0[slot].1)))
            }
            _ => Ok(None),
        }
    }
}

pub(super) fn check(recovery: &RecoveryDecl, streams: &dyn Streams, checker: &mut Checker) -> Result<Query> {
    let clauses = &recovery.clauses;
    let step = step_of_all_streams(recovery);
    let pattern = pattern::check(std::slice::from_ref(&step), clauses.key(), Emit::All, streams, checker)?;
    for (member, decl) in pattern.members.iter().zip(&step.members) {
        pattern::check_is_certain(member, decl, "an input's")?;
    }
    refuse_confidence(clauses, "a RECOVERY takes no CONFIDENCE; THRESHOLD says how clear a mode must be")?;
    check_every_and_within(recovery)?;
    let mut inputs = InputResolver(Vec::new());
    let mut checked_inputs = Vec::new();
    for input in &recovery.inputs {
        checked_inputs.push(check_input(input, &pattern.members, &mut inputs, checker)?);
    }
    let error = number(&recovery.error, "ERROR", &mut inputs, checker)?;
    let mut signatures = Vec::<Signature>::new();
    let mut columns = inputs.0.clone();
    for decl in &recovery.signatures {
        let name = &decl.name;
        if name.is(Recovery::UNKNOWN) {
            return Err(Diagnostic::error(name.span, "`unknown` is the mode of a tick that fits no signature"));
        }
        if signatures.iter().any(|earlier| name.is(&earlier.name)) {
            return Err(Diagnostic::error(name.span, format!("there are two signatures named {name}")));
        }
        let mut corrections = corrections(decl, &mut inputs, &mut columns, checker)?;
        if signatures.is_empty() && !corrections.is_empty() {
            corrections.clear();
            let message = "the first signature is the normal one, so its CORRECT has no effect";
            checker.warnings.push(Diagnostic::warning(name.span, message));
        }
        signatures.push(signature::check(decl, corrections, checker)?);
    }
    let every = recovery.every.as_ref().map(|every| every.value);
    let threshold = Number(recovery.threshold);
    let checked = Recovery { inputs: checked_inputs, every, error, signatures, window: recovery.window, threshold };
    let parts = QueryParts {
        schema: keyed_schema(clauses.key(), &pattern.members, &columns, &OWN_COLUMNS, "RECOVERY")?,
        patterns: vec![pattern],
        output: Output::Recovery(Box::new(checked)),
        uncertain: false,
        default_confidence: DEFAULT_CONFIDENCE,
    };
    assemble(parts, clauses, checker)
}

/// A step with one member for each distinct stream that the inputs read.
fn step_of_all_streams(recovery: &RecoveryDecl) -> ast::StepDecl {
    let mut members = Vec::<ast::MemberDecl>::new();
    for input in &recovery.inputs {
        if members.iter().all(|known| known.stream != input.stream) {
            members.push(ast::MemberDecl { stream: input.stream.clone(), alias: None, condition: None });
        }
    }
    ast::StepDecl::any_of(members)
}

/// Checks that `WITHIN` is there if anything needs it, and that `EVERY` gives a bounded number of ticks.
fn check_every_and_within(recovery: &RecoveryDecl) -> Result<()> {
    let Some(within) = &recovery.clauses.within else {
        let methods = recovery.inputs.iter().map(|input| &input.method);
        let needing_within = methods.filter(|method| method.value != MethodDecl::Latest).map(|method| method.span);
        let Some(span) = recovery.every.iter().map(|every| every.span).chain(needing_within).next() else {
            return Ok(());
        };
        return Err(Diagnostic::error(span, "EVERY, INTERPOLATE and NEAREST need WITHIN")
            .help("say how old a value may be, as in WITHIN 5s"));
    };
    match &recovery.every {
        Some(every) if every.value == Duration::ZERO => Err(Diagnostic::error(every.span, "EVERY must be above zero")),
        Some(every) if within.value.micros() / every.value.micros() > limits::MAX_TICKS_WITHIN => {
            let message = format!("too many ticks would fit in WITHIN: the limit is {}", limits::MAX_TICKS_WITHIN);
            Err(Diagnostic::error(every.span, message))
        }
        _ => Ok(()),
    }
}

/// Checks an expression that must be a number, and widens it to FLOAT. `what` describes it in an error.
fn number(node: &ExprNode, what: &str, resolver: &mut dyn Resolver, checker: &mut Checker) -> Result<Expr> {
    match checker.check(node, resolver)? {
        typed if typed.kind.is_number() => Ok(typed.widened(Type::Float)),
        typed => Err(Diagnostic::error(node.span, format!("{what} must be a number, but this is {}", typed.kind))),
    }
}

/// Checks one input, and adds it to `earlier`, the inputs that later ones can read.
fn check_input(
    input: &InputDecl,
    members: &[Member],
    earlier: &mut InputResolver,
    checker: &mut Checker,
) -> Result<RecoveryInput> {
    let member = members.iter().position(|member| input.stream.is(&member.label)).unwrap_or_default();
    let event = &mut EventResolver::of(&members[member]);
    let value = match input.method.value {
        MethodDecl::Interpolate => {
            TypedExpr::new(number(&input.value, "what is interpolated", event, checker)?, Type::Float)
        }
        _ => checker.check(&input.value, event)?,
    };
    let coordinate = |[reported, wanted]: &[ExprNode; 2]| {
        Ok([number(reported, "a coordinate", event, checker)?, number(wanted, "a coordinate", earlier, checker)?])
    };
    let method = match input.method.value {
        MethodDecl::Latest => SelectionMethod::Latest,
        MethodDecl::Interpolate => SelectionMethod::Interpolate,
        MethodDecl::Nearest => SelectionMethod::Nearest(input.position.iter().map(coordinate).collect::<Result<_>>()?),
    };
    earlier.0.push((input.name.clone(), value.kind));
    Ok(RecoveryInput { member, value: value.expr, method })
}

/// Checks a signature's `CORRECT`, and returns each corrected input's index with its new value. An INT input that is
/// corrected with a FLOAT is widened in `columns`, the inputs' columns in a row.
fn corrections(
    signature: &SignatureDecl,
    inputs: &mut InputResolver,
    columns: &mut [(Name, Type)],
    checker: &mut Checker,
) -> Result<Vec<(usize, Expr)>> {
    let mut corrections = Vec::new();
    for (name, node) in &signature.corrections {
        let input = inputs.find(name)?;
        let typed = checker.check(node, inputs)?;
        if corrections.iter().any(|(earlier, _)| *earlier == input) {
            return Err(Diagnostic::error(name.span, format!("{name} is corrected twice")));
        }
        let kind = &mut columns[input].1;
        *kind = super::expression::common(*kind, typed.kind, &format!("{name} and its correction"), node.span)?;
        corrections.push((input, typed.expr));
    }
    Ok(corrections)
}
