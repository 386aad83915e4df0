//! Builds a change from CEPSL text. Each statement is checked and then **staged** on top of the catalog, so that later
//! statements of the same text can read it. The catalog itself is not altered.

mod admission;
mod cycles;
mod permission;
mod replace;
mod visible_streams;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use surmise_event::{Duration, StreamId, Text, Version, fold_case};
use surmise_lang::plan::{Body, Definition, Idle, Template};
use surmise_lang::{Diagnostic, Parsed, Span};

use super::{
    Authority, Catalog, CatchUpSteps, Change, Environment, Interner, MAX_DEPTH, Outcome, Pins, Proposal, Refusal,
    RefusalKind, RunOn, Statement, Status, Timeline,
};
use visible_streams::VisibleStreams;

/// After this many errors, the rest of a text is not read. Warnings are cut to the same number.
const MAX_ERRORS: usize = 20;

/// A catalog together with the change that is being built on it.
pub(super) struct StagedCatalog<'a> {
    catalog: &'a Catalog,
    author: &'a dyn Authority,
    /// How many of the staged statements have a webhook that is new.
    added_webhooks: usize,
    /// How many of the catalog's webhooks belong to the author. It is counted when first needed.
    author_webhooks: Option<usize>,
    pub(super) change: Change,
    /// The index in `change.added` of each staged statement, by its case-folded name.
    by_name: HashMap<Text, usize>,
    /// How the change alters each stream's number of readers.
    reader_deltas: HashMap<StreamId, isize>,
    /// How the change alters each topic's number of streams.
    topic_stream_deltas: HashMap<Text, isize>,
    staged_sources: HashMap<StreamId, Arc<Statement>>,
    /// The names and spans of the statements that may close a cycle of topics: those with `INTO TOPIC`, and the streams
    /// whose topic changes.
    rerouted: Vec<(Text, Span)>,
    /// The memory of all regular expressions that have been compiled for the text.
    compiled_regex_bytes: usize,
    /// The staged templates that the catalog does not have yet. `timelines` is the same for timelines.
    templates: Interner<Template>,
    timelines: Interner<Timeline>,
}

/// Why one statement was refused.
struct Failure(RefusalKind, Diagnostic);

impl From<Diagnostic> for Failure {
    fn from(error: Diagnostic) -> Self {
        Self(RefusalKind::Invalid, error)
    }
}

impl<'a> StagedCatalog<'a> {
    pub(super) fn new(catalog: &'a Catalog, author: &'a dyn Authority) -> Self {
        let change = Change { version: Version(catalog.version.0 + 1), next_id: catalog.next_id, ..Change::default() };

        Self {
            catalog,
            author,
            added_webhooks: 0,
            author_webhooks: None,
            change,
            by_name: HashMap::default(),
            reader_deltas: HashMap::default(),
            topic_stream_deltas: HashMap::default(),
            staged_sources: HashMap::default(),
            rerouted: Vec::new(),
            compiled_regex_bytes: 0,
            templates: Interner::default(),
            timelines: Interner::default(),
        }
    }

    /// Finds a statement by name. A staged statement hides the catalog's.
    fn find(&self, name: &str) -> Option<&Arc<Statement>> {
        let name = fold_case(name);
        self.by_name.get(&name).map(|&index| &self.change.added[index]).or_else(|| self.catalog.by_name.get(&name))
    }

