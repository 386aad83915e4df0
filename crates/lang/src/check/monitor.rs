//! Checks `CREATE MONITOR`: its `VALUE` and `PER` columns, and its constraints, which the plan calls bands.

use std::cmp::Ordering;
use std::collections::HashSet;

use surmise_event::{Type, fold_case};

use super::bound_events::EventResolver;
use super::expression::Checker;
use super::literal::value_beside;
use super::query::{DEFAULT_CONFIDENCE, QueryParts, assemble, keyed_schema, refuse_confidence};
use super::{Streams, pattern};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::plan::{Band, Emit, Member, Monitor, Number, Output, Query};
use crate::syntax::ast::{self, ExprNode};
use crate::syntax::monitor::{BandDecl, MonitorDecl};

pub(super) fn check(monitor: &MonitorDecl, streams: &dyn Streams, checker: &mut Checker) -> Result<Query> {
    let clauses = &monitor.clauses;
    let step = ast::StepDecl::any_of(vec![monitor.source.clone()]);
    let pattern = pattern::check(&[step], clauses.key(), Emit::All, streams, checker)?;
    let source = &pattern.members[0];
    pattern::check_is_certain(source, &monitor.source, "a MONITOR's")?;
    refuse_confidence(clauses, "in a MONITOR, CONFIDENCE follows the constraint that it is for")?;
    if let Some(within) = &clauses.within {
        checker.warnings.push(Diagnostic::warning(within.span, "WITHIN has no effect on a MONITOR"));
    }
    let (value, _) = column(&monitor.value, "VALUE", Type::is_number, source, checker)?;
    let (per, object_type) = column(&monitor.per, "PER", |kind| !kind.is_compound(), source, checker)?;
    let mut names = HashSet::new();
    let mut bands = Vec::new();
    let mut bands_by_object = Vec::new();
    for (index, band) in monitor.bands.iter().enumerate() {
        if !names.insert(fold_case(&band.name.text)) {
            return Err(Diagnostic::error(band.name.span, format!("there are two constraints named {}", band.name)));
        }
        let band = check_band(band, object_type)?;
        bands_by_object.extend(band.objects.iter().map(|object| (object.clone(), index)));
        bands.push(band);
    }
    bands_by_object.sort_by(|(a, _), (b, _)| a.compare(b).unwrap_or(Ordering::Equal));
    let each = (0..bands.len()).filter(|&index| bands[index].objects.is_empty()).collect();
    let own_columns =
        [("constraint", Type::Text), ("object", object_type), ("verdict", Type::Text), ("satisfaction", Type::Float)];
    let parts = QueryParts {
        schema: keyed_schema(clauses.key(), &pattern.members, &[], &own_columns, "MONITOR")?,
        patterns: vec![pattern],
        output: Output::Monitor(Box::new(Monitor { value, per, bands, each_bands: each, bands_by_object })),
        uncertain: false,
        default_confidence: DEFAULT_CONFIDENCE,
    };
    assemble(parts, clauses, checker)
}

/// Checks that `clause` is a bare column whose type `fits`, and returns the column's index and type.
fn column(
    node: &ExprNode,
    clause: &str,
    fits: fn(Type) -> bool,
    source: &Member,
    checker: &mut Checker,
) -> Result<(usize, Type)> {
    let typed = checker.check(node, &mut EventResolver::of(source))?;
    match typed.expr {
        Expr::Column(column) if fits(typed.kind) => Ok((column, typed.kind)),
        Expr::Column(_) => {
            Err(Diagnostic::error(node.span, format!("{clause} cannot be a column of the type {}", typed.kind)))
        }
        _ => Err(Diagnostic::error(node.span, format!("{clause} is a bare column"))),
    }
}

/// Checks one constraint. `per` is the type of the `PER` column, which the named objects must have.
fn check_band(band: &BandDecl, per: Type) -> Result<Band> {
    let mut objects = Vec::new();
    for object in &band.objects {
        let fits =
            if object.value.as_text().is_some() { matches!(per, Type::Text | Type::Inet) } else { per.is_number() };
        if !fits {
            let message = format!("PER has the type {per}, so no object is named {}", object.value);
            return Err(Diagnostic::error(object.span, message)
                .help("a TEXT column's objects are named in single quotes, and a number's without"));
        }
        objects.push(value_beside(&object.value, per, object.span)?);
    }
    if let [first, second] = &band.objects[..]
        && objects[0] == objects[1]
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
        objects,
        low: Number(low),
        high: Number(high),
        confidence: Number(band.confidence.unwrap_or(DEFAULT_CONFIDENCE)),
    })
}
