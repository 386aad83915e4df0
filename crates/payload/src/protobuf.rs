//! Protobuf as JSON, with fields named as in the `.proto`, and with the defaults that the wire leaves out.

use std::collections::HashMap;
use std::path::Path;

use base64::Engine;
use prost_reflect::{DynamicMessage, FileDescriptor, MessageDescriptor, ReflectMessage, SerializeOptions, Value};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver, IncludeFileResolver};
use protox::{Compiler, Error};

use crate::well_known::WellKnownResolver;

const OWN_NAME: &str = "registered-schema.proto";

/// Files by name: as source, or as a descriptor in base 64, which some clients register.
struct Texts(HashMap<String, String>);

impl FileResolver for Texts {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        let text = self.0.get(name).ok_or_else(|| Error::file_not_found(name))?;
        let Ok(bytes) = base64::prelude::BASE64_STANDARD.decode(text) else { return File::from_source(name, text) };
        let mut descriptor =
            File::decode_file_descriptor_proto(&bytes[..]).map_err(Error::new)?.file_descriptor_proto().clone();
        descriptor.name = Some(name.to_owned());
        Ok(File::from_file_descriptor_proto(descriptor))
    }
}

pub(crate) fn compile(text: &str, references: &[(String, String)]) -> Result<FileDescriptor, String> {
    let texts = references.iter().cloned().chain([(OWN_NAME.to_owned(), text.to_owned())]);
    compile_with(OWN_NAME, Texts(texts.collect()), None)
}

/// Its imports are looked for in the directory.
pub(crate) fn compile_file(directory: &Path, name: &str) -> Result<FileDescriptor, String> {
    compile_with(name, Texts(HashMap::new()), Some(directory))
}

fn compile_with(name: &str, texts: Texts, directory: Option<&Path>) -> Result<FileDescriptor, String> {
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    directory.into_iter().for_each(|directory| resolver.add(IncludeFileResolver::new(directory.to_owned())));
    resolver.add(texts);
    resolver.add(WellKnownResolver);
    let mut compiler = Compiler::with_file_resolver(resolver);
    compiler.open_file(name).map_err(|error| format!("{error:?}"))?;
    compiler.descriptor_pool().get_file_by_name(name).ok_or_else(|| "it is empty".to_owned())
}

pub(crate) fn message_at(file: &FileDescriptor, indexes: &[usize]) -> Option<MessageDescriptor> {
    let (&first, rest) = indexes.split_first()?;
    rest.iter().try_fold(file.messages().nth(first)?, |outer, &index| outer.child_messages().nth(index))
}

/// With or without its package. With no name, the file's first.
pub(crate) fn message_named(file: &FileDescriptor, name: Option<&str>) -> Result<MessageDescriptor, String> {
    let Some(name) = name else { return file.messages().next().ok_or_else(|| "it has no message".to_owned()) };
    let find = |name: &str| file.parent_pool().get_message_by_name(name);
    find(name).or_else(|| find(&format!("{}.{name}", file.package_name()))).ok_or_else(|| {
        let known: Vec<_> = file.messages().map(|message| message.name().to_owned()).collect();
        format!("it has no message {name}, but only {}", known.join(", "))
    })
}

pub(crate) fn write_json(message: MessageDescriptor, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    let mut message = DynamicMessage::decode(message, bytes).map_err(|error| error.to_string())?;
    drop_unknown_any(&mut message);
    let options =
        SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false).stringify_64_bit_integers(false);
    message
        .serialize_with_options(&mut serde_json::Serializer::new(Bounded(out)), &options)
        .map_err(|error| error.to_string())
}

/// An `Any` of a type that the schema does not import has no JSON, and must not spoil the fields beside it.
fn drop_unknown_any(message: &mut DynamicMessage) {
    let mut unknown = Vec::new();
    for (field, value) in message.fields_mut() {
        unknown.extend((!keeps(value)).then_some(field));
    }
    unknown.iter().for_each(|field| message.clear_field(field));
}

fn keeps(value: &mut Value) -> bool {
    match value {
        Value::Message(any) if any.descriptor().full_name() == "google.protobuf.Any" => {
            let url = any.get_field_by_name("type_url");
            let name = url.as_ref().and_then(|url| url.as_str()?.rsplit('/').next());
            return name.is_some_and(|name| any.descriptor().parent_pool().get_message_by_name(name).is_some());
        }
        Value::Message(inner) => drop_unknown_any(inner),
        Value::List(items) => items.retain_mut(keeps),
        Value::Map(entries) => entries.retain(|_, value| keeps(value)),
        _ => {}
    }
    true
}

/// Two bytes of an empty message stand for all its defaults, so a record can grow without measure.
struct Bounded<'a>(&'a mut Vec<u8>);

impl std::io::Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let most = surmise_format::MAX_RECORD_BYTES;
        let too_large = || std::io::Error::other(format!("as JSON it is over the limit of {most} bytes"));
        if self.0.len() > most { Err(too_large()) } else { self.0.write(bytes) }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_types_need_no_reference_and_an_unknown_any_spoils_nothing() {
        let google = "calendar_period color date datetime dayofweek decimal expr fraction interval latlng \
            localized_text money month phone_number postal_address quaternion timeofday";
        let files = google.split(' ').map(|file| format!("google/type/{file}"));
        let files = files.chain(["google/protobuf/any", "confluent/meta", "confluent/type/variant"].map(String::from));
        let imports: String = files.map(|file| format!("import \"{file}.proto\";")).collect();
        let text = format!(
            "syntax = \"proto3\"; {imports} message M {{ google.type.Date day = 1; google.protobuf.Any more = 2; }}"
        );
        let (message, mut json) = (message_at(&compile(&text, &[]).unwrap(), &[0]).unwrap(), Vec::new());
        write_json(message, b"\x0a\x02\x10\x05\x12\x05\x0a\x03x/Y", &mut json).unwrap();
        assert_eq!(String::from_utf8(json).unwrap(), r#"{"day":{"year":0,"month":5,"day":0}}"#);
    }

    #[test]
    fn confluents_options_and_both_paths_of_its_decimal_need_no_reference() {
        for folder in ["type", "types"] {
            let text = format!(
                r#"syntax = "proto3"; import "confluent/meta.proto"; import "confluent/{folder}/decimal.proto";
                message M {{
                    confluent.type.Decimal price = 1 [(confluent.field_meta) = {{ rules: [{{ name: "positive" }}] }}];
                }}"#
            );
            let message = message_at(&compile(&text, &[]).unwrap(), &[0]).unwrap();
            let mut json = Vec::new();
            write_json(message, b"\x0a\x02\x18\x02", &mut json).unwrap();
            assert_eq!(String::from_utf8(json).unwrap(), r#"{"price":{"value":"","precision":0,"scale":2}}"#);
        }
    }
}