    /// Stages every statement of the text, and then runs the checks that concern the text as a whole.
    pub(super) fn propose(mut self, source: &str) -> Result<Proposal, Refusal> {
        let mut outcomes = Vec::new();
        let mut warnings = Vec::new();
        let mut refusal = Refusal { errors: Vec::new(), kind: RefusalKind::Conflict };
        // A statement that reads a failed statement is skipped, because its errors would only repeat that failure.
        let mut failed_names = HashSet::default();
        let mut stream_spans = BTreeMap::new();
        for parsed in surmise_lang::parse(source) {
            let (name, failure) = match parsed {
                Err(unparsed) => (unparsed.name, Some(unparsed.diagnostic.into())),
                Ok(parsed)
                    if !failed_names.is_empty()
                        && parsed.inputs().iter().any(|input| failed_names.contains(&fold_case(input))) =>
                {
                    (Some(parsed.name().into()), None)
                }
                Ok(mut parsed) => match self.add(&mut parsed, &mut warnings) {
                    Ok((statement, outcome)) => {
                        warnings.truncate(MAX_ERRORS);
                        if statement.source().is_some() {
                            stream_spans.insert(statement.id, parsed.name_span());
                        }
                        outcomes.push((statement, outcome));
                        continue;
                    }
                    Err(failure) => (Some(parsed.name().into()), Some(failure)),
                },
            };
            if let Some(name) = name {
                failed_names.insert(fold_case(&name));
            }
            if let Some(Failure(kind, error)) = failure {
                refusal.kind = refusal.kind.max(kind);
                refusal.errors.push(error);
            }
            if refusal.errors.len() == MAX_ERRORS || self.has_too_many_regexes() {
                break;
            }
        }
        if !refusal.errors.is_empty() {
            return Err(refusal);
        }
        let finished = self
            .redefine_replays(&stream_spans)
            .and_then(|()| self.reload_tables(&stream_spans))
            .and_then(|()| self.check_cycles());
        finished.map_err(|error| Refusal { errors: vec![error], kind: RefusalKind::Invalid })?;
        let change = self.catalog.finish_proposal(self.change, CatchUpSteps::default());
        Ok(Proposal { change, outcomes, warnings })
    }

    /// Checks one statement and stages it, either as a new statement or as a replacement.
    fn add(
        &mut self,
        parsed: &mut Parsed<'_>,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<(Arc<Statement>, Outcome), Failure> {
        let old = self.find(parsed.name()).cloned();
        let id = old.as_ref().map_or(self.change.next_id, |old| old.id);
        if let Some(old) = &old {
            self.keep_column_order(parsed, old);
        }
        let mut new = self.check(parsed, id, self.change.version, None, warnings)?;
        self.check_regex_memory(parsed.name_span())?;
        new.owner = match &old {
            Some(old) => old.owner.clone(),
            None => self.author.owner().map(|(owner, _)| owner.clone()),
        };
        if let Some(old) = old.as_ref().filter(|_| new.query().is_some()) {
            new.status = old.status.after_replace(self.author.owner().is_some());
        }
        self.check_permission(&new, old.as_ref(), parsed.name_span())?;
        let Some(old) = old else {
            self.change.next_id.0 += 1;
            self.check_environment(parsed, &new, warnings)?;
            return Ok((self.insert(new), Outcome::Created));
        };
        self.replace(parsed, old, new, warnings)
    }

    /// Finds a statement by id. Of the staged statements, only source streams are found.
    fn get(&self, id: StreamId) -> Option<&Arc<Statement>> {
        self.staged_sources.get(&id).or_else(|| self.catalog.get(id))
    }

    /// Builds a statement from text that has passed its checks before. The statement is not staged.
    pub(super) fn recheck(
        &mut self,
        text: &str,
        id: StreamId,
        version: Version,
        pins: &Pins,
    ) -> Result<Statement, String> {
        let parsed =
            surmise_lang::parse(text).next().ok_or("a statement is empty")?.map_err(|unparsed| unparsed.diagnostic);
        let checked = parsed.and_then(|mut parsed| {
            parsed.put_columns_first(pins.columns.iter().map(Text::as_str));
            self.check(&parsed, id, version, Some(pins), &mut Vec::new())
        });
        let mut statement = checked.map_err(|error| error.message.to_string())?;
        statement.definition.id_seed = pins.id_seed.unwrap_or(statement.definition.fingerprint);
        Ok(statement)
    }

