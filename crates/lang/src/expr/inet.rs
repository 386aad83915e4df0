//! The subnet operators, and the functions of INET values.

use surmise_event::{IpNet, Type, Value, inet};

use super::FunctionSignature;
use super::function::Implementation::Strict;
use super::function::{FunctionEntry, as_int, define, fixed};

const SUBNET_TEST: FunctionSignature = fixed(&[Type::Inet, Type::Inet], 0, Type::Bool);
const INET_TO_INT: FunctionSignature = fixed(&[Type::Inet], 0, Type::Int);

/// The checker writes `>>` and `>>=` as `<<` and `<<=` with their sides swapped.
pub(super) static FUNCTIONS: &[FunctionEntry] = &[
    define("operator <<=", SUBNET_TEST, Strict(|sides| test(sides, |inner, outer| outer.contains(&inner)))),
    define(
        "operator INET <<",
        SUBNET_TEST,
        Strict(|sides| test(sides, |inner, outer| outer.contains(&inner) && inner.prefix_len() > outer.prefix_len())),
    ),
    define("operator &&", SUBNET_TEST, Strict(|sides| test(sides, |a, b| a.contains(&b) || b.contains(&a)))),
    define(
        "HOST",
        fixed(&[Type::Inet], 0, Type::Text),
        Strict(|[x, ..]| Some(Value::Text(x.as_inet()?.addr().to_string().into()))),
    ),
    define("MASKLEN", INET_TO_INT, Strict(|[x, ..]| Some(Value::Int(x.as_inet()?.prefix_len().into())))),
    define(
        "FAMILY",
        INET_TO_INT,
        Strict(|[x, ..]| Some(Value::Int(if x.as_inet()?.addr().is_ipv4() { 4 } else { 6 }))),
    ),
    define("NETWORK", fixed(&[Type::Inet], 0, Type::Inet), Strict(|[x, ..]| Some(Value::Inet(x.as_inet()?.trunc())))),
    define("SET_MASKLEN", fixed(&[Type::Inet, Type::Int], 0, Type::Inet), Strict(set_masklen)),
];

fn test([left, right, _]: [&Value; 3], holds: impl Fn(IpNet, IpNet) -> bool) -> Option<Value> {
    Some(Value::Bool(holds(left.as_inet()?, right.as_inet()?)))
}

/// As in PostgreSQL, a length of -1 stands for the whole address.
fn set_masklen([value, length, _]: [&Value; 3]) -> Option<Value> {
    let value = value.as_inet()?;
    let length = match as_int(length)? {
        -1 => value.max_prefix_len(),
        length => length.try_into().ok()?,
    };
    IpNet::new(value.addr(), length).ok().map(Value::Inet)
}

/// Whether one value is an INET, and the other is a text that spells it. A list's items have no declared type, so a
/// record's addresses are texts there.
pub(super) fn is_spelling(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Inet(value), Value::Text(text)) | (Value::Text(text), Value::Inet(value)) => {
            inet::parse(text) == Some(*value)
        }
        _ => false,
    }
}

/// Turns an INET into the text that a row shows, as `CONCAT` does. A cast to TEXT always has the prefix length.
pub(super) fn as_shown(value: Value) -> Value {
    value.as_inet().map_or(value, |value| Value::Text(inet::display(value).to_string().into()))
}
