//! Checks `LOOKUP`. The columns of each lookup are attached after an event's own, under the names `alias.column`, so
//! conditions, items and operators need to know nothing of lookups.

use std::sync::Arc;

use surmise_event::{Column, Schema, StreamId, Text};

use super::expression::{Checker, comparable};
use super::numbering::ColumnIndex;
use super::{Streams, find_stream, key};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::plan::{Attachment, Input, KeyPart, LookupMode, LookupTable, Member, Pattern, Purpose};
use crate::syntax::ast::{ExprKind, ExprNode, KeyExpr, Name, StatementDecl};

/// One `LOOKUP`, with its stream resolved.
struct Lookup {
    label: Name,
    input: Input,
    mode: LookupMode,
    /// The key of the events of `input`.
    key: Vec<KeyPart>,
    /// The values of an event that are looked up.
    event_key: Vec<KeyExpr>,
}

impl Lookup {
    /// The name under which a column of the table is attached to an event: `alias.column`.
    fn attached_name(&self, column: usize) -> Text {
        format!("{}.{}", self.label.text, self.input.schema.columns[column].name).into()
    }
}

/// A statement's lookups. They are declared before the rest is checked, `attach` widens each member's schema, and
/// `patterns` and `tables` say where their events are kept.
#[derive(Default)]
pub(super) struct Lookups {
    tables: Vec<Lookup>,
    /// The streams that the statement reads other than through a lookup.
    main_inputs: Vec<Input>,
}

impl Lookups {
    pub(super) fn declare(body: &StatementDecl, streams: &dyn Streams, checker: &mut Checker) -> Result<Self> {
        let Some(clauses) = body.clauses().filter(|clauses| !clauses.lookups.is_empty()) else {
            return Ok(Self::default());
        };
        let main_inputs =
            body.main_inputs().into_iter().map(|name| find_stream(name, streams)).collect::<Result<_>>()?;
        let mut lookups = Self { tables: Vec::new(), main_inputs };
        for lookup in &clauses.lookups {
            lookups.check_is_free(&lookup.label)?;
            let input = find_stream(&lookup.stream, streams)?.without_inheritance();
            // If no stream has the event's columns, the first of them gives the error.
            if !lookups.main_inputs.iter().any(|main| lookup.event_key.iter().all(|it| key::fits(it, main, checker))) {
                for part in &lookup.event_key {
                    key::check(part, &lookups.main_inputs[0], checker)?;
                }
            }
            let mut aliases =
                lookup.lookup_key.iter().zip(&lookup.event_key).filter(|(a, b)| a.node.span != b.node.span);
            if let Some(alias) = aliases.find_map(|(part, _)| part.node.find_alias(&|alias| *alias != lookup.label)) {
                return Err(Diagnostic::error(
                    alias.span,
                    format!("this side of ON reads {}, not {alias}", lookup.label),
                ));
            }
            lookups.tables.push(Lookup {
                label: lookup.label.clone(),
                mode: streams.lookup_mode(&input, &lookups.main_inputs),
                key: lookup.lookup_key.iter().map(|part| key::check(part, &input, checker)).collect::<Result<_>>()?,
                event_key: lookup.event_key.clone(),
                input,
            });
        }
        Ok(lookups)
    }

    fn table(&self, label: &Name) -> Option<&Lookup> {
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

    /// Appends to the member's schema the columns of each lookup whose `ON` columns the member's stream has.
    pub(super) fn attach(&self, member: &mut Member, checker: &mut Checker) -> Result<()> {
        let mut attached = Vec::new();
        for (lookup, table) in self.tables.iter().enumerate() {
            if !table.event_key.iter().all(|part| key::fits(part, &member.input, checker)) {
                continue;
            }
            let mut on = Vec::new();
            for (decl, theirs) in table.event_key.iter().zip(&table.key) {
                let part = key::check(decl, &member.input, checker)?;
                comparable(part.kind(&member.input.schema), theirs.kind(&table.input.schema), decl.node.span)?;
                on.push(part);
            }
            let table_columns = &table.input.schema.columns;
            for (index, column) in table_columns.iter().enumerate() {
                let name = Name { text: table.attached_name(index), span: table.label.span };
                if checker.columns.position(&name, &member.input).is_some() {
                    let message = format!("stream `{}` has a column {name} of its own", member.input.name);
                    return Err(Diagnostic::error(name.span, message).help("give the lookup another alias"));
                }
                attached.push(Column::plain(name.text, column.kind));
            }
            member.attachments.push(Attachment { lookup, on, width: table_columns.len() });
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

    /// The stream of each lookup.
    pub(super) fn streams(&self) -> Vec<StreamId> {
        self.tables.iter().map(|table| table.input.id).collect()
    }

    /// The patterns that keep the events of the ordered lookups. They have no key, so every shard gets all their
    /// events.
    pub(super) fn patterns(&self) -> impl Iterator<Item = Pattern> {
        let ordered = self.tables.iter().enumerate().filter(|(_, table)| table.mode == LookupMode::Ordered);
        ordered.map(|(lookup, table)| {
            let label = table.label.text.clone();
            let input = table.input.clone();
            let member = Member { label, input, attachments: Vec::new(), key: Vec::new(), conjuncts: Vec::new() };
            Pattern { purpose: Purpose::Lookup { lookup, key: table.key.clone() }, ..Pattern::of_one(member) }
        })
    }

    /// The tables of the other lookups, which these patterns read.
    pub(super) fn tables(&self, patterns: &[Pattern]) -> Vec<LookupTable> {
        let shared = self.tables.iter().enumerate().filter(|(_, table)| table.mode != LookupMode::Ordered);
        let tables = shared.map(|(lookup, table)| {
            let looks_up_own_key =
                |member: &Member| member.attachments.iter().all(|it| it.lookup != lookup || it.on == member.key);
            LookupTable {
                lookup,
                input: table.input.clone(),
                key: table.key.clone(),
                is_awaited: table.mode == LookupMode::AwaitedTable,
                variant: if let LookupMode::Table(variant) = table.mode { variant } else { 0 },
                is_divisible: patterns.iter().all(|it| !it.is_undivided && it.members.iter().all(looks_up_own_key)),
            }
        });
        tables.collect()
    }
}
