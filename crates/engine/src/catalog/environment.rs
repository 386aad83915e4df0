//! Where a catalog's statements will run, and the rules that this sets for their topics.

use surmise_event::Text;
use surmise_lang::plan::{TOPIC_NAME_RULE, is_topic_name};
use surmise_lang::{Diagnostic, Span};

use super::Statement;

/// The most streams that may read one topic. Each costs one Kafka client in every task slot that reads it.
pub(super) const MAX_STREAMS_PER_TOPIC: isize = 16;

/// Where statements will run.
#[derive(Clone, Debug, Default)]
pub enum Environment {
    /// On files, which are read whole, so topics and start positions have no effect.
    #[default]
    Files,
    /// On a single server with its embedded log.
    Embedded,
    /// On a cluster that uses Kafka.
    Kafka {
        /// Surmise's internal topics, which no statement may read or write.
        own_topics: Vec<Text>,
    },
}

impl Environment {
    /// Checks the topic that a stream reads or a query writes. `Ok` holds a warning, if there is one.
    pub(super) fn check_topic(&self, statement: &Statement, span: Span) -> Result<Option<Diagnostic>, Diagnostic> {
        let output_topic = statement.output_topic();
        let Some(topic) = output_topic.or(statement.source().map(|source| &source.topic)) else { return Ok(None) };
        let refuse = |message: String| Diagnostic::error(span, message);
        match self {
            Self::Files => Ok(None),
            Self::Embedded => {
                Ok(output_topic
                    .map(|_| Diagnostic::warning(span, "INTO TOPIC has no effect on a server without Kafka")))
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