    /// Runs the language's checks, and builds a running statement with no owner. The statement is not staged.
    fn check(
        &mut self,
        parsed: &Parsed<'_>,
        id: StreamId,
        version: Version,
        pins: Option<&Pins>,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<Statement, Diagnostic> {
        let checked = surmise_lang::check(
            parsed,
            &VisibleStreams { staged: self, id, name: parsed.name(), text: parsed.text(), pins },
        )?;
        warnings.extend(checked.warnings);
        self.compiled_regex_bytes += checked.compiled_regex_bytes;
        let mut definition = checked.definition;
        let mut timeline = self.timeline(id, &definition);
        timeline.run_on = pins.map_or(timeline.run_on, |pins| pins.run_on);
        if timeline.depth > MAX_DEPTH {
            let message = format!("too many statements read one another in a chain: the limit is {MAX_DEPTH}");
            return Err(Diagnostic::error(parsed.name_span(), message));
        }
        if let Body::Query(query) = &mut definition.body {
            query.template = intern(query.template.clone(), &self.catalog.templates, &mut self.templates);
        }
        Ok(Statement {
            replay: None,
            owner: None,
            status: Status::Running,
            language: surmise_lang::LANGUAGE_VERSION,
            id,
            version,
            born: pins.map_or(version, |pins| pins.born),
            definition,
            timeline: intern(Arc::new(timeline), &self.catalog.timelines, &mut self.timelines),
        })
    }

    /// Computes a statement's timeline from the timelines of its inputs.
    fn timeline(&self, id: StreamId, definition: &Definition) -> Timeline {
        let mut timeline = Timeline { depth: 0, sources: Vec::new(), lag: Duration::ZERO, run_on: RunOn::SHARED };
        let Body::Query(query) = &definition.body else { return Timeline { sources: vec![id], ..timeline } };
        let mut max_input_run_on = Duration::ZERO;
        let awaited = query.template.tables.iter().filter(|table| table.is_awaited).map(|table| &table.input);
        let inputs = query.template.members().map(|member| &member.input).chain(awaited);
        for input in inputs.filter_map(|input| self.find(&input.name)) {
            timeline.depth = timeline.depth.max(input.timeline.depth + 1);
            timeline.sources.extend(&input.timeline.sources);
            timeline.lag = timeline.lag.max(input.lag());
            let run_on = match input.source() {
                Some(source) => (source.idle == Idle::Learned).then_some(Duration::ZERO),
                None => input.timeline.run_on.length(),
            };
            max_input_run_on = max_input_run_on.max(run_on.unwrap_or(Duration::MAX));
        }
        timeline.sources.sort_unstable();
        timeline.sources.dedup();
        // Files are never silent, and fewer stages are faster.
        if !matches!(self.catalog.environment, Environment::Files) {
            timeline.run_on = RunOn::covering(max_input_run_on.plus(query.max_deadline()));
        }
        timeline
    }

    /// Counts a statement in (1) or out (-1) as a reader of its inputs and, if it is a source stream, of its topic.
    fn count_usage(&mut self, statement: &Statement, delta: isize) {
        for input in statement.inputs() {
            *self.reader_deltas.entry(input).or_default() += delta;
        }
        if let Some(source) = statement.source() {
            *self.topic_stream_deltas.entry(source.topic.clone()).or_default() += delta;
        }
    }

    /// Stages a statement, in place of any staged statement with the same name.
    pub(super) fn insert(&mut self, statement: Statement) -> Arc<Statement> {
        let statement = Arc::new(statement);
        self.count_usage(&statement, 1);
        if statement.source().is_some() {
            self.staged_sources.insert(statement.id, statement.clone());
        }
        let added = &mut self.change.added;
        match *self.by_name.entry(fold_case(statement.name())).or_insert(added.len()) {
            index if index < added.len() => added[index] = statement.clone(),
            _ => added.push(statement.clone()),
        }
        statement
    }
}

/// Returns the existing copy of an equal value, or else adds this value to `staged`.
fn intern<T: Eq + Hash>(value: Arc<T>, committed: &Interner<T>, staged: &mut Interner<T>) -> Arc<T> {
    committed.get(&value).or_else(|| staged.get(&value)).cloned().unwrap_or_else(|| {
        staged.acquire(&value);
        value
    })
}
