//! A checked `CREATE RECOVERY`, which detects faulty inputs by their error signatures and corrects them.
//! Its one pattern has a member for each stream that it reads.

use surmise_event::{Duration, Text};

use super::Number;
use crate::expr::Expr;

/// At each tick, a recovery selects a value for each input, computes the error, and compares the latest errors with
/// each signature. The signature that fits best is the tick's mode.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Recovery {
    pub inputs: Vec<RecoveryInput>,
    /// The interval between ticks. With `None`, events make the ticks.
    pub every: Option<Duration>,
    /// The `ERROR` expression. Its slots are the inputs, as are those of corrections and of `NEAREST`'s targets.
    pub error: Expr,
    /// The first signature describes normal operation.
    pub signatures: Vec<Signature>,
    /// How many ticks are compared with the signatures.
    pub window: usize,
    /// How likely the second best mode may be before the mode is [`Self::UNKNOWN`].
    pub threshold: Number,
}

/// One input of a recovery: a value of a stream's events, and how it is selected at a tick.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct RecoveryInput {
    /// The index of the pattern's member that reads the stream.
    pub member: usize,
    pub value: Expr,
    pub method: SelectionMethod,
}

/// How an input's value at a tick is selected from its events.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum SelectionMethod {
    Latest,
    Interpolate,
    /// Each pair is a coordinate of the event, and the target that the coordinate should be close to.
    Nearest(Vec<[Expr; 2]>),
}

/// How the error develops over time in one mode, and how the inputs are corrected in that mode.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    pub name: Text,
    /// The expected error. Slot 0 is `t`. Slot 1 is the signature's constant, for which the caller passes 0.
    pub curve: Expr,
    /// The closed intervals of the offsets that may be added to the curve. Their ends may be infinite.
    pub offsets: Vec<[Number; 2]>,
    /// The index of each corrected input, with its corrected value.
    pub corrections: Vec<(usize, Expr)>,
}

impl Recovery {
    /// The mode of a tick that no signature fits clearly.
    pub const UNKNOWN: &str = "unknown";

    pub(crate) fn interpolates(&self) -> bool {
        self.inputs.iter().any(|input| input.method == SelectionMethod::Interpolate)
    }
}
