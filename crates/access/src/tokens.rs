//! The file of tokens. A token is 256 random bits, so a plain hash of it can be neither reversed nor guessed.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use surmise_event::{Text, fold_case};

use crate::{Caller, Owners};

const FORMAT: u32 = 1;
const USUAL_MOST_STATEMENTS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Admin,
    Publisher,
    Subscriber,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Admin => "admin",
            Self::Publisher => "publisher",
            Self::Subscriber => "subscriber",
        })
    }
}

/// What one token gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    /// Tokens of one name own the same statements.
    pub name: Arc<Text>,
    pub role: Role,
    /// Names, or their beginnings and then `*`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub streams: Vec<String>,
    pub max_statements: Option<usize>,
    pub sha256: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    /// With none, it is the first.
    format: Option<u32>,
    #[serde(default)]
    token: Vec<Grant>,
}

fn hash(token: &str) -> String {
    openssl::sha::sha256(token.as_bytes()).iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Grant {
    /// Makes a token for it. Returns that, and the text that adds it to a file.
    pub fn issue(self) -> Result<(String, String), String> {
        let mut bits = [0; 32];
        openssl::rand::rand_priv_bytes(&mut bits).map_err(|error| format!("there is no randomness: {error}"))?;
        let token = format!("surmise_{}", BASE64_URL_SAFE_NO_PAD.encode(bits));
        let grant = Self { sha256: hash(&token), ..self };
        grant.check()?;
        Ok((token, toml::to_string(&File { format: None, token: vec![grant] }).map_err(|error| error.to_string())?))
    }

    fn check(&self) -> Result<(), String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-@".contains(c);
        let is_sound = |scope: &String| !scope.is_empty() && !scope.strip_suffix('*').unwrap_or(scope).contains('*');
        let cause = match self.role {
            _ if !(1..=100).contains(&self.name.len()) || !self.name.chars().all(is_plain) => {
                "a name is 1 to 100 letters, digits, dots, dashes, underscores and @"
            }
            _ if self.sha256.len() != 64 || !self.sha256.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
                "sha256 is the token's hash, in 64 hexadecimal digits"
            }
            Role::Admin if !self.streams.is_empty() => "an admin has every stream, so it lists none",
            Role::Publisher | Role::Subscriber if self.streams.is_empty() => "it must list its streams, or '*' for all",
            Role::Admin | Role::Publisher if self.max_statements.is_some() => "only a subscriber has max_statements",
            _ if !self.streams.iter().all(is_sound) => "each of its streams is a name, or the start of one and then *",
            _ => return Ok(()),
        };
        Err(format!("the token {:?}: {cause}", self.name))
    }

    pub(crate) fn covers(&self, name: &str) -> bool {
        let name = fold_case(name);
        self.streams.iter().any(|scope| scope.strip_suffix('*').map_or(name == scope, |start| name.starts_with(start)))
    }

    pub(crate) fn most_statements(&self) -> usize {
        self.max_statements.unwrap_or(USUAL_MOST_STATEMENTS)
    }
}

/// The tokens that a node accepts.
#[derive(Debug, Default)]
pub struct Tokens {
    by_hash: HashMap<String, Arc<Grant>>,
    pub owners: Owners,
    /// All that each name has had, in this file or in an earlier one that the process has read.
    pub past_owners: Owners,
}

impl Tokens {
    /// An error quotes no line, in case a token has been pasted there.
    pub fn parse(text: &str) -> Result<Self, String> {
        let file: File = toml::from_str(text).map_err(|error| {
            let line =
                1 + text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&it| it == b'\n').count();
            let message =
                if error.message().contains("surmise_") { "it has a token, not its hash" } else { error.message() };
            format!("line {line}: {message}")
        })?;
        if let Some(format) = file.format.filter(|&format| format > FORMAT) {
            return Err(format!("it has format {format}; this build reads up to {FORMAT}"));
        }
        if file.token.is_empty() {
            return Err("it has no token; `surmise token` adds one".to_owned());
        }
        let (mut tokens, mut roles) = (Self::default(), HashMap::new());
        for mut grant in file.token {
            grant.check()?;
            // The log of changes knows them only by name.
            if let Some(role) = roles.insert(grant.name.clone(), grant.role).filter(|&role| role != grant.role) {
                return Err(format!("the token {:?}: another of that name has the role {role}", grant.name));
            }
            grant.sha256.make_ascii_lowercase();
            grant.streams.iter_mut().for_each(|scope| *scope = fold_case(scope).into());
            tokens.owners.add(&grant);
            if let Some(twin) = tokens.by_hash.insert(grant.sha256.clone(), Arc::new(grant)) {
                return Err(format!("the token {:?}: another has the same sha256", twin.name));
            }
        }
        tokens.past_owners = tokens.owners.clone();
        Ok(tokens)
    }

    /// Takes the place of an earlier version of the file.
    #[must_use]
    pub fn following(mut self, earlier: &Self) -> Self {
        earlier.past_owners.grants().for_each(|grant| self.past_owners.add(grant));
        self
    }

    pub fn count(&self) -> usize {
        self.by_hash.len()
    }

    pub fn caller(&self, token: &str) -> Option<Caller> {
        self.by_hash.get(&hash(token)).cloned().map(|grant| Caller(Some(grant)))
    }

    /// Whether the caller's token is still there, and gives what it did.
    pub fn confirms(&self, caller: &Caller) -> bool {
        caller.0.as_ref().is_some_and(|grant| self.by_hash.get(&grant.sha256) == Some(grant))
    }
}
