//! Where statements are to run, and what that asks of their topics.

use surmise_event::Text;
use surmise_lang::plan::{TOPIC_NAME_RULE, is_topic_name};
use surmise_lang::{Diagnostic, Span};

use super::Statement;

/// Each one costs a Kafka client for every seat that reads the topic.
pub(super) const MOST_STREAMS_ON_A_TOPIC: isize = 16;

#[derive(Clone, Debug, Default)]
pub enum Venue {
    /// Files are read whole, so topics and starts mean nothing.
    #[default]
    Files,
    Embedded,
    Kafka {
        own_topics: Vec<Text>,
    },
}

impl Venue {
    /// Returns a warning, if there is one.
    pub(super) fn admit(&self, statement: &Statement, span: Span) -> Result<Option<Diagnostic>, Diagnostic> {
        let written = statement.export();
        let Some(topic) = written.or(statement.source().map(|source| &source.topic)) else { return Ok(None) };
        let refuse = |message: String| Diagnostic::error(span, message);
        match self {
            Self::Files => Ok(None),
            Self::Embedded => {
                Ok(written.map(|_| Diagnostic::warning(span, "INTO TOPIC has no effect on a server without Kafka")))
            }
            Self::Kafka { .. } if !is_topic_name(topic) => {
                Err(refuse(format!("`{topic}` cannot be this stream's topic: {TOPIC_NAME_RULE}"))
                    .help("name its topic: WITH (topic = '...')"))
            }
            Self::Kafka { own_topics } if own_topics.contains(topic) || topic.starts_with("__") => {
                Err(refuse(format!("the topic {topic} is Surmise's or Kafka's own")))
            }
            Self::Kafka { .. } => Ok(None),
        }
    }
}
