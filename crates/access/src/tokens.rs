//! Issues tokens, and parses the TOML file that holds their hashes and rights. A token is 256 random bits, so a plain
//! SHA-256 of it can be neither reversed nor guessed.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use surmise_event::{Text, fold_case};

use crate::{Caller, Owners};

/// The latest version of the file that this build reads.
const FORMAT: u32 = 1;
const DEFAULT_MAX_STATEMENTS: usize = 10_000;

/// The kind of work that a token is for.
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

/// One entry of the file: a token's hash, and the rights that the token gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    /// Who the token is for. Tokens of one name own the same statements.
    pub name: Arc<Text>,
    pub role: Role,
    /// The token's scopes. Each is a stream's name, or a prefix followed by `*`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub streams: Vec<String>,
    /// How many statements a subscriber may own, if not the default.
    pub max_statements: Option<usize>,
    /// The token's hash, in hexadecimal.
    pub sha256: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct TokenFile {
    /// A file without this key has format 1.
    format: Option<u32>,
    #[serde(default)]
    token: Vec<Grant>,
}

fn hash(token: &str) -> String {
    openssl::sha::sha256(token.as_bytes()).iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Grant {
    /// Makes a random token with this grant's rights, ignoring its `sha256`. Returns the token, and the TOML entry to
    /// append to the file.
    pub fn issue(self) -> Result<(String, String), String> {
        let mut bits = [0; 32];
        openssl::rand::rand_priv_bytes(&mut bits).map_err(|error| format!("there is no randomness: {error}"))?;
        let token = format!("surmise_{}", BASE64_URL_SAFE_NO_PAD.encode(bits));
        let grant = Self { sha256: hash(&token), ..self };
        grant.check()?;
        Ok((
            token,
            toml::to_string(&TokenFile { format: None, token: vec![grant] }).map_err(|error| error.to_string())?,
        ))
    }

    fn check(&self) -> Result<(), String> {
        let is_name_char = |c: char| c.is_ascii_alphanumeric() || "._-@".contains(c);
        let is_valid_scope =
            |scope: &String| !scope.is_empty() && !scope.strip_suffix('*').unwrap_or(scope).contains('*');
        let cause = match self.role {
            _ if !(1..=100).contains(&self.name.len()) || !self.name.chars().all(is_name_char) => {
                "a name is 1 to 100 letters, digits, dots, dashes, underscores and @"
            }
            _ if self.sha256.len() != 64 || !self.sha256.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
                "sha256 is the token's hash, in 64 hexadecimal digits"
            }
            Role::Admin if !self.streams.is_empty() => "an admin has every stream, so it lists none",
            Role::Publisher | Role::Subscriber if self.streams.is_empty() => "it must list its streams, or '*' for all",
            Role::Admin | Role::Publisher if self.max_statements.is_some() => "only a subscriber has max_statements",
            _ if !self.streams.iter().all(is_valid_scope) => {
                "each of its streams is a name, or the start of one and then *"
            }
            _ => return Ok(()),
        };
        Err(format!("the token {:?}: {cause}", self.name))
    }

    /// Whether a stream's name is in one of the scopes, which must already be case-folded.
    pub(crate) fn covers(&self, name: &str) -> bool {
        let name = fold_case(name);
        self.streams
            .iter()
            .any(|scope| scope.strip_suffix('*').map_or(name == scope, |prefix| name.starts_with(prefix)))
    }

    pub(crate) fn statement_limit(&self) -> usize {
        self.max_statements.unwrap_or(DEFAULT_MAX_STATEMENTS)
    }
}

/// The tokens that a node accepts: one version of the file.
#[derive(Debug, Default)]
pub struct Tokens {
    by_hash: HashMap<String, Arc<Grant>>,
    /// The rights that each name has now.
    pub owners: Owners,
    /// All the rights that each name has had, in this version of the file or an earlier one that this process read.
    pub past_owners: Owners,
}

impl Tokens {
    /// Parses and checks the file. An error quotes no line, in case a token has been pasted there.
    pub fn parse(text: &str) -> Result<Self, String> {
        let file: TokenFile = toml::from_str(text).map_err(|error| {
            let line =
                1 + text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&byte| byte == b'\n').count();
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
        let mut tokens = Self::default();
        let mut roles = HashMap::new();
        for mut grant in file.token {
            grant.check()?;
            // The audit log identifies a caller only by name, so a name has one role.
            if let Some(role) = roles.insert(grant.name.clone(), grant.role).filter(|&role| role != grant.role) {
                return Err(format!("the token {:?}: another of that name has the role {role}", grant.name));
            }
            grant.sha256.make_ascii_lowercase();
            for scope in &mut grant.streams {
                *scope = fold_case(scope).into();
            }
            tokens.owners.add(&grant);
            if let Some(duplicate) = tokens.by_hash.insert(grant.sha256.clone(), Arc::new(grant)) {
                return Err(format!("the token {:?}: another has the same sha256", duplicate.name));
            }
        }
        tokens.past_owners = tokens.owners.clone();
        Ok(tokens)
    }

    /// Carries over the `past_owners` of the version of the file that this one replaces.
    #[must_use]
    pub fn with_history_of(mut self, earlier: &Self) -> Self {
        for grant in earlier.past_owners.grants() {
            self.past_owners.add(grant);
        }
        self
    }

    pub fn count(&self) -> usize {
        self.by_hash.len()
    }

    /// Returns `None` if the token is not in the file.
    pub fn caller(&self, token: &str) -> Option<Caller> {
        self.by_hash.get(&hash(token)).cloned().map(|grant| Caller(Some(grant)))
    }

    /// Whether the caller's token is still in the file, with the same rights.
    pub fn is_still_valid(&self, caller: &Caller) -> bool {
        caller.0.as_ref().is_some_and(|grant| self.by_hash.get(&grant.sha256) == Some(grant))
    }
}
