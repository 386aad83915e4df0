//! The errors and warnings that the parser and the checker report, and how they are shown to a user.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use surmise_event::fold_case;

/// A range of bytes in the program's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    /// The span from the start of this one to the end of `last`.
    pub(crate) fn to(self, last: Span) -> Span {
        Span { start: self.start, end: last.end }
    }
}

/// An error refuses its statement, and a warning does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

/// An error or a warning about one span of a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub span: Span,
    pub message: String,
    /// Advice on how to fix the problem.
    pub help: Option<String>,
}

/// Parsing or checking a statement stops at its first error.
pub(crate) type Result<T> = std::result::Result<T, Diagnostic>;

/// How much of a line is shown from the start of the span. The renderer trims what comes before.
const MAX_SHOWN_BYTES: usize = 200;

impl Diagnostic {
    pub fn error(span: Span, message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, span, message: message.into(), help: None }
    }

    pub fn warning(span: Span, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(span, message) }
    }

    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Replaces the help with "did you mean", if one of the `known` names is close to `wrong`.
    #[must_use]
    pub(crate) fn suggest<'a>(self, wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match nearest_name(wrong, known) {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None => self,
        }
    }

    /// The line and column at which the span starts. Both count from 1, and the column counts characters.
    pub fn line_and_column(&self, source: &str) -> (usize, usize) {
        let before = &source[..self.span.start];
        let line_start = before.rfind('\n').map_or(0, |end| end + 1);
        (before.bytes().filter(|&byte| byte == b'\n').count() + 1, before[line_start..].chars().count() + 1)
    }

    /// The text for a terminal: the message, the source line with the span underlined, and the help.
    pub fn render(&self, source: &str, path: &str, coloured: bool) -> String {
        let (line, column) = self.line_and_column(source);
        let start = self.span.start;
        let line_start = source[..start].rfind('\n').map_or(0, |end| end + 1);
        let line_end = source[start..].find(['\r', '\n']).map_or(source.len(), |length| start + length);
        let shown = &source[line_start..line_end.min(source.floor_char_boundary(start + MAX_SHOWN_BYTES))];
        let underlined = start - line_start..(self.span.end - line_start).min(shown.len());
        let level = if self.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
        let snippet =
            Snippet::source(shown).line_start(line).path(path).annotation(AnnotationKind::Primary.span(underlined));
        let title = format!("{} (line {line}, column {column})", self.message);
        let help = self.help.iter().map(|help| Level::HELP.message(help));
        let report = level.primary_title(title).element(snippet).elements(help);
        if coloured { Renderer::styled() } else { Renderer::plain() }.render(&[report])
    }
}

/// The known name of which `wrong` is most likely a misspelling. One edit is allowed for every three characters.
pub fn nearest_name<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const MAX_CANDIDATES: usize = 10_000;
    let wrong = fold_case(wrong);
    let max_edits = (wrong.chars().count() / 3).max(1);
    let candidates = known.into_iter().filter(|name| name.len().abs_diff(wrong.len()) <= max_edits);
    let distances = candidates.take(MAX_CANDIDATES).map(|name| (strsim::osa_distance(&wrong, &fold_case(name)), name));
    distances.filter(|&(distance, name)| distance <= max_edits && distance < name.len()).min().map(|(_, name)| name)
}
