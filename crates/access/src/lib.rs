//! Who is asking, and what they may see and change. Which routes a role may use is the API's to say.

mod caller;
mod owners;
mod tokens;

pub use caller::Caller;
pub use owners::Owners;
pub use tokens::{Grant, Role, Tokens};
