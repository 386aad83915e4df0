//! The direct reader of Protobuf's wire format. It gives up on groups, extensions, `Any` and `FieldMask`, on a message
//! that comes in several parts, and on a `oneof` with several fields set.
//! <https://protobuf.dev/programming-guides/encoding/>

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use prost_reflect::{MessageDescriptor, prost_types};
use smallvec::SmallVec;
use surmise_event::Timestamp;
use surmise_format::{ItemSinks, Sink};

use super::protobuf_types::{Field, Form, Message, ProtobufTypes, Shape, Type};
use super::{Input, Room, put_bytes, put_double, put_float, signed};

/// Well within the nesting that the libraries allow, which is 100 messages and 128 levels of JSON.
const MAX_DEPTH: usize = 32;
/// The years 1 to 9999. A `Timestamp` outside them has no JSON.
const TIMESTAMP_SECONDS: RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;
/// 10,000 years. A longer `Duration` has no JSON.
const MAX_DURATION_SECONDS: u64 = 315_576_000_000;
const MAX_NANOS: i32 = 999_999_999;

/// A value as the wire has it.
#[derive(Clone, Copy)]
enum Wire<'a> {
    Varint(u64),
    Eight([u8; 8]),
    Delimited(&'a [u8]),
    Four([u8; 4]),
}

/// A value on the wire, and the index of its field in its message.
type Occurrence<'a> = (usize, Wire<'a>);
type Occurrences<'a> = SmallVec<[Occurrence<'a>; 16]>;

impl ProtobufTypes {
    /// Reads all of `bytes` as a `message`.
    pub(crate) fn read(&self, message: &MessageDescriptor, bytes: &[u8], sink: Sink<'_, '_>) -> Option<()> {
        let kind = Type::Message(*self.indexes.get(message.full_name())?);
        Reader::new(self).value(kind, Wire::Delimited(bytes), MAX_DEPTH, sink)
    }
}

struct Reader<'t> {
    types: &'t ProtobufTypes,
    room: Room,
}

impl<'t> Reader<'t> {
    fn new(types: &'t ProtobufTypes) -> Self {
        Self { types, room: Room::new() }
    }

    /// Reads a value in which up to `depth` messages may be nested.
    fn value(&mut self, kind: Type, wire: Wire<'_>, depth: usize, sink: Sink<'_, '_>) -> Option<()> {
        self.room.take_value()?;
        match (kind, wire) {
            (Type::Bool, Wire::Varint(number)) => sink.put(number != 0),
            (Type::Uint64, Wire::Varint(number)) => sink.put(number),
            (Type::Fixed64, Wire::Eight(bytes)) => sink.put(u64::from_le_bytes(bytes)),
            (Type::Float, Wire::Four(bytes)) => match f32::from_le_bytes(bytes) {
                number if number.is_finite() => put_float(number, sink),
                number => sink.put(name_of_non_finite(number.into())),
            },
            (Type::Double, Wire::Eight(bytes)) => match f64::from_le_bytes(bytes) {
                number if number.is_finite() => sink.put(number),
                number => sink.put(name_of_non_finite(number)),
            },
            (Type::String, Wire::Delimited(bytes)) => sink.put(self.room.text(bytes)?),
            (Type::Bytes, Wire::Delimited(bytes)) => put_bytes(bytes, &mut self.room, sink),
            (Type::Null, Wire::Varint(_)) => sink.put(()),
            (Type::Enum(index), Wire::Varint(number)) => match self.types.enums[index].get(&(number as i32)) {
                Some(name) => {
                    self.room.take_text(name.as_bytes())?;
                    sink.put(name.as_str())
                }
                None => sink.put(i64::from(number as i32)),
            },
            (Type::Message(index), Wire::Delimited(bytes)) => {
                self.message(&self.types.messages[index], bytes, depth.checked_sub(1)?, sink)
            }
            _ => sink.put(integer(kind, wire)?),
        }
    }

    fn message(&mut self, message: &Message, bytes: &[u8], depth: usize, sink: Sink<'_, '_>) -> Option<()> {
        let mut found = Occurrences::new();
        split(message, bytes, &mut found)?;
        match (message.form, &found[..]) {
            (Form::Object, _) => self.object(message, &found, depth, sink),
            // A wrapper writes -0 as 0, and has no names for the numbers that JSON lacks.
            (Form::Wrapper, &[(_, Wire::Four(bytes))]) if message.fields[0].kind == Type::Float => {
                put_float(f32::from_le_bytes(bytes) + 0.0, sink)
            }
            (Form::Wrapper, &[(_, Wire::Eight(bytes))]) if message.fields[0].kind == Type::Double => {
                put_double(f64::from_le_bytes(bytes) + 0.0, sink)
            }
            (Form::Wrapper, [_, _, ..]) if matches!(message.fields[0].shape, Shape::Implicit) => None,
            (Form::Wrapper, _) => self.field(&message.fields[0], &found, depth, sink),
            (Form::Variant, []) => sink.put(()),
            (Form::Variant, &[(_, Wire::Eight(bytes))]) if !f64::from_le_bytes(bytes).is_finite() => None,
            (Form::Variant, &[(index, wire)]) => self.value(message.fields[index].kind, wire, depth, sink),
            (Form::Timestamp, _) => put_timestamp(seconds_and_nanos(&found)?, sink),
            (Form::Duration, _) => put_duration(seconds_and_nanos(&found)?, sink),
            (Form::Variant | Form::Unsupported, _) => None,
        }
    }

