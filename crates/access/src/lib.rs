//! Access control: who a caller is, and which statements the caller may see and change. The API decides which routes
//! each role may use.
//!
//! `surmise token` makes a token with [`Grant::issue`]. A node reads the file of tokens with [`Tokens::parse`], at the
//! start and whenever the file changes. For each request the API gets a [`Caller`] from [`Tokens::caller`], and asks it
//! about each statement that the request concerns. [`Owners`] answers the same questions when there is no request, such
//! as whether a statement may keep running after its owner's tokens have changed.

mod caller;
mod owners;
mod tokens;

pub use caller::Caller;
pub use owners::Owners;
pub use tokens::{Grant, Role, Tokens};
