//! Checks the expressions of `DEFINE` and `MEASURES`: navigation, aggregates, `CLASSIFIER` and `MATCH_NUMBER`.

use std::collections::HashMap;

use surmise_event::{Type, Value};

use super::variables::{ALL_VARIABLES, Variables};
use crate::check::call::{aggregate_type, as_aggregate, as_call};
use crate::check::expression::{Checker, Resolver, TypedExpr};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::limits;
use crate::plan::{Accessor, Aggregation, Input, Read, Reading, Tracker, TrackerKind, Trackers, VariableSet};
use crate::syntax::ast::{ExprKind, ExprNode, Name};

/// The slots of a memory, which every thread carries.
const MAX_MEMORY_WIDTH: usize = 10_000;

/// What to write for the functions of other SQL dialects.
const OTHER_NAMES: [(&str, &str); 7] = [
    ("LAG", "write PREV"),
    ("LEAD", "write NEXT"),
    ("FIRST_VALUE", "write FIRST"),
    ("LAST_VALUE", "write LAST"),
    ("ARRAY_AGG", "write LIST"),
    ("MATCH_SEQUENCE_NUMBER", "write COUNT(*)"),
    ("MATCH_ROWTIME", "every row has a `time` of its own"),
];

/// Checks the expressions of one of the two clauses, and collects the trackers that they need.
pub(super) struct Readings<'a> {
    input: &'a Input,
    variables: &'a Variables<'a>,
    /// The variable whose condition is being checked. It is `None` in `MEASURES`.
    tested: Option<usize>,
    /// Those of the expression being checked.
    accessors: Vec<Accessor>,
    slots: HashMap<Tracker, usize>,
    pub(super) trackers: Trackers,
    pub(super) reads_whole_path: bool,
    pub(super) reads_classifier: bool,
    pub(super) reads_match_number: bool,
}

/// Which row of some variables a navigation starts from.
#[derive(Clone, Copy)]
enum Logical {
    First(usize),
    Last(usize),
}

impl<'a> Readings<'a> {
    pub(super) fn new(input: &'a Input, variables: &'a Variables<'a>) -> Self {
        let (accessors, slots, trackers) = Default::default();
        Self {
            input,
            variables,
            tested: None,
            accessors,
            slots,
            trackers,
            reads_whole_path: false,
            reads_classifier: false,
            reads_match_number: false,
        }
    }

    /// Checks a variable's condition, and appends the parts between its `AND`s.
    pub(super) fn condition(
        &mut self,
        checker: &mut Checker,
        (variable, node): (usize, &ExprNode),
        conjuncts: &mut Vec<Reading>,
    ) -> Result<()> {
        if node.kind == ExprKind::And {
            return node.operands.iter().try_for_each(|part| self.condition(checker, (variable, part), conjuncts));
        }
        self.tested = Some(variable);
        checker.rejects_noisy_columns = true;
        let expr = checker.condition(node, self)?;
        checker.rejects_noisy_columns = false;
        conjuncts.push(Reading { expr, accessors: std::mem::take(&mut self.accessors) });
        Ok(())
    }

    pub(super) fn measure(&mut self, checker: &mut Checker, node: &ExprNode) -> Result<(Reading, Type)> {
        let TypedExpr { expr, kind } = checker.check(node, self)?;
        Ok((Reading { expr, accessors: std::mem::take(&mut self.accessors) }, kind))
    }

    /// The first slot of the tracker. Equal trackers share their slots.
    fn track(&mut self, variables: VariableSet, kind: TrackerKind, node: &ExprNode) -> Result<usize> {
        let Trackers { all, width } = &mut self.trackers;
        let slot = *self.slots.entry(Tracker { variables, kind }).or_insert_with_key(|tracker| {
            all.push((*width, tracker.clone()));
            std::mem::replace(width, *width + tracker.kind.width())
        });
        if *width > MAX_MEMORY_WIDTH {
            let message = format!("too many rows and aggregates of a match are read: the limit is {MAX_MEMORY_WIDTH}");
            return Err(Diagnostic::error(node.span, message));
        }
        Ok(slot)
    }

    fn access(&mut self, read: Read, is_final: bool, kind: Type) -> TypedExpr {
        self.accessors.push(Accessor { read, is_final });
        TypedExpr::new(Expr::Slot(self.accessors.len() - 1), kind)
    }

    /// Checks an expression over one row. Returns it with the variables that it names, if it reads the row at all.
    fn argument(&mut self, checker: &mut Checker, node: &ExprNode) -> Result<(TypedExpr, Option<VariableSet>)> {
        let mut resolver = RowResolver { readings: self, variables: None };
        Ok((checker.check(node, &mut resolver)?, resolver.variables))
    }

