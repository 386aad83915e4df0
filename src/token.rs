//! `surmise token`: makes a token, adds its hash to a file, and prints the token once.

use std::fs::OpenOptions;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use surmise_access::{Grant, Role, Tokens};

use crate::failure::Failure;

const ROLES: [(&str, Role); 3] =
    [("admin", Role::Admin), ("publisher", Role::Publisher), ("subscriber", Role::Subscriber)];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Who the token is for, as the log will show it. A subscriber's tokens of one name own the same statements
    name: String,
    /// What the token may do
    #[arg(long, value_parser = PossibleValuesParser::new(ROLES.map(|(name, _)| name)).try_map(parse_role))]
    role: Role,
    /// The streams of a publisher or a subscriber: names, or prefixes followed by *
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    streams: Vec<String>,
    /// How many statements a subscriber may have [default: 10000]
    #[arg(long, value_name = "N")]
    max_statements: Option<usize>,
    /// The file of tokens. It is created if it is missing
    #[arg(long, value_name = "FILE", env = "SURMISE_TOKENS_FILE", default_value = "tokens.toml")]
    file: PathBuf,
}

fn parse_role(name: String) -> Result<Role, &'static str> {
    ROLES.into_iter().find(|(known, _)| *known == name).map(|(_, role)| role).ok_or("there is no such role")
}

pub(crate) fn token(Arguments { name, role, streams, max_statements, file }: Arguments) -> Result<(), Failure> {
    let streams = streams.iter().map(|scope| scope.trim().to_owned()).collect();
    let grant = Grant { name: Arc::new(name.into()), role, streams, max_statements, sha256: String::new() };
    let (token, entry) = grant.issue().map_err(|cause| Failure::Refused(anyhow!(cause)))?;
    append_entry(&file, &entry)
        .with_context(|| format!("cannot add to {}", file.display()))
        .map_err(Failure::Refused)?;
    writeln!(io::stdout(), "{token}").map_err(Failure::from_output_error)
}

/// Appends to the file of tokens under a lock, but only if the result is a valid file.
fn append_entry(path: &Path, entry: &str) -> anyhow::Result<()> {
    let mut file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
    let mut bytes = Vec::new();
    file.lock()?;
    file.read_to_end(&mut bytes)?;
    let text = String::from_utf8(bytes).context("it is not UTF-8 text")?;
    let addition = if text.is_empty() { format!("format = 1\n\n{entry}") } else { format!("\n{entry}") };
    Tokens::parse(&(text + &addition)).map_err(|cause| anyhow!(cause))?;
    file.write_all(addition.as_bytes())?;
    Ok(file.sync_all()?)
}
