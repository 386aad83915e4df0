//! Checks what a stream says of its records: where each column comes from, and how they are written.

use std::collections::HashMap;
use std::sync::Arc;

use encoding_rs::Encoding;
use surmise_event::{Dialect, EVERY_ITEM, Formula, Provenance, Text, Type, fold_case};

use super::expression::{Checker, Place, Typed};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::{Expr, Scope};
use crate::plan::SchemaFile;
use crate::syntax::ast::{self, Form, Node, Origin, Spanned};

/// The columns of a stream, as a computed one sees them.
pub(super) struct Origins<'a> {
    stream: &'a ast::Stream,
    places: HashMap<Text, usize>,
    at_hand: usize,
}

impl Place for Origins<'_> {
    fn resolve(&mut self, _: &mut Checker, node: &Node) -> Result<Option<Typed>> {
        let Form::Column { alias: None, name } = &node.form else { return Ok(None) };
        let found = self.places.get(&fold_case(&name.text)).copied();
        let index = found.map_or_else(|| super::stream::find(name, self.stream), Ok)?;
        let column = &self.stream.columns[index];
        if index >= self.at_hand && matches!(column.origin, Some(Spanned { value: Origin::Computed(..), .. })) {
            return Err(Diagnostic::error(node.span, format!("{name} is not computed yet"))
                .help("a computed column reads the record's columns, and the computed ones above it"));
        }
        Ok(Some(Typed::new(Expr::Column(index), column.kind)))
    }
}

impl<'a> Origins<'a> {
    pub(super) fn of(stream: &'a ast::Stream) -> Self {
        let places = stream.columns.iter().map(|column| fold_case(&column.name.text)).zip(0..).collect();
        Self { stream, places, at_hand: 0 }
    }

    /// A column's path and provenance. One checker serves the whole stream, so that its limits do.
    pub(super) fn check(&mut self, index: usize, checker: &mut Checker) -> Result<(Vec<Text>, Provenance)> {
        let column = &self.stream.columns[index];
        let Some(origin) = &column.origin else { return Ok((Vec::new(), Provenance::Field)) };
        let refuse = |message: String| Err(Diagnostic::error(origin.span, message));
        let provenance = match &origin.value {
            Origin::Field(path) | Origin::Key(path)
                if column.kind != Type::List && path.iter().skip(1).any(|step| step == EVERY_ITEM) =>
            {
                return refuse(format!("`[*]` gives many values, so the type of {} must be LIST", column.name));
            }
            Origin::Field(path) => return Ok((path.clone(), Provenance::Field)),
            Origin::Key(path) => Provenance::Key(path.clone()),
            Origin::Header(name) => Provenance::Header(name.clone()),
            Origin::RecordTime if column.kind == Type::Timestamp => Provenance::RecordTime,
            Origin::RecordTime => return refuse(format!("a record's time is a TIMESTAMP, not {}", column.kind)),
            Origin::Computed(node, wording) => {
                self.at_hand = index;
                let Typed { expr, kind } = checker.check(node, self)?;
                if !converts(kind, column.kind) {
                    return refuse(format!("this is {kind}, but the type of {} is {}", column.name, column.kind));
                }
                let constants = std::mem::take(&mut checker.constants);
                Provenance::Computed(Formula::new(*wording, move |columns| {
                    expr.value(&Scope::over(columns, &constants))
                }))
            }
        };
        Ok((Vec::new(), provenance))
    }
}

/// A formula's result is read as a field would be.
fn converts(from: Type, to: Type) -> bool {
    match from {
        Type::Null | Type::Text => true,
        Type::Int => to != Type::List,
        Type::Float => to.has_position(),
        _ => from == to,
    }
}

pub(super) fn dialect(stream: &ast::Stream) -> Result<Option<Arc<Dialect>>> {
    let dialect = Dialect {
        has_header: stream.has_header,
        delimiter: stream.delimiter.as_ref().map(delimiter).transpose()?,
        decimal_mark: stream.decimal.as_ref().map(decimal_mark).transpose()?,
        encoding: stream.encoding.as_ref().map(encoding).transpose()?,
        missing: stream.missing.as_ref().map(|text| text.value.trim().into()),
        cloud_events: stream.cloud_events.is_some(),
    };
    Ok((dialect != Dialect::USUAL).then(|| Arc::new(dialect)))
}

fn delimiter(written: &Spanned<Text>) -> Result<u8> {
    match written.value.as_bytes() {
        br"\t" => Ok(b'\t'),
        &[mark] if mark != b'"' && (mark.is_ascii_punctuation() || matches!(mark, b' ' | b'\t')) => Ok(mark),
        _ => {
            Err(Diagnostic::error(written.span, r"a delimiter is one mark of punctuation, a space, or '\t' for a tab"))
        }
    }
}

fn decimal_mark(written: &Spanned<Text>) -> Result<u8> {
    match written.value.as_bytes() {
        &[mark @ (b',' | b'.')] => Ok(mark),
        _ => Err(Diagnostic::error(written.span, "the decimal mark is ',' or '.'")),
    }
}

/// Rows are cut before they are decoded, which is sound only where no character has a byte of ASCII in it.
fn encoding(written: &Spanned<Text>) -> Result<&'static Encoding> {
    let known = Encoding::for_label(written.value.as_bytes());
    known.filter(|encoding| encoding.is_single_byte() || *encoding == encoding_rs::UTF_8).ok_or_else(|| {
        Diagnostic::error(written.span, "this is not UTF-8, nor an encoding of one byte for each character")
            .help("name one such as 'windows-1251' or 'iso-8859-2'; UTF-16 needs no option")
    })
}

pub(super) fn schema_file(stream: &ast::Stream) -> Result<Option<SchemaFile>> {
    let is_proto = stream.schema.as_ref().is_some_and(|file| file.value.ends_with(".proto"));
    if let Some(message) = stream.message.as_ref().filter(|_| !is_proto) {
        return Err(Diagnostic::error(message.span, "`message` goes with a `schema` that ends in .proto"));
    }
    let Some(file) = &stream.schema else { return Ok(None) };
    if !is_proto && !file.value.ends_with(".avsc") {
        return Err(Diagnostic::error(file.span, "a schema's file ends in .avsc, for Avro, or .proto, for Protobuf"));
    }
    let is_plain = |part: &str| {
        !part.starts_with('.') && !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
    };
    if !file.value.split('/').all(is_plain) {
        return Err(Diagnostic::error(file.span, "a schema's file is named from the server's `schema_dir` down")
            .help("use letters, digits, dots, dashes and underscores, with / between folders"));
    }
    Ok(Some(SchemaFile { path: file.value.clone(), message: stream.message.as_ref().map(|name| name.value.clone()) }))
}
