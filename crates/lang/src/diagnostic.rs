//! What is wrong with a program, and where.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use surmise_event::fold_case;

/// A range of bytes in the program's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub(crate) fn to(self, last: Span) -> Span {
        Span { start: self.start, end: last.end }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub span: Span,
    pub message: String,
    pub help: Option<String>,
}

pub(crate) type Result<T> = std::result::Result<T, Diagnostic>;

/// How much of a line is shown after the place. The renderer trims what comes before.
const SHOWN_BYTES: usize = 200;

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

    /// Offers the known name that is nearest to a wrong one, if any is near.
    #[must_use]
    pub(crate) fn suggest<'a>(self, wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match nearest(wrong, known) {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None => self,
        }
    }

    /// Both count from 1, and the column counts characters.
    pub fn line_and_column(&self, source: &str) -> (usize, usize) {
        let before = &source[..self.span.start];
        let line_start = before.rfind('\n').map_or(0, |end| end + 1);
        (before.bytes().filter(|&byte| byte == b'\n').count() + 1, before[line_start..].chars().count() + 1)
    }

    /// The message, and the line that it concerns with the place underlined.
    pub fn render(&self, source: &str, path: &str, coloured: bool) -> String {
        let (line, column) = self.line_and_column(source);
        let start = self.span.start;
        let line_start = source[..start].rfind('\n').map_or(0, |end| end + 1);
        let line_end = source[start..].find(['\r', '\n']).map_or(source.len(), |length| start + length);
        let shown = &source[line_start..line_end.min(source.floor_char_boundary(start + SHOWN_BYTES))];
        let place = start - line_start..(self.span.end - line_start).min(shown.len());
        let level = if self.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
        let snippet =
            Snippet::source(shown).line_start(line).path(path).annotation(AnnotationKind::Primary.span(place));
        let title = format!("{} (line {line}, column {column})", self.message);
        let help = self.help.iter().map(|help| Level::HELP.message(help));
        let report = level.primary_title(title).element(snippet).elements(help);
        if coloured { Renderer::styled() } else { Renderer::plain() }.render(&[report])
    }
}

/// The known name that a slip of the fingers would most likely have turned into `wrong`.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const MOST_COMPARED: usize = 10_000;
    let wrong = fold_case(wrong);
    let allowed = (wrong.chars().count() / 3).max(1);
    let alike_in_length = known.into_iter().filter(|name| name.len().abs_diff(wrong.len()) <= allowed);
    let distances =
        alike_in_length.take(MOST_COMPARED).map(|name| (strsim::osa_distance(&wrong, &fold_case(name)), name));
    distances.filter(|&(distance, name)| distance <= allowed && distance < name.len()).min().map(|(_, name)| name)
}
