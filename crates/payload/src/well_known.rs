//! The Protobuf files that a schema registry treats as built in, so that a schema imports them without listing them
//! as references. They are kept in `third_party`. The files under `google/protobuf` come with `protox` instead.

use protox::Error;
use protox::file::{File, FileResolver};

/// Pairs the name by which each file is imported with its contents, which `$include` reads from `third_party`.
macro_rules! vendored {
    ($include:ident, $folder:literal, $extension:literal, [$($stem:literal),* $(,)?]) => {
        &[$((concat!($stem, ".proto"), $include!(concat!("../third_party/", $folder, "/", $stem, $extension)))),*]
    };
}

/// Google's common types, as source text.
const GOOGLE: &[(&str, &str)] = vendored!(
    include_str,
    "googleapis",
    ".proto",
    [
        "google/type/calendar_period",
        "google/type/color",
        "google/type/date",
        "google/type/datetime",
        "google/type/dayofweek",
        "google/type/decimal",
        "google/type/expr",
        "google/type/fraction",
        "google/type/interval",
        "google/type/latlng",
        "google/type/localized_text",
        "google/type/money",
        "google/type/month",
        "google/type/phone_number",
        "google/type/postal_address",
        "google/type/quaternion",
        "google/type/timeofday"
    ]
);

/// Confluent's options and types, as encoded descriptors.
const CONFLUENT: &[(&str, &[u8])] = vendored!(
    include_bytes,
    "confluent-kafka",
    ".binpb",
    ["confluent/meta", "confluent/type/decimal", "confluent/type/variant", "confluent/types/decimal"]
);

/// Gives these files to the Protobuf compiler.
pub(crate) struct WellKnownResolver;

impl FileResolver for WellKnownResolver {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        if let Some((_, source)) = GOOGLE.iter().find(|(known, _)| *known == name) {
            return File::from_source(name, source);
        }
        let (_, descriptor) =
            CONFLUENT.iter().find(|(known, _)| *known == name).ok_or_else(|| Error::file_not_found(name))?;
        File::decode_file_descriptor_proto(*descriptor).map_err(Error::new)
    }
}
