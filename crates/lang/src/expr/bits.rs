//! The bit operators and `TO_HEX`, which read an INT as 64 bits in two's complement.

use surmise_event::{Type, Value};

use super::FunctionSignature;
use super::function::Implementation::Strict;
use super::function::{FunctionEntry, as_int, define, fixed};

const TWO_INTS_TO_INT: FunctionSignature = fixed(&[Type::Int, Type::Int], 0, Type::Int);

/// As in PostgreSQL, a shift takes its count modulo 64, and `>>` keeps the sign.
pub(super) static FUNCTIONS: &[FunctionEntry] = &[
    define("operator &", TWO_INTS_TO_INT, Strict(|sides| on_ints(sides, |a, b| a & b))),
    define("operator |", TWO_INTS_TO_INT, Strict(|sides| on_ints(sides, |a, b| a | b))),
    define("operator #", TWO_INTS_TO_INT, Strict(|sides| on_ints(sides, |a, b| a ^ b))),
    define("operator <<", TWO_INTS_TO_INT, Strict(|sides| on_ints(sides, |a, count| a.wrapping_shl(count as u32)))),
    define("operator >>", TWO_INTS_TO_INT, Strict(|sides| on_ints(sides, |a, count| a.wrapping_shr(count as u32)))),
    define("operator ~", fixed(&[Type::Int], 0, Type::Int), Strict(|[x, ..]| Some(Value::Int(!as_int(x)?)))),
    define(
        "TO_HEX",
        fixed(&[Type::Int], 0, Type::Text),
        Strict(|[x, ..]| Some(Value::Text(format!("{:x}", as_int(x)?).into()))),
    ),
];

fn on_ints([left, right, _]: [&Value; 3], compute: impl Fn(i64, i64) -> i64) -> Option<Value> {
    Some(Value::Int(compute(as_int(left)?, as_int(right)?)))
}
