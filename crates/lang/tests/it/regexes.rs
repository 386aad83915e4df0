//! Regular expressions: ordinary ones are small, and all give what the `regex` crate gives.

use fastrand::Rng;
use regex::Regex;
use surmise_event::Value;
use surmise_lang::{check, parse};

use crate::program::{Program, STREAMS};
use crate::values::value;

#[test]
fn repeats_of_unicode_classes_are_small() {
    let streams = Program::of(STREAMS);
    for source in [
        r"\w{1,64}",
        r"^[\w.+-]{1,64}@[\w-]{1,63}(\.\p{L}{2,63}){1,4}$",
        r"(?i)\b[\w\s]{256}\b",
        r"\w{1,1000}",
        r"\S{1,800}",
        ".{2000}",
        "[^/]{1,1024}",
    ] {
        let statement = format!("CREATE SUBSCRIPTION q AS SELECT * FROM quotes WHERE symbol MATCHES '{source}'");
        let checked = check(&parse(&statement).next().unwrap().ok().unwrap(), &streams).unwrap();
        assert!(checked.compiled_regex_bytes < 512 << 10, "{source}: {} bytes", checked.compiled_regex_bytes);
    }
}

#[test]
fn matches_and_groups_are_those_of_the_regex_crate() {
    const PARTS: [&str; 14] =
        [r"\w", r"\W", r"\d", r"\b", r"\p{Lu}", r"[^\w€]", "[α-μ]", "é", "λ", "k", ".", r"(\w)", r"(\S\w?)", "(?i)"];
    const CHARACTERS: [char; 16] =
        ['a', 'K', '\u{212a}', '1', '٣', ' ', '\u{a0}', 'é', 'É', 'λ', 'β', 'ω', '€', '語', '😀', '\u{10ffff}'];
    let mut matched = 0;
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let part = |rng: &mut Rng| match rng.choice(PARTS).unwrap() {
            flag @ "(?i)" => flag.to_owned(),
            part => part.to_owned() + rng.choice(["", "", "+", "?"]).unwrap(),
        };
        let source: String = (0..rng.usize(1..4)).map(|_| part(&mut rng)).collect();
        let regex = Regex::new(&source).unwrap();
        let group = rng.usize(..regex.captures_len());
        for _ in 0..3 {
            let text: String = (0..rng.usize(..7)).map(|_| rng.choice(CHARACTERS).unwrap()).collect();
            let captured = regex.captures(&text).and_then(|captures| captures.get(group));
            let expected = captured.map_or(Value::Null, |found| Value::Text(found.as_str().into()));
            assert_eq!(
                value(&format!("REGEXP_EXTRACT('{text}', '{source}', {group})")),
                expected,
                "{source} in {text}"
            );
            assert_eq!(
                value(&format!("'{text}' MATCHES '{source}'")),
                Value::Bool(regex.is_match(&text)),
                "{source} in {text}"
            );
            matched += usize::from(captured.is_some());
        }
    }
    assert!(matched > 500, "only {matched} matched");
}
