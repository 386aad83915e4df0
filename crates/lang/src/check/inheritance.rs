//! Lets noise, delay and doubt survive a filter: gives its rows their hidden columns, and decides how much of that a
//! reader can use.

use std::cell::Cell;
use std::sync::Arc;

use surmise_event::{Column, Inheritance, Schema, Spread, Type};

use super::{Checked, Streams};
use crate::diagnostic::{Diagnostic, Result};
use crate::plan::{Body, Input, LookupMode, Member, Projection, Template};
use crate::syntax::Parsed;

/// Makes a filter's rows stand for their source events. The noisy columns of `schema` have the noise of `member`'s.
pub(super) fn pass_on(member: &Member, projection: &mut Projection, schema: &mut Schema) {
    projection.stands_for_source = true;
    let input = &member.input.schema;
    if !member.is_uncertain() && input.delay.is_none() && schema.columns.iter().all(|column| column.noise.is_none()) {
        return;
    }
    let first_hidden = schema.columns.len();
    schema.inheritance = Some(Inheritance { source: member.input.source(), first_hidden });
    let own_columns = [Type::Float, Type::List];
    let copies = &mut projection.hidden_copies;
    let mut copy = |column: usize| {
        let index = copies.iter().position(|&copied| copied == column).unwrap_or_else(|| {
            copies.push(column);
            copies.len() - 1
        });
        first_hidden + own_columns.len() + index
    };
    schema.alternatives = input.alternatives.map(&mut copy);
    schema.delay = input.delay.as_ref().map(|delay| Arc::new(delay.with_columns_at(&mut copy)));
    for noise in schema.columns.iter_mut().filter_map(|column| column.noise.as_mut()) {
        if let Spread::Column(column) = &mut noise.spread {
            *column = copy(*column);
        }
    }
    let kinds = own_columns.into_iter().chain(copies.iter().map(|&column| input.columns[column].kind));
    schema.columns.extend(kinds.map(Column::hidden));
}

/// The streams, each as `view` makes it.
struct Viewed<'a> {
    streams: &'a dyn Streams,
    view: fn(Input) -> Input,
    /// Whether a stream that was found inherits anything.
    has_inheritance: Cell<bool>,
}

impl Streams for Viewed<'_> {
    fn find(&self, name: &str) -> Option<Input> {
        let input = self.streams.find(name)?;
        self.has_inheritance.set(self.has_inheritance.get() || input.inherits());
        Some((self.view)(input))
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        self.streams.names()
    }

    fn count(&self) -> usize {
        self.streams.count()
    }

    fn lookup_mode(&self, looked_up: &Input, main_inputs: &[Input]) -> LookupMode {
        self.streams.lookup_mode(looked_up, main_inputs)
    }

    fn have_an_end(&self) -> bool {
        self.streams.have_an_end()
    }

    fn is_stored(&self) -> bool {
        self.streams.is_stored()
    }
}

fn template_of(checked: &mut Checked) -> Option<&mut Template> {
    if let Body::Query(query) = &mut checked.definition.body { Arc::get_mut(&mut query.template) } else { None }
}

/// Checks a statement with as much of its inputs' inheritance as it can use, since that must never have it refused.
pub(super) fn check_with_most(
    parsed: &Parsed<'_>,
    streams: &dyn Streams,
    check: fn(&Parsed<'_>, &dyn Streams) -> Result<Checked>,
) -> Result<Checked> {
    let viewed = |view| Viewed { streams, view, has_inheritance: Cell::new(false) };
    let whole = viewed(|input| input);
    let exact = check(parsed, &whole);
    if !whole.has_inheritance.get() {
        return exact;
    }
    let mut plain = check(parsed, &viewed(Input::without_inheritance));
    let (mut is_plain_certain, mut has_state) = (false, false);
    if let Some(template) = plain.as_mut().ok().and_then(template_of) {
        template.ignores_inheritance = true;
        (is_plain_certain, has_state) = (!template.uncertain, template.needs_order());
    }
    if has_state && streams.ignores_inheritance() {
        return plain;
    }
    let mut checked = exact.or_else(|refusal| {
        let (mut checked, taken) = match check(parsed, &viewed(Input::into_reported)) {
            Ok(reported) => (reported, "the values and times that filters pass on as they were reported"),
            Err(_) => {
                (plain?, "the rows of filters as they were reported, and as certain if only noise has left doubt")
            }
        };
        let warning = Diagnostic::warning(refusal.span, format!("this statement takes {taken}"));
        checked.warnings.push(warning.help(format!("it cannot use their noise or delay: {}", refusal.message)));
        Ok::<_, Diagnostic>(checked)
    })?;
    if let Some(template) = template_of(&mut checked) {
        template.is_doubt_inherited = template.uncertain && is_plain_certain;
    }
    Ok(checked)
}
