//! The Protobuf files that a registry takes as known, so that it lists no reference to them.
//! Only their names and numbers matter. Those under `google/protobuf` come with the compiler.

const META: &str = r#"import "google/protobuf/descriptor.proto";
    message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
    extend google.protobuf.FileOptions { Meta file_meta = 1088; }
    extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
    extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
    extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
    extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#;

/// Its fields are numbered from 1.
fn message(name: &str, fields: &str) -> String {
    let fields = fields.split(", ").zip(1..).map(|(field, number)| format!("{field} = {number};"));
    format!("message {name} {{ {} }}", fields.collect::<String>())
}

/// Its values are numbered from 0.
fn choice(name: &str, values: &str) -> String {
    let values = values.split(' ').zip(0..).map(|(value, number)| format!("{value} = {number};"));
    format!("enum {name} {{ {} }}", values.collect::<String>())
}

fn importing(file: &str, body: String) -> String {
    format!("import \"google/protobuf/{file}.proto\"; {body}")
}

fn of_google(file: &str) -> Option<String> {
    Some(match file {
        "calendar_period" => {
            choice("CalendarPeriod", "CALENDAR_PERIOD_UNSPECIFIED DAY WEEK FORTNIGHT MONTH QUARTER HALF YEAR")
        }
        "color" => importing(
            "wrappers",
            message("Color", "float red, float green, float blue, google.protobuf.FloatValue alpha"),
        ),
        "date" => message("Date", "int32 year, int32 month, int32 day"),
        "datetime" => {
            let fields = "int32 year, int32 month, int32 day, int32 hours, int32 minutes, int32 seconds, int32 nanos, \
                google.protobuf.Duration utc_offset, TimeZone time_zone";
            importing("duration", message("DateTime", fields) + &message("TimeZone", "string id, string version"))
        }
        "dayofweek" => {
            choice("DayOfWeek", "DAY_OF_WEEK_UNSPECIFIED MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY")
        }
        "decimal" => message("Decimal", "string value"),
        "expr" => message("Expr", "string expression, string title, string description, string location"),
        "fraction" => message("Fraction", "int64 numerator, int64 denominator"),
        "interval" => importing(
            "timestamp",
            message("Interval", "google.protobuf.Timestamp start_time, google.protobuf.Timestamp end_time"),
        ),
        "latlng" => message("LatLng", "double latitude, double longitude"),
        "localized_text" => message("LocalizedText", "string text, string language_code"),
        "money" => message("Money", "string currency_code, int64 units, int32 nanos"),
        "month" => choice(
            "Month",
            "MONTH_UNSPECIFIED JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER",
        ),
        "phone_number" => {
            message("PhoneNumber", "string e164_number, ShortCode short_code, string extension")
                + &message("ShortCode", "string region_code, string number")
        }
        "postal_address" => message(
            "PostalAddress",
            "int32 revision, string region_code, string language_code, string postal_code, string sorting_code, \
            string administrative_area, string locality, string sublocality, repeated string address_lines, \
            repeated string recipients, string organization",
        ),
        "quaternion" => message("Quaternion", "double x, double y, double z, double w"),
        "timeofday" => message("TimeOfDay", "int32 hours, int32 minutes, int32 seconds, int32 nanos"),
        _ => return None,
    })
}

pub(crate) fn source(name: &str) -> Option<String> {
    let (package, body) = match name.strip_suffix(".proto")?.rsplit_once('/')? {
        ("google/type", file) => ("google.type", of_google(file)?),
        ("confluent", "meta") => ("confluent", META.to_owned()),
        ("confluent/type" | "confluent/types", "decimal") => {
            ("confluent.type", message("Decimal", "bytes value, uint32 precision, int32 scale"))
        }
        ("confluent/type", "variant") => ("confluent.type", message("Variant", "bytes metadata, bytes value")),
        _ => return None,
    };
    Some(format!("syntax = \"proto3\"; package {package}; {body}"))
}
