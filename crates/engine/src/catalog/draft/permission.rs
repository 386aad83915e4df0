//! Sees that a statement's author may make it, and that no subscriber takes or holds up what all must share.

use std::sync::Arc;

use surmise_lang::plan::Start;
use surmise_lang::{Diagnostic, Span};

use super::{Draft, Failure};
use crate::catalog::venue::MOST_STREAMS_ON_A_TOPIC;
use crate::catalog::{Ground, Statement, Venue};

/// Each has a connection of its own.
const MOST_WEBHOOKS: usize = 10_000;
const MOST_WEBHOOKS_OF_AN_OWNER: usize = MOST_WEBHOOKS / 10;
const MOST_REPLAYS_OF_AN_OWNER: usize = MOST_STREAMS_ON_A_TOPIC as usize / 4;

impl Draft<'_> {
    pub(super) fn permit(&mut self, new: &Statement, old: Option<&Arc<Statement>>, span: Span) -> Result<(), Failure> {
        let forbid = |objection: Option<String>| {
            objection.map_or(Ok(()), |message| Err(Failure(Ground::Forbidden, Diagnostic::error(span, message))))
        };
        forbid(self.author.objection(new))?;
        self.author.flaw(new).map_or(Ok(()), |message| Err(Diagnostic::error(span, message)))?;
        if let Some(old) = old {
            self.permit_replacement(new, old, span)?;
        }
        if let Some((owner, most)) = self.author.owner() {
            let added = self.change.added.len().saturating_sub(self.change.removed.len());
            let is_one_too_many = old.is_none() && self.catalog.owned.get(owner).unwrap_or(&0) + added >= most;
            forbid(is_one_too_many.then(|| format!("`{owner}` would have too many statements: the limit is {most}")))?;
            forbid(self.objection_to_inputs(new, old))?;
        }
        if new.webhook().is_some() && old.is_none_or(|old| old.webhook().is_none()) {
            forbid(self.count_webhook())?;
        }
        Ok(())
    }

    /// A replacement keeps the owner, who sees its text and its rows.
    fn permit_replacement(&self, new: &Statement, old: &Statement, span: Span) -> Result<(), Failure> {
        let conflict =
            |message: String, help: &str| Err(Failure(Ground::Conflict, Diagnostic::error(span, message).help(help)));
        if !self.author.may_change(old) {
            return conflict(format!("the name `{}` is taken by someone else", new.name()), "choose another name");
        }
        let Some(owner) = old.owner.as_ref().filter(|_| self.author.owner().is_none()) else { return Ok(()) };
        let read = |statement: &Statement| {
            let original = |id| self.get(id).map_or(id, |input| input.original());
            Vec::from_iter(statement.inputs().into_iter().map(original))
        };
        let before = read(old);
        if read(new).iter().all(|input| before.contains(input))
            && new.webhook().is_none_or(|url| old.webhook() == Some(url))
        {
            return Ok(());
        }
        let message =
            format!("`{}` belongs to `{owner}`, who alone can give it other streams or a webhook", old.name());
        conflict(message, "choose another name, or delete it first")
    }

    fn objection_to_inputs(&self, new: &Statement, old: Option<&Arc<Statement>>) -> Option<String> {
        let inputs = new.inputs();
        // The rows of the one that it replaces stay, so they count as read.
        for read in inputs.iter().filter_map(|&id| self.catalog.get(id)).chain(old) {
            if let Some(lost) = self.author.lost_input(read, self.catalog) {
                let (read, lost) = (read.name(), lost.name());
                return Some(format!(
                    "`{read}` reads `{lost}`, which this token may not see, so it can only be deleted"
                ));
            }
        }
        // Streams that are read together wait for one another, and so do all their other readers.
        let mut sources = new.timeline.sources.iter().filter_map(|&id| self.get(id));
        let timeless = sources.find(|stream| stream.source().is_some_and(|source| source.idle.is_none()))?;
        let is_own_wait =
            new.timeline.sources.len() == 1 || new.query()?.ends.as_ref().is_some_and(|ends| ends.start != Start::Now);
        (!is_own_wait && self.catalog.timelines.get(&new.timeline).is_none()).then(|| {
            format!(
                "`{}` has idle = NEVER, so its silence would stop the other streams for everyone; only an admin may \
                 be the first to read them together",
                timeless.name()
            )
        })
    }

    fn count_webhook(&mut self) -> Option<String> {
        self.more_webhooks += 1;
        if let Some((owner, _)) = self.author.owner() {
            let is_own = |statement: &&Arc<Statement>| statement.owner.as_ref() == Some(owner);
            let own = *self.own_webhooks.get_or_insert_with(|| self.catalog.webhooks().filter(is_own).count());
            if own + self.more_webhooks > MOST_WEBHOOKS_OF_AN_OWNER {
                return Some(format!(
                    "`{owner}` would have too many webhooks: the limit is {MOST_WEBHOOKS_OF_AN_OWNER}"
                ));
            }
        }
        (self.catalog.webhooks.len() + self.more_webhooks > MOST_WEBHOOKS
            && !matches!(self.catalog.venue, Venue::Files))
        .then(|| format!("too many statements have webhooks: the limit is {MOST_WEBHOOKS}"))
    }

    /// It searches the whole catalog, but few replays can be made.
    pub(super) fn check_share_of_topic(&self, stream: &Statement, reader: &Statement) -> Result<(), String> {
        let (Some(owner), Some(source), Venue::Kafka { .. }) = (&reader.owner, stream.source(), &self.catalog.venue)
        else {
            return Ok(());
        };
        let others = self.catalog.after(None).chain(&self.change.added).filter(|other| {
            other.source().is_some_and(|other| other.topic == source.topic)
                && other.owner == reader.owner
                && !other.is_replay_for(reader.id)
        });
        if others.count() < MOST_REPLAYS_OF_AN_OWNER {
            return Ok(());
        }
        Err(format!(
            "`{owner}` would have too many replays of `{}`: the limit is {MOST_REPLAYS_OF_AN_OWNER}",
            stream.name()
        ))
    }
}
