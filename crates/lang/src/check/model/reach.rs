//! What a model's expressions can read: the event of the step, and the latest events of its lookups.

use crate::check::bound::OneEvent;
use crate::check::expression::{Checker, Place, Typed, comparable};
use crate::check::lookup::Numbering;
use crate::check::{Streams, pattern};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::expr::Expr;
use crate::plan::{Lookup, Member, Pattern};
use crate::syntax::ast::{Form, Name, Node};
use crate::syntax::model as written;

pub(super) struct Reach<'a> {
    pub(super) source: &'a Member,
    others: Vec<Member>,
    lookups: Vec<Lookup>,
    slots: Numbering<(usize, usize)>,
}

impl<'a> Reach<'a> {
    pub(super) fn new(
        source: &'a Member,
        lookups: &[written::Lookup],
        streams: &dyn Streams,
        checker: &Checker,
    ) -> Result<Self> {
        let mut reach = Self { source, others: Vec::new(), lookups: Vec::new(), slots: Numbering::default() };
        for written::Lookup { stream, alias, column } in lookups {
            let member = pattern::unconditional(stream, alias.as_ref(), &[], None, streams, checker)?;
            if member.input.id == source.input.id {
                return Err(Diagnostic::error(stream.span, "LOOKUP must read another stream than the model's own")
                    .help("for an earlier event's value, use LAG in a subscription that feeds the model"));
            }
            let label = alias.as_ref().unwrap_or(stream);
            if reach.lookup(label).is_ok() {
                return Err(Diagnostic::error(label.span, format!("the alias {label} is used twice")));
            }
            let (own, other) =
                (checker.columns.find(column, &source.input)?, checker.columns.find(column, &member.input)?);
            comparable(source.input.schema.columns[own].kind, member.input.schema.columns[other].kind, column.span)?;
            reach.lookups.push(Lookup { own, other });
            reach.others.push(member);
        }
        Ok(reach)
    }

    /// `None` for the step's own event.
    fn lookup(&self, alias: &Name) -> Result<Option<usize>> {
        let labels = || [self.source].into_iter().chain(&self.others).map(|member| member.label.as_str());
        labels().position(|label| alias.is(label)).map(|place| place.checked_sub(1)).ok_or_else(|| {
            Diagnostic::error(alias.span, format!("there is no alias {alias}"))
                .help(format!("this model reads {}", labels().collect::<Vec<_>>().join(", ")))
                .suggest(&alias.text, labels())
        })
    }

    /// A bare name is the step's own column, or else that of the one lookup that has it.
    pub(super) fn column(&mut self, checker: &Checker, alias: Option<&Name>, name: &Name) -> Result<Typed> {
        let has = |member: &Member| checker.columns.position(name, &member.input).is_some();
        let lookup = match alias {
            Some(alias) => self.lookup(alias)?,
            None if has(self.source) => None,
            None => match (0..self.others.len()).filter(|&place| has(&self.others[place])).collect::<Vec<_>>()[..] {
                [] => None,
                [only] => Some(only),
                [first, ..] => {
                    return Err(Diagnostic::error(name.span, format!("more than one lookup has a column {name}"))
                        .help(format!("say which: {}.{}", self.others[first].label, name.text)));
                }
            },
        };
        let Some(lookup) = lookup else { return OneEvent::of(self.source).column(checker, name) };
        let input = &self.others[lookup].input;
        let column = checker.columns.find(name, input)?;
        Ok(Typed::new(Expr::Slot(self.slots.number((lookup, column))), input.schema.columns[column].kind))
    }

    pub(super) fn every_column(&self, alias: Option<&Name>, span: Span) -> Result<Vec<Name>> {
        let lookup = alias.map(|alias| self.lookup(alias)).transpose()?.flatten();
        let columns = &lookup.map_or(self.source, |place| &self.others[place]).input.schema.columns;
        Ok(columns.iter().map(|column| Name { text: column.name.clone(), span }).collect())
    }

    pub(super) fn finish(self) -> (Vec<Lookup>, Vec<(usize, usize)>, Vec<Pattern>) {
        (self.lookups, self.slots.into_items(), self.others.into_iter().map(Pattern::of_one).collect())
    }
}

impl Place for Reach<'_> {
    fn resolve(&mut self, checker: &mut Checker, node: &Node) -> Result<Option<Typed>> {
        let Form::Column { alias, name } = &node.form else { return Ok(None) };
        self.column(checker, alias.as_ref(), name).map(Some)
    }
}
