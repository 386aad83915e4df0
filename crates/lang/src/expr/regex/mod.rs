//! Regular expressions. A compiled one is a constant of its statement, and statements share those of the same text.

mod alphabet;
mod literals;

use std::borrow::Cow;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use foldhash::HashMap;
use regex_automata::meta;
use surmise_event::{Compiled, Text, Value};

use super::Prefilter;
use crate::limits;
use alphabet::Alphabet;

/// The expressions that some statement may still hold, by their text.
static IN_USE: LazyLock<Mutex<HashMap<Text, Weak<Compiled>>>> = LazyLock::new(Mutex::default);

fn in_use() -> MutexGuard<'static, HashMap<Text, Weak<Compiled>>> {
    IN_USE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A compiled regular expression.
pub(crate) struct Regex {
    /// The `regex` crate wraps the same engine, but does not say how much memory an expression takes.
    engine: meta::Regex,
    /// If there is one, the engine searches texts that have been translated into it.
    alphabet: Option<Alphabet>,
    /// The folded texts that a match must contain.
    pub(super) literals: Prefilter<Arc<str>>,
}

impl Regex {
    /// The constant for `source`. The error is a one-line cause for a diagnostic.
    pub(crate) fn compile(source: &str) -> Result<Arc<Compiled>, String> {
        if let Some(shared) = in_use().get(source).and_then(Weak::upgrade) {
            return Ok(shared);
        }
        let compiled = Arc::new(Compiled::new(source.into(), Self::new(source)?));
        let mut in_use = in_use();
        if in_use.len() == in_use.capacity() {
            in_use.retain(|_, shared| shared.strong_count() > 0);
            let kept = in_use.len();
            in_use.reserve(kept);
        }
        in_use.insert(source.into(), Arc::downgrade(&compiled));
        Ok(compiled)
    }

    fn new(source: &str) -> Result<Self, String> {
        let last_line =
            |error: String| error.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
        let parsed = regex_syntax::parse(source).map_err(|error| last_line(error.to_string()))?;
        let literals = literals::required_by(&parsed);
        let (alphabet, parsed) = alphabet::reduce(parsed);
        let config = meta::Config::new().nfa_size_limit(Some(limits::MAX_COMPILED_REGEX_BYTES));
        let engine = meta::Regex::builder().configure(config).build_from_hir(&parsed).map_err(|error| {
            let too_big = |limit| format!("Compiled regex exceeds size limit of {limit} bytes.");
            error.size_limit().map_or_else(|| error.to_string(), too_big)
        })?;
        Ok(Self { engine, alphabet, literals })
    }

    /// The expression in a constant that [`Self::compile`] made.
    #[inline]
    pub(crate) fn of(constant: &Value) -> &Self {
        let regex = if let Value::Compiled(compiled) = constant { compiled.program() } else { None };
        regex.expect("the checker compiled this constant")
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.engine.memory_usage() + self.alphabet.as_ref().map_or(0, Alphabet::memory_bytes)
    }

    /// An upper bound on the character classes that compiling `source` would have to extend to both letter cases.
    pub(crate) fn caseless_classes(source: &str) -> usize {
        let sets_flag = |group: &str| group.chars().take_while(char::is_ascii_alphabetic).any(|flag| flag == 'i');
        if !source.split("(?").skip(1).any(sets_flag) {
            return 0;
        }
        ["[", "\\p", "\\P", "&&", "--", "~~"].iter().map(|opening| source.matches(opening).count()).sum()
    }

    fn translated<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.alphabet.as_ref().map_or(Cow::Borrowed(text), |alphabet| alphabet.translate(text))
    }

    pub(super) fn is_found_in(&self, text: &str) -> bool {
        self.engine.is_match(&*self.translated(text))
    }

    /// The number of capture groups, not counting the whole match.
    pub(crate) fn groups(&self) -> u32 {
        self.engine.captures_len() as u32 - 1
    }

    /// The text of a capture group in the first match. Group 0 is the whole match.
    pub(super) fn extract(&self, text: &str, group: u32) -> Option<Text> {
        let searched = self.translated(text);
        let mut captures = self.engine.create_captures();
        self.engine.captures(&*searched, &mut captures);
        let span = captures.get_group(group as usize)?.range();
        Some(match searched {
            Cow::Borrowed(_) => text[span].into(),
            // Translation keeps the number of characters, but not of bytes.
            Cow::Owned(searched) => {
                let before = searched[..span.start].chars().count();
                text.chars().skip(before).take(searched[span].chars().count()).collect()
            }
        })
    }
}
