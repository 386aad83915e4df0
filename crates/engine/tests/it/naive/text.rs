//! The naive tests of texts, lists and addresses.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;

use regex::Regex;

use crate::model::Datum;

thread_local! {
    static REGEXES: RefCell<HashMap<String, Regex>> = RefCell::default();
}

/// Evaluates a function or an operator, with `None` for null.
pub(super) fn apply(name: &str, arguments: &[Datum]) -> Option<Datum> {
    let caseless = |text: &str| text.to_lowercase().replace('ς', "σ");
    let characters = |text: &str| text.chars().collect::<Vec<_>>();
    Some(match arguments {
        [Datum::Null, ..] => return None,
        [Datum::Text(text)] if name == "LOWER" => Datum::Text(text.to_lowercase()),
        [Datum::Text(text)] if name == "UPPER" => Datum::Text(text.to_uppercase()),
        [Datum::List(items), item] if name == "LIST_CONTAINS" => Datum::Bool(items.contains(item)),
        [Datum::Text(text), Datum::Text(other)] => Datum::Bool(match name {
            "STARTS_WITH" => text.starts_with(other),
            "ENDS_WITH" => text.ends_with(other),
            "LIKE" => like(&characters(text), &characters(other)),
            "ILIKE" => like(&characters(&caseless(text)), &characters(&caseless(other))),
            "MATCHES" => REGEXES.with_borrow_mut(|known| {
                known.entry(other.clone()).or_insert_with(|| Regex::new(other).unwrap()).is_match(text)
            }),
            "<<=" => prefix_bits(text).starts_with(&prefix_bits(other)),
            _ => unreachable!("{name}"),
        }),
        _ => unreachable!("{name}{arguments:?}"),
    })
}

fn like(text: &[char], pattern: &[char]) -> bool {
    match pattern {
        [] => text.is_empty(),
        ['%', rest @ ..] => (0..=text.len()).any(|taken| like(&text[taken..], rest)),
        ['_', rest @ ..] => !text.is_empty() && like(&text[1..], rest),
        ['\\', wanted, rest @ ..] | [wanted, rest @ ..] => text.first() == Some(wanted) && like(&text[1..], rest),
    }
}

/// The network's family, and then the bits of its prefix.
fn prefix_bits(network: &str) -> String {
    let (address, length) = network.split_once('/').unwrap_or((network, "128"));
    let bits = match address.parse().unwrap() {
        IpAddr::V4(address) => format!("4{:032b}", address.to_bits()),
        IpAddr::V6(address) => format!("6{:0128b}", address.to_bits()),
    };
    bits.chars().take(1 + length.parse::<usize>().unwrap()).collect()
}
