//! `LOOKUP`. An event is read with the columns of each lookup after its own, named `alias.column`.
//! So conditions, items and operators need to know nothing of lookups.

use std::sync::Arc;

use surmise_event::{Column, Schema, Text};

use super::expression::comparable;
use super::numbering::Columns;
use super::{Streams, find_stream};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::plan::{Attachment, Input, Member, Pattern, Purpose};
use crate::syntax::ast::{Body, Form, Name, Node};

struct Table {
    label: Name,
    input: Input,
    on: usize,
    /// The name of the column that an event is looked up by.
    own: Name,
}

impl Table {
    fn name_of(&self, column: usize) -> Text {
        format!("{}.{}", self.label.text, self.input.schema.columns[column].name).into()
    }
}

#[derive(Default)]
pub(super) struct Lookups {
    tables: Vec<Table>,
    /// The streams that the statement is about.
    subjects: Vec<Input>,
}

impl Lookups {
    pub(super) fn declare(body: &Body, streams: &dyn Streams, columns: &Columns) -> Result<Self> {
        let Some(clauses) = body.clauses().filter(|clauses| !clauses.lookups.is_empty()) else {
            return Ok(Self::default());
        };
        let subjects = body.subjects().into_iter().map(|name| find_stream(name, streams)).collect::<Result<_>>()?;
        let mut lookups = Self { tables: Vec::new(), subjects };
        for lookup in &clauses.lookups {
            lookups.check_is_free(&lookup.label)?;
            let input = find_stream(&lookup.stream, streams)?;
            if lookups.subjects.iter().all(|subject| columns.position(&lookup.own, subject).is_none()) {
                columns.find(&lookup.own, &lookups.subjects[0])?;
            }
            let on = columns.find(&lookup.other, &input)?;
            lookups.tables.push(Table { label: lookup.label.clone(), input, on, own: lookup.own.clone() });
        }
        Ok(lookups)
    }

    fn table(&self, label: &Name) -> Option<&Table> {
        self.tables.iter().find(|table| table.label == *label)
    }

    pub(super) fn has(&self, label: &Name) -> bool {
        self.table(label).is_some()
    }

    pub(super) fn check_is_free(&self, label: &Name) -> Result<()> {
        match self.has(label) {
            true => Err(Diagnostic::error(label.span, format!("the alias {label} is used twice"))),
            false => Ok(()),
        }
    }

    /// Gives the member the columns of each lookup that its events can be looked up in.
    pub(super) fn attach(&self, member: &mut Member, columns: &Columns) -> Result<()> {
        let mut attached = Vec::new();
        for (place, table) in self.tables.iter().enumerate() {
            let Some(on) = columns.position(&table.own, &member.input) else { continue };
            let others = &table.input.schema.columns;
            comparable(member.input.schema.columns[on].kind, others[table.on].kind, table.own.span)?;
            for (index, other) in others.iter().enumerate() {
                let name = Name { text: table.name_of(index), span: table.label.span };
                if columns.position(&name, &member.input).is_some() {
                    let message = format!("stream `{}` has a column {name} of its own", member.input.name);
                    return Err(Diagnostic::error(name.span, message).help("give the lookup another alias"));
                }
                attached.push(Column::plain(name.text, other.kind));
            }
            member.attachments.push(Attachment { table: place, on, width: others.len() });
        }
        if !attached.is_empty() {
            let mut schema = Schema::clone(&member.input.schema);
            schema.columns.extend(attached);
            member.input.schema = Arc::new(schema);
        }
        Ok(())
    }

    /// The node as it reads an attached column, if it is `alias.column` of a lookup.
    pub(super) fn qualified(&self, node: &Node, columns: &Columns) -> Result<Option<Node>> {
        match &node.form {
            Form::Column { alias: Some(alias), name } if let Some(table) = self.table(alias) => {
                Ok(Some(node.renamed(table.name_of(columns.find(name, &table.input)?))))
            }
            _ => Ok(None),
        }
    }

    /// Likewise, if it is a bare name that only a lookup has.
    pub(super) fn unqualified(&self, node: &Node, columns: &Columns) -> Result<Option<Node>> {
        let Form::Column { alias: None, name } = &node.form else { return Ok(None) };
        if self.subjects.iter().any(|subject| columns.position(name, subject).is_some()) {
            return Ok(None);
        }
        let mut found =
            self.tables.iter().filter_map(|table| Some(table.name_of(columns.position(name, &table.input)?)));
        match (found.next(), found.next()) {
            (Some(first), Some(_)) => {
                Err(Diagnostic::error(name.span, format!("more than one lookup has a column {name}"))
                    .help(format!("say which: {first}")))
            }
            (only, _) => Ok(only.map(|text| node.renamed(text))),
        }
    }

    /// For `alias.*` of a lookup: each column's own name, and its name as attached.
    pub(super) fn every_column(&self, alias: &Name, span: Span) -> Option<Vec<[Name; 2]>> {
        let table = self.table(alias)?;
        let columns = table.input.schema.columns.iter().enumerate();
        Some(
            columns
                .map(|(index, column)| [column.name.clone(), table.name_of(index)].map(|text| Name { text, span }))
                .collect(),
        )
    }

    /// Those that fill the tables. They have no key, so every row of a grid gets all their events.
    pub(super) fn patterns(&self) -> impl Iterator<Item = Pattern> {
        self.tables.iter().enumerate().map(|(place, table)| {
            let label = table.label.text.clone();
            let input = table.input.clone();
            let member = Member { label, input, attachments: Vec::new(), key: Vec::new(), conjuncts: Vec::new() };
            Pattern { purpose: Purpose::Lookup { table: place, on: table.on }, ..Pattern::of_one(member) }
        })
    }
}
