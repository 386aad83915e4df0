//! The message types of a Protobuf schema in the form that the direct reader walks, with every name resolved.

use foldhash::HashMap;
use prost_reflect::{DescriptorPool, EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor, Value};
use surmise_format::FieldName;

/// The type of one value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Type {
    Bool,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Float,
    Double,
    String,
    Bytes,
    /// The enum `google.protobuf.NullValue`.
    Null,
    /// An index in `ProtobufTypes::enums`.
    Enum(usize),
    /// An index in `ProtobufTypes::messages`.
    Message(usize),
    /// A record that has a value of this type is read as JSON.
    Unsupported,
}

/// How many values a field has.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    /// One, which is zero or empty if the record leaves it out.
    Implicit,
    /// One or none. The number tells the field's `oneof`, if it shares one with other fields.
    Optional(Option<u32>),
    List,
    /// One for each key of this type.
    Map(Type),
}

pub(super) struct Field {
    pub(super) number: u32,
    pub(super) name: FieldName,
    pub(super) shape: Shape,
    pub(super) kind: Type,
}

/// What a message is in JSON.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Object,
    /// The value of its one field, as for `Int32Value` and `Struct`.
    Wrapper,
    /// The value of whichever field is set, as for `google.protobuf.Value`.
    Variant,
    Timestamp,
    Duration,
    /// A record that has such a message is read as JSON.
    Unsupported,
}

pub(super) struct Message {
    pub(super) form: Form,
    /// In order of number.
    pub(super) fields: Vec<Field>,
    /// Whether a number that no field has may be that of an extension, which the JSON would show.
    pub(super) has_extensions: bool,
}

pub(crate) struct ProtobufTypes {
    pub(super) messages: Vec<Message>,
    /// The names of each enum's values, by number.
    pub(super) enums: Vec<HashMap<i32, String>>,
    /// The index of each message and enum, by full name.
    pub(super) indexes: HashMap<String, usize>,
}

impl ProtobufTypes {
    pub(crate) fn of(pool: &DescriptorPool) -> Self {
        let messages = pool.all_messages().map(|message| message.full_name().to_owned()).zip(0..);
        let enums = pool.all_enums().map(|values| values.full_name().to_owned()).zip(0..);
        let indexes = messages.chain(enums).collect();
        let mut types = Self { messages: Vec::new(), enums: pool.all_enums().map(names_of).collect(), indexes };
        types.messages = pool.all_messages().map(|message| types.message(&message)).collect();
        types
    }

    fn message(&self, message: &MessageDescriptor) -> Message {
        let fields: Option<Vec<_>> = message.fields().map(|field| self.field(&field)).collect();
        Message {
            form: if fields.is_some() { form_of(message) } else { Form::Unsupported },
            fields: fields.unwrap_or_default(),
            has_extensions: message.extensions().len() > 0,
        }
    }

    /// `None` if the field is one that the reader could get wrong even where a record leaves it out.
    fn field(&self, field: &FieldDescriptor) -> Option<Field> {
        let (shape, kind) = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                let key = entry.get_field(1).filter(|key| can_be_key(&key.kind()) && defaults_to_zero(key))?;
                let value = entry.get_field(2).filter(defaults_to_zero)?;
                (Shape::Map(self.type_of(&key)), self.type_of(&value))
            }
            _ if field.is_list() => (Shape::List, self.type_of(field)),
            _ if field.supports_presence() => {
                let shared = field.containing_oneof().filter(|oneof| oneof.fields().len() > 1);
                let first_number = shared.and_then(|oneof| Some(oneof.fields().next()?.number()));
                (Shape::Optional(first_number), self.type_of(field))
            }
            _ if defaults_to_zero(field) => (Shape::Implicit, self.type_of(field)),
            _ => return None,
        };
        Some(Field { number: field.number(), name: FieldName::new(field.name()), shape, kind })
    }

    fn type_of(&self, field: &FieldDescriptor) -> Type {
        let index_of = |name| self.indexes.get(name).copied();
        match &field.kind() {
            _ if field.is_group() => Type::Unsupported,
            Kind::Bool => Type::Bool,
            Kind::Int32 => Type::Int32,
            Kind::Int64 => Type::Int64,
            Kind::Uint32 => Type::Uint32,
            Kind::Uint64 => Type::Uint64,
            Kind::Sint32 => Type::Sint32,
            Kind::Sint64 => Type::Sint64,
            Kind::Fixed32 => Type::Fixed32,
            Kind::Fixed64 => Type::Fixed64,
            Kind::Sfixed32 => Type::Sfixed32,
            Kind::Sfixed64 => Type::Sfixed64,
            Kind::Float => Type::Float,
            Kind::Double => Type::Double,
            Kind::String => Type::String,
            Kind::Bytes => Type::Bytes,
            Kind::Enum(values) if values.full_name() == "google.protobuf.NullValue" => Type::Null,
            Kind::Enum(values) => index_of(values.full_name()).map_or(Type::Unsupported, Type::Enum),
            Kind::Message(message) => index_of(message.full_name()).map_or(Type::Unsupported, Type::Message),
        }
    }
}

/// Of several names for one number, takes the one that the JSON has.
fn names_of(values: EnumDescriptor) -> HashMap<i32, String> {
    let chosen = values.values().filter_map(|value| values.get_value(value.number()));
    chosen.map(|value| (value.number(), value.name().to_owned())).collect()
}

/// Google's own types have forms of their own in JSON. Their files are built in, so the names prove their fields.
fn form_of(message: &MessageDescriptor) -> Form {
    let Some(name) = message.full_name().strip_prefix("google.protobuf.") else { return Form::Object };
    match (message.parent_file().name().strip_prefix("google/protobuf/"), name) {
        (Some("timestamp.proto"), _) => Form::Timestamp,
        (Some("duration.proto"), _) => Form::Duration,
        (Some("wrappers.proto"), _) | (Some("struct.proto"), "Struct" | "ListValue") => Form::Wrapper,
        (Some("struct.proto"), "Value") => Form::Variant,
        (Some("empty.proto"), _) => Form::Object,
        _ => Form::Unsupported,
    }
}

fn can_be_key(kind: &Kind) -> bool {
    !matches!(kind, Kind::Float | Kind::Double | Kind::Bytes | Kind::Enum(_) | Kind::Message(_))
}

/// Whether a field that a record leaves out has the one value that zero bytes would give it.
fn defaults_to_zero(field: &FieldDescriptor) -> bool {
    match field.default_value() {
        Value::EnumNumber(number) => number == 0,
        value => value.is_default(&field.kind()),
    }
}
