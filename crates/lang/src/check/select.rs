//! Checks selected items, and what they may read in a statement with no window.

use std::collections::HashSet;

use surmise_event::{Column, Schema, Text, Type, Value, fold_case};

use super::bound::{Bound, OneEvent};
use super::call::as_call;
use super::expression::{Checker, Place, Typed, comparable};
use super::numbering::Numbering;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::expr::Expr;
use crate::limits;
use crate::plan::{Pattern, Projection, Readings, Running};
use crate::syntax::ast::{Form, Item, Name, Node};

/// The items of a `SELECT`, and the schema of its rows.
#[derive(Default)]
pub(super) struct Selection {
    items: Vec<Expr>,
    schema: Schema,
    names: HashSet<Text>,
}

impl Selection {
    pub(super) fn add(
        &mut self,
        checker: &mut Checker,
        node: &Node,
        name: Option<&Name>,
        place: &mut dyn Place,
    ) -> Result<()> {
        let typed = checker.check(node, place)?;
        self.push(Self::name_of(node, name)?, typed)
    }

    pub(super) fn name_of<'a>(node: &'a Node, given: Option<&'a Name>) -> Result<&'a Name> {
        match (given, &node.form) {
            (Some(name), _) | (None, Form::Column { name, .. }) => Ok(name),
            _ => Err(Diagnostic::error(node.span, "this item needs a name").help("follow it with AS and a name")),
        }
    }

    pub(super) fn has(&self, name: &Name) -> bool {
        self.names.contains(&fold_case(&name.text))
    }

    pub(super) fn push(&mut self, name: &Name, typed: Typed) -> Result<()> {
        if !self.names.insert(fold_case(&name.text)) {
            return Err(
                Diagnostic::error(name.span, format!("two selected items are named {name}")).help("rename one with AS")
            );
        }
        if self.items.len() == limits::COLUMNS {
            return Err(Diagnostic::error(
                name.span,
                format!("too many selected items: the limit is {}", limits::COLUMNS),
            ));
        }
        self.schema.columns.push(Column::plain(name.text.clone(), typed.kind));
        self.items.push(typed.expr);
        Ok(())
    }

    pub(super) fn finish(mut self) -> (Vec<Expr>, Schema) {
        if self.schema.find("time").is_none() {
            self.schema.time = Some(self.items.len());
            self.schema.columns.push(Column::plain("time", Type::Timestamp));
        }
        (self.items, self.schema)
    }
}

pub(super) fn check(
    items: &[Item],
    pattern: &Pattern,
    is_filter: bool,
    only_changes: bool,
    checker: &mut Checker,
) -> Result<(Projection, Schema)> {
    let mut readings = Numbering::default();
    let bound = Bound::new(&pattern.steps, &pattern.members, None, &mut readings);
    let mut place = WholeMatch { bound, is_filter, running: Vec::new() };
    let mut selection = Selection::default();
    for item in items {
        match item {
            Item::One(node, name) => selection.add(checker, node, name.as_ref(), &mut place)?,
            Item::Everything(alias, span) => {
                if let Some(columns) = alias.as_ref().and_then(|alias| checker.lookups.every_column(alias, *span)) {
                    for [name, attached] in columns {
                        selection.push(&name, place.column(checker, None, &attached)?)?;
                    }
                    continue;
                }
                for name in place.every_column(alias.as_ref(), *span)? {
                    selection.push(&name, place.column(checker, alias.as_ref(), &name)?)?;
                }
            }
        }
    }
    let running = place.running;
    let (items, schema) = selection.finish();
    Ok((Projection { readings: Readings(readings.into_items()), running, items, only_changes }, schema))
}

struct WholeMatch<'a> {
    bound: Bound<'a>,
    is_filter: bool,
    running: Vec<Running>,
}

