//! Checks that the author may create a statement, and that no subscriber uses up what all subscribers share.

use std::sync::Arc;

use surmise_lang::{Diagnostic, Span};

use super::{Failure, StagedCatalog};
use crate::catalog::{Environment, RefusalKind, Statement};

/// Webhooks are limited because each has a connection of its own.
const MAX_WEBHOOKS: usize = 10_000;
const MAX_WEBHOOKS_PER_OWNER: usize = MAX_WEBHOOKS / 10;
impl StagedCatalog<'_> {
    /// Checks the author's rights and quotas for `new`, which replaces `old` if that is given.
    pub(super) fn check_permission(
        &mut self,
        new: &Statement,
        old: Option<&Arc<Statement>>,
        span: Span,
    ) -> Result<(), Failure> {
        let forbid_if_some = |objection: Option<String>| {
            objection.map_or(Ok(()), |message| Err(Failure(RefusalKind::Forbidden, Diagnostic::error(span, message))))
        };
        forbid_if_some(self.author.denial(new))?;
        if let Some(message) = self.author.environment_error(new) {
            return Err(Diagnostic::error(span, message).into());
        }
        if let Some(old) = old {
            self.check_replacement(new, old, span)?;
        }
        if let Some((owner, max)) = self.author.owner() {
            let added = self.change.added.len().saturating_sub(self.change.removed.len());
            let is_one_too_many = old.is_none() && self.catalog.counts_by_owner.get(owner).unwrap_or(&0) + added >= max;
            forbid_if_some(
                is_one_too_many.then(|| format!("`{owner}` would have too many statements: the limit is {max}")),
            )?;
            forbid_if_some(self.input_denial(new, old))?;
        }
        if new.webhook().is_some() && old.is_none_or(|old| old.webhook().is_none()) {
            forbid_if_some(self.count_webhook())?;
        }
        Ok(())
    }

    /// Checks that the author may replace `old`. A replacement keeps the owner, who sees its text and its rows, so an
    /// admin may not give a subscriber's statement further streams or another webhook.
    fn check_replacement(&self, new: &Statement, old: &Statement, span: Span) -> Result<(), Failure> {
        let conflict = |message: String, help: &str| {
            Err(Failure(RefusalKind::Conflict, Diagnostic::error(span, message).help(help)))
        };
        if !self.author.may_change(old) {
            return conflict(format!("the name `{}` is taken by someone else", new.name()), "choose another name");
        }
        let Some(owner) = old.owner.as_ref().filter(|_| self.author.owner().is_none()) else { return Ok(()) };
        let original_inputs = |statement: &Statement| {
            let original = |id| self.get(id).map_or(id, |input| input.original());
            Vec::from_iter(statement.inputs().into_iter().map(original))
        };
        let before = original_inputs(old);
        if original_inputs(new).iter().all(|input| before.contains(input))
            && new.webhook().is_none_or(|url| old.webhook() == Some(url))
        {
            return Ok(());
        }
        let message =
            format!("`{}` belongs to `{owner}`, who alone can give it other streams or a webhook", old.name());
        conflict(message, "choose another name, or delete it first")
    }

    /// The reason why a subscriber may not read the inputs of `new`, or `None` if that is allowed.
    fn input_denial(&self, new: &Statement, old: Option<&Arc<Statement>>) -> Option<String> {
        let inputs = new.inputs();
        // The rows of the replaced statement stay readable, so that statement counts as an input.
        for read in inputs.iter().filter_map(|&id| self.catalog.get(id)).chain(old) {
            if let Some(lost) = self.author.lost_input(read, self.catalog) {
                let read = read.name();
                let lost = lost.name();
                return Some(format!(
                    "`{read}` reads `{lost}`, which this token may not see, so it can only be deleted"
                ));
            }
        }
        None
    }

    /// Counts a new webhook. Returns the error message if that exceeds the owner's limit or the server's.
    fn count_webhook(&mut self) -> Option<String> {
        self.added_webhooks += 1;
        if let Some((owner, _)) = self.author.owner() {
            let is_own = |statement: &&Arc<Statement>| statement.owner.as_ref() == Some(owner);
            let own = *self.author_webhooks.get_or_insert_with(|| self.catalog.webhooks().filter(is_own).count());
            if own + self.added_webhooks > MAX_WEBHOOKS_PER_OWNER {
                return Some(format!("`{owner}` would have too many webhooks: the limit is {MAX_WEBHOOKS_PER_OWNER}"));
            }
        }
        (self.catalog.webhooks.len() + self.added_webhooks > MAX_WEBHOOKS
            && !matches!(self.catalog.environment, Environment::Files))
        .then(|| format!("too many statements have webhooks: the limit is {MAX_WEBHOOKS}"))
    }
}
