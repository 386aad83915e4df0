//! Checks `CREATE MONITOR`.

use std::cmp::Ordering;
use std::collections::HashSet;

use surmise_event::{Type, fold_case};

use super::bound::OneEvent;
use super::expression::Checker;
use super::query::{DEFAULT_CONFIDENCE, Parts, assemble, keyed_schema, refuse_confidence};
use super::{Streams, pattern};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::plan::{Band, Emit, Member, Monitor, Number, Output, Query};
use crate::syntax::ast::{self, Node};
use crate::syntax::monitor as written;

pub(super) fn check(monitor: &written::Monitor, streams: &dyn Streams, checker: &mut Checker) -> Result<Query> {
    let clauses = &monitor.clauses;
    let step = ast::Step::any_of(vec![monitor.source.clone()]);
    let pattern = pattern::check(&[step], clauses.key(), Emit::All, streams, checker)?;
    let source = &pattern.members[0];
    pattern::check_is_certain(source, &monitor.source, "a MONITOR's")?;
    refuse_confidence(clauses, "in a MONITOR, CONFIDENCE follows the constraint that it is for")?;
    if let Some(within) = &clauses.within {
        checker.warnings.push(Diagnostic::warning(within.span, "WITHIN has no effect on a MONITOR"));
    }
    let (value, _) = column(&monitor.value, "VALUE", Type::is_number, source, checker)?;
    let (per, kind) = column(&monitor.per, "PER", |kind| !kind.is_compound(), source, checker)?;
    let mut names = HashSet::new();
    let mut bands = Vec::new();
    let mut named = Vec::new();
    for (place, band) in monitor.bands.iter().enumerate() {
        if !names.insert(fold_case(&band.name.text)) {
            return Err(Diagnostic::error(band.name.span, format!("there are two constraints named {}", band.name)));
        }
        bands.push(check_band(band, kind)?);
        named.extend(band.objects.iter().map(|object| (object.value.clone(), place)));
    }
    named.sort_by(|(a, _), (b, _)| a.compare(b).unwrap_or(Ordering::Equal));
    let each = (0..bands.len()).filter(|&place| bands[place].objects.is_empty()).collect();
    let own = [("constraint", Type::Text), ("object", kind), ("verdict", Type::Text), ("satisfaction", Type::Float)];
    let parts = Parts {
        schema: keyed_schema(clauses.key(), &pattern.members, &[], &own, "MONITOR")?,
        patterns: vec![pattern],
        output: Output::Monitor(Box::new(Monitor { value, per, bands, each, named })),
        uncertain: false,
        default_confidence: DEFAULT_CONFIDENCE,
    };
    assemble(parts, clauses, checker)
}

fn column(
    node: &Node,
    clause: &str,
    fits: fn(Type) -> bool,
    source: &Member,
    checker: &mut Checker,
) -> Result<(usize, Type)> {
    let typed = checker.check(node, &mut OneEvent::of(source))?;
    match typed.expr {
        Expr::Column(column) if fits(typed.kind) => Ok((column, typed.kind)),
        Expr::Column(_) => {
            Err(Diagnostic::error(node.span, format!("{clause} cannot be a column of the type {}", typed.kind)))
        }
        _ => Err(Diagnostic::error(node.span, format!("{clause} is a bare column"))),
    }
}

fn check_band(band: &written::Band, per: Type) -> Result<Band> {
    for object in &band.objects {
        let is_text = object.value.as_text().is_some();
        if if is_text { per != Type::Text } else { !per.is_number() } {
            let message = format!("PER has the type {per}, so no object is named {}", object.value);
            return Err(Diagnostic::error(object.span, message)
                .help("a TEXT column's objects are named in single quotes, and a number's without"));
        }
    }
    if let [first, second] = &band.objects[..]
        && first.value == second.value
    {
        return Err(Diagnostic::error(second.span, format!("{} takes {} from itself", band.name, first.value)));
    }
    let [low, high] = band.bounds.value;
    if low > high {
        return Err(
            Diagnostic::error(band.bounds.span, "nothing lies between these bounds").help("the lower comes first")
        );
    }
    Ok(Band {
        name: band.name.text.clone(),
        objects: band.objects.iter().map(|object| object.value.clone()).collect(),
        low: Number(low),
        high: Number(high),
        confidence: Number(band.confidence.unwrap_or(DEFAULT_CONFIDENCE)),
    })
}
