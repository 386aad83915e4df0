//! A catalog with statements pencilled in, so that later ones in the same text can read earlier ones.

mod admission;
mod cycles;
mod permission;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use surmise_event::{Duration, StreamId, Text, Version, fold_case, same_name};
use surmise_lang::plan::{Body, Definition, Input, Start, Template};
use surmise_lang::{Diagnostic, Parsed, Span, Streams};

use super::replay::replay_name;
use super::{
    Authority, Catalog, Change, Ground, MAX_DEPTH, Outcome, Proposal, Refusal, Shared, Statement, Status, Timeline,
};

/// Past this, the rest of a text is not read.
const MOST_ERRORS: usize = 20;

pub(super) struct Draft<'a> {
    catalog: &'a Catalog,
    author: &'a dyn Authority,
    /// How many of the added statements have a webhook that is new.
    more_webhooks: usize,
    /// How many of the catalog's are the author's, once that has been counted.
    own_webhooks: Option<usize>,
    pub(super) change: Change,
    /// Places in `change.added`.
    by_name: HashMap<Text, usize>,
    more_readers: HashMap<StreamId, isize>,
    more_streams: HashMap<Text, isize>,
    pencilled_sources: HashMap<StreamId, Arc<Statement>>,
    /// The statements that may close a cycle of topics: those with `INTO TOPIC`, and streams with another topic.
    rerouted: Vec<(Text, Span)>,
    compiled_regex_bytes: usize,
    templates: Shared<Template>,
    timelines: Shared<Timeline>,
}

/// The draft as one statement sees it: without the one that it replaces.
struct Others<'a> {
    draft: &'a Draft<'a>,
    own: &'a str,
    /// Its id, if it reads replays where it has them.
    replayer: Option<StreamId>,
}

impl Streams for Others<'_> {
    fn find(&self, name: &str) -> Option<Input> {
        let replay = |id| self.draft.find(&replay_name(name, self.own)).filter(|found| found.is_replay_for(id));
        let shared = self.draft.find(name).filter(|found| found.replay.is_none() && !same_name(name, self.own));
        let statement = self.replayer.and_then(replay).or(shared).filter(|found| self.draft.author.may_see(found))?;
        let definition = &statement.definition;
        Some(Input {
            id: statement.id,
            name: definition.name.clone(),
            schema: definition.schema().clone(),
            uncertain: definition.uncertain(),
        })
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        let statements = self.draft.catalog.after(None).chain(&self.draft.change.added);
        Box::new(
            statements
                .filter(|statement| self.draft.author.may_see(statement))
                .map(|statement| statement.name())
                .filter(|name| !same_name(name, self.own)),
        )
    }
}

struct Failure(Ground, Diagnostic);

impl From<Diagnostic> for Failure {
    fn from(error: Diagnostic) -> Self {
        Self(Ground::Invalid, error)
    }
}

impl<'a> Draft<'a> {
    pub(super) fn new(catalog: &'a Catalog, author: &'a dyn Authority) -> Self {
        let change = Change { version: Version(catalog.version.0 + 1), next_id: catalog.next_id, ..Change::default() };
        let (by_name, more_readers, more_streams, pencilled_sources, templates, timelines) = Default::default();
        Self {
            catalog,
            author,
            more_webhooks: 0,
            own_webhooks: None,
            change,
            by_name,
            more_readers,
            more_streams,
            pencilled_sources,
            rerouted: Vec::new(),
            compiled_regex_bytes: 0,
            templates,
            timelines,
        }
    }

    fn find(&self, name: &str) -> Option<&Arc<Statement>> {
        let name = fold_case(name);
        self.by_name.get(&name).map(|&place| &self.change.added[place]).or_else(|| self.catalog.by_name.get(&name))
    }

