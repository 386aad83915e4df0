//! What a caller may put in the catalog, by their token and by the operator's settings.

use std::sync::Arc;

use surmise_access::{Caller, Role};
use surmise_engine::{Authority, Catalog, Statement};
use surmise_event::Text;

use crate::settings::Settings;
use crate::webhook::Webhooks;

pub(crate) struct Author<'a>(pub(crate) &'a Caller, pub(crate) &'a Settings);

impl Authority for Author<'_> {
    fn owner(&self) -> Option<(&Arc<Text>, usize)> {
        self.0.owner()
    }

    fn may_see(&self, statement: &Statement) -> bool {
        self.0.may_see(statement)
    }

    fn may_change(&self, statement: &Statement) -> bool {
        self.0.may_change(statement)
    }

    fn lost_input(&self, statement: &Arc<Statement>, catalog: &Catalog) -> Option<Arc<Statement>> {
        self.0.lost_input(statement, catalog)
    }

    fn flaw(&self, statement: &Statement) -> Option<String> {
        self.1.schemas.check(crate::payloads::schema_file(statement)?).err()
    }

    fn objection(&self, statement: &Statement) -> Option<String> {
        match (statement.source(), statement.export(), statement.webhook()) {
            // A stream can name any topic, and so read around a scope.
            (Some(_), ..) if self.0.role() != Role::Admin => Some("only an admin may create a stream".to_owned()),
            (Some(_), ..) if statement.owner.is_some() => {
                Some("a subscriber's statement cannot become a stream".to_owned())
            }
            (_, Some(topic), _) => self.1.objection_to_topic(self.0, topic),
            (.., Some(url)) => Webhooks::admit(self.1.webhooks.as_ref(), url).err(),
            _ => None,
        }
    }
}
