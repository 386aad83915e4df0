//! Decides what a caller may put in the catalog, by the caller's token and the operator's settings.

use std::sync::Arc;

use surmise_access::{Caller, Role};
use surmise_engine::{Authority, Catalog, Statement};
use surmise_event::Text;

use crate::settings::Settings;
use crate::webhook::WebhookSettings;

/// The caller who proposes a catalog change. The catalog consults it as the [`Authority`] for each statement.
pub(crate) struct Author<'a> {
    pub(crate) caller: &'a Caller,
    pub(crate) settings: &'a Settings,
}

impl Authority for Author<'_> {
    fn owner(&self) -> Option<(&Arc<Text>, usize)> {
        self.caller.owner()
    }

    fn may_see(&self, statement: &Statement) -> bool {
        self.caller.may_see(statement)
    }

    fn may_change(&self, statement: &Statement) -> bool {
        self.caller.may_change(statement)
    }

    fn lost_input(&self, statement: &Arc<Statement>, catalog: &Catalog) -> Option<Arc<Statement>> {
        self.caller.lost_input(statement, catalog)
    }

    /// Why the stream's schema file cannot be used, if it names one.
    fn environment_error(&self, statement: &Statement) -> Option<String> {
        self.settings.schemas.check(surmise_dataflow::schema_file(statement)?).err()
    }

    /// Why this caller may not create the statement, or `None` if the caller may.
    fn denial(&self, statement: &Statement) -> Option<String> {
        match (statement.source(), statement.output_topic(), statement.webhook()) {
            // A stream can name any topic, so it would let a subscriber read data outside the token's scope.
            (Some(_), ..) if self.caller.role() != Role::Admin => Some("only an admin may create a stream".to_owned()),
            (Some(_), ..) if statement.owner.is_some() => {
                Some("a subscriber's statement cannot become a stream".to_owned())
            }
            (_, Some(topic), _) => self.settings.topic_refusal(self.caller, topic),
            (.., Some(url)) => WebhookSettings::check_url(self.settings.webhooks.as_ref(), url).err(),
            _ => None,
        }
    }
}
