//! The workload `text`: lines of a web service's log, and subscriptions to substrings and prefixes of them.
//!
//! The words follow Zipf's law, so the words with ranks from `n` to `2n` are together as frequent for any `n`. A larger
//! program subscribes to rarer words, and the same lines then give as many rows at every size.

use fastrand::Rng;

use super::quotes::pick;
use super::seeded_rng;

const STREAM: &str =
    "CREATE STREAM logs (ts TIMESTAMP FORMAT 'epoch_ms', level TEXT, status INT, path TEXT, message TEXT);\n";

const FIRST_MILLIS: usize = 1_767_600_000_000;
const VOCABULARY: f64 = 1e7;
/// A program subscribes to one in this many of the words in its range of ranks, in messages.
const WORDS_PER_SUBSCRIPTION: usize = 10;
const SECTIONS: [&str; 4] = ["api/v1", "api/v2", "shop", "static/assets"];
const LEVELS: [&str; 4] = ["debug", "info", "warning", "error"];
const STATUSES: [u16; 6] = [200, 200, 200, 404, 500, 503];
const CONSONANTS: &[u8] = b"bcdfghjklmnprstvwxyz";
const VOWELS: &[u8] = b"aeiou";

/// An endless sequence of events, as JSON objects.
pub(crate) fn lines() -> impl Iterator<Item = String> {
    let mut rng = seeded_rng("logs");
    (FIRST_MILLIS..).map(move |ts| {
        let level = one_of(&LEVELS, &mut rng);
        let status = one_of(&STATUSES, &mut rng);
        let section = one_of(&SECTIONS, &mut rng);
        let path = format!("/{section}/{}/{}/{}", any_word(&mut rng), any_word(&mut rng), rng.u32(..100_000));
        let message = message(&mut rng);
        format!(r#"{{"ts":{ts},"level":"{level}","status":{status},"path":"{path}","message":"{message}"}}"#)
    })
}

/// The stream, and `count` subscriptions.
pub(crate) fn program(count: usize) -> String {
    STREAM.to_owned() + &String::from_iter(subscriptions(count).take(count))
}

/// The subscriptions of a program of `count`, and then an endless sequence of others like them.
pub(crate) fn subscriptions(count: usize) -> impl Iterator<Item = String> {
    let mut rng = seeded_rng("text subscriptions");
    (0..).map(move |index| {
        let condition = condition(count + index, &mut rng);
        format!("CREATE SUBSCRIPTION {} AS SELECT path, status FROM logs WHERE {condition};\n", name(index))
    })
}

/// The name of the subscription at `index`.
pub(crate) fn name(index: usize) -> String {
    format!("text_{index}")
}

/// Draws a condition on a word that no other `rank` has.
fn condition(rank: usize, rng: &mut Rng) -> String {
    let rare = word(rank * WORDS_PER_SUBSCRIPTION + pick(rng, WORDS_PER_SUBSCRIPTION));
    let common = word(10 + pick(rng, 90));
    let folder = format!("/{}/{}", one_of(&SECTIONS, rng), word(rank));
    match rank % 6 {
        0 => format!("message LIKE '%{rare}%'"),
        1 => format!("message ILIKE '%{}%'", rare.to_uppercase()),
        2 => format!("message LIKE '%{rare}%' AND level = '{}'", one_of(&LEVELS, rng)),
        3 => format!("message ILIKE '%{rare}%' AND message NOT LIKE '% {common} %'"),
        4 => format!("path LIKE '{folder}/%'"),
        _ => format!("STARTS_WITH(path, '{folder}') AND status >= 500"),
    }
}

/// Draws 100 to 200 bytes of words, some of them in capitals and some with a number.
fn message(rng: &mut Rng) -> String {
    let min_bytes = 100 + pick(rng, 80);
    let mut message = any_word(rng);
    while message.len() < min_bytes {
        let word = any_word(rng);
        message += &match rng.u8(..10) {
            0 => format!(" {}", word.to_uppercase()),
            1 => format!(" {word}={}", rng.u16(..10_000)),
            _ => format!(" {word}"),
        };
    }
    message
}

/// Draws a word with a chance that is inversely proportional to its rank.
fn any_word(rng: &mut Rng) -> String {
    word(VOCABULARY.powf(rng.f64()) as usize)
}

/// The word of this rank. A rarer word is longer, so that it is seldom part of another.
fn word(rank: usize) -> String {
    let mut rng = Rng::with_seed(rank as u64);
    let syllables = (rank.ilog10() + 1).min(6);
    (0..syllables).flat_map(|_| [one_of(CONSONANTS, &mut rng), one_of(VOWELS, &mut rng)]).map(char::from).collect()
}

fn one_of<T: Copy>(choices: &[T], rng: &mut Rng) -> T {
    choices[pick(rng, choices.len())]
}
