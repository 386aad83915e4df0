//! The direct reader of Avro's binary encoding.
//! <https://avro.apache.org/docs/1.12.0/specification/#binary-encoding>

use std::collections::BTreeMap;

use apache_avro::util::DEFAULT_MAX_DECODE_RECURSION_DEPTH;
use apache_avro::{BigDecimal, Decimal, Uuid};
use surmise_event::Timestamp;
use surmise_format::Sink;

use super::avro_types::{AvroTypes, Length, Type};
use super::{Input, Room, put_bytes, put_double, put_float, signed};
use crate::avro::{DAY_MICROS, decimal_text, duration_json};

/// One less than the library allows, since it counts a decimal as two levels.
const MAX_DEPTH: usize = DEFAULT_MAX_DECODE_RECURSION_DEPTH - 1;

impl AvroTypes {
    /// Reads one datum, which must take up all of `bytes`.
    pub(crate) fn read(&self, bytes: &[u8], sink: Sink<'_, '_>) -> Option<()> {
        let mut reader = Reader { named: &self.named, input: Input(bytes), room: Room::new() };
        reader.value(&self.root, MAX_DEPTH, sink)?;
        reader.input.0.is_empty().then_some(())
    }
}

struct Reader<'a> {
    named: &'a [Type],
    input: Input<'a>,
    room: Room,
}

impl<'a> Reader<'a> {
    /// Reads a value in which up to `depth` types may be nested, counting its own.
    fn value(&mut self, kind: &Type, depth: usize, sink: Sink<'_, '_>) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        self.room.take_value()?;
        match kind {
            Type::Null => sink.put(()),
            Type::Boolean => sink.put(self.input.array().filter(|&[byte]| byte <= 1)? == [1]),
            Type::Int => sink.put(i64::from(self.input.int()?)),
            Type::Long => sink.put(self.input.long()?),
            Type::Float => put_float(f32::from_le_bytes(self.input.array()?), sink),
            Type::Double => put_double(f64::from_le_bytes(self.input.array()?), sink),
            Type::String => sink.put(self.text()?),
            Type::Bytes(length) => put_bytes(self.input.run(*length)?, &mut self.room, sink),
            Type::Enum(symbols) => {
                let symbol = symbols.get(self.input.size()?)?;
                self.room.take_text(symbol.as_bytes())?;
                sink.put(symbol.as_str())
            }
            Type::Decimal { length, scale } => {
                let digits = self.input.run(*length)?;
                self.put_decimal(digits, *scale, sink)
            }
            Type::BigDecimal => {
                let mut parts = Input(self.input.run(Length::Prefixed)?);
                let digits = parts.run(Length::Prefixed)?;
                self.room.take_text(parts.0)?;
                self.put_decimal(digits, parts.int()?, sink)
            }
            Type::UuidText => put_uuid(Uuid::try_parse_ascii(self.input.run(Length::Prefixed)?).ok()?, sink),
            Type::UuidBytes(length) => put_uuid(Uuid::from_slice(self.input.run(*length)?).ok()?, sink),
            Type::Date => put_time(i64::from(self.input.int()?).checked_mul(DAY_MICROS), sink),
            Type::TimeMillis => sink.put(f64::from(self.input.int()?) / 1e3),
            Type::TimeMicros => sink.put(self.input.long()? as f64 / 1e6),
            Type::Timestamp(unit) => put_time(unit.int_to_micros(self.input.long()?), sink),
            Type::Duration(length) => {
                let parts: [u8; 12] = self.input.run(*length)?.try_into().ok()?;
                // Its three names and numbers take more than one value does.
                self.room.take_text(&parts)?;
                sink.put_with(|| duration_json(parts.into()))
            }
            Type::Union(variants) => {
                let variant = variants.get(self.input.size()?)?;
                self.value(variant, depth, sink)
            }
            Type::Record(fields) => sink.record(|sinks| {
                fields.iter().try_for_each(|(name, kind)| {
                    self.room.take_text(name.as_str().as_bytes())?;
                    self.value(kind, depth, sinks.field(name))
                })
            }),
            Type::Array(kind) => sink.array(|mut sinks| self.blocks(|reader| reader.value(kind, depth, sinks.item()))),
            Type::Map(kind) => self.map(kind, depth, sink),
            Type::Named(index) => self.value(&self.named[*index], depth, sink),
            Type::Unsupported => None,
        }
    }

    #[inline(always)]
    fn text(&mut self) -> Option<&'a str> {
        self.room.text(self.input.run(Length::Prefixed)?)
    }

    /// Checks every entry, and then reads those that are needed. Of entries with one name, the last counts.
    fn map(&mut self, kind: &Type, depth: usize, sink: Sink<'_, '_>) -> Option<()> {
        let mut entries = BTreeMap::new();
        self.blocks(|reader| {
            let name = reader.text()?;
            if sink.is_needed() {
                entries.insert(name, Input(reader.input.0));
            }
            reader.value(kind, depth, Sink::NOWHERE)
        })?;
        sink.map(entries, |input, sink| Reader { named: self.named, input, room: Room::new() }.value(kind, depth, sink))
    }

    /// Calls `read` for each item of an array or entry of a map.
    fn blocks(&mut self, mut read: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        loop {
            let count = self.input.long()?;
            if count == 0 {
                return Some(());
            }
            if count < 0 {
                // The block's size in bytes follows. It is of no use, since even skipped items are checked.
                self.input.long()?;
            }
            (0..count.unsigned_abs()).try_for_each(|_| read(self))?;
        }
    }

    /// `digits` is the unscaled number, big-endian and in two's complement.
    fn put_decimal(&mut self, digits: &[u8], scale: i32, sink: Sink<'_, '_>) -> Option<()> {
        self.room.take_text(Some(digits).filter(|digits| !digits.is_empty())?)?;
        sink.put_with(|| decimal_text(&BigDecimal::new(Decimal::new(digits).ok()?.into(), scale.into())))
    }
}

impl<'a> Input<'a> {
    #[inline(always)]
    fn long(&mut self) -> Option<i64> {
        self.varint().map(signed)
    }

    #[inline(always)]
    fn int(&mut self) -> Option<i32> {
        self.long()?.try_into().ok()
    }

    /// Reads a length or an index.
    #[inline(always)]
    fn size(&mut self) -> Option<usize> {
        self.long()?.try_into().ok()
    }

    #[inline(always)]
    fn run(&mut self, length: Length) -> Option<&'a [u8]> {
        let length = match length {
            Length::Prefixed => self.size()?,
            Length::Fixed(length) => length,
        };
        self.bytes(length)
    }
}

fn put_uuid(id: Uuid, sink: Sink<'_, '_>) -> Option<()> {
    sink.put_with(|| id.to_string())
}

/// Puts null for a time that no event may have.
#[inline]
fn put_time(micros: Option<i64>, sink: Sink<'_, '_>) -> Option<()> {
    match micros.and_then(Timestamp::from_micros) {
        Some(time) => sink.put_time(time, time),
        None => sink.put(()),
    }
}
