//! Puts each input through the filter, and what that lets out into the outbox.

use std::time::Instant;

use surmise_edge::{Edge, Order, Outgoing, Reading};
use surmise_engine::LiveTime;

use super::client::Terms;
use super::codec::Codec;
use super::inputs::Input;
use super::pace::Pace;
use super::state::State;
use crate::failure::tell;

#[derive(Default)]
pub(super) struct Counts {
    pub(super) readings: u64,
    pub(super) bad_records: u64,
    pub(super) sent: u64,
    pub(super) filters: u64,
    pub(super) probes: u64,
}

pub(super) struct Relay {
    pub(super) state: State,
    pub(super) counts: Counts,
    /// `None` while the stream is not thinned.
    codec: Option<Codec>,
    pace: Pace,
    may_have_filters: bool,
    out: Vec<Outgoing<String>>,
}

fn codec_of(state: &State) -> Option<Codec> {
    let warn =
        |cause: &String| tell(format_args!("warning: every reading of `{}` is sent, since {cause}", state.stream));
    Codec::of(&state.terms).inspect_err(warn).ok()
}

impl Relay {
    pub(super) fn new(state: State) -> Self {
        let (counts, pace, may_have_filters, out) = Default::default();
        Self { codec: codec_of(&state), state, counts, pace, may_have_filters, out }
    }

    /// How far back a probe may reach that is on its way now. Further back, its answer might be late.
    fn reach(&self) -> i64 {
        self.codec.as_ref().filter(|codec| codec.thinning.probes).map_or(0, |codec| codec.thinning.keep / 2)
    }

    pub(super) fn take(&mut self, input: Input) {
        match input {
            Input::Line(line) => self.take_line(line),
            Input::BadLine(cause) => {
                self.counts.bad_records += 1;
                tell(cause);
            }
            Input::Message(message, cursor) => {
                let is_filter = matches!(message.order, Order::Filter(_));
                self.may_have_filters |= is_filter;
                self.counts.filters += u64::from(is_filter);
                self.counts.probes += u64::from(matches!(message.order, Order::Probe { .. }));
                self.state.edge.obey(&message, &mut self.out);
                self.state.terms.next = cursor;
            }
            Input::Terms(terms) => self.accept(Terms { next: self.state.terms.next.clone(), ..terms }),
            Input::Restart(terms) => {
                self.start_afresh(terms.version, &terms);
                self.accept(terms);
            }
            Input::Deaf if std::mem::take(&mut self.may_have_filters) => {
                self.state.edge.surrender(self.reach(), &mut self.out)
            }
            Input::Deaf | Input::Answered | Input::End(_) => {}
        }
        self.write_out();
    }

    fn take_line(&mut self, line: String) {
        self.counts.readings += 1;
        // After a reading from the future, every true one would seem out of order.
        let horizon = surmise_node::now().plus(LiveTime::USUAL_MOST_AHEAD).micros();
        let is_credible = |(_, reading): &(_, Reading<String>)| reading.time <= horizon;
        let Some((object, reading)) = self.codec.as_mut().and_then(|codec| codec.read(&line)).filter(is_credible)
        else {
            return self.state.outbox.push_back(line);
        };
        if let Some(from) = self.pace.outrun(Instant::now(), reading.time, self.reach()).filter(|_| self.reach() > 0)
            && std::mem::take(&mut self.may_have_filters)
        {
            self.state.edge.withdraw(from, &mut self.out);
        }
        self.state.edge.take(&object, reading, &mut self.out);
    }

    fn accept(&mut self, terms: Terms) {
        let old = &self.state.terms;
        if (&old.definition, &old.thinning, &old.reason) == (&terms.definition, &terms.thinning, &terms.reason) {
            self.state.terms = terms;
            return;
        }
        self.start_afresh(self.state.edge.version(), &terms);
        self.state.terms = terms;
        self.codec = codec_of(&self.state);
    }

    /// Gives up all that a probe may still need, and forgets every object.
    fn start_afresh(&mut self, version: u64, terms: &Terms) {
        let keep = terms.thinning.as_ref().map_or(0, |thinning| thinning.keep);
        self.state.edge.surrender(self.reach(), &mut self.out);
        self.state.edge = Edge::new(self.state.edge.id().to_owned(), version, keep);
        self.write_out();
    }

    pub(super) fn leave(&mut self) {
        self.state.edge.leave(self.reach(), &mut self.out);
        self.write_out();
    }

    fn write_out(&mut self) {
        if let Some(codec) = &mut self.codec {
            self.state.outbox.extend(self.out.drain(..).map(|outgoing| codec.write(outgoing)));
        }
    }
}
