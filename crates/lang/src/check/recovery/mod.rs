//! Checks `CREATE RECOVERY`: its inputs, its ticks and what its rows have.

mod signature;

use surmise_event::{Duration, Type};

use super::bound::OneEvent;
use super::expression::{Checker, Place, Typed};
use super::query::{DEFAULT_CONFIDENCE, Parts, assemble, keyed_schema, refuse_confidence};
use super::{Streams, pattern};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::limits;
use crate::plan::{Emit, Member, Method, Number, Output, Query, Recovery, Selected, Signature};
use crate::syntax::ast::{self, Form, Name, Node};
use crate::syntax::recovery as written;

/// What follows the key and the inputs.
const OWN_COLUMNS: [(&str, Type); 4] =
    [("error", Type::Float), ("mode", Type::Text), ("status", Type::Text), ("likelihoods", Type::Object)];

/// The place where inputs are read by their names.
struct Inputs(Vec<(Name, Type)>);

impl Inputs {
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

impl Place for Inputs {
    fn resolve(&mut self, _: &mut Checker, node: &Node) -> Result<Option<Typed>> {
        match &node.form {
            Form::Column { alias: Some(_), .. } => Err(Diagnostic::error(node.span, "only inputs can be read here")
                .help("make it one, as in x = LATEST(stream.column)")),
            Form::Column { name, .. } => self.find(name).map(|slot| Some(Typed::new(Expr::Slot(slot), self.0[slot].1))),
            _ => Ok(None),
        }
    }
}

pub(super) fn check(recovery: &written::Recovery, streams: &dyn Streams, checker: &mut Checker) -> Result<Query> {
    let clauses = &recovery.clauses;
    let step = one_of_its_streams(recovery);
    let pattern = pattern::check(std::slice::from_ref(&step), clauses.key(), Emit::All, streams, checker)?;
    for (member, written) in pattern.members.iter().zip(&step.members) {
        pattern::check_is_certain(member, written, "an input's")?;
    }
    refuse_confidence(clauses, "a RECOVERY takes no CONFIDENCE; THRESHOLD says how clear a mode must be")?;
    check_times(recovery)?;
    let mut inputs = Inputs(Vec::new());
    let mut selected = Vec::new();
    for input in &recovery.inputs {
        selected.push(select(input, &pattern.members, &mut inputs, checker)?);
    }
    let error = number(&recovery.error, "ERROR", &mut inputs, checker)?;
    let mut signatures = Vec::<Signature>::new();
    let mut columns = inputs.0.clone();
    for written in &recovery.signatures {
        let name = &written.name;
        if name.is(Recovery::UNKNOWN) {
            return Err(Diagnostic::error(name.span, "`unknown` is the mode of a tick that fits no signature"));
        }
        if signatures.iter().any(|earlier| name.is(&earlier.name)) {
            return Err(Diagnostic::error(name.span, format!("there are two signatures named {name}")));
        }
        let mut corrections = corrections(written, &mut inputs, &mut columns, checker)?;
        if signatures.is_empty() && !std::mem::take(&mut corrections).is_empty() {
            let message = "the first signature is the normal one, so its CORRECT has no effect";
            checker.warnings.push(Diagnostic::warning(name.span, message));
        }
        signatures.push(signature::check(written, corrections, checker)?);
    }
    let every = recovery.every.as_ref().map(|every| every.value);
    let threshold = Number(recovery.threshold);
    let checked = Recovery { inputs: selected, every, error, signatures, window: recovery.window, threshold };
    let parts = Parts {
        schema: keyed_schema(clauses.key(), &pattern.members, &columns, &OWN_COLUMNS, "RECOVERY")?,
        patterns: vec![pattern],
        output: Output::Recovery(Box::new(checked)),
        uncertain: false,
        default_confidence: DEFAULT_CONFIDENCE,
    };
    assemble(parts, clauses, checker)
}

fn one_of_its_streams(recovery: &written::Recovery) -> ast::Step {
    let mut members = Vec::<ast::Member>::new();
    for input in &recovery.inputs {
        if members.iter().all(|known| known.stream != input.stream) {
            members.push(ast::Member { stream: input.stream.clone(), alias: None, condition: None });
        }
    }
    ast::Step::any_of(members)
}

fn check_times(recovery: &written::Recovery) -> Result<()> {
    let Some(within) = &recovery.clauses.within else {
        let methods = recovery.inputs.iter().map(|input| &input.method);
        let waiting = methods.filter(|method| method.value != written::Method::Latest).map(|method| method.span);
        return recovery.every.iter().map(|every| every.span).chain(waiting).next().map_or(Ok(()), |span| {
            Err(Diagnostic::error(span, "EVERY, INTERPOLATE and NEAREST need WITHIN")
                .help("say how old a value may be, as in WITHIN 5s"))
        });
    };
    match &recovery.every {
        Some(every) if every.value == Duration::ZERO => Err(Diagnostic::error(every.span, "EVERY must be above zero")),
        Some(every) if within.value.micros() / every.value.micros() > limits::TICKS_WITHIN => {
            let message = format!("too many ticks would fit in WITHIN: the limit is {}", limits::TICKS_WITHIN);
            Err(Diagnostic::error(every.span, message))
        }
        _ => Ok(()),
    }
}

fn number(node: &Node, what: &str, place: &mut dyn Place, checker: &mut Checker) -> Result<Expr> {
    match checker.check(node, place)? {
        typed if typed.kind.is_number() => Ok(typed.widened(Type::Float)),
        typed => Err(Diagnostic::error(node.span, format!("{what} must be a number, but this is {}", typed.kind))),
    }
}

/// Adds the input to those that later ones can read.
fn select(input: &written::Input, members: &[Member], earlier: &mut Inputs, checker: &mut Checker) -> Result<Selected> {
    let member = members.iter().position(|member| input.stream.is(&member.label)).unwrap_or_default();
    let event = &mut OneEvent::of(&members[member]);
    let value = match input.method.value {
        written::Method::Interpolate => {
            Typed::new(number(&input.value, "what is interpolated", event, checker)?, Type::Float)
        }
        _ => checker.check(&input.value, event)?,
    };
    let coordinate = |[reported, wanted]: &[Node; 2]| {
        Ok([number(reported, "a coordinate", event, checker)?, number(wanted, "a coordinate", earlier, checker)?])
    };
    let method = match input.method.value {
        written::Method::Latest => Method::Latest,
        written::Method::Interpolate => Method::Interpolate,
        written::Method::Nearest => Method::Nearest(input.position.iter().map(coordinate).collect::<Result<_>>()?),
    };
    earlier.0.push((input.name.clone(), value.kind));
    Ok(Selected { member, value: value.expr, method })
}

/// Widens the column of an INT input that is corrected with a FLOAT.
fn corrections(
    signature: &written::Signature,
    inputs: &mut Inputs,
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
