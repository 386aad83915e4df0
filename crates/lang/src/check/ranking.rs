//! Checks `TOP n BY x`, with which a window gives rows of its events in place of one row of aggregates.

use surmise_event::{Schema, Type};

use super::expression::Checker;
use super::select::{self, SelectOptions};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::plan::{Bounds, Fold, Pattern, Ranking, Supplied, Window};
use crate::syntax::ast::{ExprNode, SubscriptionDecl};

pub(super) fn check(
    decl: &SubscriptionDecl,
    (count, by): &(usize, ExprNode),
    pattern: &Pattern,
    bounds: Bounds,
    checker: &mut Checker,
) -> Result<(Window, Schema)> {
    let others = [
        decl.having.as_ref().map(|having| having.span),
        decl.emit.as_ref().map(|emit| emit.span),
        decl.emit_empty.as_ref().map(|length| length.span),
    ];
    if let Some(span) = others.into_iter().flatten().next() {
        return Err(Diagnostic::error(span, "a window with TOP takes no HAVING or EMIT")
            .help("a later statement can read the rows of this one"));
    }
    let options =
        SelectOptions { own_columns: &[("rank", Type::Int)], ranked_by: Some(by), ..SelectOptions::default() };
    let (mut projection, schema) = select::check(&decl.items, pattern, options, checker)?;
    let by = projection.items.pop().unwrap_or(Expr::Null);
    // The opener of a `DURING` window scales the probability of its rows.
    let is_of_window = |slot: usize| {
        projection.registers.0[slot].fold != Fold::Supplied(Supplied::Probability)
            || matches!(bounds, Bounds::During(_))
    };
    let depends_on_window = by.contains(&|part| matches!(*part, Expr::Slot(slot) if is_of_window(slot)));
    let ranking = Some(Box::new(Ranking { count: *count, by, depends_on_window, projection }));
    let (aggregates, slots, items) = Default::default();
    Ok((
        Window { bounds, aggregates, slots, having: None, items, only_changes: false, uncertain: false, ranking },
        schema,
    ))
}
