//! The stored form of a change. It keeps each statement's text, which is checked again when the change is read back.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use surmise_event::{StreamId, Text, Version, default_if_absent};
use surmise_lang::LANGUAGE_VERSION;

use super::staged::StagedCatalog;
use super::{Catalog, Change, Replay, RunOn, Statement, Status, Unrestricted};

/// A [`Change`] as the catalog log stores it. The fields of both stored types must keep their order.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoredChange<'a> {
    pub version: Version,
    next_id: StreamId,
    removed: Vec<StreamId>,
    #[serde(borrow)]
    added: Vec<StoredStatement<'a>>,
    /// One for each added statement. Format 1 has none.
    #[serde(deserialize_with = "default_if_absent")]
    run_ons: Vec<RunOn>,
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

impl Change {
    pub fn stored(&self) -> StoredChange<'_> {
        let added = self.added.iter().map(|statement| StoredStatement {
            id: statement.id,
            version: statement.version,
            language: statement.language,
            text: &statement.definition.text,
            replay: statement.replay.clone(),
            owner: statement.owner.as_deref().map(Text::as_str),
            status: statement.status.clone(),
        });
        let removed = self.removed.iter().map(|statement| statement.id).collect();
        let run_ons = self.added.iter().map(|statement| statement.timeline.run_on).collect();
        StoredChange { version: self.version, next_id: self.next_id, removed, added: added.collect(), run_ons }
    }
}

impl Catalog {
    /// Rebuilds a stored change that was proposed on the present version. The error says why the change no longer fits.
    pub fn restore_change(&self, stored: &StoredChange<'_>) -> Result<Change, String> {
        let mut staged = StagedCatalog::new(self, &Unrestricted);
        // The statements of one owner share one copy of the owner's name.
        let mut owners = BTreeMap::new();
        let mut run_ons = stored.run_ons.iter().copied();
        for &StoredStatement { id, version, language, text, ref replay, owner, ref status } in &stored.added {
            if language > LANGUAGE_VERSION {
                return Err(format!(
                    "a statement is in language version {language}; this build reads up to {LANGUAGE_VERSION}"
                ));
            }
            let run_on = run_ons.next().unwrap_or(RunOn::SHARED);
            let statement = staged.recheck(text, id, version, run_on).map_err(|cause| format!("{cause} in: {text}"))?;
            let owner = owner.map(|name| owners.entry(name).or_insert_with(|| Arc::new(Text::from(name))).clone());
            let statement = Statement { owner, status: status.clone(), language, ..statement };
            staged.insert(match replay {
                Some(replay) => statement.into_replay(Replay::clone(replay)),
                None => statement,
            });
        }
        let removed = stored.removed.iter().map(|&id| self.get(id).cloned().ok_or("a removed statement never existed"));
        Ok(Change {
            version: stored.version,
            removed: removed.collect::<Result<_, _>>()?,
            added: staged.change.added,
            next_id: stored.next_id,
        })
    }
}
