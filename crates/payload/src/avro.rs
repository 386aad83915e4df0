//! Compiles Avro schemas, and converts Avro records to JSON. A union is written as its value alone, and a logical type
//! in the form that a column of the matching type reads.

use std::collections::{BTreeMap, HashMap};

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::ResolvedSchema;
use apache_avro::types::Value;
use apache_avro::{BigDecimal, Duration, Schema};
use base64::Engine;
use surmise_event::Timestamp;
use surmise_format::{MAX_RECORD_BYTES, write_text};

use crate::direct::AvroTypes;

pub(crate) const DAY_MICROS: i64 = 86_400_000_000;
/// Limits what the library allocates for a length in a record, which may be false.
const MAX_ALLOCATION_BYTES: usize = 32 << 20;
/// A longer decimal is written as null, since printing it takes time quadratic in its length.
const MAX_DECIMAL_BITS: u64 = 4_096;

/// Decodes records of one schema. It borrows the parsed schemas, which `OwnedReader` stores together with it.
struct Reader<'a> {
    datum: GenericDatumReader<'a>,
    /// Each named type by its full name, for resolving `Schema::Ref`.
    named_schemas: HashMap<String, &'a Schema>,
}

self_cell::self_cell!(
    struct OwnedReader {
        // The referenced schemas, and then the root schema.
        owner: Vec<Schema>,
        #[not_covariant]
        dependent: Reader,
    }
);

/// A compiled Avro schema.
pub(crate) struct Avro {
    reader: OwnedReader,
    pub(crate) types: AvroTypes,
}

impl Avro {
    /// Compiles the schema `text`. Each of its `references` must come after the schemas that it refers to itself.
    pub(crate) fn compile<'a>(text: &str, references: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        apache_avro::util::max_allocation_bytes(MAX_ALLOCATION_BYTES);
        let (root, mut schemas) = Schema::parse_str_with_list(text, references).map_err(|error| error.to_string())?;
        schemas.push(root);
        let reader = OwnedReader::try_new(schemas, |schemas| {
            let resolved = ResolvedSchema::new_with_schemata(schemas.iter().collect())?;
            let named_schemas = resolved.get_names().iter().map(|(name, &schema)| (name.to_string(), schema)).collect();
            let datum =
                GenericDatumReader::builder(&schemas[schemas.len() - 1]).resolved_writer_schemata(resolved).build()?;
            Ok(Reader { datum, named_schemas })
        });
        let reader = reader.map_err(|error: apache_avro::Error| error.to_string())?;
        let types =
            reader.with_dependent(|schemas, reader| AvroTypes::of(&schemas[schemas.len() - 1], &reader.named_schemas));
        Ok(Self { reader, types })
    }

    /// Decodes one datum, which must take up all of `bytes`, and appends its JSON to `out`.
    pub(crate) fn write_json(&self, mut bytes: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        self.reader.with_dependent(|schemas, reader| {
            let mut input = ExactReader(&mut bytes);
            let value = reader.datum.read_value(&mut input).map_err(|error| format!("{error:.200}"))?;
            if !bytes.is_empty() {
                return Err(format!("{} bytes are left over", bytes.len()));
            }
            reader.write(&value, schemas.last(), out)
        })
    }
}

/// Fails a read that goes past the end. The library takes an early end for a null in places, which would let a
/// truncated record pass.
struct ExactReader<'a, 'b>(&'a mut &'b [u8]);

impl std::io::Read for ExactReader<'_, '_> {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        if out.len() > self.0.len() { Err(std::io::Error::other("it is cut short")) } else { self.0.read(out) }
    }
}

