//! What a statement's plan depends on besides its text. A stored statement is checked again with the same pins, so it
//! gets the same plan although its inputs have changed since.

use serde::{Deserialize, Serialize};
use surmise_event::{StreamId, Text, Version};

use super::{RunOn, Statement};

/// The fields are stored, and must keep their order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Pins {
    pub(super) run_on: RunOn,
    pub(super) born: Version,
    /// `None` in format 1, whose seed is the fingerprint.
    pub(super) id_seed: Option<u64>,
    /// Whether a `LOOKUP` may read a table. In format 1, each is ordered.
    pub(super) has_tables: bool,
    /// Whether its state comes from reading the rows of filters as source events, as all state of format 1 does.
    pub(super) ignores_inheritance: bool,
    /// How many columns each input had.
    pub(super) widths: Vec<(StreamId, usize)>,
    /// A stream's columns, in the order in which they were added.
    pub(super) columns: Vec<Text>,
}

impl Pins {
    pub(super) fn of(statement: &Statement) -> Self {
        let members = statement.query().into_iter().flat_map(|query| query.template.members());
        let of_tables = statement.tables().iter().map(|table| (table.input.id, table.input.schema.columns.len()));
        let mut widths = Vec::from_iter(
            members
                .map(|member| (member.input.id, member.width().min(member.input.schema.visible_columns().len())))
                .chain(of_tables),
        );
        widths.sort_unstable();
        widths.dedup();
        let columns = statement.source().into_iter().flat_map(|source| &source.schema.columns);
        Self {
            run_on: statement.timeline.run_on,
            born: statement.born,
            id_seed: Some(statement.definition.id_seed),
            has_tables: !statement.tables().is_empty(),
            ignores_inheritance: statement.query().is_some_and(|query| query.template.ignores_inheritance),
            widths,
            columns: columns.map(|column| column.name.clone()).collect(),
        }
    }

    /// The pins of a statement of this version that a release of format 1 stored.
    pub(super) fn of_format_1(version: Version) -> Self {
        let (widths, columns) = Default::default();
        Self {
            run_on: RunOn::SHARED,
            born: version,
            id_seed: None,
            has_tables: false,
            ignores_inheritance: true,
            widths,
            columns,
        }
    }
}
