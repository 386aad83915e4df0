//! Collects the options for librdkafka from the config file, the environment and the flags. No message here shows an
//! option's value, since it may be a secret.

use std::path::Path;

use anyhow::{Context, bail};
use toml::Value;

/// The config file's table of options.
pub(super) const TABLE: &str = "kafka_options";
pub(super) const VARIABLE_PREFIX: &str = "SURMISE_KAFKA_OPTION_";
/// In a variable's name an underscore stands for a dot, except in these, the only options whose names have one.
const WITH_UNDERSCORES: [&str; 2] = ["log_level", "enabled_events"];

type Options = Vec<(String, String)>;

/// Returns the options of the file, then of the variables, then of the flags. If a key is repeated, its last value
/// wins.
pub(crate) fn gather(config_file: Option<&Path>, flags: &[String]) -> anyhow::Result<Options> {
    let mut options = Options::new();
    if let Some(table) = config_file.map(super::config_file::parse).transpose()?.and_then(|mut file| file.remove(TABLE))
    {
        let Value::Table(table) = table else { bail!("{TABLE} must be a table of the config file") };
        table.into_iter().try_for_each(|(key, value)| flatten(key, value, &mut options))?;
    }
    for (name, value) in std::env::vars_os() {
        if let Some(key) = name.to_str().and_then(|name| name.strip_prefix(VARIABLE_PREFIX)).map(str::to_lowercase) {
            let value = value.into_string().ok().with_context(|| format!("{} is not UTF-8", name.display()))?;
            options.push((if WITH_UNDERSCORES.contains(&key.as_str()) { key } else { key.replace('_', ".") }, value));
        }
    }
    for flag in flags {
        let (key, value) = flag.split_once('=').context("--kafka-option takes KEY=VALUE")?;
        options.push((key.to_owned(), value.to_owned()));
    }
    Ok(options)
}

/// Adds a TOML value to `options`. TOML reads an unquoted key with dots as nested tables, so their keys are joined
/// again.
fn flatten(key: String, value: Value, options: &mut Options) -> anyhow::Result<()> {
    match value {
        Value::Table(table) => {
            return table.into_iter().try_for_each(|(part, value)| flatten(format!("{key}.{part}"), value, options));
        }
        Value::String(text) => options.push((key, text)),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => options.push((key, value.to_string())),
        Value::Array(_) | Value::Datetime(_) => bail!("the Kafka option {key} takes text, a number, true or false"),
    }
    Ok(())
}
