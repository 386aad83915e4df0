//! Fuzzes the parser and the checker. Any text must either be a program that runs, or be refused with errors that can
//! be rendered against it.
#![no_main]

use surmise_engine::Catalog;
use surmise_fuzz::{engine_of, exercise};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match Catalog::default().propose(text) {
        Ok(proposal) => exercise(&mut engine_of(&proposal.change), &proposal.change),
        Err(refusal) => {
            for error in &refusal.errors {
                error.render(text, "fuzz", false);
            }
        }
    }
});
