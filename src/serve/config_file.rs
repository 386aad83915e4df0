//! Reads the config file of `surmise serve`, and checks the names of the environment variables. The file's values
//! become the flags' defaults, so clap parses flags, variables and the file alike.

use std::path::Path;

use anyhow::{Context, anyhow, bail};
use clap::{Arg, Args, Command};
use surmise_lang::nearest_name;

use super::Arguments;
use super::kafka_options::{TABLE, VARIABLE_PREFIX};

/// Refuses unknown `SURMISE_*` variables, and gives `serve` the config file's values as its defaults.
pub(crate) fn with_config_file(command: Command, path: Option<&Path>) -> anyhow::Result<Command> {
    let serve = Arguments::augment_args(Command::new("serve"));
    check_variables(&serve)?;
    let Some(path) = path else { return Ok(command) };
    let values = read_settings(path, &serve).with_context(|| format!("in the config file {}", path.display()))?;
    let set_default =
        |serve: Command, (key, value): (String, String)| serve.mut_arg(key, |flag| flag.default_value(value));
    Ok(command.mut_subcommand("serve", |serve| values.into_iter().fold(serve, set_default)))
}

/// The error for an unknown setting, which suggests the nearest known one. All names start with `prefix`, which is left
/// out of the comparison since it would make every name seem near.
fn unknown_setting<'a>(prefix: &str, name: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
    let hint = nearest_name(&name[prefix.len()..], known.map(|known| &known[prefix.len()..]))
        .map_or("`surmise serve --help` lists them".to_owned(), |near| format!("did you mean {prefix}{near}?"));
    anyhow!("{name} is not a setting; {hint}")
}

fn check_variables(serve: &Command) -> anyhow::Result<()> {
    let known = || serve.get_arguments().filter_map(|flag| flag.get_env()?.to_str());
    // For a service named surmise, Kubernetes gives every pod variables with these names.
    let is_service_link =
        |name: &str| name.ends_with("_SERVICE_HOST") || name.ends_with("_PORT") || name.contains("_PORT_");
    let in_kubernetes = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        let is_known = name.starts_with(VARIABLE_PREFIX)
            || [crate::remote::TOKEN_VARIABLE, crate::remote::SERVER_VARIABLE].contains(&&*name)
            || known().any(|known| known == name);
        if name.starts_with("SURMISE_") && !(is_known || in_kubernetes && is_service_link(&name)) {
            return Err(unknown_setting("SURMISE_", &name, known()));
        }
    }
    Ok(())
}

/// Parses the file as TOML. An error gives the line's number but not its text, which may hold a secret.
pub(super) fn parse(path: &Path) -> anyhow::Result<toml::Table> {
    let text = surmise_format::read_text(std::fs::File::open(path)?)?;
    text.parse().map_err(|error: toml::de::Error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start).min(text.len())];
        anyhow!("line {}: {}", 1 + before.iter().filter(|&&byte| byte == b'\n').count(), error.message())
    })
}

/// Whether the flag takes values separated by commas, which the file may give as an array.
fn is_list(flag: &Arg) -> bool {
    flag.get_value_names().is_some_and(|names| names.iter().any(|name| name.ends_with("...")))
}

/// Returns each setting of the file with its value as a flag would have it, leaving out the Kafka options.
fn read_settings(path: &Path, serve: &Command) -> anyhow::Result<Vec<(String, String)>> {
    let mut table = parse(path)?;
    table.remove(TABLE);
    let settings = || serve.get_arguments().filter(|flag| flag.get_env().is_some() && flag.get_id() != "config");
    let mut values = Vec::new();
    for (key, value) in table {
        let flag = settings()
            .find(|flag| flag.get_id() == &key)
            .ok_or_else(|| unknown_setting("", &key, settings().map(|flag| flag.get_id().as_str())))?;
        let text = match value {
            toml::Value::String(text) => text,
            toml::Value::Integer(number) => number.to_string(),
            toml::Value::Boolean(boolean) => boolean.to_string(),
            toml::Value::Array(items) if is_list(flag) && items.iter().all(toml::Value::is_str) => {
                items.iter().filter_map(toml::Value::as_str).collect::<Vec<_>>().join(",")
            }
            other => bail!("{key} takes text or a whole number, not a {}", other.type_str()),
        };
        check_value(flag, &key, &text)?;
        values.push((key, text));
    }
    Ok(values)
}

/// Runs the flag's own parser on a value now, so that an error can name the file and its key.
fn check_value(flag: &Arg, key: &str, text: &str) -> anyhow::Result<()> {
    let value = Arg::new("value").value_name(key.to_owned()).value_parser(flag.get_value_parser().clone());
    if let Err(error) = Command::new("").arg(value).try_get_matches_from(["", "--", text]) {
        bail!("{}", error.to_string().trim_start_matches("error: ").split("\n\n").next().unwrap_or_default());
    }
    Ok(())
}