    pub(super) fn propose(mut self, source: &str) -> Result<Proposal, Refusal> {
        let (mut outcomes, mut warnings) = (Vec::new(), Vec::new());
        let mut refusal = Refusal { errors: Vec::new(), ground: Ground::Conflict };
        // Those who read a broken statement are passed over: their errors would only echo its own.
        let mut broken = HashSet::default();
        let mut streams = BTreeMap::new();
        for parsed in surmise_lang::parse(source) {
            let (name, failure) = match parsed {
                Err(unparsed) => (unparsed.name, Some(unparsed.diagnostic.into())),
                Ok(parsed)
                    if !broken.is_empty() && parsed.inputs().iter().any(|input| broken.contains(&fold_case(input))) =>
                {
                    (Some(parsed.name().into()), None)
                }
                Ok(parsed) => match self.add(&parsed, &mut warnings) {
                    Ok(outcome) => {
                        warnings.truncate(MOST_ERRORS);
                        if outcome.0.source().is_some() {
                            streams.insert(outcome.0.id, parsed.name_span());
                        }
                        outcomes.push(outcome);
                        continue;
                    }
                    Err(failure) => (Some(parsed.name().into()), Some(failure)),
                },
            };
            broken.extend(name.as_deref().map(fold_case));
            if let Some(Failure(ground, error)) = failure {
                refusal.ground = refusal.ground.max(ground);
                refusal.errors.push(error);
            }
            if refusal.errors.len() == MOST_ERRORS || self.has_too_many_regexes() {
                break;
            }
        }
        if !refusal.errors.is_empty() {
            return Err(refusal);
        }
        let finished = self.redefine_replays(&streams).and_then(|()| self.check_cycles());
        finished.map_err(|error| Refusal { errors: vec![error], ground: Ground::Invalid })?;
        self.change.added.sort_by_key(|statement| statement.timeline.depth);
        Ok(Proposal { change: self.change, outcomes, warnings })
    }

    fn add(
        &mut self,
        parsed: &Parsed<'_>,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<(Arc<Statement>, Outcome), Failure> {
        let old = self.find(parsed.name()).cloned();
        let id = old.as_ref().map_or(self.change.next_id, |old| old.id);
        let mut new = self.statement(parsed, id, self.change.version, warnings)?;
        self.check_regex_memory(parsed.name_span())?;
        new.owner = match &old {
            Some(old) => old.owner.clone(),
            None => self.author.owner().map(|(owner, _)| owner.clone()),
        };
        if let Some(old) = old.as_ref().filter(|_| new.query().is_some()) {
            new.status = old.status.after_replace(self.author.owner().is_some());
        }
        self.permit(&new, old.as_ref(), parsed.name_span())?;
        let Some(old) = old else {
            self.change.next_id.0 += 1;
            return Ok((self.admit(parsed, new, warnings).map(|new| self.insert(new))?, Outcome::Created));
        };
        let conflict = |message: String, help: &str| {
            Err(Failure(Ground::Conflict, Diagnostic::error(parsed.name_span(), message).help(help)))
        };
        if old.replay.is_some() {
            return conflict(format!("`{}` is a subscription's replay", old.name()), "choose another name");
        }
        if old.definition.fingerprint == new.definition.fingerprint {
            return Ok((old, Outcome::Unchanged));
        }
        if !parsed.replaces() {
            return conflict(
                format!("`{}` already has another definition", old.name()),
                "to replace it, write CREATE OR REPLACE",
            );
        }
        let is_pencilled = self.by_name.contains_key(&fold_case(old.name()));
        if is_pencilled
            && old.query().and_then(|query| query.ends.as_ref()).is_some_and(|ends| ends.start != Start::Now)
        {
            return conflict(format!("`{}` has START FROM, and is defined twice in this text", old.name()), "keep one");
        }
        let new = self.admit(parsed, new, warnings)?;
        let readers = self.catalog.reader_count(id) as isize + self.more_readers.get(&id).unwrap_or(&0);
        if readers > 0 && !reads_alike(&old, &new) {
            let message = format!(
                "`{}` is read by other statements, so its columns, delays, certainty, waiting and sources must stay as they are",
                old.name()
            );
            return conflict(message, "delete its readers first, or give the new definition a new name");
        }
        for gone in [&old].into_iter().chain(self.catalog.replays_of(&old)) {
            gone.inputs().into_iter().for_each(|input| *self.more_readers.entry(input).or_default() -= 1);
            gone.source().iter().for_each(|source| *self.more_streams.entry(source.topic.clone()).or_default() -= 1);
            self.change.removed.extend((!is_pencilled).then(|| gone.clone()));
        }
        if let Some(owner) = old.owner.as_ref().filter(|_| self.author.owner().is_none()) {
            warnings
                .push(Diagnostic::warning(parsed.name_span(), format!("`{}` still belongs to `{owner}`", old.name())));
        }
        Ok((self.insert(new), Outcome::Replaced))
    }

