//! Compiles Protobuf schemas, and converts Protobuf messages to JSON. Fields have their names from the `.proto` file,
//! and the default values that the wire format leaves out are written too.

use std::collections::HashMap;
use std::path::Path;

use base64::Engine;
use prost_reflect::{DynamicMessage, FileDescriptor, MessageDescriptor, ReflectMessage, SerializeOptions, Value};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver, IncludeFileResolver};
use protox::{Compiler, Error};

use crate::well_known::WellKnownResolver;

/// The compiler needs a file name for a registry's schema, which has none.
const ROOT_FILE_NAME: &str = "registered-schema.proto";

/// A registry's schema and its references, by file name. Each is source text, or a descriptor in base 64, which some
/// clients register.
struct RegistryFiles(HashMap<String, String>);

impl FileResolver for RegistryFiles {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        let text = self.0.get(name).ok_or_else(|| Error::file_not_found(name))?;
        let Ok(bytes) = base64::prelude::BASE64_STANDARD.decode(text) else { return File::from_source(name, text) };
        let mut descriptor =
            File::decode_file_descriptor_proto(&bytes[..]).map_err(Error::new)?.file_descriptor_proto().clone();
        descriptor.name = Some(name.to_owned());
        Ok(File::from_file_descriptor_proto(descriptor))
    }
}

/// Compiles a registry's schema. `references` holds the name and the text of each file that it imports.
pub(crate) fn compile(text: &str, references: &[(String, String)]) -> Result<FileDescriptor, String> {
    let files = references.iter().cloned().chain([(ROOT_FILE_NAME.to_owned(), text.to_owned())]);
    compile_with(ROOT_FILE_NAME, RegistryFiles(files.collect()), None)
}

/// Compiles the file `name` in `directory`, where its imports are looked for too.
pub(crate) fn compile_file(directory: &Path, name: &str) -> Result<FileDescriptor, String> {
    compile_with(name, RegistryFiles(HashMap::new()), Some(directory))
}

fn compile_with(name: &str, files: RegistryFiles, directory: Option<&Path>) -> Result<FileDescriptor, String> {
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    if let Some(directory) = directory {
        resolver.add(IncludeFileResolver::new(directory.to_owned()));
    }
    resolver.add(files);
    resolver.add(WellKnownResolver);
    let mut compiler = Compiler::with_file_resolver(resolver);
    compiler.open_file(name).map_err(|error| format!("{error:?}"))?;
    compiler.descriptor_pool().get_file_by_name(name).ok_or_else(|| "it is empty".to_owned())
}

/// The message that a frame's indexes select. The first index is among the file's messages, and each later one is among
/// the nested messages of the one before.
pub(crate) fn message_at(file: &FileDescriptor, indexes: &[usize]) -> Option<MessageDescriptor> {
    let (&first, rest) = indexes.split_first()?;
    rest.iter().try_fold(file.messages().nth(first)?, |outer, &index| outer.child_messages().nth(index))
}

/// The message of this name, given with or without its package. With no name, the file's first message.
pub(crate) fn message_named(file: &FileDescriptor, name: Option<&str>) -> Result<MessageDescriptor, String> {
    let Some(name) = name else { return file.messages().next().ok_or_else(|| "it has no message".to_owned()) };
    let find = |name: &str| file.parent_pool().get_message_by_name(name);
    find(name).or_else(|| find(&format!("{}.{name}", file.package_name()))).ok_or_else(|| {
        let known: Vec<_> = file.messages().map(|message| message.name().to_owned()).collect();
        format!("it has no message {name}, but only {}", known.join(", "))
    })
}

/// Decodes `bytes` as a `message`, and appends its JSON to `out`.
pub(crate) fn write_json(message: MessageDescriptor, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    let mut message = DynamicMessage::decode(message, bytes).map_err(|error| error.to_string())?;
    drop_unknown_any(&mut message);
    let options =
        SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false).stringify_64_bit_integers(false);
    message
        .serialize_with_options(&mut serde_json::Serializer::new(LimitedWriter(out)), &options)
        .map_err(|error| error.to_string())
}

/// Removes each `Any` whose type the schema does not import. It has no JSON form, and would fail the whole record.
fn drop_unknown_any(message: &mut DynamicMessage) {
    let mut unknown = Vec::new();
    for (field, value) in message.fields_mut() {
        if !prune(value) {
            unknown.push(field);
        }
    }
    for field in &unknown {
        message.clear_field(field);
    }
}

/// Removes each unknown `Any` within `value`. Returns `false` if `value` is itself one, so that the caller removes it.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Message(any) if any.descriptor().full_name() == "google.protobuf.Any" => {
            let url = any.get_field_by_name("type_url");
            let name = url.as_ref().and_then(|url| url.as_str()?.rsplit('/').next());
            return name.is_some_and(|name| any.descriptor().parent_pool().get_message_by_name(name).is_some());
        }
        Value::Message(inner) => drop_unknown_any(inner),
        Value::List(items) => items.retain_mut(prune),
        Value::Map(entries) => entries.retain(|_, value| prune(value)),
        _ => {}
    }
    true
}

/// Fails once the output is over the record limit. An empty message takes two bytes but expands to all its default
/// values, so a small record can give an enormous JSON text.
struct LimitedWriter<'a>(&'a mut Vec<u8>);

impl std::io::Write for LimitedWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let max = surmise_format::MAX_RECORD_BYTES;
        let too_large = || std::io::Error::other(format!("as JSON it is over the limit of {max} bytes"));
        if self.0.len() > max { Err(too_large()) } else { self.0.write(bytes) }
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
        let message = message_at(&compile(&text, &[]).unwrap(), &[0]).unwrap();
        let mut json = Vec::new();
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
