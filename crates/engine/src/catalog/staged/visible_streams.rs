//! The streams that the checker may resolve one statement's names to.

use std::collections::BTreeSet;
use std::sync::Arc;

use surmise_event::{Schema, StableHasher, StreamId, Text, same_name};
use surmise_lang::Streams;
use surmise_lang::plan::{Input, LookupMode};

use super::StagedCatalog;
use crate::catalog::replay::replay_name;
use crate::catalog::{Environment, Pins};

/// The streams that the statement's author may see, except for the statement that it replaces.
pub(super) struct VisibleStreams<'a> {
    pub(super) staged: &'a StagedCatalog<'a>,
    /// The id, the name and the text of the statement that is checked.
    pub(super) id: StreamId,
    pub(super) name: &'a str,
    pub(super) text: &'a str,
    /// Set if it is to see its inputs as it did when it was first checked.
    pub(super) pins: Option<&'a Pins>,
}

impl Streams for VisibleStreams<'_> {
    fn find(&self, name: &str) -> Option<Input> {
        let replay = |_| self.staged.find(&replay_name(name, self.name)).filter(|found| found.is_replay_for(self.id));
        let shared = self.staged.find(name).filter(|found| found.replay.is_none() && !same_name(name, self.name));
        let statement = self.pins.and_then(replay).or(shared).filter(|found| self.staged.author.may_see(found))?;
        let mut input = Input::of(statement.id, &statement.definition);
        let schema = &input.schema;
        let pinned = self.pins.and_then(|pins| pins.widths.iter().find(|(id, _)| *id == statement.id));
        if let Some(&(_, width)) = pinned.filter(|(_, width)| *width < schema.visible_columns().len()) {
            let columns = schema.columns[..width].to_vec();
            input.schema =
                Arc::new(Schema { columns, time: schema.time.filter(|&time| time < width), ..Schema::clone(schema) });
        }
        Some(input)
    }

    fn have_an_end(&self) -> bool {
        matches!(self.staged.catalog.environment, Environment::Files)
    }

    fn is_stored(&self) -> bool {
        self.pins.is_some() || self.staged.find(self.name).is_some_and(|old| &*old.definition.text == self.text)
    }

    fn ignores_inheritance(&self) -> bool {
        self.pins.is_some_and(|pins| pins.ignores_inheritance)
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        let statements = self.staged.catalog.after(None).chain(&self.staged.change.added);
        Box::new(
            statements
                .filter(|statement| self.staged.author.may_see(statement))
                .map(|statement| statement.name())
                .filter(|name| !same_name(name, self.name)),
        )
    }

    fn count(&self) -> usize {
        self.staged.catalog.len() + self.staged.change.added.len()
    }

    /// Rows, and the events of a stream that the statement reads anyway, come in order with its other events.
    fn lookup_mode(&self, looked_up: &Input, main_inputs: &[Input]) -> LookupMode {
        let topic = self.staged.find(&looked_up.name).and_then(|stream| Some(&stream.source()?.topic));
        let main = main_inputs.iter().filter_map(|input| self.staged.find(&input.name));
        let sources = BTreeSet::from_iter(main.flat_map(|input| &input.timeline.sources));
        let is_own = sources.contains(&looked_up.id);
        let clock = sources.iter().filter(|_| looked_up.schema.time.is_some()).map(|id| id.0);
        let table = |topic: &str| {
            let numbers = topic.bytes().map(u64::from).chain(clock);
            LookupMode::Table(numbers.fold(&mut StableHasher::default(), StableHasher::number).finish())
        };
        match self.staged.catalog.environment {
            _ if topic.is_none() || is_own || self.pins.is_some_and(|pins| !pins.has_tables) => LookupMode::Ordered,
            Environment::Files => LookupMode::AwaitedTable,
            Environment::Embedded => table(""),
            Environment::Kafka { .. } => table(topic.map_or("", Text::as_str)),
        }
    }
}