    fn get(&self, id: StreamId) -> Option<&Arc<Statement>> {
        self.pencilled_sources.get(&id).or_else(|| self.catalog.get(id))
    }

    /// For a text that has been checked before.
    pub(super) fn statement_of(&mut self, text: &str, id: StreamId, version: Version) -> Result<Statement, String> {
        let parsed =
            surmise_lang::parse(text).next().ok_or("a statement is empty")?.map_err(|unparsed| unparsed.diagnostic);
        parsed
            .and_then(|parsed| self.statement(&parsed, id, version, &mut Vec::new()))
            .map_err(|error| error.message.to_string())
    }

    fn statement(
        &mut self,
        parsed: &Parsed<'_>,
        id: StreamId,
        version: Version,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<Statement, Diagnostic> {
        let checked = surmise_lang::check(
            parsed,
            &Others { draft: self, own: parsed.name(), replayer: parsed.replays_from().map(|_| id) },
        )?;
        warnings.extend(checked.warnings);
        self.compiled_regex_bytes += checked.compiled_regex_bytes;
        let mut definition = checked.definition;
        let timeline = self.timeline(id, &definition);
        if timeline.depth > MAX_DEPTH {
            let message = format!("too many statements read one another in a chain: the limit is {MAX_DEPTH}");
            return Err(Diagnostic::error(parsed.name_span(), message));
        }
        if let Body::Query(query) = &mut definition.body {
            query.template = share(query.template.clone(), &self.catalog.templates, &mut self.templates);
        }
        Ok(Statement {
            replay: None,
            owner: None,
            status: Status::Running,
            language: surmise_lang::LANGUAGE_VERSION,
            id,
            version,
            definition,
            timeline: share(Arc::new(timeline), &self.catalog.timelines, &mut self.timelines),
        })
    }

    fn timeline(&self, id: StreamId, definition: &Definition) -> Timeline {
        let mut timeline = Timeline { depth: 0, sources: Vec::new(), lag: Duration::ZERO };
        let Body::Query(query) = &definition.body else { return Timeline { sources: vec![id], ..timeline } };
        for input in query.template.members().filter_map(|member| self.find(&member.input.name)) {
            timeline.depth = timeline.depth.max(input.timeline.depth + 1);
            timeline.sources.extend(&input.timeline.sources);
            timeline.lag = timeline.lag.max(input.lag());
        }
        timeline.sources.sort_unstable();
        timeline.sources.dedup();
        timeline
    }

    pub(super) fn insert(&mut self, statement: Statement) -> Arc<Statement> {
        let statement = Arc::new(statement);
        statement.inputs().into_iter().for_each(|input| *self.more_readers.entry(input).or_default() += 1);
        statement.source().iter().for_each(|source| *self.more_streams.entry(source.topic.clone()).or_default() += 1);
        self.pencilled_sources.extend(statement.source().map(|_| (statement.id, statement.clone())));
        let added = &mut self.change.added;
        match *self.by_name.entry(fold_case(statement.name())).or_insert(added.len()) {
            place if place < added.len() => added[place] = statement.clone(),
            _ => added.push(statement.clone()),
        }
        statement
    }
}

fn share<T: Eq + Hash>(value: Arc<T>, settled: &Shared<T>, pencilled: &mut Shared<T>) -> Arc<T> {
    settled.get(&value).or_else(|| pencilled.get(&value)).cloned().unwrap_or_else(|| {
        pencilled.acquire(&value);
        value
    })
}

/// Whether what was checked against `old` holds for `new`.
fn reads_alike(old: &Statement, new: &Statement) -> bool {
    let columns = |statement: &'_ Statement| {
        let columns = statement.definition.schema().columns.iter();
        columns.map(|column| (column.name.clone(), column.kind, column.noise.clone())).collect::<Vec<_>>()
    };
    old.timeline == new.timeline
        && old.lag() == new.lag()
        && old.definition.uncertain() == new.definition.uncertain()
        && columns(old) == columns(new)
        && old.definition.schema().delay == new.definition.schema().delay
}