    fn object(&mut self, message: &Message, found: &[Occurrence<'_>], depth: usize, sink: Sink<'_, '_>) -> Option<()> {
        let mut rest = found;
        let mut set_oneofs = SmallVec::<[u32; 4]>::new();
        sink.record(|sinks| {
            for (index, field) in message.fields.iter().enumerate() {
                let own = rest.split_off(..rest.iter().take_while(|(owner, _)| *owner == index).count())?;
                match field.shape {
                    Shape::Optional(_) if own.is_empty() => continue,
                    Shape::Optional(Some(oneof)) if set_oneofs.contains(&oneof) => return None,
                    Shape::Optional(Some(oneof)) => set_oneofs.push(oneof),
                    _ => {}
                }
                self.room.take_text(field.name.as_str().as_bytes())?;
                self.field(field, own, depth, sinks.field(&field.name))?;
            }
            Some(())
        })
    }

    /// Reads a field from all its occurrences.
    #[inline]
    fn field(&mut self, field: &Field, found: &[Occurrence<'_>], depth: usize, sink: Sink<'_, '_>) -> Option<()> {
        let mut wires = found.iter().map(|(_, wire)| *wire);
        match field.shape {
            Shape::Implicit | Shape::Optional(_) => {
                // The last value counts, but the parts of a message would have to be merged.
                let last = wires.next_back().unwrap_or_else(|| zero_of(field.kind));
                if wires.len() > 0 && matches!(field.kind, Type::Message(_)) {
                    return None;
                }
                wires.try_for_each(|wire| self.value(field.kind, wire, depth, Sink::NOWHERE))?;
                self.value(field.kind, last, depth, sink)
            }
            Shape::List => {
                self.room.take_value()?;
                sink.array(|mut sinks| wires.try_for_each(|wire| self.items(field.kind, wire, depth, &mut sinks)))
            }
            Shape::Map(key) => {
                self.room.take_value()?;
                // Of entries with one key, the last counts. So all are checked before the needed ones are read.
                let mut entries = BTreeMap::new();
                for wire in wires {
                    let (name, value) = self.entry([key, field.kind], wire)?;
                    self.value(field.kind, value, depth, Sink::NOWHERE)?;
                    if sink.is_needed() {
                        entries.insert(name, value);
                    }
                }
                sink.map(entries, |value, sink| Reader::new(self.types).value(field.kind, value, depth, sink))
            }
        }
    }

    /// Reads one item of a list, or many numbers that are packed together.
    fn items(&mut self, kind: Type, wire: Wire<'_>, depth: usize, sinks: &mut ItemSinks<'_>) -> Option<()> {
        let (Wire::Delimited(packed), like @ (Wire::Varint(_) | Wire::Eight(_) | Wire::Four(_))) =
            (wire, zero_of(kind))
        else {
            return self.value(kind, wire, depth, sinks.item());
        };
        let mut input = Input(packed);
        while !input.0.is_empty() {
            self.value(kind, input.wire_like(like)?, depth, sinks.item())?;
        }
        Some(())
    }

    /// Splits a map's entry into its key, as text, and its value. These have the `kinds`.
    fn entry<'a>(&mut self, kinds: [Type; 2], wire: Wire<'a>) -> Option<(Cow<'a, str>, Wire<'a>)> {
        let Wire::Delimited(bytes) = wire else { return None };
        let mut input = Input(bytes);
        let mut parts = [None; 2];
        while !input.0.is_empty() {
            let (number, wire) = input.field()?;
            if parts.get_mut(number as usize - 1)?.replace(wire).is_some() {
                return None;
            }
        }
        let [key, value] = [0, 1].map(|part| parts[part].unwrap_or_else(|| zero_of(kinds[part])));
        self.room.take_value()?;
        let name = match (kinds[0], key) {
            (Type::String, Wire::Delimited(bytes)) => self.room.text(bytes)?.into(),
            (Type::Bool, Wire::Varint(number)) => (number != 0).to_string().into(),
            (Type::Uint64, Wire::Varint(number)) => number.to_string().into(),
            (Type::Fixed64, Wire::Eight(bytes)) => u64::from_le_bytes(bytes).to_string().into(),
            (kind, wire) => integer(kind, wire)?.to_string().into(),
        };
        Some((name, value))
    }
}

/// Adds the values of the message's known fields to `found`, in order of field.
fn split<'a>(message: &Message, bytes: &'a [u8], found: &mut Occurrences<'a>) -> Option<()> {
    let mut input = Input(bytes);
    while !input.0.is_empty() {
        let (number, wire) = input.field()?;
        // Fields are mostly numbered from 1 with no gaps.
        let guess = number as usize - 1;
        let is_guessed = message.fields.get(guess).is_some_and(|field| field.number == number);
        match if is_guessed { Ok(guess) } else { message.fields.binary_search_by_key(&number, |field| field.number) } {
            Ok(index) => found.push((index, wire)),
            Err(_) if message.has_extensions => return None,
            Err(_) => {}
        }
    }
    if !found.is_sorted_by_key(|(index, _)| *index) {
        found.sort_by_key(|(index, _)| *index);
    }
    Some(())
}

