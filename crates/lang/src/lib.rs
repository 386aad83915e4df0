//! CEPSL. Text is parsed one statement at a time (`syntax`), checked against the streams before it (`check`),
//! and becomes a [`plan`], whose [`expr`]essions the operators evaluate. Only a checked plan leaves this crate.

mod check;
mod diagnostic;
pub mod expr;
pub mod limits;
pub mod plan;
mod syntax;

pub use check::{Checked, Streams, check};
pub use diagnostic::{Diagnostic, Severity, Span, nearest};
pub use syntax::{Parsed, Unparsed, parse, spelt_name};

/// Stored with each statement, so that a later release reads it as it was meant.
pub const LANGUAGE_VERSION: u16 = 1;
