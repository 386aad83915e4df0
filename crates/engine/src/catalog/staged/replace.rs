//! Stages a statement in place of one with the same name, and decides what of the old one it keeps.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_event::{ColumnSource, StreamId, fold_case};
use surmise_lang::plan::Start;
use surmise_lang::{Diagnostic, Parsed, Span};

use super::{Failure, StagedCatalog};
use crate::catalog::planner::is_born_again;
use crate::catalog::{Environment, Outcome, Pins, RefusalKind, Statement};

/// Whether `new` is a model with the events and the variables of `old`, so that it can go on where that is.
fn only_predicts_otherwise(new: &Statement, old: &Statement) -> bool {
    new.query().zip(old.query()).is_some_and(|(query, old_query)| {
        let (template, old_template) = (&query.template, &old_query.template);
        let has_same_events = (&template.patterns, &template.tables) == (&old_template.patterns, &old_template.tables);
        has_same_events
            && new.timeline == old.timeline
            && new.keeps_learning_of(old)
            && query.start() != Some(Start::Now)
    })
}

impl StagedCatalog<'_> {
    fn reader_count(&self, old: &Statement) -> isize {
        self.catalog.reader_count(old.id) as isize + self.reader_deltas.get(&old.id).unwrap_or(&0)
    }

    /// Readers know columns by their places, so a new column of a stream that is read goes last, wherever it is
    /// written. A text that is applied again gives the order that it gave before.
    pub(super) fn keep_column_order(&self, parsed: &mut Parsed<'_>, old: &Statement) {
        if let Some(source) =
            old.source().filter(|_| self.reader_count(old) > 0 || parsed.text() == &*old.definition.text)
        {
            parsed.put_columns_first(source.schema.columns.iter().map(|column| column.name.as_str()));
        }
    }

    /// Stages `new` in place of `old`, unless their definitions are the same.
    pub(super) fn replace(
        &mut self,
        parsed: &Parsed<'_>,
        old: Arc<Statement>,
        new: Statement,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<(Arc<Statement>, Outcome), Failure> {
        let conflict = |message: String, help: &str| {
            Err(Failure(RefusalKind::Conflict, Diagnostic::error(parsed.name_span(), message).help(help)))
        };
        if old.replay.is_some() {
            return conflict(format!("`{}` is a subscription's replay", old.name()), "choose another name");
        }
        if old.definition.fingerprint == new.definition.fingerprint {
            return Ok((old, Outcome::Unchanged));
        }
        let is_staged = self.by_name.contains_key(&fold_case(old.name()));
        let new = self.successor(parsed, &old, new, is_staged);
        if old.definition.fingerprint == new.definition.fingerprint {
            return Ok((old, Outcome::Unchanged));
        }
        if !parsed.replaces() {
            return conflict(
                format!("`{}` already has another definition", old.name()),
                "to replace it, write CREATE OR REPLACE",
            );
        }
        self.check_environment(parsed, &new, warnings)?;
        if self.reader_count(&old) > 0 && !new.suits_readers_of(&old) {
            let message = match old.source() {
                Some(_) => {
                    "so it can gain columns, but those that it has, its delays and its certainty must stay as they are"
                }
                None => "so its columns, noise, delays, certainty, waiting and sources must stay as they are",
            };
            let message = format!("`{}` is read by other statements, {message}", old.name());
            return conflict(message, "delete its readers first, or give the new definition a new name");
        }
        let schema = new.definition.schema();
        let is_added =
            |&column: &usize| column >= old.definition.schema().columns.len() && old.definition.schema().time.is_none();
        if let Some(time) = schema.time.filter(is_added).map(|column| &schema.columns[column])
            && time.source != ColumnSource::RecordTime
            && self.reader_count(&old) > 0
        {
            let message = format!(
                "`{}` would become the time column of `{}`, whose events so far do not have it",
                time.name,
                old.name()
            );
            return conflict(
                message,
                "to keep the events' times, also add `published TIMESTAMP FROM RECORD TIME`, and WITH (time = published)",
            );
        }
        let inputs = new.inputs();
        let replays = self.catalog.replays_of(&old).filter(|replay| !inputs.contains(&replay.id));
        for removed in [&old].into_iter().chain(replays) {
            self.count_usage(removed, -1);
            if !is_staged {
                self.change.removed.push(removed.clone());
            }
        }
        self.warn_of_replacement(parsed, &old, &new, warnings);
        Ok((self.insert(new), Outcome::Replaced))
    }

    /// Makes `new` keep what it can of `old`: its ids, its view of its inputs, its birth, and its state.
    fn successor(&mut self, parsed: &Parsed<'_>, old: &Statement, mut new: Statement, is_staged: bool) -> Statement {
        let Some(old_query) = old.query().filter(|_| new.query().is_some()) else { return new };
        let pins = Pins::of(old);
        let mut check_pinned =
            |parsed: &Parsed<'_>| self.check(parsed, old.id, new.version, Some(&pins), &mut Vec::new()).ok();
        let old_seed = surmise_lang::parse(&old.definition.text).flatten().next().and_then(|old| check_pinned(&old));
        let old_seed = old_seed.map(|old| old.definition.id_seed);
        let pinned = check_pinned(parsed);
        let has_same_rows = pinned.as_ref().is_some_and(|pinned| Some(pinned.definition.id_seed) == old_seed);
        // The readers of a statement of format 1 wait for the streams that it looks up, so it must go on doing so.
        let must_wait = self.reader_count(old) > 0 && !new.suits_readers_of(old);
        if let Some(pinned) = pinned.filter(|pinned| has_same_rows || must_wait && pinned.suits_readers_of(old)) {
            new = Statement { definition: pinned.definition, timeline: pinned.timeline, ..new };
        }
        if has_same_rows {
            new.definition.id_seed = old.definition.id_seed;
        }
        let is_fresh = is_born_again(&new, old);
        let asks_for_fresh_start = is_fresh && new.needs_order() && old_query.start() != Some(Start::Now);
        let may_go_on = old.status.is_running() && new.status.is_running() && !is_staged && !asks_for_fresh_start;
        if may_go_on && (has_same_rows || only_predicts_otherwise(&new, old)) {
            new.version = old.version;
        } else if is_fresh {
            return new;
        }
        Statement { born: old.born, ..new }
    }

    /// Replaces with themselves the statements that look up a stream which now has another topic, so that they load it.
    pub(super) fn reload_tables(&mut self, stream_spans: &BTreeMap<StreamId, Span>) -> Result<(), Diagnostic> {
        let catalog = self.catalog;
        let topic = |stream: &Arc<Statement>| Some(stream.source()?.topic.clone());
        for (&id, &span) in stream_spans.iter().filter(|_| matches!(catalog.environment, Environment::Kafka { .. })) {
            if catalog.get(id).is_none_or(|old| topic(old) == self.get(id).and_then(topic)) {
                continue;
            }
            let unstaged = catalog.readers(id).filter(|reader| !self.by_name.contains_key(&fold_case(reader.name())));
            let readers = unstaged.map(|it| (it, false)).chain(self.change.added.iter().map(|it| (it, true)));
            let readers = readers.filter(|(reader, _)| reader.tables().iter().any(|table| table.input.id == id));
            for (old, is_staged) in Vec::from_iter(readers.map(|(reader, is_staged)| (reader.clone(), is_staged))) {
                let new = self.recheck(&old.definition.text, old.id, self.change.version, &Pins::of(&old));
                let new = new.map_err(|cause| Diagnostic::error(span, cause))?;
                self.count_usage(&old, -1);
                self.insert(Statement {
                    owner: old.owner.clone(),
                    status: old.status.clone(),
                    language: old.language,
                    ..new
                });
                self.change.removed.extend((!is_staged).then_some(old));
            }
        }
        Ok(())
    }

    fn warn_of_replacement(
        &self,
        parsed: &Parsed<'_>,
        old: &Statement,
        new: &Statement,
        warnings: &mut Vec<Diagnostic>,
    ) {
        let warning = |message: String| Diagnostic::warning(parsed.name_span(), message);
        if let Some(owner) = old.owner.as_ref().filter(|_| self.author.owner().is_none()) {
            warnings.push(warning(format!("`{}` still belongs to `{owner}`", old.name())));
        }
        let start = |statement: &Statement| statement.query()?.start().filter(|&start| start != Start::Now);
        let has_new_start = start(new).is_some() && start(new) != start(old);
        if has_new_start && !matches!(self.catalog.environment, Environment::Files) {
            let help = format!("for those, run: surmise rebuild {} --from TIME", old.name());
            warnings.push(
                warning("a replaced statement emits no rows of the past, whatever its START FROM".into()).help(help),
            );
        }
    }
}
