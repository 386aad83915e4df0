//! An Avro schema in the form that the direct reader walks, with every name resolved.

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::schema::{InnerDecimalSchema, RecordSchema, UuidSchema};
use surmise_event::Unit;
use surmise_format::FieldName;

/// How long a run of bytes is.
#[derive(Clone, Copy)]
pub(super) enum Length {
    /// The record gives the length before the bytes.
    Prefixed,
    Fixed(usize),
}

pub(super) enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Bytes(Length),
    Enum(Vec<String>),
    Decimal {
        length: Length,
        scale: i32,
    },
    BigDecimal,
    UuidText,
    UuidBytes(Length),
    Date,
    TimeMillis,
    TimeMicros,
    Timestamp(Unit),
    Duration(Length),
    Union(Vec<Type>),
    Record(Vec<(FieldName, Type)>),
    Array(Box<Type>),
    Map(Box<Type>),
    /// An index in `AvroTypes::named`.
    Named(usize),
    /// A record that has a value of this type is read as JSON.
    Unsupported,
}

pub(crate) struct AvroTypes {
    pub(super) root: Type,
    /// The types that are referred to by name.
    pub(super) named: Vec<Type>,
}

impl AvroTypes {
    /// `schemas` has each named type by its full name.
    pub(crate) fn of(root: &Schema, schemas: &HashMap<String, &Schema>) -> Self {
        let mut compiler = Compiler { schemas, indexes: HashMap::new(), referred: Vec::new() };
        let root = compiler.compile(root, false);
        let mut named = Vec::new();
        while let Some(&(schema, has_namespace)) = compiler.referred.get(named.len()) {
            named.push(compiler.compile(schema, has_namespace));
        }
        Self { root, named }
    }
}

struct Compiler<'a> {
    schemas: &'a HashMap<String, &'a Schema>,
    /// The indexes in `referred`, by full name.
    indexes: HashMap<String, usize>,
    /// Each schema that has been referred to, and whether its name has a namespace.
    referred: Vec<(&'a Schema, bool)>,
}

impl Compiler<'_> {
    fn compile(&mut self, schema: &Schema, is_in_namespace: bool) -> Type {
        let mut inner = |schema| self.compile(schema, is_in_namespace);
        match schema {
            Schema::Null => Type::Null,
            Schema::Boolean => Type::Boolean,
            Schema::Int => Type::Int,
            Schema::Long => Type::Long,
            Schema::Float => Type::Float,
            Schema::Double => Type::Double,
            Schema::String => Type::String,
            Schema::Bytes => Type::Bytes(Length::Prefixed),
            Schema::Fixed(fixed) => Type::Bytes(Length::Fixed(fixed.size)),
            Schema::Enum(symbols) => Type::Enum(symbols.symbols.clone()),
            Schema::Decimal(decimal) => {
                let length = match &decimal.inner {
                    InnerDecimalSchema::Bytes => Length::Prefixed,
                    InnerDecimalSchema::Fixed(fixed) => Length::Fixed(fixed.size),
                };
                decimal.scale.try_into().map_or(Type::Unsupported, |scale| Type::Decimal { length, scale })
            }
            Schema::BigDecimal => Type::BigDecimal,
            Schema::Uuid(UuidSchema::String) => Type::UuidText,
            Schema::Uuid(UuidSchema::Bytes) => Type::UuidBytes(Length::Prefixed),
            Schema::Uuid(UuidSchema::Fixed(fixed)) => Type::UuidBytes(Length::Fixed(fixed.size)),
            Schema::Date => Type::Date,
            Schema::TimeMillis => Type::TimeMillis,
            Schema::TimeMicros => Type::TimeMicros,
            Schema::TimestampMillis | Schema::LocalTimestampMillis => Type::Timestamp(Unit::Milliseconds),
            Schema::TimestampMicros | Schema::LocalTimestampMicros => Type::Timestamp(Unit::Microseconds),
            Schema::TimestampNanos | Schema::LocalTimestampNanos => Type::Timestamp(Unit::Nanoseconds),
            Schema::Duration(fixed) => Type::Duration(Length::Fixed(fixed.size)),
            Schema::Union(union) => Type::Union(union.variants().iter().map(inner).collect()),
            Schema::Array(array) => Type::Array(Box::new(inner(&array.items))),
            Schema::Map(map) => Type::Map(Box::new(inner(&map.types))),
            // The library looks such a name up in the enclosing namespace, so its meaning depends on where it is used.
            Schema::Record(RecordSchema { name, .. }) | Schema::Ref { name }
                if is_in_namespace && name.namespace().is_none() =>
            {
                Type::Unsupported
            }
            Schema::Record(RecordSchema { name, fields, .. }) => {
                let has_namespace = name.namespace().is_some();
                let fields = fields
                    .iter()
                    .map(|field| (FieldName::new(&field.name), self.compile(&field.schema, has_namespace)));
                Type::Record(fields.collect())
            }
            Schema::Ref { name } => {
                let Some(schema) = self.schemas.get(&name.to_string()) else { return Type::Unsupported };
                Type::Named(*self.indexes.entry(name.to_string()).or_insert_with(|| {
                    self.referred.push((schema, name.namespace().is_some()));
                    self.referred.len() - 1
                }))
            }
        }
    }
}