impl<'a> Input<'a> {
    /// Reads a field's number, which is at least 1, and its value.
    #[inline(always)]
    fn field(&mut self) -> Option<(u32, Wire<'a>)> {
        let key = u32::try_from(self.varint()?).ok()?;
        let like = match key & 7 {
            0 => Wire::Varint(0),
            1 => Wire::Eight([0; 8]),
            2 => Wire::Delimited(&[]),
            5 => Wire::Four([0; 4]),
            _ => return None,
        };
        Some((Some(key >> 3).filter(|&number| number > 0)?, self.wire_like(like)?))
    }

    /// Reads a value of the same wire type as `like`.
    #[inline(always)]
    fn wire_like(&mut self, like: Wire<'_>) -> Option<Wire<'a>> {
        match like {
            Wire::Varint(_) => self.varint().map(Wire::Varint),
            Wire::Eight(_) => self.array().map(Wire::Eight),
            Wire::Four(_) => self.array().map(Wire::Four),
            Wire::Delimited(_) => {
                let length = self.varint()?.try_into().ok()?;
                self.bytes(length).map(Wire::Delimited)
            }
        }
    }
}

/// The value of a field that the record leaves out.
fn zero_of(kind: Type) -> Wire<'static> {
    match kind {
        Type::Fixed32 | Type::Sfixed32 | Type::Float => Wire::Four([0; 4]),
        Type::Fixed64 | Type::Sfixed64 | Type::Double => Wire::Eight([0; 8]),
        Type::String | Type::Bytes | Type::Message(_) | Type::Unsupported => Wire::Delimited(&[]),
        _ => Wire::Varint(0),
    }
}

/// The value of an integer type that `i64` covers. A number that is too wide for its type loses its high bits.
#[inline(always)]
fn integer(kind: Type, wire: Wire<'_>) -> Option<i64> {
    Some(match (kind, wire) {
        (Type::Int32, Wire::Varint(number)) => (number as i32).into(),
        (Type::Int64, Wire::Varint(number)) => number as i64,
        (Type::Uint32, Wire::Varint(number)) => (number as u32).into(),
        (Type::Sint32, Wire::Varint(number)) => signed((number as u32).into()),
        (Type::Sint64, Wire::Varint(number)) => signed(number),
        (Type::Fixed32, Wire::Four(bytes)) => u32::from_le_bytes(bytes).into(),
        (Type::Sfixed32, Wire::Four(bytes)) => i32::from_le_bytes(bytes).into(),
        (Type::Sfixed64, Wire::Eight(bytes)) => i64::from_le_bytes(bytes),
        _ => return None,
    })
}

fn name_of_non_finite(number: f64) -> &'static str {
    match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}

/// The two fields of a `Timestamp` or a `Duration`.
fn seconds_and_nanos(found: &[Occurrence<'_>]) -> Option<(i64, i32)> {
    found.iter().try_fold((0, 0), |(seconds, nanos), occurrence| match *occurrence {
        (0, Wire::Varint(seconds)) => Some((seconds as i64, nanos)),
        (1, Wire::Varint(nanos)) => Some((seconds, nanos as i32)),
        _ => None,
    })
}

fn put_timestamp((seconds, nanos): (i64, i32), sink: Sink<'_, '_>) -> Option<()> {
    if !TIMESTAMP_SECONDS.contains(&seconds) {
        return None;
    }
    let text = prost_types::Timestamp { seconds, nanos };
    match Timestamp::from_micros(seconds * 1_000_000 + i64::from(nanos / 1_000)) {
        Some(time) if (0..=MAX_NANOS).contains(&nanos) => sink.put_time(time, text),
        _ => sink.put_with(|| text.to_string()),
    }
}

fn put_duration((seconds, nanos): (i64, i32), sink: Sink<'_, '_>) -> Option<()> {
    if seconds.unsigned_abs() > MAX_DURATION_SECONDS || !(-MAX_NANOS..=MAX_NANOS).contains(&nanos) {
        return None;
    }
    sink.put_with(|| prost_types::Duration { seconds, nanos }.to_string())
}