    /// Removes a `RUNNING` or a `FINAL`, and says whether it was `FINAL`.
    fn without_semantics<'n>(&self, node: &'n ExprNode) -> Result<(&'n ExprNode, bool)> {
        if let Some([inner]) = as_call(node, "FINAL", 1..=1)? {
            return match self.tested {
                Some(_) => {
                    Err(Diagnostic::error(node.span, "a condition sees only the rows so far, so it has no FINAL"))
                }
                None => Ok((inner, true)),
            };
        }
        Ok((as_call(node, "RUNNING", 1..=1)?.map_or(node, |inner| &inner[0]), false))
    }

    /// Checks a navigation. Any other expression is read on its variables' last row. The result is `shift` rows later.
    fn navigate(&mut self, checker: &mut Checker, node: &ExprNode, shift: i32) -> Result<TypedExpr> {
        let (inner, is_final) = self.without_semantics(node)?;
        let (argument, logical) = match (as_call(inner, "FIRST", 1..=2)?, as_call(inner, "LAST", 1..=2)?) {
            (Some(given), _) => (&given[0], Logical::First(offset(given, 0)?)),
            (_, Some(given)) => (&given[0], Logical::Last(offset(given, 0)?)),
            (None, None) => (node, Logical::Last(0)),
        };
        let (TypedExpr { expr, kind }, variables) = self.argument(checker, argument)?;
        let variables = variables
            .ok_or_else(|| Diagnostic::error(argument.span, "a navigation must read a column or CLASSIFIER()"))?;
        let is_tested_row =
            matches!(logical, Logical::Last(0)) && self.tested.is_some_and(|tested| variables >> tested & 1 == 1);
        let reads_classifier = expr.contains(&|part| *part == Expr::Running(Reading::CLASSIFIER));
        if is_tested_row && shift == 0 {
            return Ok(TypedExpr::new(expr, kind));
        }
        // A tracker tells threads apart by the variables of its own rows, but not by those of their neighbours.
        if reads_classifier && shift != 0 && self.tested.is_some() {
            match logical {
                Logical::Last(offset) if is_tested_row || variables == ALL_VARIABLES => {
                    self.track(ALL_VARIABLES, TrackerKind::Last(offset + shift.min(0).unsigned_abs() as usize), node)?;
                }
                _ => self.reads_whole_path = true,
            }
        }
        let slot = match logical {
            _ if is_tested_row => None,
            Logical::First(offset) => Some(self.track(variables, TrackerKind::First(offset), node)? + 1),
            Logical::Last(offset) => Some(self.track(variables, TrackerKind::Last(offset), node)? + offset),
        };
        Ok(self.access(Read::Row { slot, shift, argument: expr, reads_classifier }, is_final, kind))
    }

    fn aggregate(
        &mut self,
        checker: &mut Checker,
        node: &ExprNode,
        (function, name, argument): (Aggregation, &Name, &ExprNode),
        is_final: bool,
    ) -> Result<TypedExpr> {
        let every_row = || TypedExpr::new(Expr::True, Type::Bool);
        let (function, (value, variables)) = match (function, &argument.kind) {
            (Aggregation::CountAll, _) => (Aggregation::Count, (every_row(), None)),
            (Aggregation::Count, ExprKind::Column { alias: Some(alias), name })
                if name.is("*") && !name.is_quoted() =>
            {
                (function, (every_row(), Some(self.variables.set(alias)?)))
            }
            _ => (function, self.argument(checker, argument)?),
        };
        let variables = variables.unwrap_or(ALL_VARIABLES);
        let kind = aggregate_type(function, name, value.kind, node)?;
        let read = match function {
            Aggregation::Count | Aggregation::Sum | Aggregation::Avg | Aggregation::Min | Aggregation::Max => {
                let argument = if function == Aggregation::Avg { value.widened(kind) } else { value.expr };
                Read::Aggregate {
                    slot: self.track(variables, TrackerKind::Aggregate(function, argument), node)?,
                    function,
                }
            }
            Aggregation::List | Aggregation::CountDistinct if self.tested.is_none() => {
                Read::Collection { variables, function, argument: value.expr }
            }
            _ => {
                return Err(Diagnostic::error(node.span, "this aggregate is not available here")
                    .help("DEFINE has COUNT, SUM, AVG, MIN and MAX, and MEASURES also LIST and COUNT(DISTINCT ...)"));
            }
        };
        Ok(self.access(read, is_final, kind))
    }

    fn match_number(&mut self, node: &ExprNode) -> Result<Option<TypedExpr>> {
        let is_call = as_call(node, "MATCH_NUMBER", 0..=0)?.is_some();
        self.reads_match_number |= is_call;
        Ok(is_call.then(|| TypedExpr::new(Expr::Running(Reading::MATCH_NUMBER), Type::Int)))
    }
}

