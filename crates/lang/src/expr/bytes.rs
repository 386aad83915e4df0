//! `ENCODE`, `DECODE`, `CONVERT_FROM` and `CONVERT_TO`, which convert between text and bytes.
//!
//! No type holds bytes. They pass directly from a `DECODE` or `CONVERT_TO` to an `ENCODE` or `CONVERT_FROM` around it.
//! Anywhere else, UTF-8 converts between bytes and TEXT.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, PAD};
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, mem};
use surmise_event::Value;

use super::function::Implementation::Lazy;
use super::function::{FunctionEntry, define};
use super::{Expr, FunctionSignature, Scope};
use crate::limits;

const WITH_FORMAT: FunctionSignature =
    FunctionSignature::Conversion { what: "format", names: || vec!["base64", "hex"] };
const WITH_ENCODING: FunctionSignature =
    FunctionSignature::Conversion { what: "encoding", names: || ENCODINGS.iter().map(|(name, _)| *name).collect() };

pub(super) static FUNCTIONS: &[FunctionEntry] = &[
    define("ENCODE", WITH_FORMAT, Lazy(|operands, scope| within_limit(encode(operands, scope)?))),
    define("DECODE", WITH_FORMAT, Lazy(|operands, scope| as_utf8(decode(operands, scope)?))),
    define("CONVERT_FROM", WITH_ENCODING, Lazy(|operands, scope| within_limit(convert_from(operands, scope)?))),
    define("CONVERT_TO", WITH_ENCODING, Lazy(|operands, scope| as_utf8(convert_to(operands, scope)?))),
];

#[derive(Clone, Copy)]
enum TextEncoding {
    /// ISO 8859-1, for which `encoding_rs` would substitute Windows-1252.
    Latin1,
    Other(&'static Encoding),
}

/// The encodings by PostgreSQL's names. It lacks the two of UTF-16.
static ENCODINGS: &[(&str, TextEncoding)] = &[
    ("UTF8", TextEncoding::Other(encoding_rs::UTF_8)),
    ("UTF16LE", TextEncoding::Other(UTF_16LE)),
    ("UTF16BE", TextEncoding::Other(UTF_16BE)),
    ("LATIN1", TextEncoding::Latin1),
    ("LATIN2", TextEncoding::Other(encoding_rs::ISO_8859_2)),
    ("LATIN9", TextEncoding::Other(encoding_rs::ISO_8859_15)),
    ("WIN866", TextEncoding::Other(encoding_rs::IBM866)),
    ("WIN874", TextEncoding::Other(encoding_rs::WINDOWS_874)),
    ("WIN1250", TextEncoding::Other(encoding_rs::WINDOWS_1250)),
    ("WIN1251", TextEncoding::Other(encoding_rs::WINDOWS_1251)),
    ("WIN1252", TextEncoding::Other(encoding_rs::WINDOWS_1252)),
    ("WIN1253", TextEncoding::Other(encoding_rs::WINDOWS_1253)),
    ("WIN1254", TextEncoding::Other(encoding_rs::WINDOWS_1254)),
    ("WIN1255", TextEncoding::Other(encoding_rs::WINDOWS_1255)),
    ("WIN1256", TextEncoding::Other(encoding_rs::WINDOWS_1256)),
    ("WIN1257", TextEncoding::Other(encoding_rs::WINDOWS_1257)),
    ("WIN1258", TextEncoding::Other(encoding_rs::WINDOWS_1258)),
    ("KOI8R", TextEncoding::Other(encoding_rs::KOI8_R)),
    ("SJIS", TextEncoding::Other(encoding_rs::SHIFT_JIS)),
    ("EUC_JP", TextEncoding::Other(encoding_rs::EUC_JP)),
    ("EUC_KR", TextEncoding::Other(encoding_rs::EUC_KR)),
    ("GBK", TextEncoding::Other(encoding_rs::GBK)),
    ("GB18030", TextEncoding::Other(encoding_rs::GB18030)),
    ("BIG5", TextEncoding::Other(encoding_rs::BIG5)),
];

/// Like PostgreSQL's decoder, this one requires padding, and ignores the spare bits of the last character.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
/// PostgreSQL ends a line of Base64 after each 76 characters, which hold this many bytes.
const BYTES_PER_LINE: usize = 57;

/// Evaluates an operand that stands for bytes.
fn bytes(operand: &Expr, scope: &Scope<'_>) -> Option<Vec<u8>> {
    match operand {
        Expr::Call(function, operands) if function.name() == "DECODE" => decode(operands, scope),
        Expr::Call(function, operands) if function.name() == "CONVERT_TO" => convert_to(operands, scope),
        text => Some(text.operand(scope).as_text()?.into()),
    }
}

fn encode(operands: &[Expr], scope: &Scope<'_>) -> Option<String> {
    let bytes = bytes(&operands[0], scope)?;
    if operands[1].operand(scope).as_text()? == "hex" {
        return Some(hex::encode(bytes));
    }
    let mut text = String::new();
    for line in bytes.chunks(BYTES_PER_LINE) {
        BASE64.encode_string(line, &mut text);
        if line.len() == BYTES_PER_LINE {
            text.push('\n');
        }
    }
    Some(text)
}

/// White space may stand anywhere in Base64, and between the bytes of hexadecimal.
fn decode(operands: &[Expr], scope: &Scope<'_>) -> Option<Vec<u8>> {
    let text = operands[0].operand(scope);
    let words = text.as_text()?.split_ascii_whitespace();
    if operands[1].operand(scope).as_text()? == "hex" {
        return Some(words.map(hex::decode).collect::<Result<Vec<_>, _>>().ok()?.concat());
    }
    BASE64.decode(words.collect::<String>()).ok()
}

fn convert_from(operands: &[Expr], scope: &Scope<'_>) -> Option<String> {
    let bytes = bytes(&operands[0], scope)?;
    let text = match encoding(&operands[1], scope)? {
        TextEncoding::Latin1 => mem::decode_latin1(&bytes),
        TextEncoding::Other(encoding) => encoding.decode_without_bom_handling_and_without_replacement(&bytes)?,
    };
    Some(text.into_owned())
}

fn convert_to(operands: &[Expr], scope: &Scope<'_>) -> Option<Vec<u8>> {
    let text = operands[0].operand(scope);
    let text = text.as_text()?;
    match encoding(&operands[1], scope)? {
        TextEncoding::Latin1 => mem::is_str_latin1(text).then(|| mem::encode_latin1_lossy(text).into_owned()),
        // `encoding_rs` has no encoder for UTF-16.
        TextEncoding::Other(encoding) if encoding == UTF_16LE => {
            Some(text.encode_utf16().flat_map(u16::to_le_bytes).collect())
        }
        TextEncoding::Other(encoding) if encoding == UTF_16BE => {
            Some(text.encode_utf16().flat_map(u16::to_be_bytes).collect())
        }
        TextEncoding::Other(encoding) => {
            let (bytes, _, has_unmappable) = encoding.encode(text);
            (!has_unmappable).then(|| bytes.into_owned())
        }
    }
}

fn encoding(name: &Expr, scope: &Scope<'_>) -> Option<TextEncoding> {
    let name = name.operand(scope);
    ENCODINGS.iter().find(|(known, _)| name.as_text() == Some(known)).map(|(_, encoding)| *encoding)
}

fn as_utf8(bytes: Vec<u8>) -> Option<Value> {
    within_limit(String::from_utf8(bytes).ok()?)
}

fn within_limit(text: String) -> Option<Value> {
    (text.len() <= limits::MAX_COMPUTED_TEXT_BYTES).then(|| Value::Text(text.into()))
}