impl WholeMatch<'_> {
    fn every_column(&self, alias: Option<&Name>, span: Span) -> Result<Vec<Name>> {
        let members = match alias {
            Some(alias) => std::slice::from_ref(&self.bound.members[self.bound.member(alias)?]),
            None if self.bound.steps.len() == 1 => self.bound.members,
            None => {
                return Err(Diagnostic::error(span, "`*` could mean the columns of more than one step")
                    .help(format!("name the step: {}.*", self.bound.members[0].label)));
            }
        };
        let mut seen = HashSet::new();
        let columns = members.iter().flat_map(|member| &member.input.schema.columns[..member.width()]);
        let distinct = columns.filter(|column| seen.insert(fold_case(&column.name)));
        Ok(distinct.map(|column| Name { text: column.name.clone(), span }).collect())
    }

    fn column(&mut self, checker: &Checker, alias: Option<&Name>, name: &Name) -> Result<Typed> {
        let member = alias.map(|alias| self.bound.member(alias)).transpose()?;
        let members = self.bound.members;
        if let [only] = members {
            return OneEvent::of(only).column(checker, name);
        }
        if let Some(member) = member {
            return self.bound.last(checker, member, name);
        }
        let attached = self.bound.having_attached(checker, name);
        if !attached.is_empty() {
            return self.bound.last_of_any(checker, &attached, name);
        }
        if self.bound.steps.len() > 1
            && let Some(key) = self.bound.key(checker, name)
        {
            return Ok(key);
        }
        let binding: Vec<_> = (0..members.len()).filter(|&member| self.bound.binds(member)).collect();
        let mut holders = binding.iter().map(|&member| &members[member]);
        match holders.find(|member| checker.columns.position(name, &member.input).is_some()) {
            Some(holder) if self.bound.steps.len() > 1 => Err(Diagnostic::error(
                name.span,
                format!("{name} is not a key column, so it must say which step it is from"),
            )
            .help(format!("write {}.{}", holder.label, name.text))),
            _ => self.bound.last_of_any(checker, &binding, name),
        }
    }

    fn running(&mut self, checker: &mut Checker, node: &Node) -> Result<Option<(Running, Type)>> {
        if let Some([value]) = as_call(node, "LAG", 1..=1)? {
            let value = checker.check(value, self)?;
            return Ok(Some((Running::Lag(value.expr), value.kind)));
        }
        if let Some([value]) = as_call(node, "LATEST", 1..=1)? {
            let value = checker.check(value, self)?;
            return Ok(Some((Running::Latest(value.expr), value.kind)));
        }
        type OverPeriod = fn(Expr, usize) -> Running;
        for (name, function) in
            [("MOVING_AVG", Running::MovingAverage as OverPeriod), ("RSI", Running::RelativeStrength)]
        {
            let Some([value, period]) = as_call(node, name, 2..=2)? else { continue };
            let value = checker.of_type(value, Type::Float, &format!("the value of {name}"), self)?;
            return match period.form {
                Form::Literal(Value::Int(count)) if (1..=limits::RUNNING_PERIOD as i64).contains(&count) => {
                    Ok(Some((function(value, count as usize), Type::Float)))
                }
                _ => Err(Diagnostic::error(
                    period.span,
                    format!("the period of {name} must be a whole number from 1 to {}", limits::RUNNING_PERIOD),
                )),
            };
        }
        if let Some([value, alpha]) = as_call(node, "EWMA", 2..=2)? {
            let value = checker.of_type(value, Type::Float, "the value of EWMA", self)?;
            let span = alpha.span;
            let alpha = checker.of_type(alpha, Type::Float, "the alpha of EWMA", self)?;
            if !checker.constant_number(&alpha).is_some_and(|alpha| alpha > 0.0 && alpha <= 1.0) {
                return Err(Diagnostic::error(span, "the alpha of EWMA must be a constant above 0 and at most 1"));
            }
            return Ok(Some((Running::Ewma { value, alpha }, Type::Float)));
        }
        let Some([value, written @ ..]) = as_call(node, "ZONE", 4..=usize::MAX)? else { return Ok(None) };
        let value = checker.check(value, self)?;
        let mut zones = Vec::new();
        for zone in written.chunks_exact(3) {
            let name = checker.check(&zone[0], self)?.expr;
            let low = checker.check(&zone[1], self)?;
            let high = checker.check(&zone[2], self)?;
            comparable(value.kind, low.kind, zone[1].span)?;
            comparable(value.kind, high.kind, zone[2].span)?;
            if checker
                .constant_number(&low.expr)
                .zip(checker.constant_number(&high.expr))
                .is_some_and(|(low, high)| low > high)
            {
                return Err(Diagnostic::error(zone[1].span.to(zone[2].span), "this zone ends before it starts"));
            }
            zones.push([name, low.expr, high.expr]);
        }
        Ok(Some((Running::Zone { value: value.expr, zones }, Type::Text)))
    }
}

impl Place for WholeMatch<'_> {
    fn resolve(&mut self, checker: &mut Checker, node: &Node) -> Result<Option<Typed>> {
        if let Form::Column { alias, name } = &node.form {
            return self.column(checker, alias.as_ref(), name).map(Some);
        }
        if self.is_filter
            && let Some((running, kind)) = self.running(checker, node)?
        {
            self.running.push(running);
            return Ok(Some(Typed::new(Expr::Running(self.running.len() - 1), kind)));
        }
        let only_member = (self.bound.members.len() == 1).then_some(0);
        let aggregate = self.bound.aggregate(checker, node, only_member)?;
        if aggregate.is_some() && self.is_filter && only_member.is_some() {
            let warning = Diagnostic::warning(node.span, "this aggregate covers only the one event of its row");
            checker.warnings.push(warning.help("add a WINDOW to aggregate over several"));
        }
        Ok(aggregate)
    }
}
