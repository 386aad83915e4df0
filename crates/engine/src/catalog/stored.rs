//! A change as it is kept: the statements' text, to be checked again by the language version that first read it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use surmise_event::{StreamId, Text, Version};
use surmise_lang::LANGUAGE_VERSION;

use super::draft::Draft;
use super::{Catalog, Change, Replay, Statement, Status, Unrestricted};

#[derive(Debug, Serialize, Deserialize)]
pub struct StoredChange<'a> {
    pub version: Version,
    next_id: StreamId,
    removed: Vec<StreamId>,
    #[serde(borrow)]
    added: Vec<StoredStatement<'a>>,
}

#[derive(Debug, Serialize, Deserialize)]
struct StoredStatement<'a> {
    id: StreamId,
    version: Version,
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
        StoredChange { version: self.version, next_id: self.next_id, removed, added: added.collect() }
    }
}

impl Catalog {
    /// Makes again a change that was proposed on the present version. The error says what no longer fits.
    pub fn revive(&self, stored: &StoredChange<'_>) -> Result<Change, String> {
        let (mut draft, mut owners) = (Draft::new(self, &Unrestricted), BTreeMap::new());
        for &StoredStatement { id, version, language, text, ref replay, owner, ref status } in &stored.added {
            if language > LANGUAGE_VERSION {
                return Err(format!(
                    "a statement is in language version {language}; this build reads up to {LANGUAGE_VERSION}"
                ));
            }
            let statement = draft.statement_of(text, id, version).map_err(|cause| format!("{cause} in: {text}"))?;
            let owner = owner.map(|name| owners.entry(name).or_insert_with(|| Arc::new(Text::from(name))).clone());
            let statement = Statement { owner, status: status.clone(), language, ..statement };
            draft.insert(match replay {
                Some(replay) => statement.into_replay(Replay::clone(replay)),
                None => statement,
            });
        }
        let removed = stored.removed.iter().map(|&id| self.get(id).cloned().ok_or("a removed statement never existed"));
        Ok(Change {
            version: stored.version,
            removed: removed.collect::<Result<_, _>>()?,
            added: draft.change.added,
            next_id: stored.next_id,
        })
    }
}
