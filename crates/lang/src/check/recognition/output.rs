//! Checks the `SELECT` and the `WHERE` around a `MATCH_RECOGNIZE`, which read the table that its matches give.

use std::collections::HashMap;

use surmise_event::{Schema, Text, Type, fold_case};

use crate::check::expression::{Checker, Resolver, TypedExpr};
use crate::check::select::SelectList;
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::plan::{Input, RowsPerMatch};
use crate::syntax::ast::{ExprKind, ExprNode, Name, SelectItem};
use crate::syntax::recognition::RecognitionDecl;

/// The table's columns, in the standard's order. Each is a column of the input, or a slot that holds a measure.
pub(super) struct MatchTable<'a> {
    decl: &'a RecognitionDecl,
    input: &'a Input,
    columns: Vec<(Text, Expr, Type)>,
    /// The index of each column by its case-folded name.
    indexes: HashMap<Text, usize>,
}

impl<'a> MatchTable<'a> {
    /// `key` has the indexes of the input's key columns.
    pub(super) fn new(decl: &'a RecognitionDecl, input: &'a Input, key: &[usize], kinds: &[Type]) -> Result<Self> {
        let mut table = Self { decl, input, columns: Vec::new(), indexes: HashMap::new() };
        let has_all_columns = decl.rows_per_match != RowsPerMatch::One;
        for column in key.iter().copied().chain(input.schema.time.filter(|_| has_all_columns)) {
            table.add_input_column(column);
        }
        for (slot, ((_, name), &kind)) in decl.measures.iter().zip(kinds).enumerate() {
            let is_input_column = has_all_columns && input.schema.find(&name.text).is_some();
            if is_input_column || !table.add(&name.text, Expr::Slot(slot), kind) {
                return Err(Diagnostic::error(name.span, format!("the rows of a match have a column {name} already"))
                    .help("give the measure another name"));
            }
        }
        for column in (0..input.schema.visible_columns().len()).filter(|_| has_all_columns) {
            table.add_input_column(column);
        }
        Ok(table)
    }

    fn add_input_column(&mut self, index: usize) {
        let column = &self.input.schema.columns[index];
        self.add(&column.name, Expr::Column(index), column.kind);
    }

    /// Returns whether the name was free.
    fn add(&mut self, name: &Text, expr: Expr, kind: Type) -> bool {
        let is_new = *self.indexes.entry(fold_case(name)).or_insert(self.columns.len()) == self.columns.len();
        self.columns.extend(is_new.then(|| (name.clone(), expr, kind)));
        is_new
    }

    fn check_alias(&self, alias: Option<&Name>) -> Result<()> {
        match alias.filter(|alias| self.decl.alias.as_ref() != Some(alias)) {
            Some(alias) => Err(Diagnostic::error(alias.span, format!("there is no alias {alias}"))
                .help("outside MATCH_RECOGNIZE, only its measures and the columns of its rows can be read")),
            None => Ok(()),
        }
    }

    fn read(&self, checker: &Checker, index: usize) -> TypedExpr {
        let (_, expr, kind) = &self.columns[index];
        if let Expr::Column(column) = expr {
            checker.columns.mark_read(self.input, *column);
        }
        TypedExpr::new(expr.clone(), *kind)
    }

    pub(super) fn select(&mut self, items: &[SelectItem], checker: &mut Checker) -> Result<(Vec<Expr>, Schema)> {
        let mut list = SelectList::default();
        for item in items {
            match item {
                SelectItem::Expr(node, name) => list.add(checker, node, name.as_ref(), self)?,
                SelectItem::Wildcard(_, span) if self.columns.is_empty() => {
                    return Err(Diagnostic::error(*span, "these rows have no columns").help("add MEASURES"));
                }
                SelectItem::Wildcard(alias, span) => {
                    self.check_alias(alias.as_ref())?;
                    for (index, (name, ..)) in self.columns.iter().enumerate() {
                        list.push(&Name { text: name.clone(), span: *span }, self.read(checker, index))?;
                    }
                }
            }
        }
        Ok(list.finish())
    }
}

impl Resolver for MatchTable<'_> {
    fn resolve(&mut self, checker: &mut Checker, node: &ExprNode) -> Result<Option<TypedExpr>> {
        let ExprKind::Column { alias, name } = &node.kind else { return Ok(None) };
        self.check_alias(alias.as_ref())?;
        let index = self.indexes.get(&fold_case(&name.text)).ok_or_else(|| {
            let known = || self.columns.iter().map(|(name, ..)| name.as_str());
            Diagnostic::error(name.span, format!("the rows of this MATCH_RECOGNIZE have no column {name}"))
                .help(format!("their columns are {}", Vec::from_iter(known().take(20)).join(", ")))
                .suggest(&name.text, known())
        })?;
        Ok(Some(self.read(checker, *index)))
    }
}
