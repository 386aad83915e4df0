//! CEPSL, Surmise's query language: parser, checker, plans and expressions.
//!
//! A caller, such as the engine's catalog, takes a program through these steps:
//!
//! 1. [`parse`] yields one [`Parsed`] statement at a time.
//! 2. [`check()`] resolves the statement's names against the caller's [`Streams`], and returns a [`plan::Definition`].
//! 3. The caller adds the definition to its streams, so that later statements can read its rows.
//! 4. For each event, the matcher and the operators evaluate the plan's [`expr::Expr`]s in an [`expr::Scope`].
//!
//! A mistake in the first two steps is a [`Diagnostic`]. Syntax trees never leave this crate.

mod check;
mod diagnostic;
pub mod expr;
pub mod limits;
pub mod plan;
mod syntax;

pub use check::{Checked, Streams, check};
pub use diagnostic::{Diagnostic, Severity, Span, nearest_name};
pub use syntax::{Parsed, Unparsed, parse, quote_name};

/// Stored with each statement's text, so that a later release parses the text by the rules that it was written for.
pub const LANGUAGE_VERSION: u16 = 1;
