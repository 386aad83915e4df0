//! Checks what `CREATE STREAM` says of its records: where each column comes from, and how the records are encoded.

use std::collections::HashMap;
use std::sync::Arc;

use encoding_rs::Encoding;
use surmise_event::{ColumnSource, Dialect, EVERY_ITEM, Formula, Text, Type, fold_case};

use super::expression::{Checker, Resolver, TypedExpr};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::{Expr, Scope};
use crate::plan::SchemaFile;
use crate::syntax::ast::{self, ColumnSourceDecl, ExprKind, ExprNode, Spanned};

/// Checks where each column of a stream comes from, and resolves the names in the expressions of computed columns.
pub(super) struct ColumnSourceResolver<'a> {
    stream: &'a ast::StreamDecl,
    /// The index of each column, by its case-folded name.
    indices: HashMap<Text, usize>,
    /// The index of the computed column that is being checked.
    current: usize,
}

impl Resolver for ColumnSourceResolver<'_> {
    fn resolve(&mut self, _: &mut Checker, node: &ExprNode) -> Result<Option<TypedExpr>> {
        let ExprKind::Column { alias: None, name } = &node.kind else { return Ok(None) };
        let found = self.indices.get(&fold_case(&name.text)).copied();
        let index = found.map_or_else(|| super::stream::find(name, self.stream), Ok)?;
        let column = &self.stream.columns[index];
        if index >= self.current && matches!(column.source, Some(Spanned { value: ColumnSourceDecl::Computed(..), .. }))
        {
            return Err(Diagnostic::error(node.span, format!("{name} is not computed yet"))
                .help("a computed column reads the record's columns, and the computed ones above it"));
        }
        Ok(Some(TypedExpr::new(Expr::Column(index), column.kind)))
    }
}

impl<'a> ColumnSourceResolver<'a> {
    pub(super) fn of(stream: &'a ast::StreamDecl) -> Self {
        let indices = stream.columns.iter().map(|column| fold_case(&column.name.text)).zip(0..).collect();
        Self { stream, indices, current: 0 }
    }

    /// The path of the column at `index` within a record's value, and the column's source. The path is empty unless
    /// `FROM` names a field. All columns share one `checker`, so that its limits apply to the whole stream.
    pub(super) fn check(&mut self, index: usize, checker: &mut Checker) -> Result<(Vec<Text>, ColumnSource)> {
        let column = &self.stream.columns[index];
        let Some(source) = &column.source else { return Ok((Vec::new(), ColumnSource::Field)) };
        let refuse = |message: String| Err(Diagnostic::error(source.span, message));
        let column_source = match &source.value {
            ColumnSourceDecl::Field(path) | ColumnSourceDecl::Key(path)
                if column.kind != Type::List && path.iter().skip(1).any(|step| step == EVERY_ITEM) =>
            {
                return refuse(format!("`[*]` gives many values, so the type of {} must be LIST", column.name));
            }
            ColumnSourceDecl::Field(path) => return Ok((path.clone(), ColumnSource::Field)),
            ColumnSourceDecl::Key(path) => ColumnSource::Key(path.clone()),
            ColumnSourceDecl::Header(name) => ColumnSource::Header(name.clone()),
            ColumnSourceDecl::RecordTime if column.kind == Type::Timestamp => ColumnSource::RecordTime,
            ColumnSourceDecl::RecordTime => {
                return refuse(format!("a record's time is a TIMESTAMP, not {}", column.kind));
            }
            ColumnSourceDecl::RecordText if column.kind == Type::Text => ColumnSource::RecordText,
            ColumnSourceDecl::RecordText => {
                return refuse(format!("a record's text is a TEXT, not {}", column.kind));
            }
            ColumnSourceDecl::Computed(node, token_hash) => {
                self.current = index;
                let TypedExpr { expr, kind } = checker.check(node, self)?;
                if !converts(kind, column.kind) {
                    return refuse(format!("this is {kind}, but the type of {} is {}", column.name, column.kind));
                }
                let constants = std::mem::take(&mut checker.constants);
                let mut inputs = Vec::new();
                expr.walk(&mut |part| {
                    if let Expr::Column(input) = part {
                        inputs.push(*input);
                    }
                });
                ColumnSource::Computed(Formula::new(*token_hash, inputs, move |columns| {
                    expr.value(&Scope::over(columns, &constants))
                }))
            }
        };
        Ok((Vec::new(), column_source))
    }
}

/// Whether a computed value of the type `from` can fill a column of the type `to`. It is converted as a field would be.
fn converts(from: Type, to: Type) -> bool {
    match from {
        Type::Null | Type::Text => true,
        Type::Int => !matches!(to, Type::List | Type::Inet),
        Type::Float => to.converts_to_f64(),
        _ => from == to,
    }
}

/// Checks the options that say how records are written. Returns `None` if they are all the defaults.
pub(super) fn dialect(stream: &ast::StreamDecl) -> Result<Option<Arc<Dialect>>> {
    let dialect = Dialect {
        has_header: stream.has_header,
        delimiter: stream.delimiter.as_ref().map(delimiter).transpose()?,
        decimal_separator: stream.decimal.as_ref().map(decimal_separator).transpose()?,
        encoding: stream.encoding.as_ref().map(encoding).transpose()?,
        missing: stream.missing.as_ref().map(|text| text.value.trim().into()),
        cloud_events: stream.cloud_events.is_some(),
    };
    Ok((dialect != Dialect::DEFAULT).then(|| Arc::new(dialect)))
}

fn delimiter(decl: &Spanned<Text>) -> Result<u8> {
    match decl.value.as_bytes() {
        br"\t" => Ok(b'\t'),
        &[byte] if byte != b'"' && (byte.is_ascii_punctuation() || matches!(byte, b' ' | b'\t')) => Ok(byte),
        _ => Err(Diagnostic::error(decl.span, r"a delimiter is one mark of punctuation, a space, or '\t' for a tab")),
    }
}

fn decimal_separator(decl: &Spanned<Text>) -> Result<u8> {
    match decl.value.as_bytes() {
        &[byte @ (b',' | b'.')] => Ok(byte),
        _ => Err(Diagnostic::error(decl.span, "the decimal mark is ',' or '.'")),
    }
}

/// A file is read as ASCII up to its first other byte, so the encoding must extend ASCII.
fn encoding(decl: &Spanned<Text>) -> Result<&'static Encoding> {
    let known = Encoding::for_label(decl.value.as_bytes());
    known.filter(|encoding| encoding.is_ascii_compatible()).ok_or_else(|| {
        Diagnostic::error(decl.span, "this is not the name of an encoding that extends ASCII")
            .help("name one such as 'windows-1251' or 'iso-8859-2'; UTF-16 needs no option")
    })
}

/// Checks the `schema` and `message` options. The path cannot lead out of the server's `schema_dir`.
pub(super) fn schema_file(stream: &ast::StreamDecl) -> Result<Option<SchemaFile>> {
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
