//! Avro as JSON. A union is its value, and logical types are spelt as a column reads them.

use std::collections::HashMap;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::ResolvedSchema;
use apache_avro::types::Value;
use apache_avro::{BigDecimal, Schema};
use base64::Engine;
use surmise_event::Timestamp;
use surmise_format::{MAX_RECORD_BYTES, write_text};

const DAY_MICROS: i64 = 86_400_000_000;
/// A length that a record only claims must not be allocated.
const MOST_ALLOCATED: usize = 32 << 20;
/// Writing a number in decimal takes time by the square of its length.
const MOST_DECIMAL_BITS: u64 = 4_096;

struct Reader<'a> {
    datum: GenericDatumReader<'a>,
    named: HashMap<String, &'a Schema>,
}

self_cell::self_cell!(
    struct Cell {
        // The schemas that it refers to, and then its own.
        owner: Vec<Schema>,
        #[not_covariant]
        dependent: Reader,
    }
);

pub(crate) struct Avro(Cell);

impl Avro {
    /// Each of the references comes after those that it refers to.
    pub(crate) fn compile<'a>(text: &str, references: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        apache_avro::util::max_allocation_bytes(MOST_ALLOCATED);
        let (own, mut all) = Schema::parse_str_with_list(text, references).map_err(|error| error.to_string())?;
        all.push(own);
        let cell = Cell::try_new(all, |all| {
            let resolved = ResolvedSchema::new_with_schemata(all.iter().collect())?;
            let named = resolved.get_names().iter().map(|(name, &schema)| (name.to_string(), schema)).collect();
            let datum = GenericDatumReader::builder(&all[all.len() - 1]).resolved_writer_schemata(resolved).build()?;
            Ok(Reader { datum, named })
        });
        cell.map(Self).map_err(|error: apache_avro::Error| error.to_string())
    }

    pub(crate) fn write_json(&self, mut bytes: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        self.0.with_dependent(|all, reader| {
            let mut input = Strict(&mut bytes);
            let value = reader.datum.read_value(&mut input).map_err(|error| format!("{error:.200}"))?;
            if !bytes.is_empty() {
                return Err(format!("{} bytes are left over", bytes.len()));
            }
            reader.write(&value, all.last(), out)
        })
    }
}

/// The library takes an early end for a null in places, and a record that is cut short must not pass.
struct Strict<'a, 'b>(&'a mut &'b [u8]);

impl std::io::Read for Strict<'_, '_> {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        if out.len() > self.0.len() { Err(std::io::Error::other("it is cut short")) } else { self.0.read(out) }
    }
}

impl Reader<'_> {
    /// The schema is followed only for the scale of decimals, which their values lack.
    fn write(&self, value: &Value, schema: Option<&Schema>, out: &mut Vec<u8>) -> Result<(), String> {
        if out.len() > MAX_RECORD_BYTES {
            return Err(format!("as JSON it is over the limit of {MAX_RECORD_BYTES} bytes"));
        }
        let schema = match schema {
            Some(Schema::Ref { name }) => self.named.get(&name.to_string()).copied(),
            other => other,
        };
        let inner = |place: usize| match schema? {
            Schema::Union(union) => union.variants().get(place),
            Schema::Record(record) => record.fields.get(place).map(|field| &field.schema),
            Schema::Array(array) => Some(&*array.items),
            Schema::Map(map) => Some(&*map.types),
            _ => None,
        };
        match value {
            Value::Union(place, value) => self.write(value, inner(*place as usize), out),
            Value::Array(items) => self.write_all(b"[]", items.iter().map(|item| (None, item, inner(0))), out),
            Value::Map(fields) => {
                self.write_all(b"{}", fields.iter().map(|(name, it)| (Some(name), it, inner(0))), out)
            }
            Value::Record(fields) => self.write_all(
                b"{}",
                fields.iter().zip(0..).map(|((name, it), place)| (Some(name), it, inner(place))),
                out,
            ),
            scalar => write_scalar(scalar, schema, out).map_err(|error| error.to_string()),
        }
    }

    fn write_all<'v>(
        &self,
        brackets: &[u8; 2],
        parts: impl Iterator<Item = (Option<&'v String>, &'v Value, Option<&'v Schema>)>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        out.push(brackets[0]);
        for (place, (name, value, schema)) in parts.enumerate() {
            out.extend((place > 0).then_some(b','));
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

fn write_scalar(value: &Value, schema: Option<&Schema>, out: &mut Vec<u8>) -> serde_json::Result<()> {
    use serde_json::to_writer as write;
    let time = |micros: Option<i64>| micros.and_then(Timestamp::from_micros).map(|time| time.to_string());
    let decimal =
        |number: &BigDecimal| (number.as_bigint_and_scale().0.bits() <= MOST_DECIMAL_BITS).then(|| number.to_string());
    match value {
        Value::Boolean(truth) => write(out, truth),
        Value::Int(number) => write(out, number),
        Value::Long(number) => write(out, number),
        Value::Float(number) => write(out, number),
        Value::Double(number) => write(out, number),
        Value::String(text) | Value::Enum(_, text) => write(out, text),
        Value::Uuid(id) => write(out, &id.to_string()),
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => write(out, &base64::prelude::BASE64_STANDARD.encode(bytes)),
        Value::BigDecimal(number) => write(out, &decimal(number)),
        Value::Decimal(number) => {
            let scale = if let Some(Schema::Decimal(decimal)) = schema { decimal.scale as i64 } else { 0 };
            write(out, &decimal(&BigDecimal::new(number.clone().into(), scale)))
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
        Value::Duration(length) => {
            let (months, days, millis) =
                (u32::from(length.months()), u32::from(length.days()), u32::from(length.millis()));
            write(out, &serde_json::json!({"months": months, "days": days, "milliseconds": millis}))
        }
        Value::Null | Value::Union(..) | Value::Array(_) | Value::Map(_) | Value::Record(_) => write(out, &()),
    }
}