impl Reader<'_> {
    /// Appends `value` as JSON. Its `schema` is needed only for the scale of decimals, which their values lack.
    fn write(&self, value: &Value, schema: Option<&Schema>, out: &mut Vec<u8>) -> Result<(), String> {
        if out.len() > MAX_RECORD_BYTES {
            return Err(format!("as JSON it is over the limit of {MAX_RECORD_BYTES} bytes"));
        }
        let schema = match schema {
            Some(Schema::Ref { name }) => self.named_schemas.get(&name.to_string()).copied(),
            other => other,
        };
        let child_schema = |index: usize| match schema? {
            Schema::Union(union) => union.variants().get(index),
            Schema::Record(record) => record.fields.get(index).map(|field| &field.schema),
            Schema::Array(array) => Some(&*array.items),
            Schema::Map(map) => Some(&*map.types),
            _ => None,
        };
        match value {
            Value::Union(index, value) => self.write(value, child_schema(*index as usize), out),
            Value::Array(items) => {
                self.write_container(b"[]", items.iter().map(|item| (None, item, child_schema(0))), out)
            }
            Value::Map(entries) => {
                // Hash order would make the same record give different texts.
                let entries = BTreeMap::from_iter(entries).into_iter();
                self.write_container(b"{}", entries.map(|(name, value)| (Some(name), value, child_schema(0))), out)
            }
            Value::Record(fields) => self.write_container(
                b"{}",
                fields.iter().zip(0..).map(|((name, value), index)| (Some(name), value, child_schema(index))),
                out,
            ),
            scalar => write_scalar(scalar, schema, out).map_err(|error| error.to_string()),
        }
    }

    /// Appends an array or an object. Each part has a name if it is an object's field, a value, and the value's schema.
    fn write_container<'v>(
        &self,
        brackets: &[u8; 2],
        parts: impl Iterator<Item = (Option<&'v String>, &'v Value, Option<&'v Schema>)>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        out.push(brackets[0]);
        for (index, (name, value, schema)) in parts.enumerate() {
            if index > 0 {
                out.push(b',');
            }
            if let Some(name) = name {
                write_text(name, out);
                out.push(b':');
            }
            self.write(value, schema, out)?;
        }
        out.push(brackets[1]);
        Ok(())
    }
}

/// Dates and timestamps become RFC 3339 text, times of day become seconds, and bytes become base 64.
fn write_scalar(value: &Value, schema: Option<&Schema>, out: &mut Vec<u8>) -> serde_json::Result<()> {
    use serde_json::to_writer as write;
    let time = |micros: Option<i64>| micros.and_then(Timestamp::from_micros).map(|time| time.to_string());
    match value {
        Value::Boolean(truth) => write(out, truth),
        Value::Int(number) => write(out, number),
        Value::Long(number) => write(out, number),
        Value::Float(number) => write(out, number),
        Value::Double(number) => write(out, number),
        Value::String(text) | Value::Enum(_, text) => write(out, text),
        Value::Uuid(id) => write(out, &id.to_string()),
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => write(out, &base64::prelude::BASE64_STANDARD.encode(bytes)),
        Value::BigDecimal(number) => write(out, &decimal_text(number)),
        Value::Decimal(number) => {
            let scale = if let Some(Schema::Decimal(decimal)) = schema { decimal.scale as i64 } else { 0 };
            write(out, &decimal_text(&BigDecimal::new(number.clone().into(), scale)))
        }
        Value::Date(days) => write(out, &time(i64::from(*days).checked_mul(DAY_MICROS))),
        Value::TimestampMillis(count) | Value::LocalTimestampMillis(count) => {
            write(out, &time(count.checked_mul(1_000)))
        }
        Value::TimestampMicros(count) | Value::LocalTimestampMicros(count) => write(out, &time(Some(*count))),
        Value::TimestampNanos(count) | Value::LocalTimestampNanos(count) => {
            write(out, &time(Some(count.div_euclid(1_000))))
        }
        Value::TimeMillis(count) => write(out, &(f64::from(*count) / 1e3)),
        Value::TimeMicros(count) => write(out, &(*count as f64 / 1e6)),
        Value::Duration(length) => write(out, &duration_json(*length)),
        Value::Null | Value::Union(..) | Value::Array(_) | Value::Map(_) | Value::Record(_) => write(out, &()),
    }
}

pub(crate) fn decimal_text(number: &BigDecimal) -> Option<String> {
    (number.as_bigint_and_scale().0.bits() <= MAX_DECIMAL_BITS).then(|| number.to_string())
}

pub(crate) fn duration_json(length: Duration) -> serde_json::Value {
    let months = u32::from(length.months());
    let days = u32::from(length.days());
    let millis = u32::from(length.millis());
    serde_json::json!({"months": months, "days": days, "milliseconds": millis})
}
