//! Generates Protobuf schemas of every type, and their records. A record's fields may be out of order, repeated or
//! unknown.

use fastrand::Rng;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::{NAMES, TEXTS, Writer, float, integer, pick, write_varint};
use crate::codec::Codec;
use crate::protobuf;

const KEYS: &str =
    "string string string bool int32 int64 uint32 uint64 sint32 sint64 fixed32 fixed64 sfixed32 sfixed64";
const OTHERS: &str = "float double bytes E E M0 M1 M1 M2 M2";
const GOOGLE: &str = "Timestamp Timestamp Timestamp Duration Struct Value ListValue Empty NullValue BoolValue \
    Int32Value Int64Value UInt32Value UInt64Value FloatValue DoubleValue StringValue BytesValue Any FieldMask";
const IMPORTS: [&str; 7] = ["timestamp", "duration", "struct", "empty", "wrappers", "any", "field_mask"];

fn word(rng: &mut Rng, words: &'static str) -> &'static str {
    pick(rng, &Vec::from_iter(words.split(' ')))
}

fn type_name(rng: &mut Rng) -> String {
    match rng.u8(..3) {
        0 => word(rng, KEYS).to_owned(),
        1 => word(rng, OTHERS).to_owned(),
        _ => format!("google.protobuf.{}", word(rng, GOOGLE)),
    }
}

fn message_source(rng: &mut Rng, index: usize, is_proto2: bool) -> String {
    let mut numbers = [1, 2, 3, 4, 5, 6, 20, 3_000];
    rng.shuffle(&mut numbers);
    let mut fields = String::new();
    let mut oneof = String::new();
    // The compiler refuses names that differ only in case.
    for (name, number) in NAMES.iter().filter(|name| !["A", "name"].contains(name)).zip(numbers) {
        let kind = type_name(rng);
        match rng.u8(..10) {
            0 => {}
            1 => oneof += &format!("{kind} {name} = {number}; "),
            2 => fields += &format!("map<{}, {kind}> {name} = {number}; ", word(rng, KEYS)),
            3 | 4 => fields += &format!("repeated {kind} {name} = {number}; "),
            label if label == 5 || is_proto2 => fields += &format!("optional {kind} {name} = {number}; "),
            _ => fields += &format!("{kind} {name} = {number}; "),
        }
    }
    if !oneof.is_empty() {
        fields += &format!("oneof choice {{ {oneof}}}");
    }
    format!("message M{index} {{ {fields} }}\n")
}

/// Appends one value with no key, and returns its wire type.
fn write_value(rng: &mut Rng, field: &FieldDescriptor, depth: u8, out: &mut Vec<u8>) -> u32 {
    let mut varint = |number: i64| {
        write_varint(number as u64, out);
        (0, Vec::new())
    };
    let (wire_type, bytes) = match field.kind() {
        Kind::Bool | Kind::Enum(_) => varint(rng.i64(-1..4)),
        Kind::Int64 if field.name() == "seconds" => varint(integer(rng, 39)),
        Kind::Int32 if field.name() == "nanos" => varint(integer(rng, 32) / pick(rng, &[1, 1_000]) * 1_000),
        Kind::Int32 | Kind::Int64 | Kind::Uint32 | Kind::Uint64 | Kind::Sint32 | Kind::Sint64 => {
            varint(integer(rng, 64))
        }
        Kind::Fixed64 | Kind::Sfixed64 => (1, integer(rng, 64).to_le_bytes().into()),
        Kind::Double => (1, float(rng).to_le_bytes().into()),
        Kind::Fixed32 | Kind::Sfixed32 => (5, (integer(rng, 32) as i32).to_le_bytes().into()),
        Kind::Float => (5, (float(rng) as f32).to_le_bytes().into()),
        Kind::String | Kind::Bytes => (2, pick(rng, &TEXTS).into()),
        Kind::Message(inner) => (2, message(rng, &inner, depth + u8::from(!field.is_map()))),
    };
    if wire_type == 2 {
        write_varint(bytes.len() as u64, out);
    }
    out.extend(bytes);
    wire_type
}

fn occurrence(rng: &mut Rng, field: &FieldDescriptor, depth: u8) -> Vec<u8> {
    let mut value = Vec::new();
    let mut wire_type = write_value(rng, field, depth, &mut value);
    if field.is_list() && wire_type != 2 && rng.bool() {
        write_value(rng, field, depth, &mut value);
        value.insert(0, value.len() as u8);
        wire_type = 2;
    }
    let mut bytes = Vec::new();
    write_varint((field.number() << 3 | wire_type).into(), &mut bytes);
    [bytes, value].concat()
}

fn message(rng: &mut Rng, message: &MessageDescriptor, depth: u8) -> Vec<u8> {
    let mut parts = Vec::new();
    let chosen = message.oneofs().next().and_then(|oneof| rng.choice(Vec::from_iter(oneof.fields())));
    for field in message.fields().filter(|_| depth < 3) {
        let is_rival = chosen
            .as_ref()
            .is_some_and(|chosen| *chosen != field && chosen.containing_oneof() == field.containing_oneof());
        let is_rare = field.kind().as_message().is_some_and(|inner| ["Any", "FieldMask"].contains(&inner.name()));
        let count = match () {
            () if is_rival || is_rare => u8::from(rng.u8(..50) == 0),
            () if field.is_list() || field.is_map() => rng.u8(..3),
            () if rng.u8(..60) == 0 => 2,
            () => u8::from(rng.u8(..5) > 0),
        };
        parts.extend((0..count).map(|_| occurrence(rng, &field, depth)));
    }
    if rng.u8(..8) == 0 && !message.is_map_entry() {
        parts.push(pick(rng, &[&b"\x78\x01"[..], b"\x7a\x01\xff", b"\x7d1234"]).to_vec());
    }
    if rng.u8(..4) == 0 {
        rng.shuffle(&mut parts);
    }
    parts.concat()
}

pub(super) fn writer(rng: &mut Rng) -> Writer {
    let is_proto2 = rng.u8(..4) == 0;
    let mut source = format!("syntax = \"proto{}\";\n", if is_proto2 { 2 } else { 3 });
    source.extend((0..3).map(|index| message_source(rng, index, is_proto2)));
    source += "enum E { option allow_alias = true; no = 0; yes = 1; X = 2; Y = 1; }\n";
    source.extend(IMPORTS.map(|file| format!("import \"google/protobuf/{file}.proto\";")));
    let file = protobuf::compile(&source, &[]).unwrap_or_else(|error| panic!("{source}: {error}"));
    let root = protobuf::message_at(&file, &[0]).unwrap();
    let codec = Codec::of_protobuf_message(root.clone());
    Writer { source, codec, record: Box::new(move |rng| message(rng, &root, 0)) }
}
