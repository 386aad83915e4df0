//! Checks `LOOKUP`. The columns of each lookup are attached after an event's own, under the names `alias.column`, so
//! conditions, items and operators need to know nothing of lookups.

use std::sync::Arc;

use surmise_event::{Column, Schema, Text};

use super::expression::comparable;
use super::numbering::ColumnIndex;
use super::{Streams, find_stream};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::plan::{Attachment, Input, Member, Pattern, Purpose};
use crate::syntax::ast::{ExprKind, ExprNode, Name, StatementDecl};

/// One `LOOKUP`, with its stream resolved.
struct LookupTable {
    label: Name,
    input: Input,
    /// The index of the column of `input` by which the table is keyed.
    on: usize,
    /// The name of the event's column whose value is looked up.
    event_column: Name,
}

impl LookupTable {
    /// The name under which a column of the table is attached to an event: `alias.column`.
    fn attached_name(&self, column: usize) -> Text {
        format!("{}.{}", self.label.text, self.input.schema.columns[column].name).into()
    }
}

/// A statement's lookups. They are declared before the rest is checked, `attach` widens each member's schema, and
/// `patterns` gives the patterns that fill the tables.
#[derive(Default)]
pub(super) struct Lookups {
    tables: Vec<LookupTable>,
    /// The streams that the statement reads other than through a lookup.
    main_inputs: Vec<Input>,
}

impl Lookups {
    pub(super) fn declare(body: &StatementDecl, streams: &dyn Streams, columns: &ColumnIndex) -> Result<Self> {
        let Some(clauses) = body.clauses().filter(|clauses| !clauses.lookups.is_empty()) else {
            return Ok(Self::default());
        };
        let main_inputs =
            body.main_inputs().into_iter().map(|name| find_stream(name, streams)).collect::<Result<_>>()?;
        let mut lookups = Self { tables: Vec::new(), main_inputs };
        for lookup in &clauses.lookups {
            lookups.check_is_free(&lookup.label)?;
            let input = find_stream(&lookup.stream, streams)?;
            // If no stream has the event's column, `find` gives the error for the first of them.
            if lookups.main_inputs.iter().all(|subject| columns.position(&lookup.event_column, subject).is_none()) {
                columns.find(&lookup.event_column, &lookups.main_inputs[0])?;
            }
            let on = columns.find(&lookup.lookup_column, &input)?;
            lookups.tables.push(LookupTable {
                label: lookup.label.clone(),
                input,
                on,
                event_column: lookup.event_column.clone(),
            });
        }
        Ok(lookups)
    }

    fn table(&self, label: &Name) -> Option<&LookupTable> {
        self.tables.iter().find(|table| table.label == *label)
    }

    /// Whether a lookup has this alias.
    pub(super) fn has(&self, label: &Name) -> bool {
        self.table(label).is_some()
    }

    /// Fails if a lookup already has this alias.
    pub(super) fn check_is_free(&self, label: &Name) -> Result<()> {
        if self.has(label) {
            return Err(Diagnostic::error(label.span, format!("the alias {label} is used twice")));
        }
        Ok(())
    }

    /// Appends to the member's schema the columns of each lookup whose `ON` column the member's stream has.
    pub(super) fn attach(&self, member: &mut Member, columns: &ColumnIndex) -> Result<()> {
        let mut attached = Vec::new();
        for (table_index, table) in self.tables.iter().enumerate() {
            let Some(on) = columns.position(&table.event_column, &member.input) else { continue };
            let table_columns = &table.input.schema.columns;
            comparable(member.input.schema.columns[on].kind, table_columns[table.on].kind, table.event_column.span)?;
            for (index, column) in table_columns.iter().enumerate() {
                let name = Name { text: table.attached_name(index), span: table.label.span };
                if columns.position(&name, &member.input).is_some() {
                    let message = format!("stream `{}` has a column {name} of its own", member.input.name);
                    return Err(Diagnostic::error(name.span, message).help("give the lookup another alias"));
                }
                attached.push(Column::plain(name.text, column.kind));
            }
            member.attachments.push(Attachment { table: table_index, on, width: table_columns.len() });
        }
        if !attached.is_empty() {
            let mut schema = Schema::clone(&member.input.schema);
            schema.columns.extend(attached);
            member.input.schema = Arc::new(schema);
        }
        Ok(())
    }

    /// If the node is `alias.column` of a lookup, returns a node that reads the attached column.
    pub(super) fn qualified(&self, node: &ExprNode, columns: &ColumnIndex) -> Result<Option<ExprNode>> {
        match &node.kind {
            ExprKind::Column { alias: Some(alias), name } if let Some(table) = self.table(alias) => {
                Ok(Some(node.renamed(table.attached_name(columns.find(name, &table.input)?))))
            }
            _ => Ok(None),
        }
    }

    /// If the node is a bare name that only a lookup has, returns a node that reads the attached column.
    pub(super) fn unqualified(&self, node: &ExprNode, columns: &ColumnIndex) -> Result<Option<ExprNode>> {
        let ExprKind::Column { alias: None, name } = &node.kind else { return Ok(None) };
        if self.main_inputs.iter().any(|subject| columns.position(name, subject).is_some()) {
            return Ok(None);
        }
        let mut found =
            self.tables.iter().filter_map(|table| Some(table.attached_name(columns.position(name, &table.input)?)));
        match (found.next(), found.next()) {
            (Some(first), Some(_)) => {
                Err(Diagnostic::error(name.span, format!("more than one lookup has a column {name}"))
                    .help(format!("say which: {first}")))
            }
            (only, _) => Ok(only.map(|text| node.renamed(text))),
        }
    }

    /// Expands `alias.*` of a lookup into each column's own name and its attached name. `None` if `alias` is no
    /// lookup's.
    pub(super) fn expand_wildcard(&self, alias: &Name, span: Span) -> Option<Vec<[Name; 2]>> {
        let table = self.table(alias)?;
        let columns = table.input.schema.columns.iter().enumerate();
        Some(
            columns
                .map(|(index, column)| {
                    [column.name.clone(), table.attached_name(index)].map(|text| Name { text, span })
                })
                .collect(),
        )
    }

    /// The patterns that fill the tables. They have no key, so every shard gets all their events.
    pub(super) fn patterns(&self) -> impl Iterator<Item = Pattern> {
        self.tables.iter().enumerate().map(|(table_index, table)| {
            let label = table.label.text.clone();
            let input = table.input.clone();
            let member = Member { label, input, attachments: Vec::new(), key: Vec::new(), conjuncts: Vec::new() };
            Pattern { purpose: Purpose::Lookup { table: table_index, on: table.on }, ..Pattern::of_one(member) }
        })
    }
}
