//! The Kafka input of `surmise infer`: samples a topic's latest records, decodes them to JSON, and sketches their
//! fields.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use surmise_event::{Dialect, Schema};
use surmise_format::Profile;
use surmise_node::LogMessage;
use surmise_payload::{Message, MessageDecoder, SchemaCache, SchemaFile};

use super::draft::quoted;
use crate::failure::Failure;
use crate::serve::{kafka_options, parse_registry};

/// About how many records are sampled.
const SAMPLE_SIZE: usize = 1_000;
const SCHEMA_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "From Kafka")]
pub(super) struct Arguments {
    /// Look at the latest 1,000 or so records of this topic
    #[arg(long, requires = "kafka")]
    pub(super) topic: Option<String>,
    /// The brokers, such as kafka-1:9092,kafka-2:9092
    #[arg(long, env = "SURMISE_KAFKA", value_name = "BROKERS")]
    kafka: Option<String>,
    /// A setting of librdkafka, as for `serve`
    #[arg(long, value_name = "KEY=VALUE")]
    kafka_option: Vec<String>,
    /// For records that carry a schema's id
    #[arg(long, env = "SURMISE_SCHEMA_REGISTRY", value_name = "URL", hide_env_values = true)]
    schema_registry: Option<String>,
    /// An .avsc or .proto file, for records that carry no id
    #[arg(long, value_name = "FILE", requires = "topic")]
    schema: Option<PathBuf>,
    /// Which message of a .proto the records are [default: its first]
    #[arg(long, value_name = "NAME", requires = "schema")]
    message: Option<String>,
}

/// Returns the sketch, and the `WITH` options that a stream needs to read the topic.
pub(super) fn read(topic: &str, arguments: &Arguments) -> Result<(Profile, Vec<String>), Failure> {
    let registry = parse_registry(arguments.schema_registry.as_deref()).map_err(Failure::Refused)?;
    let kafka_options = kafka_options::gather(None, &arguments.kafka_option).map_err(Failure::Refused)?;
    if !surmise_lang::plan::is_topic_name(topic) {
        return Err(Failure::Refused(anyhow!(surmise_lang::plan::TOPIC_NAME_RULE)));
    }
    let brokers = arguments.kafka.as_deref().unwrap_or_default();
    let fetched = surmise_log::latest_records(brokers, &kafka_options, topic, SAMPLE_SIZE);
    let fetched = fetched.with_context(|| format!("cannot read {topic} at {brokers}")).map_err(Failure::Incomplete)?;
    let messages = Vec::from_iter(LogMessage::all(&fetched));

    let schema_name = arguments.schema.as_ref().and_then(|path| path.file_name()?.to_str());
    let file = schema_name.map(|path| SchemaFile { path, message: arguments.message.as_deref() });
    let directory =
        arguments.schema.as_ref().and_then(|path| Some(std::path::absolute(path).ok()?.parent()?.to_owned()));
    let cloud_events = messages.iter().any(|message| message.header(b"ce_specversion").is_some());
    let schema = Schema { dialect: Some(Arc::new(Dialect { cloud_events, ..Dialect::DEFAULT })), ..Schema::default() };
    let mut decoder = MessageDecoder::new(&Arc::new(schema), file, &SchemaCache::new(registry, directory));
    decoder.prepare_within(&messages, SCHEMA_TIMEOUT).map_err(|wait| {
        Failure::Incomplete(anyhow!(wait.error.unwrap_or_else(|| "the schema registry is too slow".to_owned())))
    })?;
    let decoded = Vec::from_iter(messages.iter().map(|&message| decoder.json(message).map(<[u8]>::to_vec)));
    let sketch = Profile::of_objects(decoded.iter().map(|json| json.as_deref().unwrap_or_default()));
    if let Some(Err(cause)) = decoded.first().filter(|_| sketch.records == 0) {
        return Err(Failure::Refused(anyhow!("{cause}")));
    }
    let mut options = Vec::new();
    for (option, text) in [("topic", Some(topic)), ("schema", schema_name), ("message", arguments.message.as_deref())] {
        if let Some(text) = text {
            options.push(format!("{option} = {}", quoted(text)));
        }
    }
    if cloud_events {
        options.push("envelope = CLOUDEVENTS".to_owned());
    }
    Ok((sketch, options))
}
