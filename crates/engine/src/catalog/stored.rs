//! The stored form of a change. It keeps each statement's text, which is checked again when the change is read back.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use surmise_event::{StreamId, Text, Version, default_if_absent};
use surmise_lang::LANGUAGE_VERSION;

use super::catch_up::{CatchUp, CatchUpChange, CatchUpId, CatchUpSteps, Needs, Part};
use super::pins::Pins;
use super::staged::StagedCatalog;
use super::{Catalog, Change, Replay, Statement, Status, Unrestricted};

/// A [`Change`] as the catalog log stores it. The fields of all stored types must keep their order.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoredChange<'a> {
    pub version: Version,
    next_id: StreamId,
    removed: Vec<StreamId>,
    #[serde(borrow)]
    added: Vec<StoredStatement<'a>>,
    /// Format 1 has none.
    #[serde(borrow, deserialize_with = "default_if_absent")]
    rest: StoredRest<'a>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct StoredRest<'a> {
    /// One for each added statement.
    pins: Vec<Pins>,
    steps: Option<CatchUpSteps>,
    /// Without `steps`: the catch-ups that are open.
    #[serde(borrow)]
    catch_ups: Vec<StoredCatchUp<'a>>,
}

#[derive(Debug, Serialize, Deserialize)]
struct StoredStatement<'a> {
    id: StreamId,
    version: Version,
    /// The version of CEPSL that the statement was first checked with.
    language: u16,
    text: &'a str,
    replay: Option<Box<Replay>>,
    owner: Option<&'a str>,
    status: Status,
}

/// Each list has all that its statements read, since the catalog may have other definitions of those by now.
#[derive(Debug, Serialize, Deserialize)]
struct StoredCatchUp<'a> {
    id: CatchUpId,
    version: Version,
    round: Version,
    is_blocked: bool,
    needs: Needs,
    #[serde(borrow)]
    members: Vec<(StoredStatement<'a>, Pins, Part)>,
    /// The flag is false for a statement that is only read by retiring ones.
    #[serde(borrow)]
    retiring: Vec<(StoredStatement<'a>, Pins, bool)>,
}

impl<'a> StoredStatement<'a> {
    fn of(statement: &'a Statement) -> Self {
        Self {
            id: statement.id,
            version: statement.version,
            language: statement.language,
            text: &statement.definition.text,
            replay: statement.replay.clone(),
            owner: statement.owner.as_deref().map(Text::as_str),
            status: statement.status.clone(),
        }
    }
}

impl<'a> StoredCatchUp<'a> {
    fn of(catch_up: &'a CatchUp) -> Self {
        let CatchUp { id, version, round, is_blocked, ref needs, ref members, ref retiring, ref retiring_inputs } =
            *catch_up;
        let flagged = retiring_inputs.iter().map(|it| (it, false)).chain(retiring.iter().map(|it| (it, true)));
        let mut flagged = Vec::from_iter(flagged);
        flagged.sort_by_key(|(statement, _)| (statement.timeline.depth, statement.id));
        Self {
            id,
            version,
            round,
            is_blocked,
            needs: needs.clone(),
            members: members.iter().map(|(it, part)| (StoredStatement::of(it), Pins::of(it), *part)).collect(),
            retiring: flagged.into_iter().map(|(it, flag)| (StoredStatement::of(it), Pins::of(it), flag)).collect(),
        }
    }

    /// `empty` is an empty catalog of the right environment.
    fn restore(&self, empty: &Catalog) -> Result<CatchUp, String> {
        let members = empty.restore_statements(self.members.iter().map(|(it, pins, _)| (it, pins.clone())))?;
        let all = empty.restore_statements(self.retiring.iter().map(|(it, pins, _)| (it, pins.clone())))?;
        let flagged =
            |wanted| all.iter().zip(&self.retiring).filter(move |(_, it)| it.2 == wanted).map(|it| it.0.clone());
        Ok(CatchUp {
            id: self.id,
            version: self.version,
            round: self.round,
            is_blocked: self.is_blocked,
            needs: self.needs.clone(),
            members: members.into_iter().zip(self.members.iter().map(|(.., part)| *part)).collect(),
            retiring: flagged(true).collect(),
            retiring_inputs: flagged(false).collect(),
        })
    }
}

impl Change {
    pub fn stored(&self) -> StoredChange<'_> {
        let listed = self.catch_ups.iter().filter(|_| self.steps.is_none()).flat_map(|change| &change.new);
        StoredChange {
            version: self.version,
            next_id: self.next_id,
            removed: self.removed.iter().map(|statement| statement.id).collect(),
            added: self.added.iter().map(|statement| StoredStatement::of(statement)).collect(),
            rest: StoredRest {
                pins: self.added.iter().map(|statement| Pins::of(statement)).collect(),
                steps: self.steps.clone(),
                catch_ups: listed.map(|catch_up| StoredCatchUp::of(catch_up)).collect(),
            },
        }
    }
}

impl Catalog {
    /// Rebuilds a stored change that was proposed on the present version. The error says why the change no longer fits.
    pub fn restore_change(&self, stored: &StoredChange<'_>) -> Result<Change, String> {
        let mut pins = stored.rest.pins.iter().cloned();
        let added = stored.added.iter().map(|it| (it, pins.next().unwrap_or_else(|| Pins::of_format_1(it.version))));
        let removed = stored.removed.iter().map(|&id| self.get(id).cloned().ok_or("a removed statement never existed"));
        let empty = Self::with_environment(self.environment.clone());
        let open = |it: &StoredCatchUp<'_>| Ok(CatchUpChange { old: None, new: Some(Arc::new(it.restore(&empty)?)) });
        let change = Change {
            version: stored.version,
            removed: removed.collect::<Result<_, _>>()?,
            added: self.restore_statements(added)?,
            catch_ups: stored.rest.catch_ups.iter().map(open).collect::<Result<_, String>>()?,
            steps: None,
            next_id: stored.next_id,
        };
        Ok(match stored.rest.steps.clone() {
            Some(steps) => self.plan_catch_ups(change, steps),
            None => change,
        })
    }

    /// Checks stored statements again, on top of this catalog. Each must come after its inputs.
    fn restore_statements<'a>(
        &self,
        stored: impl Iterator<Item = (&'a StoredStatement<'a>, Pins)>,
    ) -> Result<Vec<Arc<Statement>>, String> {
        let mut staged = StagedCatalog::new(self, &Unrestricted);
        // The statements of one owner share one copy of the owner's name.
        let mut owners = BTreeMap::new();
        for (&StoredStatement { id, version, language, text, ref replay, owner, ref status }, pins) in stored {
            if language > LANGUAGE_VERSION {
                return Err(format!(
                    "a statement is in language version {language}; this build reads up to {LANGUAGE_VERSION}"
                ));
            }
            let statement = staged.recheck(text, id, version, &pins).map_err(|cause| format!("{cause} in: {text}"))?;
            let owner = owner.map(|name| owners.entry(name).or_insert_with(|| Arc::new(Text::from(name))).clone());
            let statement = Statement { owner, status: status.clone(), language, ..statement };
            staged.insert(match replay {
                Some(replay) => statement.into_replay(Replay::clone(replay)),
                None => statement,
            });
        }
        Ok(staged.change.added)
    }
}
