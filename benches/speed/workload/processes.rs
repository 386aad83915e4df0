//! Makes many events of process creation from a few recorded ones, for the Sigma rules.
//!
//! Each copy has its own time, ids, user, hashes and command lines, so a cache of results would gain nothing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use regex::{Captures, Regex};
use serde_json::value::RawValue;

use super::quotes::pick;
use super::seeded_rng;

const START: Timestamp = Timestamp::constant(1_767_571_200, 0);
const MILLIS_APART: i64 = 10;
/// The logon ids of Windows' own accounts, which are the same on every computer.
const FIXED_LOGON_PREFIX: &str = "\"0x3e";
const ARGUMENTS: [&str; 4] = ["/instance:", "--session=", "-Tag ", "/Job:"];

/// The names of an event's fields and the JSON of their values, in the recorded order.
type Fields<'a> = Vec<(&'a str, &'a str)>;

/// An endless sequence of JSON objects, which goes through the recorded events again and again.
pub(crate) struct Processes<'a> {
    recorded: Vec<Fields<'a>>,
    /// Finds the name of any person's account.
    account: Regex,
    /// Finds a GUID's groups of digits, and the digests of a file's content. An import hash is left out, since many
    /// builds of a program share it.
    hex_digits: Regex,
    /// Finds the folders that Windows writes in several letter cases.
    system_folder: Regex,
    made: usize,
    rng: Rng,
}

impl<'a> Processes<'a> {
    /// `recorded` is JSON Lines with Sysmon's fields, and with the time `ts` and the number `n`.
    pub(crate) fn new(recorded: &'a str) -> Result<Self> {
        let recorded: Vec<_> = recorded.lines().map(fields).collect::<Result<_>>()?;
        let accounts: BTreeSet<_> = recorded.iter().flatten().filter_map(personal_account).map(regex::escape).collect();
        ensure!(!accounts.is_empty(), "no event has a person's account as its User");
        Ok(Self {
            recorded,
            account: Regex::new(&Vec::from_iter(accounts).join("|"))?,
            hex_digits: Regex::new(r"(\{|-|SHA1=|MD5=|SHA256=)([[:xdigit:]]+)")?,
            system_folder: Regex::new(r"(?i-u)\\(windows|system32)\b")?,
            made: 0,
            rng: seeded_rng("processes"),
        })
    }

    /// Returns the JSON of a field's value in the next event, in which `user` replaces each person's account.
    fn vary(&self, name: &str, json: &str, user: &str, rng: &mut Rng) -> String {
        match name {
            "ts" => format!("\"{:.3}\"", START + SignedDuration::from_millis(self.made as i64 * MILLIS_APART)),
            "n" => self.made.to_string(),
            "ProcessId" | "ParentProcessId" => format!("\"{}\"", 4 * rng.u32(100..5_000)),
            "LogonId" if !json.starts_with(FIXED_LOGON_PREFIX) => format!("\"{:#x}\"", rng.u32(0x10000..0x1000000)),
            "Computer" => format!("\"WS{:05}.corp.example\"", rng.u32(..100_000)),
            "ProcessGuid" | "ParentProcessGuid" | "LogonGuid" => self.with_other_digits(json, rng),
            "Hashes" => self.with_other_digits(json, rng).to_uppercase(),
            "User" | "ParentUser" => self.account.replace_all(json, user).into_owned(),
            "Image" | "ParentImage" | "CurrentDirectory" => self.with_other_paths(json, user, rng),
            "CommandLine" | "ParentCommandLine" => with_another_argument(&self.with_other_paths(json, user, rng), rng),
            _ => json.to_owned(),
        }
    }

    fn with_other_digits(&self, json: &str, rng: &mut Rng) -> String {
        let redraw = |found: &Captures| format!("{}{}", &found[1], random_hex(found[2].len(), rng));
        self.hex_digits.replace_all(json, redraw).into_owned()
    }

    fn with_other_paths(&self, json: &str, user: &str, rng: &mut Rng) -> String {
        let recase = |found: &Captures| match rng.u8(..3) {
            0 => found[0].to_lowercase(),
            1 => found[0].to_uppercase(),
            _ => found[0].to_owned(),
        };
        self.system_folder.replace_all(&self.account.replace_all(json, user), recase).into_owned()
    }
}

impl Iterator for Processes<'_> {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let mut rng = self.rng.fork();
        let user: String = (0..rng.u8(5..=10)).map(|_| rng.lowercase()).collect();
        let fields = self.recorded[self.made % self.recorded.len()].iter();
        let fields = fields.map(|(name, json)| format!("\"{name}\": {}", self.vary(name, json, &user, &mut rng)));
        let event = format!("{{{}}}", Vec::from_iter(fields).join(", "));
        self.made += 1;
        Some(event)
    }
}

fn fields(line: &str) -> Result<Fields<'_>> {
    let object: BTreeMap<&str, &RawValue> = serde_json::from_str(line).with_context(|| format!("in {line}"))?;
    let mut fields: Fields = object.into_iter().map(|(name, value)| (name, value.get())).collect();
    // Each value is a slice of the line, so its address gives its position.
    fields.sort_by_key(|(_, json)| json.as_ptr());
    Ok(fields)
}

/// The account's name without its domain, if the field is the `User` and Windows did not make that account.
fn personal_account<'a>(&(name, json): &(&str, &'a str)) -> Option<&'a str> {
    let (domain, account) = json.trim_matches('"').split_once(r"\\")?;
    let is_built_in = domain.contains(' ') || account == "Administrator";
    (name == "User" && !is_built_in).then_some(account)
}

fn with_another_argument(json: &str, rng: &mut Rng) -> String {
    let argument = ARGUMENTS[pick(rng, ARGUMENTS.len())];
    format!("{} {argument}{}\"", json.strip_suffix('"').unwrap_or(json), random_hex(8, rng))
}

fn random_hex(digits: usize, rng: &mut Rng) -> String {
    (0..digits).map(|_| rng.digit(16)).collect()
}
