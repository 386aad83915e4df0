//! A constant that has been compiled, such as a regular expression. Statements that differ only in such constants share
//! a template.

use std::any::Any;
use std::fmt;

use crate::Text;

/// A literal's text, and what the language made of it. Two are equal if their texts are.
pub struct Compiled {
    source: Text,
    program: Box<dyn Any + Send + Sync>,
}

impl Compiled {
    pub fn new(source: Text, program: impl Any + Send + Sync) -> Self {
        Self { source, program: Box::new(program) }
    }

    pub fn source(&self) -> &Text {
        &self.source
    }

    /// The program that was given to `new`, if it is a `T`.
    #[inline]
    pub fn program<T: Any>(&self) -> Option<&T> {
        self.program.downcast_ref()
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Compiled({:?})", self.source)
    }
}