/// The second argument of a navigation, or `default` if it has none.
fn offset(arguments: &[ExprNode], default: usize) -> Result<usize> {
    match arguments.get(1) {
        None => Ok(default),
        Some(&ExprNode { kind: ExprKind::Literal(Value::Int(offset @ 0..=limits::MAX_ROW_OFFSET)), .. }) => {
            Ok(offset as usize)
        }
        Some(other) => Err(Diagnostic::error(
            other.span,
            format!("an offset is a whole number from 0 to {}", limits::MAX_ROW_OFFSET),
        )),
    }
}

fn calls_one_of(node: &ExprNode, functions: &[&str]) -> bool {
    matches!(&node.kind, ExprKind::Call { name, .. } if functions.iter().any(|function| name.is(function)))
}

impl Resolver for Readings<'_> {
    fn resolve(&mut self, checker: &mut Checker, node: &ExprNode) -> Result<Option<TypedExpr>> {
        if let Some((name, help)) = OTHER_NAMES.iter().find(|(name, _)| calls_one_of(node, &[name])) {
            return Err(Diagnostic::error(node.span, format!("MATCH_RECOGNIZE has no function {name}")).help(*help));
        }
        for (function, direction) in [("PREV", -1), ("NEXT", 1)] {
            if let Some(given) = as_call(node, function, 1..=2)? {
                return self.navigate(checker, &given[0], direction * offset(given, 1)? as i32).map(Some);
            }
        }
        let (inner, is_final) = self.without_semantics(node)?;
        if matches!(inner.kind, ExprKind::Column { .. }) || calls_one_of(inner, &["FIRST", "LAST", "CLASSIFIER"]) {
            return self.navigate(checker, node, 0).map(Some);
        }
        match as_aggregate(inner)? {
            Some(call) => self.aggregate(checker, inner, call, is_final).map(Some),
            None => self.match_number(node),
        }
    }
}

/// Resolves the argument of a navigation or an aggregate, which reads one row.
struct RowResolver<'r, 'a> {
    readings: &'r mut Readings<'a>,
    /// The variables that its columns have named so far.
    variables: Option<VariableSet>,
}

impl RowResolver<'_, '_> {
    fn read_from(&mut self, variable: Option<&Name>, node: &ExprNode) -> Result<()> {
        let variables = variable.map_or(Ok(ALL_VARIABLES), |name| self.readings.variables.set(name))?;
        if *self.variables.get_or_insert(variables) != variables {
            return Err(Diagnostic::error(node.span, "all the columns in one argument must name the same variable"));
        }
        Ok(())
    }
}

impl Resolver for RowResolver<'_, '_> {
    fn resolve(&mut self, checker: &mut Checker, node: &ExprNode) -> Result<Option<TypedExpr>> {
        if let ExprKind::Column { alias, name } = &node.kind {
            self.read_from(alias.as_ref(), node)?;
            let index = checker.columns.find(name, self.readings.input)?;
            let column = &self.readings.input.schema.columns[index];
            if checker.rejects_noisy_columns && column.noise.is_some() {
                let message = format!("{name} is noisy, but the conditions of MATCH_RECOGNIZE must be certain");
                return Err(Diagnostic::error(node.span, message)
                    .help("wrap it in REPORTED(...) to use the value as it was sent"));
            }
            return Ok(Some(TypedExpr::new(Expr::Column(index), column.kind)));
        }
        if let Some(given) = as_call(node, "CLASSIFIER", 0..=1)? {
            let variable = match given.first().map(|given| &given.kind) {
                None => None,
                Some(ExprKind::Column { alias: None, name }) => Some(name),
                Some(_) => {
                    return Err(Diagnostic::error(node.span, "CLASSIFIER takes the name of a subset, or nothing"));
                }
            };
            self.read_from(variable, node)?;
            self.readings.reads_classifier = true;
            return Ok(Some(TypedExpr::new(Expr::Running(Reading::CLASSIFIER), Type::Text)));
        }
        if calls_one_of(node, &["PREV", "NEXT", "FIRST", "LAST", "RUNNING", "FINAL"]) || as_aggregate(node)?.is_some() {
            return Err(Diagnostic::error(node.span, "this cannot stand inside a navigation or an aggregate")
                .help("only FIRST or LAST may be nested, directly inside PREV or NEXT"));
        }
        self.readings.match_number(node)
    }
}
