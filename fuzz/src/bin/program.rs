//! Any text is refused with a place inside it, or is a program that runs.
#![no_main]

use surmise_engine::Catalog;
use surmise_fuzz::{engine_of, exercise};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match Catalog::default().propose(text) {
        Ok(proposal) => exercise(&mut engine_of(&proposal.change), &proposal.change),
        Err(refusal) => refusal.errors.iter().for_each(|error| drop(error.render(text, "fuzz", false))),
    }
});
