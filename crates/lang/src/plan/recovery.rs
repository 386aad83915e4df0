//! A checked `CREATE RECOVERY`. Its one pattern has a member for each stream that it reads.

use surmise_event::{Duration, Text};

use super::Number;
use crate::expr::Expr;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Recovery {
    pub inputs: Vec<Selected>,
    pub every: Option<Duration>,
    /// Its slots are the inputs, as are those of positions and corrections.
    pub error: Expr,
    /// The first is the normal one.
    pub signatures: Vec<Signature>,
    pub window: usize,
    pub threshold: Number,
}

/// An input.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Selected {
    pub member: usize,
    pub value: Expr,
    pub method: Method,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Method {
    Latest,
    Interpolate,
    /// Each coordinate of a report, and what it should be close to.
    Nearest(Vec<[Expr; 2]>),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    pub name: Text,
    /// Its first slot is `t`. Its second is the constant, and is to be given as 0.
    pub curve: Expr,
    /// The closed intervals of what may be added to the curve. Their ends may be infinite.
    pub offsets: Vec<[Number; 2]>,
    /// By input.
    pub corrections: Vec<(usize, Expr)>,
}

impl Recovery {
    /// The mode of a tick that no signature fits clearly.
    pub const UNKNOWN: &str = "unknown";

    pub(crate) fn interpolates(&self) -> bool {
        self.inputs.iter().any(|input| input.method == Method::Interpolate)
    }
}
